import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from atlasfusion.core.box import Box
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Segmentation, Structure
from atlasfusion.core.votes import ProbabilityMap
from atlasfusion.errors import InputError
from atlasfusion.fusion.corrections import carrying
from atlasfusion.fusion.corrections.distances import signed_distances_mm
from atlasfusion.fusion.corrections.draft import Draft
from atlasfusion.fusion.corrections.marks import Border, Corrections, point_on_slice, slice_at, slice_digests

GRID = Grid.axis_aligned((8, 10, 12), (3, 1, 2), (5, 6, 100))
HEAD_FIRST = Grid(GRID.shape, GRID.affine @ [[-1, 0, 0, 7], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def cube(name="A"):
    return Segment(Structure(name, 1), Box.at((2, 3, 4), 3), np.ones((3, 3, 3), bool))


@given(seed=st.integers(0, 1000), limit_mm=st.sampled_from([3.0, 50.0]))
def test_signed_distances_agree_with_scipys(seed, limit_mm):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 15, 17)), (0, 2, 2)) > 0
    mask[:, 0, :2] = True, False
    for plane, found in zip(mask, signed_distances_mm(mask, GRID.spacing_mm, limit_mm), strict=True):
        inside, outside = (ndimage.distance_transform_edt(side, (1, 2)) - 0.5 for side in (plane, ~plane))
        assert found == pytest.approx(np.where(plane, inside, -outside).clip(-limit_mm, limit_mm), abs=1e-4)


def test_matched_carrying_agrees_with_its_formula():
    random = np.random.default_rng(0)
    guide = random.normal(size=(2, 9, 9)).astype(np.float32)
    values, total = random.normal(size=(1, 9, 9)).astype(np.float32), np.zeros((2, 9, 9), np.float32)
    where = np.zeros(total.shape, bool)
    where[1, 4, 4] = True
    carrying.add_matched(total, values, np.array([0]), np.full(3, 3.0), guide=guide, where=where)
    search_mm = carrying.SEARCH_MM + 3 * carrying.SEARCH_SLOPE
    near = np.exp(-0.5 * ((np.indices((5, 5)) - 2) ** 2).sum(axis=0) * (3 / search_mm) ** 2)
    unlike = 1 + (guide[1, 4, 4] - guide[0, 2:7, 2:7]) ** 2
    expected = np.where(where[1], np.average(values[0, 2:7, 2:7], weights=near / unlike**2), values[0])
    assert total[1] == pytest.approx(np.exp(-3 / carrying.REACH_MM) * expected, abs=1e-5)


def test_a_draft_comes_back_from_its_text_exactly():
    votes = ProbabilityMap(Box.at(1, 6), np.random.default_rng(0).random((6, 6, 6), np.float32))
    contours = Segmentation(GRID, (cube("voted"), cube("carried"), Segment.empty(Structure("vide é", 3))))
    draft = Draft.of(contours.on(HEAD_FIRST), {"voted": SimpleNamespace(probability=votes)})
    text = draft.to_text()
    back = Draft.from_text(text)
    assert text.isascii()
    assert back.contours.grid.matches(GRID)
    assert [(s.name, s.box, s.voxels) for s in back.contours.segments] == [
        (s.name, s.box, s.voxels) for s in contours.segments
    ]
    assert list(back.votes) == ["voted"]
    assert np.array_equal(back.votes["voted"].over(GRID.box), draft.votes["voted"].over(GRID.box))
    assert back.votes["voted"].over(votes.box) == pytest.approx(votes.array, abs=0.02)


def test_a_damaged_draft_or_one_from_a_later_release_is_refused():
    text = Draft.of(Segmentation(GRID, (cube(),)), {}).to_text()
    for damaged in (text[:-9], "[]", text.replace("[3, 3, 3]", "[3, 3, 2]"), text.replace("[2, 3, 4]", "[2, 3, 400]")):
        with pytest.raises(InputError, match="damaged"):
            Draft.from_text(damaged)
    with pytest.raises(InputError, match="newer"):
        Draft.from_text(json.dumps(json.loads(text) | {"version": 2}))


def test_slices_are_counted_from_the_feet_however_the_scan_is_stored():
    for grid in (GRID, HEAD_FIRST):
        contours = Segmentation(GRID, (cube(),)).on(grid)
        assert Corrections.drawn_in(contours).slices == {"A": (2, 3, 4)}
        assert slice_at(grid, (0, 0, 106.9)) == 2
        assert point_on_slice(contours.segments[0], grid, 7) == pytest.approx((15, 10, 121))


def test_an_edit_changes_the_digest_of_its_own_slice_only():
    mask = cube().mask_in(GRID.box)
    mask[3] = np.roll(mask[3], -2, axis=0)
    before, after = slice_digests(cube(), GRID), slice_digests(Segment.from_mask(cube().structure, mask), GRID)
    assert [before[k] == after[k] for k in (2, 3, 4)] == [True, False, True]


def test_a_border_releases_the_kept_slices_beyond_it_and_replaces_the_earlier_one():
    first, second = Border("A", 9, upper=True), Border("A", 4, upper=True)
    corrections = Corrections({"A": (2, 4, 6), "B": (6,)}).with_border(first).with_border(second)
    assert corrections == Corrections({"A": (2, 4), "B": (6,)}, (second,))
