"""The few attributes that we need of each DICOM file."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.filereader import read_partial

from atlasfusion.errors import InputError
from atlasfusion.formats.dicom import frames
from atlasfusion.formats.dicom.attributes import number_of, numbers_of, parsing, tag_of, text_of, unsigned_of, words_of
from atlasfusion.formats.dicom.pixels import Pixels, describe_pixels, rescaling

LABEL_MODALITIES = ("RTSTRUCT", "SEG")
# What may tell apart two scans of one range that share a series.
_ACQUISITION = """ImageType ConvolutionKernel SliceThickness EchoNumbers TemporalPositionIdentifier
    AcquisitionNumber""".split()  # noqa: SIM905
_KEYWORDS = """SpecificCharacterSet SOPClassUID SOPInstanceUID Modality SeriesDescription PatientName PatientID
    SeriesInstanceUID SeriesNumber FrameOfReferenceUID ImagePositionPatient ImageOrientationPatient SamplesPerPixel
    PhotometricInterpretation NumberOfFrames Rows Columns PixelSpacing BitsAllocated BitsStored PixelRepresentation
    PixelPaddingValue PixelPaddingRangeLimit RescaleIntercept RescaleSlope SharedFunctionalGroupsSequence
    PerFrameFunctionalGroupsSequence InstanceNumber ImagesInAcquisition NumberOfSeriesRelatedInstances""".split()  # noqa: SIM905
_TAGS: list[int] = [tag_of(keyword) for keyword in _KEYWORDS + _ACQUISITION]
_COUNTS = ("ImagesInAcquisition", "NumberOfSeriesRelatedInstances")
_PIXEL_DATA = tag_of("PixelData")
# Where the bulk of each kind of object begins.
_BULK = frozenset(map(tag_of, ("PixelData", "DirectoryRecordSequence", "ReferencedFrameOfReferenceSequence",
    "StructureSetROISequence", "SegmentSequence")))  # fmt: skip
_SCAN_CLASSES = (
    uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage, uid.MRImageStorage,
    uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage, uid.PositronEmissionTomographyImageStorage,
)  # fmt: skip
_LABEL_CLASSES = {
    uid.RTStructureSetStorage: "RTSTRUCT",
    uid.SegmentationStorage: "SEG",
    "1.2.840.10008.5.1.4.1.1.66.7": "SEG",
}
_PREAMBLE_BYTES = 128
_LAST_IDENTIFYING_TAG = tag_of("SeriesNumber")


@dataclass(frozen=True)
class Patient:
    """Who a file is about. It is only ever compared, and is kept out of `repr` and so out of logs."""

    id: str = field(repr=False)
    name: str = field(repr=False)

    def may_be(self, other: "Patient") -> bool:
        """Return whether the IDs agree or, where one of the two has no ID, the names."""
        if self.id and other.id:
            return self.id.casefold().lstrip("0") == other.id.casefold().lstrip("0")
        return self.name.casefold().rstrip("^") == other.name.casefold().rstrip("^")


@dataclass(frozen=True)
class Header:
    """One file, or one frame of a multi-frame image; `frame` then counts from 1.

    `pixels` is None unless it is a slice with a place in the patient; `unusable` then may say why.
    `stated_images` is how many images the file says its series has at least, or 0.
    """

    path: Path
    modality: str
    class_uid: str
    uid: str
    series_uid: str
    series_number: str
    description: str
    frame_uid: str
    patient: Patient
    image_type: str = ""
    instance_number: float | None = None
    stated_images: int = 0
    position: tuple[float, ...] = ()
    orientation: tuple[float, ...] = ()
    pixel_spacing: tuple[float, ...] = ()
    thickness_mm: float = 0.0
    acquisition: tuple[str, ...] = ()
    frame: int | None = None
    pixels: Pixels | None = None
    unusable: str = ""


class DamagedFileError(InputError):
    """A DICOM file that cannot be parsed. `header` identifies it, if that much could be read."""

    def __init__(self, message: str, header: Header | None = None) -> None:
        super().__init__(message)
        self.header = header

    @property
    def may_matter(self) -> bool:
        """Whether the file could be a slice or hold labels."""
        header = self.header
        return header is None or header.class_uid in (*_SCAN_CLASSES, "") or header.modality in LABEL_MODALITIES


def read_headers(path: Path) -> list[Header]:
    """Return a header for each frame of a file; none if it is not DICOM. An unchanged file is parsed only once.

    Raises:
        DamagedFileError: The file is cut short or damaged.
    """
    # A scan remembers its files by their absolute paths, and an export must find them parsed already.
    headers = _read_headers(path.absolute(), stamp_of(path))
    return [header if header.path == path else replace(header, path=path) for header in headers]


def read_header(path: Path) -> Header | None:
    """Return the header of a file, or of its first frame; None if it is not DICOM."""
    return next(iter(read_headers(path)), None)


def forget_headers() -> None:
    """Empty the cache of `read_headers`, so that a process that runs for months stays small."""
    _read_headers.cache_clear()


def stamp_of(path: Path) -> tuple[int, ...]:
    """Return the file's size, and what else changes when the file does."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_dev


@lru_cache(maxsize=20_000)
def _read_headers(path: Path, stamp: tuple[int, ...]) -> list[Header]:
    with path.open("rb") as stream:
        try:
            with parsing(path):
                return _headers(stream, path, stamp[0]) if _is_dicom(stream, path) else []
        except InputError as error:
            raise DamagedFileError(str(error), _identified(stream, path)) from None


def _is_dicom(stream: BinaryIO, path: Path) -> bool:
    start = stream.read(512)
    stream.seek(0)
    # Some planning systems leave out the preamble.
    if start[_PREAMBLE_BYTES:].startswith(b"DICM") or (start[:2] in (b"\2\0", b"\b\0") and b"1.2.840.10008." in start):
        return True
    if path.suffix.lower() == ".dcm" and not any(start[:_PREAMBLE_BYTES]):
        raise ValueError("it has no DICOM header")
    return False


def _identified(stream: BinaryIO, path: Path) -> Header | None:
    """Return the identity of a damaged file, if the damage lies beyond it."""
    stream.seek(0)
    with suppress(InputError), parsing(path):
        dataset = read_partial(stream, lambda tag, *_: tag > _LAST_IDENTIFYING_TAG, force=True, specific_tags=_TAGS)
        header = _identity(dataset, path)
        return header if stream.read(1) else replace(header, series_uid="")
    return None


def _identity(dataset: Dataset, path: Path) -> Header:
    class_uid = text_of(dataset, "SOPClassUID") or text_of(dataset.file_meta, "MediaStorageSOPClassUID")
    return Header(
        path=path,
        modality=_LABEL_CLASSES.get(class_uid) or text_of(dataset, "Modality").upper(),
        class_uid=class_uid,
        uid=text_of(dataset, "SOPInstanceUID"),
        series_uid=text_of(dataset, "SeriesInstanceUID"),
        series_number=text_of(dataset, "SeriesNumber"),
        description=words_of(dataset, "SeriesDescription"),
        frame_uid=text_of(dataset, "FrameOfReferenceUID"),
        patient=Patient(words_of(dataset, "PatientID"), words_of(dataset, "PatientName")),
        image_type=text_of(dataset, "ImageType").upper(),
        instance_number=number_of(dataset, "InstanceNumber"),
        stated_images=int(max(number_of(dataset, keyword) or 0 for keyword in _COUNTS)),
    )


def _headers(stream: BinaryIO, path: Path, size: int) -> list[Header]:
    bulk: dict[int, tuple[str | None, int]] = {}

    def at_bulk(tag: int, vr: str | None, length: int) -> bool:
        if tag in _BULK:
            bulk[tag] = vr, length
        return bool(bulk)

    dataset = read_partial(stream, at_bulk, force=True, specific_tags=_TAGS)
    header = _identity(dataset, path)
    if _PIXEL_DATA not in bulk or header.modality.startswith("RT") or header.modality in LABEL_MODALITIES:
        if header.class_uid in _SCAN_CLASSES or not (bulk or header.modality):
            raise ValueError("it ends within its header")
        return [header]
    framed = frames.has_frames(dataset)
    unusable = _why_no_scan(header, dataset, framed)
    place = [] if unusable or framed else [tuple(numbers_of(dataset, keyword).tolist()) for keyword in frames.PLACE]
    if place and [len(values) for values in place] != [3, 6, 2]:
        unusable = "an image with no position in the patient"
    if unusable:
        return [replace(header, unusable=unusable)]
    vr, length = bulk[_PIXEL_DATA]
    # The stream is at the element's tag. An explicit VR takes four more bytes.
    offset = stream.tell() + (8 if vr is None else 12)
    header = replace(
        header,
        thickness_mm=abs(number_of(dataset, "SliceThickness") or 0),
        acquisition=tuple(text_of(dataset, keyword) for keyword in _ACQUISITION),
        pixels=describe_pixels(dataset, offset, min(length, size - offset)),
    )
    if framed:
        return [_of_frame(header, frame) for frame in frames.frames_of(dataset)]
    position, orientation, spacing = place
    return [replace(header, position=position, orientation=orientation, pixel_spacing=spacing)]


def _of_frame(header: Header, frame: frames.Frame) -> Header:
    assert header.pixels is not None
    rescale = frame.group("PixelValueTransformationSequence")
    content, echo = frame.group("FrameContentSequence"), frame.group("MREchoSequence")
    kinds = frame.group("CTImageFrameTypeSequence") or frame.group("MRImageFrameTypeSequence")
    acquisition = (
        text_of(kinds, "FrameType"),
        str(echo.get("EffectiveEchoTime")),
        *(str(content.get(keyword)) for keyword in ("StackID", "TemporalPositionIndex", "FrameAcquisitionNumber")),
    )
    return replace(
        header,
        position=frame.position,
        orientation=frame.orientation,
        pixel_spacing=frame.pixel_spacing,
        thickness_mm=frame.thickness_mm,
        acquisition=acquisition + header.acquisition,
        frame=frame.number,
        pixels=replace(header.pixels, rescale=rescaling(rescale)) if rescale else header.pixels,
    )


def _why_no_scan(header: Header, dataset: Dataset, framed: bool) -> str:
    if "LOCALIZER" in header.image_type:
        return "a scout"
    if unsigned_of(dataset, "SamplesPerPixel") not in (None, 1) or "COLOR" in text_of(
        dataset, "PhotometricInterpretation"
    ):
        return "a colour image"
    placed = frames.are_placed(dataset) if framed else (number_of(dataset, "NumberOfFrames") or 1) == 1
    return "" if placed else "a multi-frame image with no position in the patient"
