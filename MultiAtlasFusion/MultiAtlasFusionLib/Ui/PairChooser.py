"""Choosing a scan and its contours from the scene."""

from __future__ import annotations

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib.Inputs import Pair
from MultiAtlasFusionLib.Scene.Nodes import nodesOfClass
from MultiAtlasFusionLib.Scene.Segmentations import isLabels
from MultiAtlasFusionLib.Scene.Volumes import isScan
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.Widgets import Choice, form


def scansInScene() -> list[slicer.vtkMRMLScalarVolumeNode]:
    return list(filter(isScan, nodesOfClass("vtkMRMLScalarVolumeNode")))


def labelsInScene() -> list[slicer.vtkMRMLNode]:
    return list(filter(isLabels, nodesOfClass("vtkMRMLDisplayableNode")))


def whyNoPair() -> str | None:
    return None if scansInScene() and labelsInScene() else _("Load a scan and its segmentation or labelmap first.")


def choosePair(parent: qt.QWidget, answer: str) -> Pair | None:
    """The contours come first, since they often know their scan."""

    def followContours(node: slicer.vtkMRMLNode) -> None:
        if node.IsA("vtkMRMLSegmentationNode"):
            drawnOn = node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
        else:
            drawnOn = slicer.mrmlScene.GetNodeByID(node.GetAttribute("AssociatedNodeID") or "")
        if drawnOn is not None:
            scan.select(drawnOn)

    scan = Choice(_("The scan that the contours were drawn on."), lambda _node: None, _named(scansInScene()))
    labels = Choice(_("A segmentation or a labelmap."), followContours, _named(labelsInScene()))
    followContours(labels.value)
    fields = form((_("Contours:"), labels.widget), (_("Scan:"), scan.widget))
    if Dialogs.ask(parent, _("Choose one patient's contours, and their scan."), [answer], fields) is None:
        return None
    return scan.value, labels.value


def _named(nodes: list[slicer.vtkMRMLNode]) -> list[tuple[str, slicer.vtkMRMLNode]]:
    return [(node.GetName(), node) for node in nodes]
