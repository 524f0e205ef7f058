"""Building and checking a library from the panel."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from atlasfusion.core.segmentation import Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.formats.volumes import read_volume
from atlasfusion.formats.writing.labels import write_labels
from atlasfusion.library.open import open_library
from checkout import MODULE
from dicom_series import write_dicom_series
from MultiAtlasFusionLib.Scene import Views
from slicer_host import scenes

COVERAGE = "Structure", "Atlases"
LEVEL, OTHER = "LN_Neck_III_L", "LN_Neck_IV_L"
DIE_WHILE_WRITING = """
import os, pathlib, sys
from atlasfusion.formats.atomic import new_file
with new_file(pathlib.Path(sys.argv[1])) as draft:
    draft.touch()
    os._exit(0)
"""


def renamed(labels, names):
    segments = (replace(s, structure=replace(s.structure, name=names.get(s.name, s.name))) for s in labels.segments)
    return Segmentation(labels.grid, tuple(segments))


def test_a_library_is_built_from_dicom_the_scene_and_a_reviewed_case(user, subject, atlases, tmp_path):
    folder, exports = tmp_path / "library", tmp_path / "exports"
    user.unfold("Library")
    assert "Make a new library" in user.button("Add from DICOM...").toolTip
    user.run("New library...", path=tmp_path)
    assert "is not empty" in user.text
    assert user.logic.inputs.library is None
    user.run("New library...", path=folder)
    assert user.logic.inputs.library == folder

    write_dicom_series(atlases[0].image, exports)
    write_labels(renamed(atlases[0].labels, {LEVEL: "Level III"}), exports / "rs.dcm", image=read_volume(exports))
    user.run("Add from DICOM...", path=exports)
    assert "Added atlas_001" in user.text
    assert "Unclear names, not used until confirmed: 1" in user.text

    def answer():
        user.choose("What the name means", LEVEL)
        user.click("Save")

    assert "does not say which side" in user.run("Confirm names...", answer=answer)
    assert user.rows(*COVERAGE)[LEVEL] == ["1 / 1", "✓"]

    swapped = renamed(atlases[1].labels, {OTHER: "LN_Neck_IV_R", "LN_Neck_IV_R": OTHER})
    scenes.add_contours(swapped, scenes.add_scan(atlases[1].image))
    user.breathe()
    user.run("Add from scene...", answer="Add to library")

    scenes.add_result(user.logic, subject)
    user.breathe()
    assert "Mark at least one" in user.button("Add this case...").toolTip
    user.type("Who is reviewing", "Reviewer A")
    user.click_row(("Structure", "cc"), LEVEL)
    user.click("Mark reviewed")
    assert "still shows a face" in user.run("Add this case...", answer="Add to library")
    assert user.rows(*COVERAGE)[OTHER] == ["2 / 3", "✓", "✓", ""]
    added = open_library(folder).load("atlas_003").labels.on(subject.image.grid)
    assert np.array_equal(added.by_name[LEVEL].mask, subject.labels.by_name[LEVEL].mask)

    user.run("Check")
    assert "atlas_002: " in user.text
    assert "atlas_001: " not in user.text


@pytest.mark.parametrize(("kind", "message"), [("result", "These contours are automatic"), ("numbers", "but no name")])
def test_unreviewed_or_unnamed_contours_do_not_enter_a_library(user, subject, library, kind, message):
    if kind == "result":
        scenes.add_result(user.logic, subject)
    else:
        scenes.add_scan(subject.image)
        scenes.add_scan(Volume(subject.labels.labelmap(), subject.image.grid), "Labels", "vtkMRMLLabelMapVolumeNode")
    user.run("Choose...", path=library)
    user.unfold("Library")
    user.run("Add from scene...", answer="Add to library")
    assert message in user.text
    assert len(open_library(library).names) == 3


def test_commissioning_opens_its_report_and_cancel_leaves_no_draft(user, host, library, tmp_path, temporary):
    report = tmp_path / "report"
    user.run("Choose...", path=library)
    user.unfold("Library")
    host.chosen_paths[:] = [report]
    user.click("Commission...", answer="Choose a folder for the report...")
    user.until(lambda: user.logic.task.fraction > 0)
    user.until(lambda: any(report.glob("*/")))
    within = next(report.glob("*/")) / "within"
    within.mkdir()
    subprocess.run([sys.executable, "-c", DIE_WHILE_WRITING, within / "x"], cwd=MODULE, check=True)
    (draft,) = within.iterdir()
    user.click("Cancel")
    user.until(lambda: not draft.exists(), seconds=20)

    def with_tolerances():
        user.click("Pass or fail by our tolerances")
        user.click("Choose a folder for the report...")

    (tmp_path / "tolerances.csv").write_text(f"structure,dice\n{LEVEL},0.999\n")
    host.chosen_paths[:] = [tmp_path / "tolerances.csv", report]
    user.click("Commission...", answer=with_tolerances)
    user.wait()
    (opened,) = host.opened
    assert LEVEL in opened.read_text(encoding="utf-8")
    assert "0.999" in opened.read_text(encoding="utf-8")


def test_structures_are_renamed_merged_and_removed_and_atlases_viewed_and_removed(user, subject, library, tmp_path):
    folder, scan = shutil.copytree(library, tmp_path / "library"), scenes.add_scan(subject.image)
    user.run("Choose...", path=folder)
    user.unfold("Library", "Structures")
    user.run("Show contents")

    def merge():
        user.choose("really the same", OTHER)
        user.click("Rename")

    user.click_row(COVERAGE, LEVEL)
    user.run("Rename or merge...", answer=merge)
    assert f'Merged "{LEVEL}" into "{OTHER}"' in user.text
    user.click_row(COVERAGE, "LN_Neck_IB_R")
    user.run("Remove structure...", answer="Remove")
    user.until(lambda: user.button("Structures").text == "Structures (8 of 8)", seconds=20)

    user.choose("One of the library's atlases", "phantom_02")
    user.run("View")
    assert Views.background().GetName() == "Atlas phantom_02"
    assert not Views.background().GetSaveWithScene()
    assert [node.GetSegmentation().GetNumberOfSegments() for node in scenes.on_screen()] == [8]
    assert user.options("The scan to contour") == ["Choose a scan", "CT"]
    user.click("Close")
    assert (Views.background(), scenes.node_count()) == (scan, 1)
    user.run("Remove...", answer="Remove")
    assert list(open_library(folder).names) == ["phantom_01", "phantom_03"]


def test_contours_of_another_scan_do_not_enter_a_library(user, subject, atlases, library):
    scenes.add_contours(atlases[0].labels, scenes.add_scan(atlases[0].image, "First"))
    scenes.add_scan(subject.image, "Second")
    user.run("Choose...", path=library)
    user.unfold("Library")

    def pick():
        user.choose("were drawn on", "Second")
        user.click("Add to library")

    user.run("Add from scene...", answer=pick)
    assert 'was drawn on "First", and not on "Second"' in user.text
    assert len(open_library(library).names) == 3
