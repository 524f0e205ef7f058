import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from atlasfusion.core.grid import SAME_PLACE_MM, Grid
from atlasfusion.core.segmentation import Segment, Segmentation, Structure
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.measure.statistics import Statistics
from atlasfusion.review.assessment import Assessment, Flag
from atlasfusion.review.derived.barriers import Tissues
from atlasfusion.review.derived.evaluate import checked_rule, derive, derive_all, derived_segment
from atlasfusion.review.derived.gaps import gap_slices
from atlasfusion.review.derived.rule import DerivedVolume
from shapes import block, centres_mm, nothing
from stored_otherwise import stored_as

GRID = Grid.axis_aligned((8, 16, 16), (3, 1, 1))
LEVELS = block((1, 5, 5), (2, 3, 3), "II", 3), block((3, 5, 5), (2, 3, 4), "III", 9), nothing("IV", 4)


def merge_levels(segmentation, names, *, name, margin_mm=0.0, image=None):
    rule = checked_rule(DerivedVolume(name, names, margin_mm), segmentation)
    tissues = Tissues(image or Volume(np.zeros(GRID.shape, np.int16), segmentation.grid))
    return derived_segment(rule, segmentation, tissues)


def test_without_a_margin_the_volume_is_the_union_under_a_free_value():
    merged = merge_levels(Segmentation(GRID, LEVELS), ["II", "III"], name="CTVn_L")
    assert (merged.name, merged.structure.value, merged.voxels) == ("CTVn_L", 10, 18 + 24)


@given(margin_mm=st.floats(0, 9), tilt=st.sampled_from([0, 1.3]))
def test_the_margin_holds_every_voxel_within_that_distance_and_no_other(margin_mm, tilt):
    affine = GRID.affine.copy()
    affine[1, 0] = tilt
    levels = Segmentation(Grid(GRID.shape, affine), LEVELS)
    centres = centres_mm(levels.grid)
    nearest = cdist(centres.reshape(-1, 3), centres[levels.labelmap() > 0]).min(axis=1).reshape(GRID.shape)
    merged = merge_levels(levels, ["II", "III"], name="CTVn", margin_mm=margin_mm)
    assert np.array_equal(merged.mask_in(GRID.box), nearest <= margin_mm + SAME_PLACE_MM)


def test_the_margin_stops_at_the_skin_and_does_not_jump_to_the_mask():
    hu = np.zeros(GRID.shape, np.int16)
    hu[:, :, 9:11] = -1000
    merged = merge_levels(Segmentation(GRID, LEVELS), ["II"], name="CTVn", margin_mm=5, image=Volume(hu, GRID))
    assert (merged.box.start[2], merged.box.stop[2]) == (0, 9)


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["II"], {"name": "III"}, "cannot be called"),
        (["II"], {"name": " "}, "cannot be called"),
        ([], {}, "Nothing was chosen"),
        (["V"], {}, 'no structure called "V"'),
        (["II", "IV"], {}, '"IV" is empty'),
        (["II"], {"margin_mm": -1}, "margin"),
        (["II"], {"margin_mm": 500}, "margin"),
        (["II"], {"margin_mm": float("nan")}, "margin"),
    ],
)
def test_a_merge_that_makes_no_sense_is_refused(names, options, cause):
    with pytest.raises(InputError, match=cause):
        merge_levels(Segmentation(GRID, LEVELS), names, **{"name": "CTVn"} | options)


NECK = Grid.axis_aligned((16, 60, 60), (3, 1, 1))
II, III = block((7, 20, 20), (4, 16, 16), "LN_Neck_IIA_L", 1), block((3, 20, 20), (4, 16, 16), "LN_Neck_III_L", 2)
# Half of it lies beside level III.
NODE = block((4, 24, 32), (2, 8, 8), "GTVn", 3)
BOTH = II.name, III.name


def neck():
    """Muscle in air, with an airway before the levels and a bone behind them."""
    hu = np.full(NECK.shape, -1000, np.int16)
    hu[:, 4:56, 4:44] = 40
    hu[:, 14:18, 22:34], hu[:, 38:41, 4:44] = -1000, 900
    return Volume(hu, NECK)


def made(*segments, image=None, absent=(), **rule):
    rule = DerivedVolume(**{"name": "CTVn_L", "union": BOTH} | rule)
    segment, assessment = derive(rule, Segmentation(NECK, segments), Tissues(image or neck()), absent=absent)
    return segment, {flag.kind: flag.text for flag in assessment.flags}


@pytest.mark.parametrize(
    ("rule", "front", "back", "side"),
    [
        ({"barriers": ()}, 10, 46, 46),
        ({}, 10, 46, 44),
        ({"barriers": ["air", "Bone"]}, 10, 38, 44),
        ({"barriers": ["skin"]}, 10, 46, 44),
        ({"barriers": ["skin"], "skin_mm": 3}, 10, 46, 41),
    ],
)
def test_a_margin_stops_at_its_barriers(rule, front, back, side):
    segment, _ = made(II, III, margin_mm=10, **rule)
    assert (segment.box.start[1], segment.box.stop[1], segment.box.stop[2]) == (front, back, side)
    assert segment.mask_in(NECK.box)[6, 16, 28] == ("air" not in rule.get("barriers", ["air"])), (
        "only the barrier air closes the airway"
    )


def test_a_structure_as_a_barrier_stops_only_the_margin_and_subtracting_it_cuts_the_levels_too():
    gland = block((0, 0, 0), (16, 60, 24), "Parotid_L", 4)
    stopped, _ = made(II, III, gland, margin_mm=4, barriers=["Parotid_L"])
    cut, flags = made(II, III, gland, margin_mm=4, subtract=["Parotid_L"])
    assert stopped.shared_voxels(gland) == II.shared_voxels(gland) + III.shared_voxels(gland) > 0
    assert (cut.shared_voxels(gland), cut.box.start[2], flags) == (0, 24, {})


def test_a_drawn_outline_is_the_skin():
    segment, _ = made(II, III, block((0, 0, 0), (16, 60, 39), "Body", 4), margin_mm=10, barriers=["skin"])
    assert segment.box.stop[2] == 39


def test_tumour_outside_is_flagged_until_the_rule_holds_it_with_its_own_margin():
    assert made(II, III, NODE)[1] == {"tumour_outside": '50% of "GTVn" (0.2 cc) lies outside it.'}
    segment, flags = made(II, III, NODE, tumours=["gtvn*"], tumour_margin_mm=3)
    assert (segment.box.start[1:], segment.box.stop[2], flags) == ((20, 20), 43, {})
    gland = block((0, 0, 38), (16, 60, 6), "Parotid_L", 4)
    assert "25%" in made(II, III, NODE, gland, tumours=["GTVn"], subtract=["Parotid_L"])[1]["tumour_outside"]


def test_the_primary_and_a_node_on_the_other_side_are_not_this_volumes_concern():
    primary, far = replace(NODE, structure=Structure("GTVp", 3)), block((4, 24, 5), (2, 3, 3), "GTVn_R", 4)
    assert made(II, III, primary, far)[1] == {}
    assert made(II, III, NODE, name="Spared", roi_type="AVOIDANCE")[1] == {}


def test_a_node_that_no_target_volume_touches_is_flagged_until_one_does():
    segments = II, III, block((4, 24, 5), (2, 3, 3), "GTVn_R", 4)
    assessments = [Assessment(segment.name, 1, Statistics()) for segment in segments]
    found = derive_all([DerivedVolume("CTVn_L", BOTH)], Segmentation(NECK, segments), neck(), assessments)
    assert [len(one.flags) for one in found[1]] == [0, 0, 1, 0]
    found = derive_all([DerivedVolume("CTVn_R", tumours=["GTVn_R"])], found[0], neck(), found[1])
    assert not any(one.flags for one in found[1])


def test_a_flag_that_several_parts_have_is_said_once():
    assessments = [Assessment(name, 1, Statistics(), flags=(Flag("metal", "Metal."),)) for name in BOTH]
    found = derive_all([DerivedVolume("CTVn_L", BOTH)], Segmentation(NECK, (II, III)), neck(), assessments)
    assert found[1][-1].flags == (Flag("metal", f"{II.name}, {III.name}: Metal."),)


@pytest.mark.parametrize("flipped", [False, True])
def test_a_gap_on_one_side_is_found_on_the_scans_own_slice(flipped):
    mask = np.zeros(NECK.shape, np.uint8)
    mask[2:12, 20:36, 2:18] = mask[2:12, 20:36, 40:56] = 1
    mask[5, :, :30] = 0
    stored = stored_as(Volume(mask, NECK), (2, 0, 1), (flipped,) * 3)
    assert gap_slices(Segment.from_mask(II.structure, stored.array), stored.grid) == (10 if flipped else 5,)


def test_an_erased_top_slice_is_a_gap_but_what_the_rule_subtracts_is_not():
    short = block((3, 20, 20), (3, 16, 16), III.name, 2)
    assert made(II, short)[1] == {"gap": "Has a gap on slice 6."}
    assert made(II, III, block((6, 0, 0), (1, 60, 60), "Flap", 3), subtract=["Flap"])[1] == {}


def test_a_part_that_is_gone_or_empty_is_flagged_unless_it_is_absent():
    assert "is gone" in made(II)[1]["missing_part"]
    assert "is empty" in made(II, nothing(III.name, 2))[1]["missing_part"]
    segment, flags = made(II, III, absent=[III.name])
    assert (segment.voxels, flags) == (II.voxels, {})


def test_making_a_volume_again_ignores_its_earlier_version_and_keeps_its_value():
    segment, _ = made(II, III, block((0, 0, 0), (2, 2, 2), "CTVn_L", 77))
    assert (segment.structure.value, segment.voxels) == (77, II.voxels + III.voxels)


def test_a_scan_that_is_no_ct_shows_no_air_and_says_so():
    segment, flags = made(II, III, image=Volume(np.indices(NECK.shape).sum(axis=0), NECK), margin_mm=10)
    assert (segment.box.stop[2], list(flags)) == (46, ["no_barrier"])


@pytest.mark.parametrize(
    ("rule", "expected"), [({"name": "Neck_L"}, "CTV"), ({"name": "PTV_54"}, "PTV"), ({"roi_type": "ORGAN"}, "ORGAN")]
)
def test_the_type_follows_the_rule_then_the_name_then_the_parts(rule, expected):
    assert made(II, III, **rule)[0].structure.roi_type == expected


def test_a_rule_survives_json_and_follows_a_new_name():
    rule = DerivedVolume("CTV", ["A"], 2, ["GTV"], 5, ["B"], ["skin", "C"], 3, (1, 2, 3), "CTV")
    assert DerivedVolume.from_json(json.loads(json.dumps(rule.to_json()))) == rule
    assert rule.renamed({"A": "a", "C": "c"}).sources == ("a", "GTV", "B", "c")


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"tumour_margin_mm": 5}, "no tumour"),
        ({"union": (), "tumours": ["GTV"], "margin_mm": 5}, "no union"),
        ({"skin_mm": 3}, 'Add "skin"'),
        ({"subtract": ["A"]}, "both holds and subtracts"),
        ({"margin_mm": "5 mm"}, "number of millimetres"),
        ({"union": [1, 2]}, "list of names"),
    ],
)
def test_a_rule_that_contradicts_itself_is_refused(rule, cause):
    with pytest.raises(InputError, match=cause):
        DerivedVolume(**{"name": "CTV", "union": ["A"]} | rule)
