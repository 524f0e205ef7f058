"""Target volumes as rules, the patient's own structures, protocols and earlier scans."""

from dataclasses import replace

import numpy as np
import pydicom
import slicer

from atlasfusion.core.box import Box
from checkout import ROOT
from slicer_host import scenes
from slicer_host.user import PARTS, STRUCTURES

LEVEL, OTHER = "LN_Neck_III_L", "LN_Neck_IV_L"
CORNER = Box((1, 1, 1), (3, 3, 3))


def test_a_volume_follows_its_levels_and_loses_its_mark_with_them(user, case, subject):
    user.unfold("Target volumes")
    assert all(name.endswith("_L") for name in user.rows(*PARTS))
    assert "Tick the levels" in user.button("Make volume").toolTip
    for name in (LEVEL, OTHER):
        user.click_row(PARTS, name, tick="Merge")
    user.type("Grows the merged", "5")
    user.run("Make volume")
    merged, level, other = (scenes.mask_of(case.node, name, case.image) for name in ("CTVn_L", LEVEL, OTHER))
    assert merged[level | other].all()
    assert merged.sum() > 1.3 * (level | other).sum()
    assert level.sum() == subject.labels.by_name[LEVEL].voxels
    assert len(case.labelmaps) == 2

    # Within the volume, so that its own voxels stay the same.
    user.mark("CTVn_L")
    inside = np.argwhere(other)[other.sum() // 2]
    user.paint(LEVEL, Box.at(inside, 1))
    assert np.array_equal(user.masks()["CTVn_L"], merged)
    assert user.status("CTVn_L") == "To review"
    user.click("Undo")
    user.settle()
    assert user.status("CTVn_L") == "✓ Reviewed"

    user.type("Grows the merged", "0")
    user.run("Update volume")
    assert np.array_equal(user.masks()["CTVn_L"], level | other)
    user.paint(OTHER, scenes.slab(subject.labels.by_name[OTHER], -1), erase=True)
    assert user.flag("CTVn_L") == "⚠ Gap"
    user.type("The volume's name", "LN_Neck_IB_R")
    user.run("Make volume")
    assert 'cannot be called "LN_Neck_IB_R"' in user.text


def test_a_part_that_is_deleted_or_not_treated_leaves_the_volume(user, case):
    user.make_volume("LN_Neck_IIA_L", LEVEL, OTHER)
    user.mark("CTVn_L")
    user.select(OTHER)
    user.click("Absent or not treated")
    user.settle()
    masks = user.masks()
    assert np.array_equal(masks["CTVn_L"], masks["LN_Neck_IIA_L"] | masks[LEVEL])
    assert (user.status(OTHER), user.status("CTVn_L"), user.flag("CTVn_L")) == ("Not treated", "To review", "")
    user.mark("CTVn_L")
    case.node.GetSegmentation().RemoveSegment(scenes.segment_id(case.node, "LN_Neck_IIA_L"))
    user.settle()
    assert np.array_equal(user.masks()["CTVn_L"], masks[LEVEL])
    assert (user.status("CTVn_L"), user.flag("CTVn_L")) == ("To review", "⚠ Part")


def test_a_volume_edited_by_hand_goes_out_of_date_and_keeps_the_edit(user, case, subject):
    user.make_volume(LEVEL, OTHER)
    user.paint("CTVn_L", CORNER)
    by_hand = user.masks()["CTVn_L"]
    user.paint(OTHER, scenes.slab(subject.labels.by_name[OTHER], 0), erase=True)
    assert user.status("CTVn_L") == "⚠ Out of date"
    assert np.array_equal(user.masks()["CTVn_L"], by_hand)
    assert "Out of date: CTVn_L" in user.click("Export...", answer="Cancel")
    user.mark("CTVn_L")
    assert user.status("CTVn_L") == "✓ Reviewed"
    assert "edited by hand" in user.run("Update volume", answer="Make anew")
    masks = user.masks()
    assert np.array_equal(masks["CTVn_L"], masks[LEVEL] | masks[OTHER])


def test_two_volumes_cannot_be_made_from_each_other(user, case):
    user.make_volume(LEVEL)
    user.type("The volume's name", "PTV")
    user.make_volume("CTVn_L")
    user.type("The volume's name", "CTVn_L")
    user.click_row(PARTS, "PTV", tick="Subtract")
    user.run("Update volume")
    assert '"PTV" is made from "CTVn_L"' in user.text


def test_the_physicians_gtv_passes_through_and_a_protocols_volumes_follow_it(
    user, host, other_subject, library, tmp_path
):
    scan = scenes.add_dicom_scan(host, other_subject.image, tmp_path / "dicom")
    own = scenes.add_contours(other_subject.labels.only(["GTVn"]), scan, "Physician")
    user.run("Choose...", path=library)
    user.choose("physician's GTV", "Physician")
    user.unfold("Structures")
    (tmp_path / "wrong.toml").write_text("[[structures]\n")
    user.run("Open...", path=tmp_path / "wrong.toml")
    user.until(lambda: "wrong.toml" in user.text, seconds=20)
    user.click("Clear")
    user.run("Open...", path=ROOT / "Resources/Protocols/phantom-example.toml")
    user.until(lambda: "12 of 12" in user.button("Structures").text, seconds=20)
    user.click_row(("Contour these",), "LN_Neck_IV_R", tick=True)
    user.run("Apply")
    masks = user.masks()
    assert np.array_equal(masks["GTVn"], scenes.masks_of(own, scan)["GTVn"])
    assert masks["CTVn_L"][masks["GTVn"]].all()
    assert (user.status("GTVn"), user.status("PTVn"), user.status("LN_Neck_IV_R")) == ("✓ Own", "To review", None)
    assert scenes.on_screen() == [user.logic.case.node]

    gtv = other_subject.labels.by_name["GTVn"]
    user.paint(LEVEL, gtv.box)
    assert np.array_equal(user.masks()["GTVn"], masks["GTVn"])
    scenes.paint(host.editor_logic(), own, "GTVn", scan, gtv.box.grown(1))
    for name in ("GTVp", "Template"):
        own.GetSegmentation().AddEmptySegment("", name)
    scenes.paint(host.editor_logic(), own, "GTVp", scan, CORNER)
    user.settle()
    grown = user.masks()
    assert grown["GTVn"].sum() == gtv.box.grown(1).voxels
    assert grown["PTVn"].sum() > masks["PTVn"].sum()
    assert grown["CTVn_L"][grown["GTVn"]].all()
    said = user.run("Export...", answer="Export anyway", path=tmp_path / "plan.dcm")
    assert "absent or not treated: LN_Neck_IV_R" in said
    assert "Not in this result: the patient's own GTVp. Press" in said
    written = pydicom.dcmread(tmp_path / "plan.dcm")
    kinds = (one.RTROIInterpretedType for one in written.RTROIObservationsSequence)
    types = dict(zip((roi.ROIName for roi in written.StructureSetROISequence), kinds, strict=True))
    assert (types["GTVn"], types["Level_IB_L"], types["PTVn"]) == ("GTV", "CTV", "PTV")

    turn = scenes.turn(0, (12, 0, 0))
    for node in (scan, user.logic.case.node):
        node.SetAndObserveTransformNodeID(turn.GetID())
    user.settle()
    assert user.status("GTVn") == "⚠ Out of date"
    assert np.array_equal(user.masks()["GTVn"], grown["GTVn"])
    own.SetAndObserveTransformNodeID(turn.GetID())
    user.settle()
    assert user.status("GTVn") == "✓ Own"


def test_own_structures_of_another_patient_or_place_are_refused(user, subject, other_subject, library):
    tree, scan = slicer.mrmlScene.GetSubjectHierarchyNode(), scenes.add_scan(subject.image)
    own = scenes.add_contours(other_subject.labels.only(["GTVn"]), scan, "Physician")
    own.RemoveNodeReferenceIDs(own.GetReferenceImageGeometryReferenceRole())
    own.SetAndObserveTransformNodeID(scenes.turn(0, (900, 0, 0)).GetID())
    user.run("Choose...", path=library)
    user.choose("physician's GTV", "Physician")
    user.run("Apply")
    assert "has no contours on this scan" in user.text
    for node, patient in ((scan, "Adams"), (own, "Baker")):
        tree.CreateItem(tree.CreateSubjectItem(tree.GetSceneItemID(), patient), node)
    user.run("Apply")
    assert "belongs to another patient, Baker" in user.text
    assert not user.logic.cases


def test_tumour_left_outside_a_nodal_volume_is_flagged(user, other_subject):
    scenes.add_result(user.logic, other_subject)
    user.breathe()
    user.make_volume("LN_Neck_IIA_L", LEVEL)
    assert user.flag("CTVn_L").startswith("⚠ Tumour")
    user.paint("GTVn", other_subject.image.grid.box, erase=True)
    assert "Tumour" not in user.flag("CTVn_L")
    user.click("Undo")
    user.settle()
    assert user.flag("CTVn_L").startswith("⚠ Tumour")
    user.click_row(PARTS, "GTVn", tick="Tumour")
    user.run("Update volume")
    assert "Tumour" not in user.flag("CTVn_L")


def test_an_earlier_scan_is_carried_over_and_another_patients_is_refused(user, host, other_subject, tmp_path):
    earlier = scenes.add_dicom_scan(host, other_subject.image, tmp_path / "earlier", StudyDate="20191201")
    scenes.add_contours(other_subject.labels.only([LEVEL, "GTVn"]), earlier, "Approved")
    for name in ("TEST0001", "OTHER"):
        scan = scenes.add_dicom_scan(host, other_subject.image, tmp_path / name, PatientID=name)
        scan.SetOrigin(np.add(scan.GetOrigin(), (10, 0, 30)))
        scan.SetName(f"Replan {name}")
        user.breathe()
        user.choose_scan(f"Replan {name}")
        user.unfold("This patient")
        assert not user.button("Apply").isEnabled()
        user.click("Pick...", answer="Use")
        user.run("Apply")
        if name == "TEST0001":
            assert set(user.rows(*STRUCTURES)) == {LEVEL, "GTVn"}
            true = other_subject.labels.by_name["GTVn"].mask_in(other_subject.image.grid.box)
            assert scenes.dice(user.masks()["GTVn"], true) > 0.9
            assert "On the earlier scan it was" in user.text
    assert "The earlier scan is another patient's" in user.text
    assert len(user.logic.cases) == 1


def test_what_is_no_longer_treated_on_the_earlier_scan_is_not_carried_over_at_the_next_run(user, case, subject):
    scan = scenes.add_scan(subject.image, "Replan")
    user.logic.setPatient(scan, prior=(case.image, case.node))
    inputs = replace(user.logic.inputs, target=scan)
    assert LEVEL in {entry.name for entry in user.logic.contour(inputs).wait().entries.values()}
    user.logic.setAbsent(case, scenes.segment_id(case.node, LEVEL), True)
    assert LEVEL not in {entry.name for entry in user.logic.contour(inputs).wait().entries.values()}


def test_the_image_type_can_be_overruled(user, subject, library):
    scenes.add_scan(subject.image)
    user.run("Choose...", path=library)
    user.unfold("This patient")
    user.choose("What kind of image", "MR")
    user.run("Apply")
    assert "No atlas fits this scan" in user.text
    assert user.button("This patient").text == "This patient (MR)"
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
