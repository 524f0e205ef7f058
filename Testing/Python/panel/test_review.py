"""Edits, marks and comparing, on a result that needs no engine."""

import json
from dataclasses import replace

import numpy as np
import pytest
import slicer
from PyQt5 import QtWidgets
from PyQt5.QtCore import Qt

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.box import Box
from atlasfusion.core.segmentation import Segmentation, Structure
from slicer_host import scenes
from slicer_host.user import PANEL_WIDTH, STRUCTURES, User

LEVEL, OTHER = "LN_Neck_III_L", "LN_Neck_IV_L"
CORNER = Box((1, 1, 1), (3, 3, 3))
EVERYTHING = "Settings", "Advanced", "Structures", "This patient", "Atlases", "Target volumes", "Compare", "Library"


def relabelled(subject, structures):
    segments = (replace(s, structure=new) for s, new in zip(subject.labels.segments, structures, strict=False))
    return Atlas("", subject.image, Segmentation(subject.image.grid, tuple(segments)))


def column(case, name):
    cells = case.table.GetTable().GetColumnByName(name)
    return [cells.GetValue(row) for row in range(cells.GetNumberOfValues())]


def test_values_names_and_colours_are_kept_through_a_saved_scene(user, subject, tmp_path):
    names = "=1+1", "<b>x</b>", "../é;%颈 \"a\" & 'b'"
    structures = [Structure(name, value, (10, 200, 30)) for name, value in zip(names, (3, 1017, 70000), strict=True)]
    odd = relabelled(subject, structures)
    scenes.add_result(user.logic, odd)
    scenes.reopen(tmp_path / "scene.mrb")
    case = user.logic.case
    assert np.array_equal(slicer.util.arrayFromVolume(case.labelmaps[0]), odd.labels.labelmap())
    assert case.labelmaps[0].GetDisplayNode().GetColorNode().GetColorName(1017) == "<b>x</b>"
    assert user.logic.current(case).labels.structures == tuple(structures)
    assert not any(entry.edited for entry in case.entries.values())
    assert column(case, "value") == [3, 1017, 70000]
    user.breathe()
    user.click_row(STRUCTURES, "<b>x</b>")
    (label,) = [one for one in user.visible(QtWidgets.QLabel) if "<b>x</b>" in one.text]
    assert label.textFormat == Qt.PlainText
    assert "&lt;b&gt;x" in user.table(STRUCTURES).selectedItems()[0].toolTip()


def test_an_edit_clears_only_the_marks_that_it_touches_and_undo_restores_them(user, host, case, subject):
    for name in (LEVEL, OTHER, "LN_Neck_IV_R"):
        user.mark(name)
    editor, other = host.editor_logic(), subject.labels.by_name[OTHER]
    scenes.paint(
        editor, case.node, LEVEL, case.image, Box.at(np.add(other.box.start, np.array(other.box.shape) // 2), 2)
    )
    user.until(lambda: user.status(LEVEL) == "Edited", seconds=20)
    assert (user.status(OTHER), user.status("LN_Neck_IV_R")) == ("Edited", "✓ Reviewed")
    value, mask = subject.labels.by_name[LEVEL].structure.value, scenes.mask_of(case.node, LEVEL, case.image)
    assert np.array_equal(slicer.util.arrayFromVolume(case.labelmaps[0]) == value, mask)
    assert column(case, "voxels")[column(case, "name").index(LEVEL)] == mask.sum()
    editor.Undo()
    user.until(lambda: user.status(LEVEL) == user.status(OTHER) == "✓ Reviewed", seconds=20)


def test_a_mark_set_right_after_an_edit_is_for_the_edited_contour(user, host, case):
    user.click_row(STRUCTURES, LEVEL)
    scenes.paint(host.editor_logic(), case.node, LEVEL, case.image, CORNER)
    user.click("Mark reviewed")
    user.logic.current(case, force=True)
    user.breathe()
    assert user.status(LEVEL) == "✓ Reviewed"
    assert "2 pieces" in user.text
    user.click("Remove mark")
    assert user.status(LEVEL) == "Edited"


def test_a_new_segment_does_not_get_the_voxels_of_a_deleted_one(user, case):
    segmentation = case.node.GetSegmentation()
    segmentation.RemoveSegment(segmentation.GetSegmentIDs()[-1])
    segmentation.AddEmptySegment("New", "New")
    assert user.logic.current(case).labels.by_name["New"].voxels == 0


def test_renaming_adding_and_removing_segments_are_followed(user, host, case):
    user.mark(LEVEL)
    segments = case.node.GetSegmentation()
    segments.GetSegment(scenes.segment_id(case.node, LEVEL)).SetName("LN_Neck_III_R2")
    segments.RemoveSegment(scenes.segment_id(case.node, OTHER))
    segments.AddEmptySegment("", "GTV")
    scenes.paint(host.editor_logic(), case.node, "GTV", case.image, CORNER)
    user.until(lambda: user.status("GTV") == "Added", seconds=20)
    assert user.status("LN_Neck_III_R2") == "Edited"
    assert user.status(OTHER) == "⚠ Deleted"
    assert np.count_nonzero(slicer.util.arrayFromVolume(case.labelmaps[0]) == 11) == CORNER.voxels


def test_a_result_that_nobody_touches_is_not_measured_again(user, case):
    user.click_row(STRUCTURES, LEVEL)
    user.click("Show in 3D")
    assert user.logic.current(case) is user.logic.current(case)


def test_a_comparison_is_shown_until_the_contours_change(user, host, case, subject):
    reference = scenes.add_contours(subject.labels.only([LEVEL, OTHER]), case.image, "Reference")
    box = subject.labels.by_name[LEVEL].box
    scenes.paint(
        host.editor_logic(), reference, LEVEL, case.image, Box(box.start, (box.start[0] + 4, *box.stop[1:])), erase=True
    )
    expected = scenes.dice(*(scenes.mask_of(node, LEVEL, case.image) for node in (reference, case.node)))
    user.unfold("Compare")
    user.choose("of the same scan", "Reference")
    user.run("Compare")
    rows = user.rows("Structure", "Dice")
    assert (rows[OTHER][0], rows[LEVEL][0], rows["LN_Neck_IV_R"][2]) == ("1.00", f"{expected:.2f}", "No reference")
    assert expected < 0.95
    scenes.paint(host.editor_logic(), case.node, LEVEL, case.image, CORNER)
    user.until(lambda: "Tables module" not in user.text, seconds=20)
    reference.SetAndObserveTransformNodeID(scenes.turn(0, (900, 0, 0)).GetID())
    user.run("Compare")
    assert "has no contours on this scan" in user.text


def test_deleting_a_result_asks_and_takes_all_its_nodes(user, case):
    user.click("Delete...", answer="Cancel")
    assert user.logic.cases == [case]
    user.click("Delete...", answer="Delete")
    assert scenes.node_count() == 1
    assert not slicer.util.getNodesByClass("vtkMRMLTableNode")
    assert "Result:" not in user.text


def test_deleted_nodes_do_no_harm(user, host, case):
    for node in (case.table, case.agreement, *case.labelmaps):
        slicer.mrmlScene.RemoveNode(node)
    scenes.paint(host.editor_logic(), case.node, LEVEL, case.image, CORNER)
    user.until(lambda: case.table and case.labelmaps, seconds=20)
    slicer.mrmlScene.RemoveNode(case.image)
    user.breathe()
    assert "no longer in the scene" in user.text
    slicer.mrmlScene.RemoveNode(case.node)
    user.breathe()
    assert "Result:" not in user.text


def test_contours_that_their_scan_has_left_behind_cannot_be_exported(user, case):
    user.mark(LEVEL)
    transform = scenes.turn()
    case.image.SetAndObserveTransformNodeID(transform.GetID())
    user.until(lambda: "under different transforms" in user.text, seconds=20)
    assert "Export..." not in [button.text for button in user.visible(QtWidgets.QPushButton)]
    case.node.SetAndObserveTransformNodeID(transform.GetID())
    user.until(lambda: "different transforms" not in user.text, seconds=20)
    assert user.status(LEVEL) == "✓ Reviewed"


def test_a_scene_from_a_newer_version_is_refused_and_left_as_it_is(user, case):
    newer = json.dumps(json.loads(case.node.GetAttribute("MultiAtlasFusion.Record")) | {"version": 3})
    case.node.SetAttribute("MultiAtlasFusion.Record", newer)
    user.module.enter()
    assert "saved by a newer MultiAtlasFusion" in user.text
    assert not user.visible(QtWidgets.QPushButton)
    assert case.node.GetAttribute("MultiAtlasFusion.Record") == newer


def test_a_setting_that_is_hidden_does_not_act(user):
    user.unfold("Settings", "Advanced")
    user.choose("votes are weighed", "Local weighted voting")
    user.type("radius of the window", "2.5")
    assert user.logic.inputs.settings.radius_mm == 2.5
    user.choose("votes are weighed", "Automatic")
    assert user.logic.inputs.settings.radius_mm is None
    user.type("MRF's weight", "0")
    assert user.logic.inputs.settings.smoothness == 0
    assert user.button("Settings").text == "Settings (changed)"
    user.click("Restore defaults")
    assert user.control(QtWidgets.QDoubleSpinBox, "MRF's weight").text == "Automatic"


def test_the_first_view_is_small_and_everything_fits_and_explains_itself(user, subject, tmp_path):
    shown = [button.text for button in user.visible(QtWidgets.QAbstractButton)]
    assert sorted(shown) == ["Apply", "Choose...", "Library", "Load the phantom", "Settings"]
    long = relabelled(subject, [Structure("Level " * 30, 1)])
    scenes.add_result(user.logic, long, scenes.add_scan(subject.image, "Scan_" * 40))
    user.run("Choose...", path=tmp_path / ("folder_" * 20))
    user.unfold(*EVERYTHING)
    user.click_row(STRUCTURES, "Level " * 30)
    assert user.window.minimumSizeHint.width() <= PANEL_WIDTH
    kinds = (
        QtWidgets.QPushButton,
        QtWidgets.QCheckBox,
        QtWidgets.QComboBox,
        QtWidgets.QDoubleSpinBox,
        QtWidgets.QTableWidget,
    )
    assert all(len(control.toolTip) > 15 for control in user.window.findChildren(kinds))


def test_marking_goes_on_to_the_next_and_the_reviewer_is_remembered(user, host, case):
    first, second, third, *_rest = user.rows(*STRUCTURES)
    assert (first, second, third) == ("LN_Neck_IB_L", "LN_Neck_IB_R", "LN_Neck_IIA_L")
    user.mark(second)
    user.select(first)
    user.click("Mark and next")
    assert user.status(first) == "✓ Reviewed"
    assert f"{third}: " in user.text
    middle = case.entries[scenes.segment_id(case.node, third)].now.statistics.centroid_mm
    assert host.views["Red"].GetSliceOffset() == pytest.approx(middle[2], abs=0.01)
    assert user.button("Review").text == "Review (2 of 10 done)"
    later = User(host)
    assert later.control(QtWidgets.QLineEdit, "Who is reviewing").text == "Reviewer A"
    later.leave()


def test_only_the_selected_structure_is_filled_and_each_can_be_hidden(user, host, case):
    display, (level, other) = case.node.GetDisplayNode(), (scenes.segment_id(case.node, n) for n in (LEVEL, OTHER))
    user.select(LEVEL)
    assert [key for key in case.entries if display.GetSegmentOpacity2DFill(key)] == [level]
    offset = host.views["Red"].GetSliceOffset()
    user.click_row(STRUCTURES, OTHER, tick="Show")
    assert (display.GetSegmentVisibility(level), display.GetSegmentVisibility(other)) == (True, False)
    assert host.views["Red"].GetSliceOffset() == offset
    user.click_row(STRUCTURES, OTHER, tick="Show")
    assert display.GetSegmentVisibility(other)


def test_mistakes_made_in_editing_are_flagged_first_and_named_at_export(user, host, case, subject):
    levels = subject.labels.by_name
    user.paint(LEVEL, scenes.slab(levels[LEVEL], 3), erase=True)
    assert (user.flag(LEVEL), next(iter(user.rows(*STRUCTURES)))) == ("⚠ Gap+", LEVEL)
    user.paint(OTHER, Box.at(np.subtract(levels["LN_Neck_IV_R"].box.start, (0, 3, 0)), (1, 2, 2)))
    assert user.flag(OTHER).startswith("⚠ Midline")
    left, right = (case.node.GetSegmentation().GetNthSegment(n) for n in range(2))
    names = left.GetName(), right.GetName()
    assert {name[:-1] for name in names} == {"LN_Neck_IB_"}
    left.SetName(names[1])
    right.SetName(names[0])
    user.settle()
    assert user.flag(names[0]) == user.flag(names[1]) == "⚠ Side"
    said = user.click("Export...", answer="Cancel")
    assert all(text in said for text in (f"{LEVEL}: Has a gap", "across the midline", "check both names"))


def test_a_deleted_structure_stays_to_do_until_it_is_called_absent(user, case, tmp_path):
    for segment_id in case.entries:
        user.logic.setReviewer(case, segment_id, "Reviewer A")
    case.node.GetSegmentation().RemoveSegment(scenes.segment_id(case.node, OTHER))
    user.settle()
    assert user.button("Review").text == "Review (9 of 10 done)"
    assert f"Deleted: {OTHER}" in user.click("Export...", answer="Cancel")
    user.select(OTHER)
    user.click("Absent or not treated")
    assert user.button("Review").text == "Review (10 of 10 done)"
    assert f"absent or not treated: {OTHER}" in user.run("Export...", answer="Export", path="")


def test_a_ct_without_its_intercept_is_measured_in_true_hu_after_an_edit(user, subject):
    scan = scenes.add_scan(replace(subject.image, array=subject.image.array.clip(-1000) + 1024))
    case = scenes.add_result(user.logic, subject, scan)
    user.breathe()
    user.paint(LEVEL, scenes.slab(subject.labels.by_name[LEVEL], 0), erase=True)
    mean = case.entries[scenes.segment_id(case.node, LEVEL)].now.statistics.mean
    assert mean == pytest.approx(subject.image.array[user.masks()[LEVEL]].mean(), abs=0.01)


def test_segments_carry_terminology_codes(case):
    entry = case.node.GetSegmentation().GetSegment(scenes.segment_id(case.node, LEVEL)).GetTerminology()
    assert "SCT^" in entry
    assert "Left" in entry
