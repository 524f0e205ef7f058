"""Labelmap nodes that hold the structures' true values, one for each layer."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import slicer

from atlasfusion.core.segmentation import Segmentation, Structure
from atlasfusion.core.volume import Volume
from MultiAtlasFusionLib.Jobs.Task import Steps, background
from MultiAtlasFusionLib.Scene.Nodes import fileBeside, references, removeNodes
from MultiAtlasFusionLib.Scene.Segmentations import UNCOLORED, fromColorTable
from MultiAtlasFusionLib.Scene.Volumes import DERIVED, addVolume, writeVolume

LABELMAP_ROLE = "MultiAtlasFusionLabelmap"
COLORS_ROLE = "MultiAtlasFusionColors"
# Each overlapping volume takes a labelmap as large as the scan, so only those that have changed are made again.
_LAYER_DIGEST = "MultiAtlasFusion.Layer"
# A colour table has a row for every number up to its largest. Beyond this, a value is kept but has no name there.
LARGEST_NAMED_VALUE = 100_000


def updateLabelmaps(
    owner: slicer.vtkMRMLSegmentationNode, segmentation: Segmentation, digests: Mapping[str, str]
) -> Steps[None]:
    """Make the labelmaps that `owner` refers to show `segmentation`, whose segments have `digests`, by name."""
    layers, grid = (yield from background(segmentation.layers)), segmentation.grid
    removeNodes(references(owner, LABELMAP_ROLE)[len(layers) :])
    for index, layer in enumerate(layers):
        contents = grid.shape, grid.affine.tolist(), [(one.value, digests[one.name]) for one in layer.structures]
        digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:16]
        if (node := _nthLabelmap(owner, index)) is not None and node.GetAttribute(_LAYER_DIGEST) == digest:
            continue
        volume = Volume((yield from background(_labelmap, layer)), grid)
        if (node := _nthLabelmap(owner, index)) is not None:
            writeVolume(node, volume)
        else:
            node = addVolume(volume, f"{owner.GetName()} labelmap", "vtkMRMLLabelMapVolumeNode")
            node.SetAttribute(DERIVED, "true")
            owner.AddNodeReferenceID(LABELMAP_ROLE, node.GetID())
            fileBeside(node, owner)
        node.SetAttribute(_LAYER_DIGEST, digest)


def updateAppearance(owner: slicer.vtkMRMLSegmentationNode, structures: Sequence[Structure]) -> None:
    """Give the labelmaps their owner's transform, names and colours. What is already right is not touched."""
    colors = _updatedColors(owner, structures)
    for node in references(owner, LABELMAP_ROLE):
        node.SetAndObserveTransformNodeID(owner.GetTransformNodeID())
        node.GetDisplayNode().SetAndObserveColorNodeID(colors.GetID())


def _nthLabelmap(owner: slicer.vtkMRMLSegmentationNode, index: int) -> slicer.vtkMRMLLabelMapVolumeNode | None:
    return next(iter(references(owner, LABELMAP_ROLE)[index:]), None)


def _labelmap(layer: Segmentation) -> np.ndarray:
    labels = layer.labelmap()
    return labels.astype(np.int32) if labels.itemsize > 2 else labels


def _updatedColors(owner: slicer.vtkMRMLNode, structures: Sequence[Structure]) -> slicer.vtkMRMLColorTableNode:
    colors = owner.GetNodeReference(COLORS_ROLE)
    if colors is None:
        colors = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLColorTableNode", f"{owner.GetName()} colours")
        colors.SetHideFromEditors(False)
        owner.SetNodeReferenceID(COLORS_ROLE, colors.GetID())
    named = [structure for structure in structures if structure.value <= LARGEST_NAMED_VALUE]
    if all(_hasColor(colors, structure) for structure in named) and colors.GetNumberOfColors():
        return colors
    with slicer.util.NodeModify(colors):
        colors.SetTypeToUser()
        colors.SetNumberOfColors(max((structure.value for structure in named), default=0) + 1)
        colors.SetColor(0, "Background", 0.0, 0.0, 0.0, 0.0)
        for structure in named:
            colors.SetColor(
                structure.value, structure.name, *(part / 255 for part in structure.color or UNCOLORED), 1.0
            )
    return colors


def _hasColor(colors: slicer.vtkMRMLColorTableNode, structure: Structure) -> bool:
    if structure.value >= colors.GetNumberOfColors():
        return False
    known = fromColorTable(colors, structure)
    return (known.name, known.color) == (structure.name, structure.color)
