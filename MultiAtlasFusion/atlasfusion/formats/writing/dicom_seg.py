"""From voxels to a binary DICOM Segmentation on the scan's own slices.

highdicom describes the segments. The frames are made here, from each structure's cropped mask, since highdicom's own
`Segmentation` needs every structure on the whole scan at once (2.6 GB for 50 on 200 slices).
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, SegmentationStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from atlasfusion.core.box import Box
from atlasfusion.core.notes import Notify
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.errors import InputError
from atlasfusion.formats.colors import color_of
from atlasfusion.formats.dicom.header import Header
from atlasfusion.formats.dicom.series import Series
from atlasfusion.formats.writing import dicom
from atlasfusion.formats.writing.dicom import item
from atlasfusion.formats.writing.provenance import PRODUCT, Provenance
from atlasfusion.naming import terminology

_SOURCE = Code("121322", "DCM", "Source image for image processing operation")
_DERIVATION = Code("113076", "DCM", "Segmentation")
_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}
# Pixel Data has a 32-bit length.
_MOST_BITS = 8 * (2**32 - 2)


def write_dicom_seg(
    segmentation: Segmentation, path: Path, dicom_files: Sequence[Path], provenance: Provenance, note: Notify
) -> None:
    """Write labels that lie on any grid in the series' patient space. Not atomic by itself."""
    series, segments, dataset = dicom.begin(segmentation, path, dicom_files, provenance, note)
    frames = [
        (number, segment.box.start[0] + int(k))
        for number, segment in enumerate(segments, 1)
        for k in np.flatnonzero(segment.mask.any(axis=(1, 2)))
    ]
    rows, columns = series.grid.shape[1:]
    if not frames or len(frames) * rows * columns > _MOST_BITS:
        cause = "it would be larger than DICOM's 4 GB" if frames else "every structure is empty"
        raise InputError(f"{path.name} cannot be written: {cause}. Write an RTSTRUCT or a .seg.nrrd.")
    dataset.update(_image(series))
    dataset.update(_references(series))
    content = item(
        SOPClassUID=SegmentationStorage,
        Modality="SEG",
        DeviceSerialNumber="0",
        ContentDate=dataset.SeriesDate,
        ContentTime=dataset.SeriesTime,
        ContentLabel="CONTOURS",
        ContentDescription=dicom.fitted(provenance.description or provenance.summary(), dicom.LONG_STRING),
        ContentCreatorName="",
        ImageComments=dicom.fitted(provenance.summary(), dicom.SHORT_TEXT),
        SegmentsOverlap="YES" if len(Segmentation(series.grid, tuple(segments)).layers()) > 1 else "NO",
        SegmentSequence=[_description(number, segment, provenance) for number, segment in enumerate(segments, 1)],
        NumberOfFrames=len(frames),
        PerFrameFunctionalGroupsSequence=list(_functional_groups(frames, series)),
    )
    dataset.update(content)
    dataset.add_new("PixelData", "OB", b"".join(_packed(frames, segments, (rows, columns))))
    dicom.save(dataset, path, ExplicitVRLittleEndian)


def _image(series: Series) -> Dataset:
    """Return what all frames share: one bit a pixel, on the scan's rows and columns, indexed by segment and place."""
    first, organization = series.slices[0], generate_uid(None)
    normal = np.cross(first.orientation[:3], first.orientation[3:])
    gap_mm = _decimals([round(abs(series.grid.affine[:3, 0] @ normal), 6)])
    measures = item(PixelSpacing=_decimals(first.pixel_spacing), SliceThickness=gap_mm)
    if series.is_even:
        measures.SpacingBetweenSlices = gap_mm
    orientation = item(ImageOrientationPatient=_decimals(first.orientation))
    indices = [
        item(DimensionOrganizationUID=organization, DimensionIndexPointer=Tag(index), FunctionalGroupPointer=Tag(group))
        for index, group in _DIMENSIONS.items()
    ]
    return item(
        ImageType=["DERIVED", "PRIMARY"],
        SegmentationType="BINARY",
        Rows=series.grid.shape[1],
        Columns=series.grid.shape[2],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        LossyImageCompression="00",
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=organization)],
        DimensionIndexSequence=indices,
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])],
    )


def _references(series: Series) -> Dataset:
    files = {image.uid: image for image in series.slices}.values()
    instances = [item(ReferencedSOPClassUID=image.class_uid, ReferencedSOPInstanceUID=image.uid) for image in files]
    scan = item(SeriesInstanceUID=series.slices[0].series_uid, ReferencedInstanceSequence=instances)
    return item(ReferencedSeriesSequence=[scan])


def _description(number: int, segment: Segment, provenance: Provenance) -> highdicom.seg.SegmentDescription:
    category, kind, side = (
        code and highdicom.sr.CodedConcept(code.value, code.scheme, code.meaning)
        for code in terminology.term_of(segment.structure) or terminology.UNKNOWN
    )
    assert category and kind
    description = highdicom.seg.SegmentDescription(
        number,
        segment.name,
        category,
        kind,
        "MANUAL",
        display_color=highdicom.color.CIELabColor.from_rgb(*color_of(segment.structure)),
    )
    # highdicom would also ask for the algorithm's family, and DICOM lists none that fits.
    description.SegmentAlgorithmType = provenance.algorithm(segment.name)
    if description.SegmentAlgorithmType != "MANUAL":
        description.SegmentAlgorithmName = PRODUCT
    if side:
        description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [side]
    return description


def _functional_groups(frames: list[tuple[int, int]], series: Series) -> Iterator[Dataset]:
    slices = sorted({k for _, k in frames})
    places = {k: (rank, _place(series.slices[k])) for rank, k in enumerate(slices, 1)}
    for number, k in frames:
        rank, place = places[k]
        yield item(
            **place,
            FrameContentSequence=[item(DimensionIndexValues=[number, rank])],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
        )


def _place(image: Header) -> dict[str, list[Dataset]]:
    source = dicom.reference_to(image)
    source.SpatialLocationsPreserved = "YES"
    source.PurposeOfReferenceCodeSequence = [highdicom.sr.CodedConcept.from_code(_SOURCE)]
    derivation = [highdicom.sr.CodedConcept.from_code(_DERIVATION)]
    return {
        "DerivationImageSequence": [item(SourceImageSequence=[source], DerivationCodeSequence=derivation)],
        "PlanePositionSequence": [item(ImagePositionPatient=_decimals(image.position))],
    }


def _packed(frames: list[tuple[int, int]], segments: list[Segment], shape: tuple[int, int]) -> Iterator[bytes]:
    """Frames follow one another bit by bit, so eight at a time always end on a whole byte."""
    masks = (segments[number - 1].mask_in(Box.at((k, 0, 0), (1, *shape))) for number, k in frames)
    while eight := list(islice(masks, 8)):
        yield np.packbits(eight, bitorder="little").tobytes()


def _decimals(numbers: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers]
