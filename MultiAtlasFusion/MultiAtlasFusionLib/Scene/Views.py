"""What the slice and 3D views show."""

from __future__ import annotations

import slicer

from MultiAtlasFusionLib.Scene.Geometry import swapped, transformBetween, transformed

OVERLAY_OPACITY = 0.6


def jumpTo(pointLps: tuple[float, float, float], scan: slicer.vtkMRMLScalarVolumeNode) -> None:
    """Move every slice view through a point in a scan's own frame."""
    right, anterior, superior = swapped(transformed(transformBetween(scan.GetParentTransformNode(), None), [pointLps]))[
        0
    ]
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.JumpSliceByOffsetting(right, anterior, superior)


def background() -> slicer.vtkMRMLScalarVolumeNode | None:
    return _firstLayer("GetBackgroundVolumeID")


def overlay() -> slicer.vtkMRMLScalarVolumeNode | None:
    return _firstLayer("GetForegroundVolumeID")


def showOverlay(node: slicer.vtkMRMLScalarVolumeNode | None) -> None:
    slicer.util.setSliceViewerLayers(foreground=node, foregroundOpacity=OVERLAY_OPACITY)


def hasSurfaces(node: slicer.vtkMRMLSegmentationNode) -> bool:
    return node.GetSegmentation().ContainsRepresentation("Closed surface")


def showSurfaces(node: slicer.vtkMRMLSegmentationNode, shown: bool) -> None:
    if shown:
        node.CreateClosedSurfaceRepresentation()
    else:
        node.RemoveClosedSurfaceRepresentation()


def _firstLayer(getter: str) -> slicer.vtkMRMLScalarVolumeNode | None:
    view = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSliceCompositeNode")
    nodeId = None if view is None else getattr(view, getter)()
    return slicer.mrmlScene.GetNodeByID(nodeId) if nodeId else None
