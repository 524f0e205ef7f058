"""Telling whether a node's voxels, names or place have changed."""

from __future__ import annotations

import slicer
import vtk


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
