"""Corrections that spread, through real clicks and Segment Editor's own history."""

import numpy as np
import pytest

from atlasfusion.core.box import Box
from slicer_host import scenes

LEVEL, BELOW, ABOVE = "LN_Neck_III_L", "LN_Neck_IV_L", "LN_Neck_IIA_L"


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def trim(user, segment, first):
    """Erase the front half of one slice, and return its number."""
    box = scenes.slab(segment, first)
    user.paint(segment.name, Box(box.start, (box.stop[0], (box.start[1] + box.stop[1]) // 2, box.stop[2])), erase=True)
    return box.start[0]


def test_other_slices_follow_again_and_again_and_one_undo_takes_it_back(user, host, case, subject, tmp_path):
    level, automatic = subject.labels.by_name[LEVEL], user.masks()
    user.run("Spread corrections")
    assert "Nothing changed" in user.text
    k = trim(user, level, 4)
    edited = user.masks()
    user.press("Ctrl+Shift+F")
    followed = user.masks()
    assert f"Changed: {LEVEL}" in host.status
    assert np.array_equal(followed[LEVEL][k], edited[LEVEL][k])
    assert all(followed[LEVEL][near].sum() < automatic[LEVEL][near].sum() for near in (k - 1, k + 1))
    assert np.array_equal(followed["LN_Neck_III_R"], automatic["LN_Neck_III_R"])

    user.click("Undo")
    user.settle()
    assert same(user.masks(), edited)
    # What was undone is not taken for the user's own work: confirming the next slice holds it as it was.
    scenes.scroll_to(host, subject.image.grid, k + 1)
    user.press("Ctrl+Shift+K")
    user.run("Spread corrections")
    again = user.masks()[LEVEL]
    assert np.array_equal(again[k + 1], automatic[LEVEL][k + 1])
    assert again[k - 1].sum() < automatic[LEVEL][k - 1].sum()

    scenes.reopen(tmp_path / "scene.mrb")
    user.breathe()
    user.paint(LEVEL, scenes.slab(level, 0), erase=True)
    user.click("Undo")
    assert np.array_equal(user.masks()[LEVEL], again)
    user.paint(LEVEL, scenes.slab(level, 1))
    user.run("Spread corrections")
    later = user.masks()[LEVEL]
    assert np.array_equal(later[k : k + 2], again[k : k + 2])
    assert later[k - 2].sum() > again[k - 2].sum()

    user.run("Next slice to check")
    offered = round(subject.image.grid.to_index((0, 0, host.views["Red"].GetSliceOffset()))[0])
    assert offered not in (k - 3, k, k + 1)
    assert level.box.start[0] - 1 <= offered <= level.box.stop[0]


def test_a_border_hands_its_slices_to_the_level_beyond_and_holds(user, host, case, subject):
    level, automatic = subject.labels.by_name[LEVEL], user.masks()
    k = level.box.start[0] + 3
    user.select(LEVEL)
    scenes.scroll_to(host, subject.image.grid, k)
    user.run("Lower border here")
    moved = user.masks()
    assert f"{LEVEL}: " in user.text, "The selection stays, though the editor has only now been given the result."
    assert np.flatnonzero(moved[LEVEL].any(axis=(1, 2)))[0] == k
    assert np.array_equal(moved[LEVEL] | moved[BELOW], automatic[LEVEL] | automatic[BELOW])
    assert not (moved[LEVEL] & moved[BELOW]).any()

    user.mark(LEVEL)
    assert "A reviewed structure does not move" in user.button("Upper border here").toolTip
    trim(user, subject.labels.by_name[ABOVE], 0)
    user.run("Spread corrections")
    assert user.status(LEVEL) == "✓ Reviewed"
    assert np.array_equal(user.masks()[BELOW], moved[BELOW])

    user.select(BELOW)
    scenes.scroll_to(host, subject.image.grid, 500)
    user.run("Upper border here")
    assert "beyond the scan" in user.text


def test_a_border_takes_back_the_slices_that_were_erased_from_that_end(user, host, case, subject):
    level, automatic = subject.labels.by_name[LEVEL], user.masks()
    user.paint(LEVEL, scenes.slab(level, 0, 2), erase=True)
    scenes.scroll_to(host, subject.image.grid, level.box.start[0])
    user.run("Lower border here")
    assert np.array_equal(user.masks()[LEVEL], automatic[LEVEL])


def test_the_shortcuts_act_on_the_segment_that_is_selected_in_segment_editor(user, host, case, subject):
    user.select(LEVEL)
    user.click("Edit")
    host.editor_node().SetSelectedSegmentID(scenes.segment_id(case.node, BELOW))
    scenes.scroll_to(host, subject.image.grid, subject.labels.by_name[BELOW].box.start[0] + 2)
    user.press("Ctrl+Shift+K")
    assert host.status == f"{BELOW} stays as it is on this slice."


def test_a_neighbour_gives_way_and_a_renamed_structure_still_follows(user, case, subject):
    user.make_volume(LEVEL, BELOW)
    user.paint(LEVEL, scenes.slab(subject.labels.by_name[BELOW], -1))
    assert user.flag(BELOW) == "⚠ Overlap"
    case.node.GetSegmentation().GetSegment(scenes.segment_id(case.node, BELOW)).SetName("Lowest")
    user.settle()
    user.run("Spread corrections")
    masks = user.masks()
    assert not (masks[LEVEL] & masks["Lowest"]).any()
    assert np.array_equal(masks["CTVn_L"], masks[LEVEL] | masks["Lowest"])


def test_a_stroke_made_while_it_is_working_is_not_lost(user, host, case, subject):
    level = subject.labels.by_name[LEVEL]
    trim(user, level, 4)
    user.click("Spread corrections")
    user.until(lambda: user.logic.contouring.worker.pid)
    scenes.paint(host.editor_logic(), case.node, LEVEL, case.image, scenes.slab(level, 5))
    painted = user.masks()[LEVEL]
    user.settle()
    k = level.box.start[0] + 5
    assert np.array_equal(user.masks()[LEVEL][k], painted[k])
    assert not np.array_equal(user.masks()[LEVEL], painted)


@pytest.mark.parametrize("shown", [False, True])
def test_undo_goes_back_through_quick_strokes_although_a_volume_follows_each(user, host, case, subject, shown):
    level = subject.labels.by_name[LEVEL]
    user.make_volume(LEVEL)
    if shown:
        user.click("Show in 3D")
    user.select(LEVEL)
    user.click("Edit")
    states = []
    for first in range(3):
        states.append(user.masks()[LEVEL])
        scenes.paint(host.editor_logic(), case.node, LEVEL, case.image, scenes.slab(level, first), erase=True)
    for state in reversed(states):
        user.settle()
        user.click("Undo")
        user.settle()
        assert np.array_equal(user.masks()[LEVEL], state)
        assert np.array_equal(user.masks()["CTVn_L"], state)
        if shown:
            surfaces = (case.node.GetClosedSurfaceInternalRepresentation(key) for key in case.entries)
            bounds = {entry.name: one.GetBounds() for entry, one in zip(case.entries.values(), surfaces, strict=True)}
            assert bounds["CTVn_L"] == pytest.approx(bounds[LEVEL], abs=2)
