"""Finding, filing and removing nodes, and telling whether one has changed."""

from __future__ import annotations

from collections.abc import Iterable

import slicer
import vtk


def nodesOfClass(className: str) -> list[slicer.vtkMRMLNode]:
    return [node for node in slicer.util.getNodesByClass(className) if not node.GetHideFromEditors()]


def inScene(node: slicer.vtkMRMLNode | None) -> bool:
    return node is not None and bool(slicer.mrmlScene.IsNodePresent(node))


def references(owner: slicer.vtkMRMLNode, role: str) -> list[slicer.vtkMRMLNode]:
    found = (owner.GetNthNodeReference(role, index) for index in range(owner.GetNumberOfNodeReferences(role)))
    return [node for node in found if node is not None]


def setReference(owner: slicer.vtkMRMLNode, role: str, node: slicer.vtkMRMLNode | None) -> None:
    owner.SetNodeReferenceID(role, None if node is None else node.GetID())


def fileBeside(node: slicer.vtkMRMLNode, scan: slicer.vtkMRMLNode) -> None:
    """Put a node where the scan is in the Data module's tree: under its study, if it came from DICOM."""
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    if scanItem := tree.GetItemByDataNode(scan):
        parent = tree.GetItemParent(scanItem)
        tree.SetItemParent(tree.GetItemByDataNode(node) or tree.CreateItem(parent, node), parent)


def ancestorName(node: slicer.vtkMRMLNode, level: str) -> str | None:
    """Return the name of the "Patient" or "Study" that a node is under in the Data module's tree."""
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = tree.GetItemByDataNode(node)
    ancestor = item and tree.GetItemAncestorAtLevel(item, level)
    return tree.GetItemName(ancestor) if ancestor else None


def removeNodes(nodes: Iterable[slicer.vtkMRMLNode | None]) -> None:
    for node in nodes:
        if inScene(node):
            slicer.mrmlScene.RemoveNode(node)


def stateOf(node: slicer.vtkMRMLNode) -> object:
    """Return something that compares equal for as long as a volume or a segmentation stays the same."""
    parent = node.GetParentTransformNode()
    place = node.GetID(), None if parent is None else (parent.GetID(), parent.GetTransformToWorldMTime())
    if not node.IsA("vtkMRMLSegmentationNode"):
        image = node.GetImageData()
        matrix = vtk.vtkMatrix4x4()
        node.GetIJKToRASMatrix(matrix)
        return place, None if image is None else image.GetMTime(), slicer.util.arrayFromVTKMatrix(matrix).tolist()
    segmentation = node.GetSegmentation()
    source = segmentation.GetSourceRepresentationName()
    segments = ((segmentId, segmentation.GetSegment(segmentId)) for segmentId in segmentation.GetSegmentIDs())
    return place, [
        (segmentId, segment.GetName(), segment.GetColor(), data and data.GetMTime())
        for segmentId, segment in segments
        for data in [segment.GetRepresentation(source)]
    ]
