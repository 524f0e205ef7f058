"""Every call that only the Slicer application has. The self-test makes each of them, but for opening a browser."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from atlasfusion.errors import InputError


def interpreter() -> str:
    found = shutil.which("PythonSlicer")
    if found is None:
        raise InputError(_("Slicer's own Python, PythonSlicer, was not found. Install Slicer again."))
    return found


def dataFolder() -> Path:
    """Return this user's folder for the private packages and the phantom. No patient data goes there."""
    return Path(qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)) / "MultiAtlasFusion"


def onQuit(callback: Callable[[], None]) -> None:
    slicer.app.connect("aboutToQuit()", callback)


def dicomFile(instanceUid: str) -> str:
    """Return the file of a slice in Slicer's DICOM database, or an empty string."""
    return slicer.app.dicomDatabase().fileForInstance(instanceUid)


def showInSliceViews(volumeNode: slicer.vtkMRMLScalarVolumeNode) -> None:
    slicer.util.setSliceViewerLayers(background=volumeNode, foreground=None, fit=True)


def hasMainWindow() -> bool:
    return slicer.app.layoutManager() is not None


def centreThreeDViews() -> None:
    if hasMainWindow():
        slicer.util.resetThreeDViews()


def openSegmentEditor(
    segmentationNode: slicer.vtkMRMLSegmentationNode,
    volumeNode: slicer.vtkMRMLScalarVolumeNode,
    segmentId: str,
    *,
    allowOverlap: bool,
) -> None:
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(segmentationNode)
    editor.setSourceVolumeNode(volumeNode)
    editor.setCurrentSegmentID(segmentId)
    if allowOverlap:
        # Or else painting a level would cut a hole in the merged volume around it.
        settings = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
        settings.SetOverwriteMode(settings.OverwriteNone)


def openInBrowser(path: Path) -> None:
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))
