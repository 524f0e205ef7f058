"""The self-test: one run on the phantom, then each call that only the Slicer application has."""

from __future__ import annotations

import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest import TestCase

import numpy as np
import slicer

from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Case import Case
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Scene import Views
from MultiAtlasFusionLib.Ui.Panel import Panel

LEVELS = 10
LEAST_MEAN_DICE = 0.7


def runSelfTest(test: TestCase, logic: Logic) -> None:
    """It needs no network once the worker's packages are installed."""
    logic.installPackages().wait()
    panel = Panel(logic)
    _scan, truth = logic.loadPhantom().wait()
    case = logic.contour(logic.inputs).wait()

    figures = logic.compare(case, truth).wait()
    test.assertEqual(len(figures), LEVELS)
    test.assertGreater(np.mean([one.dice or 0 for one in figures.values()]), LEAST_MEAN_DICE)
    _checkStatistics(test, case)
    if find_spec("SegmentStatistics") is not None:
        _checkAgainstSegmentStatistics(test, case)

    segmentId = next(iter(case.entries))
    logic.setReviewer(case, segmentId, "Self-test")
    # Draws every section, under the application's own Qt binding.
    panel.update()
    panel.showResult(case)
    test.assertIs(Views.background(), case.image)
    _checkDesktop(test, case, segmentId)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.html"
        logic.export(case, report).wait()
        test.assertIn("Self-test", report.read_text(encoding="utf-8"))


def _checkStatistics(test: TestCase, case: Case) -> None:
    scan, labels = slicer.util.arrayFromVolume(case.image), slicer.util.arrayFromVolume(case.labelmaps[0])
    voxelCc = np.prod(case.labelmaps[0].GetSpacing()) / 1000
    assert case.table is not None
    table = case.table.GetTable()
    test.assertEqual(table.GetNumberOfRows(), LEVELS)
    for index in range(LEVELS):
        value, volume, mean = (
            table.GetColumnByName(name).GetValue(index) for name in ("value", "volume_cc", "hu_mean")
        )
        test.assertAlmostEqual(volume, np.count_nonzero(labels == value) * voxelCc, places=3)
        test.assertAlmostEqual(mean, scan[labels == value].mean(), places=3)


def _checkAgainstSegmentStatistics(test: TestCase, case: Case) -> None:
    from SegmentStatistics import SegmentStatisticsLogic

    assert case.image is not None
    theirs = SegmentStatisticsLogic()
    theirs.getParameterNode().SetParameter("Segmentation", case.node.GetID())
    theirs.getParameterNode().SetParameter("ScalarVolume", case.image.GetID())
    theirs.computeStatistics()
    figures = theirs.getStatistics()
    for segmentId, entry in case.entries.items():
        ours = entry.now.statistics
        test.assertEqual(ours.voxels, figures[segmentId, "LabelmapSegmentStatisticsPlugin.voxel_count"])
        test.assertAlmostEqual(ours.mean, figures[segmentId, "ScalarVolumeSegmentStatisticsPlugin.mean"], places=2)


def _checkDesktop(test: TestCase, case: Case, segmentId: str) -> None:
    test.assertEqual(Desktop.dicomFile("1.2.3"), "")
    Views.showSurfaces(case.node, True)
    Desktop.centreThreeDViews()
    if Desktop.hasMainWindow():
        Desktop.openSegmentEditor(case.node, case.image, segmentId, allowOverlap=False)
        editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
        test.assertIs(editor.GetSegmentationNode(), case.node)
        test.assertIs(editor.GetSourceVolumeNode(), case.image)
        test.assertEqual(editor.GetSelectedSegmentID(), segmentId)
