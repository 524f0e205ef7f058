"""What an RTSTRUCT holds, as plain data."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement

from atlasfusion.core.segmentation import MOST_STRUCTURES, Color, Structure
from atlasfusion.errors import InputError
from atlasfusion.formats.dicom.attributes import items_of, number_of, numbers_of, parsing, text_of, texts_in, words_of
from atlasfusion.formats.dicom.header import read_header, stamp_of
from atlasfusion.formats.dicom.references import References
from atlasfusion.formats.numbering import made_distinct

# Ten times the largest clinical structure sets.
LARGEST_BYTES = 500 * 2**20
# The third is not in the standard, but some planning systems give it to the contours that they interpolate.
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR", "")
_UNDEFINED_LENGTH = 0xFFFFFFFF


@dataclass(frozen=True, eq=False)
class Roi:
    """A structure and its closed contours, each `(n, 3)` in LPS mm.

    Attributes:
        specks: Closed contours of one or two points, which programs that trace masks write for thin parts.
        skipped: The number of other contours, by kind.
        image_uid: The slice that its first contour refers to, or empty.
        problem: Why the ROI cannot be used, or empty.
    """

    structure: Structure
    frame_uid: str
    contours: list[np.ndarray] = field(default_factory=list)
    specks: list[np.ndarray] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    image_uid: str = ""
    problem: str = ""

    @property
    def is_drawn(self) -> bool:
        return bool(self.contours or self.specks)


@dataclass(frozen=True, eq=False)
class StructureSet(References):
    """The ROIs, and what the set says of itself.

    Attributes:
        orphans: ROI numbers that have contours but no entry in the list of ROIs.
        listed_frames: The frames of reference that the set lists, to which the ROIs' own should belong.
        listed_slices: How many slices the set lists for its series.
        approval: The Approval Status, or empty.
        dated: When the set was reviewed, or else made, or else scanned.
    """

    rois: list[Roi]
    orphans: list[int]
    listed_frames: frozenset[str]
    listed_slices: int
    approval: str
    dated: datetime | None


@dataclass(frozen=True, eq=False)
class Summary(References):
    """All that pairing and naming need of a structure set: the structures that have contours, and its approval."""

    structures: tuple[Structure, ...]
    is_approved: bool


def read_structure_set(path: Path) -> StructureSet:
    """Read an RTSTRUCT. The last few are remembered, since filling one follows on pairing it."""
    return _remembered(path, stamp_of(path))


def read_summary(path: Path) -> Summary:
    """Return an RTSTRUCT's summary. It is small, so that of each patient in a large library is remembered."""
    return _summary(path, stamp_of(path))


def parse_structure_set(path: Path) -> StructureSet:
    """Read an RTSTRUCT that is needed only once.

    Raises:
        InputError: It is another kind of file, or is damaged or too large.
    """
    header = read_header(path)
    if header is None or header.modality != "RTSTRUCT":
        kind = f"a DICOM {header.modality or 'other'} file" if header else "of no kind that holds labels"
        raise InputError(
            f"{path} is {kind}. Give a labelmap, a .seg.nrrd, a folder of masks, an RTSTRUCT or a DICOM SEG."
        )
    if (size := path.stat().st_size) > LARGEST_BYTES:
        raise InputError(f"{path} is larger than {LARGEST_BYTES // 2**20} MB. Export only the structures you need.")
    with parsing(path):
        dataset = dcmread(path, force=True)
        _check_whole(dataset, size)
        listed = items_of(dataset, "StructureSetROISequence")
        if len(listed) > MOST_STRUCTURES:
            raise InputError(f"{path} lists more than {MOST_STRUCTURES} ROIs. Export only those that you need.")
        drawn = _by_roi(dataset, "ROIContourSequence")
        rois = _rois(listed, drawn, _by_roi(dataset, "RTROIObservationsSequence"))
        frames = items_of(dataset, "ReferencedFrameOfReferenceSequence")
        series = [
            one
            for frame in frames
            for one in items_of(frame, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
        ]
        images = [image for one in series for image in items_of(one, "ContourImageSequence")]
        return StructureSet(
            patient=header.patient,
            series_uids=texts_in(series, "SeriesInstanceUID"),
            image_uids=frozenset(roi.image_uid for roi in rois) - {""} or texts_in(images, "ReferencedSOPInstanceUID"),
            frame_uids=texts_in(frames, "FrameOfReferenceUID") | texts_in(listed, "ReferencedFrameOfReferenceUID"),
            rois=rois,
            orphans=sorted(
                int(n) for n in set(drawn) - {number_of(item, "ROINumber") for item in listed} if n is not None
            ),
            listed_frames=texts_in(frames, "FrameOfReferenceUID"),
            listed_slices=len(images),
            approval=text_of(dataset, "ApprovalStatus").upper(),
            dated=_dated(dataset),
        )


@lru_cache(maxsize=16)
def _remembered(path: Path, stamp: tuple[int, ...]) -> StructureSet:
    return parse_structure_set(path)


@lru_cache(maxsize=1000)
def _summary(path: Path, stamp: tuple[int, ...]) -> Summary:
    whole = _remembered(path, stamp)
    references = whole.patient, whole.series_uids, whole.image_uids, whole.frame_uids
    drawn = tuple(roi.structure for roi in whole.rois if roi.is_drawn)
    return Summary(*references, drawn, whole.approval == "APPROVED")


def _check_whole(dataset: Dataset, size: int) -> None:
    """pydicom reads what there is of a file that was cut short, which would lose contours or types unnoticed."""
    for element in dataset.elements():
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < _UNDEFINED_LENGTH:
            raise ValueError(f"it goes on beyond its {size} bytes")
    if "ROIContourSequence" not in dataset and dataset.get("StructureSetROISequence") != []:
        raise ValueError("it has no contours")


def _by_roi(dataset: Dataset, keyword: str) -> dict[float | None, list[Dataset]]:
    items = defaultdict(list)
    for item in items_of(dataset, keyword):
        items[number_of(item, "ReferencedROINumber")].append(item)
    return dict(items)


def _rois(
    listed: list[Dataset], drawn: dict[float | None, list[Dataset]], observed: dict[float | None, list[Dataset]]
) -> list[Roi]:
    numbers = [number_of(item, "ROINumber") for item in listed]
    uses, rois = Counter(numbers), []
    for number, item in zip(numbers, listed, strict=True):
        own = drawn.get(number, [])
        roi_type = min(texts_in(observed.get(number, []), "RTROIInterpretedType"), default="").upper() or None
        structure = Structure(words_of(item, "ROIName"), int(number or 0), _color(own), roi_type)
        roi = Roi(structure, text_of(item, "ReferencedFrameOfReferenceUID"))
        if number is None or uses[number] > 1:
            rois.append(replace(roi, problem="it has no number" if number is None else "two ROIs have one number"))
        else:
            rois.append(_with_contours(roi, [contour for one in own for contour in items_of(one, "ContourSequence")]))
    structures = made_distinct([roi.structure for roi in rois])
    return [replace(roi, structure=structure) for roi, structure in zip(rois, structures, strict=True)]


def _with_contours(roi: Roi, items: list[Dataset]) -> Roi:
    closed: dict[bytes, np.ndarray] = {}
    skipped: Counter[str] = Counter()
    for item in items:
        kind = text_of(item, "ContourGeometricType").upper()
        if kind not in _CLOSED:
            skipped["point" if kind == "POINT" else "open line"] += 1
            continue
        try:
            points = numbers_of(item, "ContourData").reshape(-1, 3)
        except ValueError:
            return replace(roi, problem="one of its contours is damaged")
        if len(points):
            # A contour that is listed twice, from whichever point and either way round, would cancel itself.
            closed[(points.T @ points + points.sum(axis=0)).round(4).tobytes()] = points
    images = items_of(items[0], "ContourImageSequence") if items else []
    return replace(
        roi,
        contours=[points for points in closed.values() if len(points) >= 3],
        specks=[points for points in closed.values() if len(points) < 3],
        skipped=dict(skipped),
        image_uid=min(texts_in(images, "ReferencedSOPInstanceUID"), default=""),
    )


def _color(items: list[Dataset]) -> Color | None:
    try:
        red, green, blue = map(int, np.clip(numbers_of(items[0], "ROIDisplayColor"), 0, 255))
    except (ValueError, IndexError):
        return None
    return red, green, blue


def _dated(dataset: Dataset) -> datetime | None:
    for event in ("Review", "StructureSet", "Study"):
        date, time = text_of(dataset, f"{event}Date"), text_of(dataset, f"{event}Time")
        with suppress(ValueError):
            return datetime.strptime(f"{date} {time[:6]:0<6}", "%Y%m%d %H%M%S")
    return None
