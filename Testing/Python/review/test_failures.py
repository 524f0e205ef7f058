"""Whole runs with a bad library: the contours that fail say so."""

from dataclasses import replace

import numpy as np
import pytest

from atlasfusion import InputError, Settings, pipeline
from atlasfusion.core.atlas import Fit, Registered, WarpedAtlas
from atlasfusion.core.grid import Grid
from atlasfusion.core.intensity import standardise
from atlasfusion.core.segmentation import Segment, Segmentation, Structure, dice
from atlasfusion.core.spill import Spilled
from atlasfusion.core.volume import Volume
from atlasfusion.library.in_memory import LibraryInMemory
from atlasfusion.phantom.population import make_subject
from atlasfusion.review.failure_edges import lie_off_edges
from atlasfusion.review.flags import FAILURE_KINDS
from shapes import block

CASE, *ATLASES = (make_subject(seed, spacing_mm=4) for seed in range(5))


def contour(atlases):
    return pipeline.segment(CASE.image, LibraryInMemory(atlases), Settings(method="lwv"))


def failure_flags(result):
    return {one.name: {f.kind: f.text for f in one.flags if f.kind in FAILURE_KINDS} for one in result.assessments}


def with_segments(atlas, segments):
    return replace(atlas, labels=Segmentation(atlas.labels.grid, tuple(segments)))


def shifted(labels, voxels):
    box = labels.grid.box.shifted(np.negative(voxels))
    return Segmentation(labels.grid, tuple(Segment.from_mask(s.structure, s.mask_in(box)) for s in labels.segments))


def test_a_good_library_is_neither_disputed_nor_off_the_edges():
    assert not any(flags.keys() & {"disputed", "off_edges"} for flags in failure_flags(contour(ATLASES)).values())


def test_when_three_of_four_atlases_are_shifted_every_contour_is_disputed_and_the_good_one_is_not_blamed():
    good, *others = ATLASES
    result = contour([good, *(replace(one, labels=shifted(one.labels, (0, 5, 0))) for one in others)])
    found = result.segmentation.on(CASE.labels.grid).by_name
    assert max(dice(found[truth.name], truth) for truth in CASE.labels.segments) < 0.45
    assert all("disputed" in flags for flags in failure_flags(result).values())
    (dropped,) = result.record["atlases_dropped"]
    assert dropped["name"] == good.name
    assert "Its labels, or theirs, may be shifted" in dropped["left_out"]


def test_a_structure_of_three_voxels_is_flagged():
    def with_node(atlas):
        level = atlas.labels.by_name["LN_Neck_III_L"]
        node = block(np.add(level.box.start, level.box.stop) // 2, (3, 1, 1))
        return with_segments(atlas, [*atlas.labels.segments, replace(node, structure=Structure("Cochlea_L", 99))])

    assert failure_flags(contour(map(with_node, ATLASES)))["Cochlea_L"].keys() & {"empty", "size"}


def test_a_lone_left_structure_that_every_atlas_has_on_the_right_is_never_drawn():
    def misnamed(atlas, *kept):
        wrong = replace(atlas.labels.by_name["LN_Neck_IIA_R"], structure=Structure("Parotid_L", 99))
        return with_segments(atlas, [wrong, *atlas.labels.only(kept).segments])

    result = contour(misnamed(atlas, "LN_Neck_III_L", "LN_Neck_III_R") for atlas in ATLASES)
    assert not result.segmentation.by_name["Parotid_L"].voxels
    assert "empty" in failure_flags(result)["Parotid_L"]
    assert any("Parotid_L" in note and "other side of the body" in note for note in result.notes)
    with pytest.raises(InputError, match="sides are swapped"):
        contour(map(misnamed, ATLASES))


def organs(spacing_mm=1):
    """Return five bright cubes, and a noisy scan of them."""
    grid = Grid.axis_aligned(np.array((40, 60, 80)) // spacing_mm, spacing_mm)
    corners = np.array([(8, 8, 8), (8, 32, 14), (20, 12, 36), (14, 36, 44), (18, 18, 60)]) // spacing_mm
    cubes = (
        replace(block(at, (12 // spacing_mm,) * 3), structure=Structure(str(n), n)) for n, at in enumerate(corners, 1)
    )
    labels = Segmentation(grid, tuple(cubes))
    hu = 100 * (labels.labelmap() > 0) + np.random.default_rng(0).normal(0, 10, grid.shape)
    return labels, Volume(hu.astype(np.int16), grid)


def off_edges(contours, scan, drawn=None):
    """Judge the contours beside four atlases that have the same scan, and the labels `drawn` or the same."""
    image = Spilled(scan.array, scan.grid.box)
    atlases = tuple(WarpedAtlas(Fit(str(n), 1), drawn or contours, image) for n in range(4))
    return lie_off_edges(contours, Registered(scan, True, contours.structures, atlases))


@pytest.mark.parametrize("spacing_mm", [1, 2])
def test_contours_lie_off_the_edges_only_if_a_shift_puts_them_on_them(spacing_mm):
    labels, scan = organs(spacing_mm)
    moved = shifted(labels, np.array((4, 6, -4)) // spacing_mm)
    assert off_edges(moved, scan)
    assert not off_edges(labels, scan)
    assert not off_edges(moved, replace(scan, array=np.zeros_like(scan.array)))
    assert not off_edges(moved, scan, drawn=labels)


def test_a_few_levels_that_have_no_edges_are_not_taken_for_shifted():
    scan = standardise(CASE.image)[0]
    labels = CASE.labels.on(scan.grid)
    for names in (["LN_Neck_IV_L"], ["LN_Neck_III_L", "LN_Neck_III_R", "LN_Neck_IV_L", "LN_Neck_IV_R"], labels.by_name):
        assert not off_edges(labels.only(names), scan)


def test_good_levels_on_very_coarse_scans_are_not_taken_for_shifted():
    case, *atlases = (make_subject(seed, spacing_mm=6) for seed in (5, 6, 7, 8, 1))
    result = pipeline.segment(case.image, LibraryInMemory(atlases))
    assert not any("off_edges" in flags for flags in failure_flags(result).values())
