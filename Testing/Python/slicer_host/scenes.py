"""Things that tests put in the scene, and ways to look at it that share no code with the module."""

import numpy as np
import pydicom
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from atlasfusion.core.atlas import Fit
from atlasfusion.core.box import Box
from atlasfusion.core.volume import Volume
from atlasfusion.core.votes import ProbabilityMap
from atlasfusion.fusion.corrections.draft import Draft
from atlasfusion.measure.statistics import measure_segment
from atlasfusion.results.record import RunRecord
from atlasfusion.results.result import Result
from atlasfusion.review.assessment import Assessment
from atlasfusion.settings import Settings
from dicom_series import write_dicom_series
from MultiAtlasFusionLib.Inputs import Inputs
from MultiAtlasFusionLib.Jobs.Task import Task
from MultiAtlasFusionLib.Results.Loading import itemsOf, loadCase
from MultiAtlasFusionLib.Scene.Segments import addSegmentation, addSegments

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def finish(steps):
    return Task(lambda _progress: steps).wait()


def add_scan(volume, name="CT", kind="vtkMRMLScalarVolumeNode"):
    ijk_to_ras = LPS_TO_RAS @ volume.grid.affine[:, [2, 1, 0, 3]]
    return slicer.util.addVolumeFromArray(np.array(volume.array), ijk_to_ras, name, kind)


def add_dicom_scan(host, volume, folder, **header):
    """Leave things as the DICOM module does: files in its database, and their UIDs on the volume."""
    files = {pydicom.dcmread(file).SOPInstanceUID: file for file in write_dicom_series(volume, folder, **header)}
    host.dicom_files.update(files)
    node = add_scan(volume)
    node.SetAttribute("DICOM.instanceUIDs", " ".join(files))
    return node


def add_contours(labels, scan, name="Contours"):
    node = addSegmentation(name, scan)
    finish(addSegments(node, labels.grid, labels.by_name))
    return node


def add_result(logic, subject, scan=None):
    """Load a subject's true labels as if a run had given them, for tests that need a result but no engine."""
    scan, labels = scan or add_scan(subject.image), subject.labels
    assessments = []
    for index, segment in enumerate(labels.segments):
        of = measure_segment(segment, subject.image)
        assessments.append(Assessment(segment.name, segment.structure.value, of, 0.9, index / 100, of.centroid_mm))
    agreement = Volume(np.full(labels.grid.shape, 80, np.uint8), labels.grid)
    votes = {
        s.name: ProbabilityMap(s.box, s.mask * np.float32(0.9)) for s in labels.on(labels.grid.canonical()).segments
    }
    fits, settings = (Fit("one", 0.9),), Settings(method="mv")
    run = RunRecord(
        {"atlasfusion": "1"},
        (1, 1, 1),
        (1, 1, 1),
        "given",
        settings,
        settings,
        {},
        (),
        fits,
        (),
        (),
        tuple(assessments),
        (),
        {},
    )
    result = Result(subject.image, labels, agreement, run, Draft(labels.on(labels.grid.canonical()), votes))
    case = finish(loadCase(result, itemsOf(result), fits, Inputs(scan)))
    logic.choose(case)
    slicer.util.setSliceViewerLayers(background=scan, fit=True)
    case.node.SetDisplayVisibility(True)
    logic.current(case)
    return case


def segment_id(node, name):
    return node.GetSegmentation().GetSegmentIdBySegmentName(name)


def mask_of(node, name, scan):
    """Return a segment on a scan's voxels, through Slicer's own resampling and transforms."""
    labelmap, ids = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode"), vtk.vtkStringArray()
    ids.InsertNextValue(segment_id(node, name))
    assert slicer.vtkSlicerSegmentationsModuleLogic.ExportSegmentsToLabelmapNode(node, ids, labelmap, scan)
    mask, colors = slicer.util.arrayFromVolume(labelmap) > 0, labelmap.GetDisplayNode().GetColorNode()
    slicer.mrmlScene.RemoveNode(labelmap)
    slicer.mrmlScene.RemoveNode(colors)
    return mask


def masks_of(node, scan):
    """Return every segment by name, straight from its labelmap, which must lie on the scan's own lattice."""
    segmentation, masks = node.GetSegmentation(), {}
    to_scan, to_world = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4()
    scan.GetRASToIJKMatrix(to_scan)
    for segment in map(segmentation.GetSegment, segmentation.GetSegmentIDs()):
        image = segment.GetRepresentation("Binary labelmap")
        mask = masks[segment.GetName()] = np.zeros(scan.GetImageData().GetDimensions()[::-1], bool)
        if not image.IsEmpty():
            image.GetImageToWorldMatrix(to_world)
            corner = to_scan.MultiplyPoint(to_world.MultiplyPoint((*image.GetExtent()[::2], 1)))
            labels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
            mask[tuple((np.argwhere(labels == segment.GetLabelValue()) + np.rint(corner[2::-1]).astype(int)).T)] = True
    return masks


def slab(segment, first, count=1):
    """Return the box of some of a segment's slices, counted from its lowest, or from the top if negative."""
    start = (segment.box.start if first >= 0 else segment.box.stop)[0] + first
    return Box((start, *segment.box.start[1:]), (start + count, *segment.box.stop[1:]))


def scroll_to(host, grid, index):
    host.views["Red"].SetSliceOffset(grid.to_mm((index, 0, 0))[2])


def on_screen():
    return [node for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode") if node.GetDisplayVisibility()]


def paint(editor, node, name, scan, box, *, erase=False, mask=True):
    """Apply a brush stroke through Segment Editor's own logic: the whole box, or a mask that covers it."""
    editor.SetSegmentationNode(node)
    editor.SetSourceVolumeNode(scan)
    editor.SetCurrentSegmentID(segment_id(node, name))
    editor.UpdateReferenceGeometryImage()
    editor.SaveStateForUndo()
    brush, ijk_to_ras = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    scan.GetIJKToRASMatrix(ijk_to_ras)
    brush.SetImageToWorldMatrix(ijk_to_ras)
    brush.SetExtent([end for axis in (2, 1, 0) for end in (box.start[axis], box.stop[axis] - 1)])
    brush.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
    vtk_to_numpy(brush.GetPointData().GetScalars()).reshape(box.shape)[:] = mask
    mode = editor.ModificationModeRemove if erase else editor.ModificationModeAdd
    editor.ModifySegmentByLabelmap(node, segment_id(node, name), brush, mode, False, False)


def add_transform(transform):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(transform)
    return node


def turn(degrees=25, shift_mm=(40, -15, 200)):
    transform = vtk.vtkTransform()
    transform.Translate(shift_mm)
    transform.RotateWXYZ(degrees, 0.2, 0.1, 1)
    return add_transform(transform)


def bend(corners_ras, shifts_mm):
    source, target, spline = vtk.vtkPoints(), vtk.vtkPoints(), vtk.vtkThinPlateSplineTransform()
    for corner, shift in zip(corners_ras, shifts_mm, strict=True):
        source.InsertNextPoint(corner)
        target.InsertNextPoint(np.add(corner, shift))
    spline.SetBasisToR()
    spline.SetSourceLandmarks(source)
    spline.SetTargetLandmarks(target)
    return add_transform(spline)


def reopen(path):
    assert slicer.mrmlScene.WriteToMRB(str(path))
    slicer.mrmlScene.Clear()
    assert slicer.mrmlScene.ReadFromMRB(str(path), True)


def dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def node_count():
    return sum(map(slicer.mrmlScene.GetNumberOfNodesByClass, ("vtkMRMLVolumeNode", "vtkMRMLSegmentationNode")))


def modification_times():
    nodes = (slicer.mrmlScene.GetNthNode(index) for index in range(slicer.mrmlScene.GetNumberOfNodes()))
    return {node.GetID(): node.GetMTime() for node in nodes if node.GetSaveWithScene()}
