"""Choosing a scan and its contours from the scene."""

from __future__ import annotations

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib.Inputs import Pair
from MultiAtlasFusionLib.Scene.Identity import described
from MultiAtlasFusionLib.Scene.Nodes import nodesOfClass
from MultiAtlasFusionLib.Scene.Segmentations import drawnOn, isLabels
from MultiAtlasFusionLib.Scene.Volumes import scansInScene
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.Widgets import Choice, form


def labelsInScene() -> list[slicer.vtkMRMLNode]:
    return list(filter(isLabels, nodesOfClass("vtkMRMLDisplayableNode")))


def whyNoPair() -> str | None:
    return None if scansInScene() and labelsInScene() else _("Load a scan and its segmentation or labelmap first.")


def choosePair(parent: qt.QWidget, text: str, answer: str) -> Pair | None:
    """The contours come first, since they often know their scan."""

    def followContours(node: slicer.vtkMRMLNode) -> None:
        if (known := drawnOn(node)) is not None:
            scan.select(known)

    scan = Choice(_("The scan that the contours were drawn on."), lambda _node: None, scanOptions())
    labels = Choice(
        _("A segmentation or a labelmap."), followContours, [(node.GetName(), node) for node in labelsInScene()]
    )
    followContours(labels.value)
    fields = form((_("Contours:"), labels.widget), (_("Scan:"), scan.widget))
    if Dialogs.ask(parent, text, [answer], fields) is None:
        return None
    return scan.value, labels.value


def scanOptions() -> list[tuple[str, slicer.vtkMRMLNode]]:
    """Two patients' scans often have one name, such as "2: CT", so the patient's is given too."""
    return [(described(node), node) for node in scansInScene()]
