"""Segmentation and labelmap nodes, out of the scene."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from atlasfusion.core.box import Box
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Color, Segment, Segmentation, Structure
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.roi_types import ROI_TYPE_TAG, roi_type_of_tags
from MultiAtlasFusionLib.Jobs.Task import Steps, background
from MultiAtlasFusionLib.Scene.Geometry import gridOf, ijkToRasOf, linearMatrix, moved, transformBetween
from MultiAtlasFusionLib.Scene.Nodes import ancestorName
from MultiAtlasFusionLib.Scene.Volumes import DERIVED, originalOf, readVolume, sameScan, setVoxels, voxelsOf

LABELMAP = "Binary labelmap"
TERMINOLOGY_TAG = "TerminologyEntry"
UNCOLORED = (200, 200, 200)


def isLabels(node: slicer.vtkMRMLNode) -> bool:
    return (node.IsA("vtkMRMLSegmentationNode") or node.IsA("vtkMRMLLabelMapVolumeNode")) and not node.GetAttribute(
        DERIVED
    )


def segmentNames(labels: slicer.vtkMRMLNode) -> list[str]:
    """Return the names in a segmentation. A labelmap's are not known without reading its voxels."""
    if not labels.IsA("vtkMRMLSegmentationNode"):
        return []
    segmentation = labels.GetSegmentation()
    return [segmentation.GetSegment(segmentId).GetName() or "" for segmentId in segmentation.GetSegmentIDs()]


def drawnOn(labels: slicer.vtkMRMLNode) -> slicer.vtkMRMLScalarVolumeNode | None:
    """Return the scan that a segmentation or labelmap was drawn on, if the scene knows it."""
    if labels.IsA("vtkMRMLSegmentationNode"):
        scan = labels.GetNodeReference(labels.GetReferenceImageGeometryReferenceRole())
    else:
        scan = slicer.mrmlScene.GetNodeByID(labels.GetAttribute("AssociatedNodeID") or "")
    return scan if scan is not None and not scan.IsA("vtkMRMLLabelMapVolumeNode") else None


def checkDrawnOn(labels: slicer.vtkMRMLNode, scan: slicer.vtkMRMLScalarVolumeNode) -> None:
    """Refuse contours that the scene knows to be another scan's, or another patient's."""
    theirs, ours = ancestorName(labels, "Patient"), ancestorName(originalOf(scan), "Patient")
    if theirs and ours and theirs != ours:
        text = _('"{labels}" belongs to another patient, {theirs}. Choose contours of {ours}.')
        raise InputError(text.format(labels=labels.GetName(), theirs=theirs, ours=ours))
    other = drawnOn(labels)
    if other is not None and not sameScan(other, scan):
        text = _('"{labels}" was drawn on "{other}", and not on "{scan}". Choose contours of that scan.')
        raise InputError(text.format(labels=labels.GetName(), other=other.GetName(), scan=scan.GetName()))


def readLabels(
    node: slicer.vtkMRMLNode, grid: Grid, frame: slicer.vtkMRMLTransformNode | None = None
) -> Steps[Segmentation]:
    """Return a segmentation or labelmap node on `grid`, which lies under the transform `frame`."""
    if node.IsA("vtkMRMLSegmentationNode"):
        segments = yield from readSegments(node, grid, frame)
        return named(grid, segments.values(), node.GetName())
    labels = readVolume(node)
    layer = _inFrame(orientedImage(labels.array, labels.grid, labels.grid.box), node, frame)
    found = yield from background(_split, layer, grid)
    return named(
        grid, [replace(s, structure=_namedByColors(node, s.structure)) for s in found.segments], node.GetName()
    )


def readSegments(
    node: slicer.vtkMRMLSegmentationNode,
    grid: Grid,
    frame: slicer.vtkMRMLTransformNode | None,
    known: dict[int, Segmentation] | None = None,
) -> Steps[dict[str, Segment]]:
    """Return each segment by its id, as it is at this moment. They are numbered from 1, in order.

    `known` keeps each layer, under its modification time, for the next call with the same grid and transforms.
    """
    known = {} if known is None else known
    segmentation = node.GetSegmentation()
    if segmentation.GetNumberOfSegments() and not node.CreateBinaryLabelmapRepresentation():
        raise InputError(_('"{name}" cannot be converted to a labelmap.').format(name=node.GetName()))
    structures: dict[str, Structure] = {}
    idsByLayer: dict[int, dict[int, str]] = defaultdict(dict)
    for number, segmentId in enumerate(segmentation.GetSegmentIDs(), 1):
        segment = segmentation.GetSegment(segmentId)
        stated = roi_type_of_tags({tag: tagOf(segment, tag) for tag in (ROI_TYPE_TAG, TERMINOLOGY_TAG)})
        structures[segmentId] = Structure(segment.GetName() or "", number, colorOf(segment), stated)
        idsByLayer[segmentation.GetLayerIndex(segmentId, LABELMAP)][segment.GetLabelValue()] = segmentId
    images = {index: segmentation.GetLayerDataObject(index, LABELMAP) for index in idsByLayer}
    times = {index: image.GetMTime() for index, image in images.items() if not image.IsEmpty()}
    changed = {time: _inFrame(images[index], node, frame) for index, time in times.items() if time not in known}
    for time in known.keys() - times.values():
        del known[time]
    for time, layer in changed.items():
        known[time] = yield from background(_split, layer, grid)
    segments = {segmentId: Segment.empty(structure) for segmentId, structure in structures.items()}
    for index, time in times.items():
        for found in known[time].segments:
            if (segmentId := idsByLayer[index].get(found.structure.value)) is not None:
                segments[segmentId] = replace(found, structure=structures[segmentId])
    return segments


def named(grid: Grid, segments: Iterable[Segment], owner: str) -> Segmentation:
    """Return the segments as a segmentation. Slicer allows blank and repeated names, and we do not."""
    segmentation = Segmentation(grid, tuple(segments))
    for name, count in Counter(segment.name for segment in segmentation.segments).items():
        if not name.strip():
            raise InputError(_('A segment of "{owner}" has no name. Give it one.').format(owner=owner))
        if count > 1:
            text = _('"{owner}" has several segments called "{name}". Give each a name of its own.')
            raise InputError(text.format(owner=owner, name=name))
    return segmentation


def tagOf(segment: slicer.vtkSegment, tag: str) -> str:
    text = vtk.reference("")
    return str(text) if segment.GetTag(tag, text) else ""


def colorOf(segment: slicer.vtkSegment) -> Color:
    return _bytes(segment.GetColor())


def orientedImage(array: np.ndarray, grid: Grid, box: Box) -> slicer.vtkOrientedImageData:
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(ijkToRasOf(grid))
    image.SetExtent([end for axis in (2, 1, 0) for end in (box.start[axis], box.stop[axis] - 1)])
    setVoxels(image, array)
    return image


def _inFrame(
    image: slicer.vtkOrientedImageData, node: slicer.vtkMRMLNode, frame: slicer.vtkMRMLTransformNode | None
) -> Volume:
    """Return a copy of one of the node's labelmaps, which the user may edit while we work on it."""
    transform = transformBetween(node.GetParentTransformNode(), frame)
    matrix = linearMatrix(transform)
    if matrix is None:
        source, image, matrix = image, slicer.vtkOrientedImageData(), np.eye(4)
        image.DeepCopy(source)
        slicer.vtkOrientedImageDataResample.TransformOrientedImage(image, transform)
    ijkToRas = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(ijkToRas)
    return Volume(voxelsOf(image).copy(), moved(gridOf(ijkToRas, image), matrix))


def _split(layer: Volume, grid: Grid) -> Segmentation:
    return Segmentation.from_labelmap(layer.array, layer.grid).on(grid)


def _namedByColors(node: slicer.vtkMRMLLabelMapVolumeNode, numbered: Structure) -> Structure:
    """Slicer's built-in tables name values "tissue", "bone" and so on, whatever they are. Only the user's count."""
    display = node.GetDisplayNode()
    table = None if display is None else display.GetColorNode()
    if table is None or table.GetSingletonTag() or not table.GetColorDefined(numbered.value):
        return numbered
    return fromColorTable(table, numbered)


def fromColorTable(table: slicer.vtkMRMLColorNode, numbered: Structure) -> Structure:
    color = [0.0] * 4
    table.GetColor(numbered.value, color)
    return Structure(table.GetColorName(numbered.value) or numbered.name, numbered.value, _bytes(color))


def _bytes(color: Iterable[float]) -> Color:
    red, green, blue, *_alpha = (round(255 * part) for part in color)
    return red, green, blue
