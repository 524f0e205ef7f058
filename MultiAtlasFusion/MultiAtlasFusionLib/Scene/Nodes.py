"""Finding and removing nodes."""

from __future__ import annotations

from collections.abc import Iterable

import slicer


def nodesOfClass(className: str) -> list[slicer.vtkMRMLNode]:
    return [node for node in slicer.util.getNodesByClass(className) if not node.GetHideFromEditors()]


def inScene(node: slicer.vtkMRMLNode | None) -> bool:
    return node is not None and bool(slicer.mrmlScene.IsNodePresent(node))


def references(owner: slicer.vtkMRMLNode, role: str) -> list[slicer.vtkMRMLNode]:
    found = (owner.GetNthNodeReference(role, index) for index in range(owner.GetNumberOfNodeReferences(role)))
    return [node for node in found if node is not None]


def removeNodes(nodes: Iterable[slicer.vtkMRMLNode | None]) -> None:
    for node in nodes:
        if inScene(node):
            slicer.mrmlScene.RemoveNode(node)
