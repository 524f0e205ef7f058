from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer
from pydicom.uid import RTStructureSetStorage
from pynetdicom import AE, evt
from vtk.util.numpy_support import vtk_to_numpy

from atlasfusion.formats.labels import read_labels
from atlasfusion.formats.volumes import read_volume
from atlasfusion.review.assessment import Flag
from slicer_host import scenes

LEVEL = "LN_Neck_III_L"


@pytest.fixture
def case(user, host, subject, tmp_path):
    case = scenes.add_result(user.logic, subject, scenes.add_dicom_scan(host, subject.image, tmp_path / "dicom"))
    user.breathe()
    return case


@pytest.mark.parametrize(
    ("choice", "name"), [("Segmentation, .seg.nrrd", "é.seg.nrrd"), ("Labelmap, .nii.gz", "a.nii.gz")]
)
def test_files_hold_the_true_values_on_the_scans_grid(user, case, subject, tmp_path, choice, name):
    user.choose("What to write", choice)
    user.run("Export...", answer="Export anyway", path=tmp_path / name)
    assert f"Saved {name}" in user.text
    written = read_labels(tmp_path / name)
    assert written.grid.matches(subject.image.grid)
    assert np.array_equal(written.labelmap(), subject.labels.labelmap())


def test_nothing_is_warned_of_once_all_is_reviewed_and_the_report_says_who(user, host, case, tmp_path):
    for segment_id in case.entries:
        user.logic.setReviewer(case, segment_id, "Reviewer <A>")
    assert "Not reviewed" not in user.run("Export...", answer="Export", path="")
    user.choose("What to write", "Case report, one page")
    user.run("Export...", path=tmp_path / "case.html")
    assert host.opened == [tmp_path / "case.html"]
    assert "Reviewer &lt;A&gt;, 20" in host.opened[0].read_text(encoding="utf-8")


def test_the_runs_flags_are_warned_of_until_the_structure_is_reviewed(user, case):
    first, second = list(case.entries.items())[:2]
    for segment_id, entry in (first, second):
        case.setEntry(segment_id, now=replace(entry.now, flags=(Flag("other_patient", "Matches poorly."),)))
    said = user.run("Export...", answer="Export anyway", path="")
    assert f"\n{first[1].name}, {second[1].name}: Matches poorly." in said
    user.logic.setReviewer(case, first[0], "Reviewer")
    assert f"\n{second[1].name}: Matches poorly." in user.run("Export...", answer="Export anyway", path="")


def test_the_report_calls_a_volume_derived(user, case, tmp_path):
    user.make_volume(LEVEL)
    user.logic.export(case, tmp_path / "case.html").wait()
    assert ">Derived<" in (tmp_path / "case.html").read_text(encoding="utf-8")


def test_voxels_that_a_script_changed_without_telling_the_scene_are_exported(user, case, tmp_path):
    segment = case.node.GetSegmentation().GetSegment(scenes.segment_id(case.node, LEVEL))
    voxels = vtk_to_numpy(segment.GetRepresentation("Binary labelmap").GetPointData().GetScalars())
    voxels[np.flatnonzero(voxels == segment.GetLabelValue())[1:]] = 0
    user.logic.export(case, tmp_path / "out.seg.nrrd").wait()
    assert read_labels(tmp_path / "out.seg.nrrd").by_name[LEVEL].voxels == 1


def test_a_file_is_not_replaced_unasked_when_its_ending_was_not_typed(user, case, tmp_path):
    (tmp_path / "figures.csv").write_text("mine")
    user.choose("What to write", "Statistics, .csv")
    user.run("Export...", path=tmp_path / "figures")
    assert "is not replaced" in user.text
    assert (tmp_path / "figures.csv").read_text() == "mine"
    (tmp_path / "figures.csv").unlink()
    user.run("Export...", path=tmp_path / "figures")
    first = (tmp_path / "figures.csv").read_text()
    user.logic.setReviewer(case, next(iter(case.entries)), "Reviewer A")
    assert "already exists" in user.run("Export...", answer="Cancel", path=tmp_path / "figures")
    assert (tmp_path / "figures.csv").read_text() == first
    user.run("Export...", answer="Replace it", path=tmp_path / "figures")
    assert LEVEL in first
    assert "Reviewer A" in (tmp_path / "figures.csv").read_text()


def test_a_scan_that_is_not_from_dicom_cannot_give_an_rtstruct(user, subject):
    scenes.add_result(user.logic, subject)
    user.breathe()
    assert user.button("Export...").isEnabled()
    user.choose("What to write", "RTSTRUCT, for the planning system")
    assert not user.button("Export...").isEnabled()
    assert "not loaded from one" in user.text


def test_a_series_that_left_the_database_is_explained(user, host, case, tmp_path):
    host.dicom_files.popitem()
    user.run("Export...", answer="Export anyway", path=tmp_path / "plan.dcm")
    assert "not in Slicer's DICOM database" in user.text


def test_two_segments_of_one_name_are_refused(user, case, tmp_path):
    case.node.GetSegmentation().GetNthSegment(0).SetName(LEVEL)
    user.run("Export...", answer="Export anyway", path=tmp_path / "plan.dcm")
    assert f'several segments called "{LEVEL}"' in user.text


def test_a_transform_is_undone_for_the_series_and_a_hardened_one_is_refused(user, case, subject, tmp_path):
    transform = scenes.turn(3, (2, 0, 0))
    for node in (case.image, case.node):
        node.SetAndObserveTransformNodeID(transform.GetID())
    user.run("Export...", answer="Export anyway", path=tmp_path / "plan.dcm")
    exported = read_labels(tmp_path / "plan.dcm", image=read_volume(tmp_path / "dicom")).on(subject.image.grid)
    assert np.array_equal(exported.labelmap(), subject.labels.labelmap())
    for node in (case.image, case.node):
        slicer.vtkSlicerTransformLogic.hardenTransform(node)
    user.run("Export...", answer="Export anyway", path=tmp_path / "moved.dcm")
    assert "no longer lies where its DICOM series does" in user.text
    assert not (tmp_path / "moved.dcm").exists()


def test_the_patient_is_named_and_only_the_ticked_structures_leave(user, case, tmp_path):
    def untick():
        user.click_row(("Export these",), LEVEL, tick=True)
        assert LEVEL not in user.text
        user.click("Export anyway")

    assert "Phantom, Synthetic · ID TEST0001 · CT · 2020-01-01" in user.run(
        "Export...", answer=untick, path=tmp_path / "plan.dcm"
    )
    names = [roi.ROIName for roi in pydicom.dcmread(tmp_path / "plan.dcm").StructureSetROISequence]
    assert len(names) == 9
    assert LEVEL not in names


def test_an_export_goes_out_of_date_and_the_next_can_be_told_from_it(user, case, subject, tmp_path):
    user.run("Export...", answer="Export anyway", path=tmp_path / "first.dcm")
    assert "Saved first.dcm" in user.text
    assert "out of date" not in user.text
    user.paint(LEVEL, scenes.slab(subject.labels.by_name[LEVEL], 0), erase=True)
    assert "Saved" not in user.text
    assert "Version 1 went to first.dcm" in user.text
    assert "It is out of date" in user.text
    user.select("LN_Neck_IV_R")
    user.click("Absent or not treated")
    user.run("Export...", answer="Export anyway", path=tmp_path / "second.dcm")
    assert "out of date" not in user.text
    first, second = (pydicom.dcmread(tmp_path / name) for name in ("first.dcm", "second.dcm"))
    assert ("v1" in first.StructureSetLabel, "v2" in second.StructureSetLabel) == (True, True)
    how = {roi.ROIName: roi.ROIGenerationAlgorithm for roi in second.StructureSetROISequence}
    assert (how[LEVEL], how["LN_Neck_IV_L"]) == ("SEMIAUTOMATIC", "AUTOMATIC")
    assert "LN_Neck_IV_R" not in how
    assert "absent or not treated: LN_Neck_IV_R" in second.StructureSetDescription


def test_a_dicom_seg_holds_the_same_voxels(user, case, subject, tmp_path):
    user.choose("What to write", "DICOM SEG")
    user.run("Export...", answer="Export anyway", path=tmp_path / "levels")
    assert pydicom.dcmread(tmp_path / "levels.seg.dcm").Modality == "SEG"
    read = read_labels(tmp_path / "levels.seg.dcm", image=read_volume(tmp_path / "dicom")).on(subject.image.grid)
    assert np.array_equal(read.by_name[LEVEL].mask, subject.labels.by_name[LEVEL].mask)


def test_only_reviewed_contours_are_sent_and_a_failure_is_no_export(user, case):
    received = []
    planning = AE("PLANNING")
    planning.add_supported_context(RTStructureSetStorage)
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset) or statuses.pop(0))]
    statuses, server = [0xA700, 0], planning.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    try:
        user.choose("What to write", "RTSTRUCT, sent over the network")
        assert not user.button("Send...").isEnabled()
        user.type("DICOM address", "planning system")
        user.run("Send...")
        assert "AE@HOST:PORT" in user.text
        user.type("DICOM address", f"PLANNING@127.0.0.1:{server.server_address[1]}")
        user.run("Send...", answer="Send")
        assert "Only reviewed contours are sent. Not reviewed: " in user.text
        assert not received
        for segment_id in case.entries:
            user.logic.setReviewer(case, segment_id, "Reviewer A")
        user.run("Send...", answer="Send")
        assert (len(received), case.record.lastExport) == (1, None)
        user.run("Send...", answer="Send")
    finally:
        server.shutdown()
    assert "Version 1 went to PLANNING@127.0.0.1" in user.text
    assert (received[1].PatientID, len(received[1].StructureSetROISequence)) == ("TEST0001", 10)
