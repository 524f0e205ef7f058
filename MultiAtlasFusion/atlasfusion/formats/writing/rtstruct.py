"""From voxels to an RTSTRUCT on the scan's own slices."""

import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from pydicom import DataElement, Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_sequence_item
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from atlasfusion.core.notes import Notify
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.errors import InputError
from atlasfusion.formats.colors import color_of
from atlasfusion.formats.dicom.rtstruct_import import filled_on_planes
from atlasfusion.formats.dicom.series import Series
from atlasfusion.formats.dicom.structure_set import Roi, parse_structure_set
from atlasfusion.formats.writing import dicom, outlines
from atlasfusion.formats.writing.dicom import item
from atlasfusion.formats.writing.provenance import PRODUCT, Provenance
from atlasfusion.naming.roles import roi_types
from atlasfusion.runtime.threads import map_threads
from atlasfusion.version import __version__

# The class that references to a study have named since the first RT objects.
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_MICRONS = 1000


def write_rtstruct(
    segmentation: Segmentation, path: Path, dicom_files: Sequence[Path], provenance: Provenance, note: Notify
) -> None:
    """Write labels that lie on any grid in the series' patient space, then read them back. Not atomic by itself."""
    series, segments, dataset = dicom.begin(segmentation, path, dicom_files, provenance, note)
    images = [dicom.reference_to(image) for image in series.slices]
    references = [_element("ContourImageSequence", _encoded_item(image)) for image in images]
    kinds = roi_types([segment.structure for segment in segments])
    structure_set = item(
        SOPClassUID=RTStructureSetStorage,
        Modality="RTSTRUCT",
        OperatorsName="",
        StructureSetLabel=dicom.fitted(provenance.label(dataset.SeriesDate, dataset.SeriesTime), dicom.SHORT_STRING),
        StructureSetName=provenance.title(),
        StructureSetDescription=dicom.fitted(provenance.summary(), dicom.SHORT_TEXT),
        StructureSetDate=dataset.SeriesDate,
        StructureSetTime=dataset.SeriesTime,
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[_frame(dataset, series, images)],
        StructureSetROISequence=[_roi(segment, dataset.FrameOfReferenceUID, provenance) for segment in segments],
        ROIContourSequence=list(map_threads(lambda segment: _roi_contour(segment, series, references), segments)),
        RTROIObservationsSequence=[_observation(*pair) for pair in zip(segments, kinds, strict=True)],
    )
    dataset.update(structure_set)
    # With explicit VRs, a contour's data could not be longer than 64 kB.
    dicom.save(dataset, path, ImplicitVRLittleEndian)
    _check_written(path, segments, series)


def _frame(dataset: Dataset, series: Series, images: list[Dataset]) -> Dataset:
    scan = item(SeriesInstanceUID=series.slices[0].series_uid, ContourImageSequence=images)
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[scan],
    )
    return item(FrameOfReferenceUID=dataset.FrameOfReferenceUID, RTReferencedStudySequence=[study])


def _roi(segment: Segment, frame_uid: str, provenance: Provenance) -> Dataset:
    return item(
        ROINumber=segment.structure.value,
        ReferencedFrameOfReferenceUID=frame_uid,
        ROIName=segment.name,
        ROIGenerationAlgorithm=provenance.algorithm(segment.name),
        ROIGenerationDescription=f"{PRODUCT} {__version__}",
    )


def _observation(segment: Segment, kind: str) -> Dataset:
    number = segment.structure.value
    return item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=kind, ROIInterpreter="")


def _roi_contour(segment: Segment, series: Series, references: list[bytes]) -> Dataset:
    roi = item(ReferencedROINumber=segment.structure.value, ROIDisplayColor=list(color_of(segment.structure)))
    if segment.box.voxels:
        # Implicit VR writes no VR, so ready-made bytes pass as a sequence, without an object for each number or item.
        roi.add(DataElement("ContourSequence", "OB", _encoded_contours(segment, series, references)))
    return roi


def _encoded_contours(segment: Segment, series: Series, references: list[bytes]) -> bytes:
    (first, top, left), (_, bottom, right), (_, rows, columns) = segment.box.start, segment.box.stop, series.grid.shape
    polygons = outlines.outline(segment.mask, at_edge=(top == 0, right == columns, bottom == rows, left == 0))
    sizes = [len(polygon.points) for polygon in polygons]
    # Each polygon lies in its slice's own plane, but on the grid's rows and columns: headers round their positions.
    planes = series.grid.to_index(np.array([series.slices[first + polygon.slice].position for polygon in polygons]))
    origins = series.grid.to_mm(planes * (1, 0, 0)).repeat(sizes, axis=0)
    j, i = (np.concatenate([polygon.points for polygon in polygons]).astype(float) + np.array([top, left])).T
    steps = series.grid.affine[:3, 1:3]
    text = np.hstack([_decimal_strings(origins[:, n] + j * steps[n, 0] + i * steps[n, 1]) for n in range(3)])
    closed = _element("ContourGeometricType", b"CLOSED_PLANAR")
    contours = []
    for polygon, rows_of_text in zip(polygons, np.split(text, np.cumsum(sizes)[:-1]), strict=True):
        count = _element("NumberOfContourPoints", b"%d" % len(polygon.points))
        data = _element("ContourData", rows_of_text.tobytes().translate(None, b"\0")[:-1])
        contours.append(_element("Item", references[first + polygon.slice] + closed + count + data))
    return b"".join(contours)


def _element(keyword: str, value: bytes) -> bytes:
    """Return a data element in implicit VR little endian."""
    group, number = divmod(tag_for_keyword(keyword) or 0, 0x10000)
    value += b" " * (len(value) % 2)
    return struct.pack("<HHI", group, number, len(value)) + value


def _encoded_item(dataset: Dataset) -> bytes:
    stream = DicomBytesIO()
    stream.is_little_endian = stream.is_implicit_VR = True
    write_sequence_item(stream, dataset, [])
    return stream.getvalue()


def _decimal_strings(values_mm: np.ndarray) -> np.ndarray:
    """Return a row of bytes for each number: its digits to the micron, then a backslash, with zero bytes as filling.

    Whole parts and fractions recur, so each is formatted once.
    """
    microns = np.rint(values_mm * _MICRONS).astype(np.int64)
    whole, fraction = np.divmod(np.abs(microns), _MICRONS)
    least = int(whole.min())
    wholes = np.array([b"%b%d" % (sign, n) for n in range(least, int(whole.max()) + 1) for sign in (b"", b"-")])
    parts = wholes.take(2 * (whole - least) + (microns < 0)), _fractions().take(fraction)
    return np.hstack([part.view(np.uint8).reshape(len(part), -1) for part in parts])


@cache
def _fractions() -> np.ndarray:
    return np.array([(b".%03d" % microns).rstrip(b".0") + b"\\" for microns in range(_MICRONS)])


def _check_written(path: Path, segments: list[Segment], series: Series) -> None:
    def check(pair: tuple[Segment, Roi]) -> None:
        segment, roi = pair
        back = filled_on_planes(roi, series.grid, series.planes)
        if back.box != segment.box or not np.array_equal(back.mask, segment.mask):
            raise InputError(
                f'{path.name} was not written: read back, "{segment.name}" differs from what was exported. '
                "Write a .seg.nrrd instead, and please report this."
            )

    list(map_threads(check, zip(segments, parse_structure_set(path).rois, strict=True)))
