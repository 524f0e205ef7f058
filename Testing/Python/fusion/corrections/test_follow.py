from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Segmentation, Structure, dice
from atlasfusion.core.volume import Volume
from atlasfusion.core.votes import ProbabilityMap
from atlasfusion.errors import InputError
from atlasfusion.fusion.corrections.draft import Draft
from atlasfusion.fusion.corrections.follow import follow
from atlasfusion.fusion.corrections.marks import Border, Corrections

GRID = Grid.axis_aligned((40, 40, 48), (3, 1.5, 1.5))
K, J, I = np.indices(GRID.shape)  # noqa: E741
# Muscle, with air along one side so that it is known as a CT.
SCAN = Volume(np.where(I < 3, -1000, 40).astype(np.int16), GRID)


def block(slices, rows=(8, 32), columns=(12, 28)):
    return np.logical_and.reduce([(at >= a) & (at < b) for at, (a, b) in ((K, slices), (J, rows), (I, columns))])


def contours_of(**masks):
    numbered = enumerate(masks.items(), 1)
    return Segmentation(
        GRID, tuple(Segment.from_mask(Structure(name, value), mask) for value, (name, mask) in numbered)
    )


def draft_of(**masks):
    blurred = {name: ndimage.gaussian_filter(mask.astype(np.float32), (0.5, 1.2, 1.2)) for name, mask in masks.items()}
    return Draft(contours_of(**masks), {name: ProbabilityMap(GRID.box, a).trimmed() for name, a in blurred.items()})


def masks_of(contours):
    return {segment.name: segment.mask_in(GRID.box) for segment in contours.segments}


def followed(draft, corrections, scan=SCAN, **edited):
    return masks_of(follow(scan, draft, contours_of(**masks_of(draft.contours) | edited), corrections).contours)


def slices_with(mask):
    return np.flatnonzero(mask.any(axis=(1, 2))).tolist()


# Levels IIA and IIB stand side by side on III.
LEVELS = {"III": block((5, 20)), "IIA": block((20, 35), (8, 20)), "IIB": block((20, 35), (20, 32))}
NECK = draft_of(**LEVELS)
WHOLE = block((5, 35))


def test_slices_between_two_widened_ones_are_widened_too():
    wide = block((5, 20), columns=(12, 32))
    result = followed(NECK, Corrections({"III": (8, 14)}), III=wide)["III"]
    assert result[8:15, 11:29, 13:31].all()
    assert not result[:, :, 33:].any()


def test_the_present_contour_counts_only_on_its_kept_slices():
    wide, corrections = block((5, 20), columns=(12, 32)), Corrections({"III": (8,)})
    scribbled = np.where(K == 8, wide, I == 40)
    assert np.array_equal(
        followed(NECK, corrections, III=wide)["III"], followed(NECK, corrections, III=scribbled)["III"]
    )


def test_confirming_slices_as_they_are_changes_nothing():
    result = followed(NECK, Corrections({"III": (2, 8, 19), "IIA": (25,)}))
    assert all(np.array_equal(result[name], mask) for name, mask in LEVELS.items())


def test_a_correction_leaves_slices_far_from_it_as_drafted():
    tube = block((0, 40))
    result = followed(draft_of(Cord=tube), Corrections({"Cord": (2,)}), Cord=block((0, 40), columns=(12, 33)))["Cord"]
    assert result[3].sum() > tube[3].sum()
    assert np.array_equal(result[22:], tube[22:])


def test_a_correction_keeps_to_the_edge_of_a_slanting_structure():
    def tube(radius):
        return (np.hypot(J - 20, I - 14 - (K - 10) * 0.8) < radius) & (K >= 10) & (K < 31)

    result = followed(draft_of(Tube=tube(4)), Corrections({"Tube": (12, 20, 28)}), Tube=tube(6.5))["Tube"]
    between = [15, 16, 17, 23, 24, 25]
    assert (result & tube(6.5))[between].sum() / (result | tube(6.5))[between].sum() > 0.8


def test_a_correction_follows_an_edge_in_the_scan_that_the_votes_missed():
    draft, gland = draft_of(Gland=block((5, 20))), block((5, 20)) | block((5, 12), columns=(12, 32))
    in_fat = Volume(np.where(gland | (I < 3), SCAN.array, -100).astype(np.int16), GRID)
    errors = [
        (followed(draft, Corrections({"Gland": (8,)}), scan, Gland=gland)["Gland"] != gland).sum()
        for scan in (in_fat, SCAN)
    ]
    assert errors[0] < errors[1] / 2


def test_a_level_that_stays_out_of_bone_does_not_follow_into_it():
    bone = block((10, 13), columns=(28, 40))
    scan = Volume(np.where(bone, 500, SCAN.array).astype(np.int16), GRID)
    result = followed(NECK, Corrections({"III": (9, 13)}), scan, III=block((5, 20), columns=(12, 36)))["III"]
    assert result[8, 20, 31]
    assert not (result & bone).any()


@pytest.mark.parametrize("row", [15, 25])
def test_moving_the_border_between_two_levels_leaves_no_gap_and_no_overlap(row):
    result = followed(NECK, Corrections({"IIA": (23, 31)}), IIA=block((20, 35), (8, row)))
    assert result["IIA"][27, row - 2, 20] and result["IIB"][27, row + 1, 20]
    assert not (result["IIA"] & result["IIB"]).any()
    assert (result["IIA"] | result["IIB"])[21:34, 11:32, 15:25].all()


def test_a_neighbour_does_not_fill_what_is_taken_from_a_levels_outer_side():
    result = followed(NECK, Corrections({"IIA": (23, 31)}), IIA=block((20, 35), (8, 20), (12, 22)))
    assert not result["IIB"][:, :19, 24:].any()


def test_a_neighbour_does_not_fill_a_hole_that_is_cut_in_a_level():
    hole = block((20, 35), (11, 16), (17, 23))
    result = followed(NECK, Corrections({"IIA": (24, 27)}), IIA=LEVELS["IIA"] & ~hole)
    assert not result["IIA"][25, 13, 20]
    assert not (result["IIB"] & hole).any()


def test_an_organ_that_merely_touches_another_does_not_fill_in_behind_it():
    jaw, gland = block((5, 20), (19, 22), (28, 45)), block((5, 20))
    result = followed(
        draft_of(Parotid=gland, Jaw=jaw | block((5, 20), (5, 35), (35, 45))),
        Corrections({"Parotid": (8, 14)}),
        Parotid=block((5, 20), columns=(12, 24)),
    )
    assert not result["Jaw"][:, :, :28].any()


def test_a_reviewed_level_neither_gives_way_nor_is_overlapped():
    result = followed(NECK, Corrections({"IIA": (23,)}, locked=("IIB",)), IIA=block((20, 35), (8, 25)))
    assert np.array_equal(result["IIB"], LEVELS["IIB"])
    assert slices_with(result["IIA"] & result["IIB"]) == [23]


@pytest.mark.parametrize(
    "corrections",
    [
        Corrections(borders=(Border("III", 16, upper=True),)),
        Corrections(borders=(Border("IIA", 23, upper=False),)),
        Corrections(borders=(Border("IIA", 17, upper=False),)),
        Corrections({"IIA": (23, 31)}),
    ],
)
@pytest.mark.parametrize("name", LEVELS)
def test_marking_a_level_as_reviewed_changes_none_of_its_neighbours(corrections, name):
    before = followed(NECK, corrections, IIA=block((20, 35), (8, 15)))
    after = followed(NECK, replace(corrections, locked=(name,)), **before)
    assert all(np.array_equal(after[level], before[level]) for level in LEVELS)


def test_the_levels_of_a_new_draft_meet_a_level_that_was_reviewed_on_an_older_one():
    result = followed(NECK, Corrections(locked=("III",)), III=block((5, 17)))
    assert np.array_equal(result["IIA"] | result["IIB"], block((17, 35)))


def test_a_border_holds_although_the_reviewed_level_beyond_cannot_take_the_slices():
    result = followed(NECK, Corrections(borders=(Border("IIA", 23, upper=False),), locked=("III",)))
    assert np.array_equal(result["III"], LEVELS["III"])
    assert slices_with(result["IIA"])[0] == 23


@pytest.mark.parametrize("index", [15, 19, 24])
def test_a_border_hands_whole_slices_to_the_levels_beyond(index):
    result = followed(NECK, Corrections().with_border(Border("III", index, upper=True)))
    assert np.array_equal(result["III"], block((5, index + 1)))
    assert np.array_equal(result["IIA"], block((index + 1, 35), (8, 20)))
    assert np.array_equal(result["IIB"], block((index + 1, 35), (20, 32)))


def test_the_lower_border_of_one_of_two_levels_takes_only_what_lies_under_it():
    result = followed(NECK, Corrections().with_border(Border("IIA", 17, upper=False)))
    assert np.array_equal(result["IIA"], block((17, 35), (8, 20)))
    assert np.array_equal(result["IIB"], LEVELS["IIB"])
    assert np.array_equal(result["III"], LEVELS["III"] & ~result["IIA"])


@pytest.mark.parametrize("index", [2, 9])
def test_a_free_end_is_stretched_or_cut_to_its_border(index):
    result = followed(NECK, Corrections().with_border(Border("III", index, upper=False)))
    assert np.array_equal(result["III"], block((index, 20)))


def test_of_two_borders_that_conflict_the_later_holds():
    corrections = Corrections().with_border(Border("IIA", 16, upper=False)).with_border(Border("III", 22, upper=True))
    result = followed(NECK, corrections)
    assert (slices_with(result["III"])[-1], slices_with(result["IIA"])[0]) == (22, 23)
    assert np.array_equal(result["III"] | result["IIA"] | result["IIB"], WHOLE)


def test_erasing_a_slice_ends_a_level_there_and_the_levels_beyond_take_over():
    result = followed(NECK, Corrections({"III": (17,)}), III=LEVELS["III"] & (K != 17))
    assert (slices_with(result["III"])[-1], slices_with(result["IIA"])[0]) == (16, 17)
    assert np.array_equal(result["III"] | result["IIA"] | result["IIB"], WHOLE)


def test_drawing_beyond_a_levels_end_extends_it_to_there():
    result = followed(NECK, Corrections({"III": (23,)}), III=block((23, 24)))
    assert slices_with(result["III"]) == list(range(5, 24))
    assert slices_with(result["IIA"])[0] == 24


def test_a_small_piece_drawn_beyond_a_levels_end_does_not_empty_the_levels_there():
    result = followed(NECK, Corrections({"III": (22,)}), III=block((22, 23), (9, 13), (13, 17)))
    assert np.array_equal(result["IIB"][22], LEVELS["IIB"][22])
    assert (result["III"] | result["IIA"] | result["IIB"])[20:24, 10:30, 14:26].all()


def test_a_slice_drawn_beyond_an_earlier_border_overrules_it():
    corrections = Corrections().with_border(Border("III", 12, upper=True)).with_slices("III", [17])
    assert slices_with(followed(NECK, corrections)["III"]) == list(range(5, 20))


@pytest.mark.parametrize(("empty", "first"), [(28, 29), (29, 30)])
@pytest.mark.parametrize("border", [Border("IIA", 29, upper=False), Border("III", 28, upper=True)])
def test_an_empty_slice_at_a_border_does_not_end_the_level_on_its_other_side(border, empty, first):
    result = followed(NECK, Corrections({"IIA": (empty,)}, (border,)), IIA=block((first, 35), (8, 20)))
    assert slices_with(result["IIA"]) == list(range(first, 35))


def test_a_structure_that_the_atlases_left_empty_is_filled_between_its_drawn_slices():
    nothing = np.zeros(GRID.shape, bool)
    result = followed(draft_of(Node=nothing), Corrections({"Node": (10, 16)}), Node=block((10, 17)) & (K % 6 == 4))
    assert slices_with(result["Node"]) == list(range(10, 17))
    assert result["Node"][13, 10:30, 14:26].all()


def test_an_organ_stays_out_of_a_tumour_and_a_node_level_takes_it_in():
    tumour = block((10, 14), (12, 20), (22, 34))
    for name, overlaps in (("Parotid_L", False), ("LN_Neck_III_L", True)):
        edited = {name: block((5, 20), columns=(12, 32)), "GTVn": tumour}
        result = followed(draft_of(**{name: block((5, 20))}), Corrections({name: (8, 15)}), **edited)
        assert (result[name] & tumour).any() == overlaps
        assert np.array_equal(result["GTVn"], tumour)


def test_a_structure_without_votes_follows_its_own_corrections_and_gives_way_to_none():
    carried = block((5, 20), columns=(28, 40))
    draft = Draft(contours_of(III=LEVELS["III"], Boost=carried), {"III": NECK.votes["III"]})
    result = followed(draft, Corrections({"III": (8, 14)}), III=block((5, 20), columns=(12, 32)))
    assert np.array_equal(result["Boost"], carried)
    result = followed(draft, Corrections({"Boost": (8, 14)}), Boost=block((5, 20), columns=(28, 44)))
    assert result["Boost"][11, 20, 42]


def test_a_structure_without_votes_changes_only_near_what_was_corrected():
    carried = block((5, 20)) | block((5, 20), (19, 20), (5, 12))
    result = followed(
        Draft(contours_of(CTV=carried), {}),
        Corrections({"CTV": (12,)}),
        CTV=carried | block((12, 13), columns=(27, 31)),
    )
    assert result["CTV"][11, 20, 29]
    assert np.array_equal(result["CTV"][..., :22], carried[..., :22])


def test_the_advised_slice_lies_far_from_the_kept_ones_and_a_finished_structure_has_none():
    corrections = Corrections({"III": (5, 6, 7, 19), "IIA": tuple(range(20, 35))}, locked=("IIB",))
    assert follow(SCAN, NECK, NECK.contours, corrections).next_slices == {"III": 13}


def test_another_scan_and_a_border_beyond_the_scan_are_refused():
    moved = Volume(SCAN.array, Grid.axis_aligned(GRID.shape, (3, 1.5, 1.5), (5, 0, 0)))
    with pytest.raises(InputError, match="moved or replaced"):
        follow(moved, NECK, NECK.contours, Corrections())
    with pytest.raises(InputError, match="beyond the scan"):
        follow(SCAN, NECK, NECK.contours, Corrections(borders=(Border("III", 40, upper=True),)))


def test_a_border_that_would_leave_nothing_of_a_structure_is_refused():
    for border in (Border("IIA", 10, upper=True), Border("III", 36, upper=True)):
        with pytest.raises(InputError, match='nothing would be left of "IIA"'):
            follow(SCAN, NECK, NECK.contours, Corrections(borders=(border,)))


def test_the_order_of_the_scans_axes_makes_no_difference():
    affine = GRID.affine[:, [2, 0, 1, 3]] @ [[1, 0, 0, 0], [0, -1, 0, 39], [0, 0, 1, 0], [0, 0, 0, 1]]
    other = Grid((48, 40, 40), affine)
    contours = contours_of(**LEVELS | {"III": block((5, 20), columns=(12, 32))})
    corrections = Corrections({"III": (8,)}, (Border("III", 22, upper=True),))
    usual = follow(SCAN, NECK, contours, corrections)
    stored = follow(SCAN.reoriented(other), NECK, contours.on(other), corrections)
    assert stored.contours.grid.matches(other)
    assert [dice(a, b) for a, b in zip(stored.contours.on(GRID).segments, usual.contours.segments, strict=True)] == [
        1
    ] * 3


NAMES = st.sampled_from(list(LEVELS))
STROKES = st.tuples(
    NAMES, st.integers(0, 39), st.integers(0, 36), st.integers(0, 44), st.integers(2, 40), st.booleans()
)
BORDERS = st.builds(Border, NAMES, st.integers(0, 39), st.booleans())


@given(steps=st.lists(STROKES | BORDERS, max_size=6), locked=st.sets(NAMES, max_size=1))
def test_any_corrections_are_kept_exactly_and_following_twice_changes_nothing(steps, locked):
    masks, corrections = masks_of(NECK.contours), Corrections(locked=tuple(locked))
    for step in steps:
        if isinstance(step, Border):
            attempt = corrections.with_border(step)
        else:
            name, k, row, column, size, paint = step
            stroke = block((k, k + 1), (row, row + size), (column, column + size))
            masks = {
                n: np.where(stroke, n == name, m) if paint else m & ~(stroke & (n == name)) for n, m in masks.items()
            }
            attempt = corrections
            for touched in LEVELS if paint else [name]:
                attempt = attempt.with_slices(touched, [k])
        try:
            result = followed(NECK, attempt, **masks)
        except InputError:
            assert isinstance(step, Border)
            continue
        corrections = attempt
        for name, kept in corrections.slices.items():
            assert np.array_equal(result[name][list(kept)], masks[name][list(kept)])
        assert all(np.array_equal(result[name], masks[name]) for name in locked)
        assert not any((first & second).any() for first, second in combinations(result.values(), 2))
        masks = result
    again = followed(NECK, corrections, **masks)
    assert all(np.array_equal(again[name], mask) for name, mask in masks.items())
