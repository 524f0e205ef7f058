"""What an RTSTRUCT and a DICOM SEG share: labels on the scan's own slices, and the attributes that file them."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataset import FileMetaDataset
from pydicom.multival import MultiValue
from pydicom.uid import UID, generate_uid

from atlasfusion.core.notes import Note, Notify
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.errors import InputError
from atlasfusion.formats.dicom.attributes import parsing
from atlasfusion.formats.dicom.header import Header
from atlasfusion.formats.dicom.placing import nearest_plane, restacked
from atlasfusion.formats.dicom.series import Series
from atlasfusion.formats.writing import seal
from atlasfusion.formats.writing.provenance import PRODUCT, Provenance
from atlasfusion.version import __version__

# The most bytes in a Short String, a Long String and a Short Text.
SHORT_STRING, LONG_STRING, SHORT_TEXT = 16, 64, 1024
# Type 2 attributes are written even if the scan lacks them; the others only if it has them.
_ALWAYS_COPIED = """PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber
    ReferringPhysicianName PositionReferenceIndicator""".split()  # noqa: SIM905
_ALSO_COPIED = ("IssuerOfPatientID", "StudyDescription")
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID", "SOPClassUID")
_PRODUCT_UID = UID("2.25.196895874355745209644091583372691422454")
# Above those that scanners give, so that browsers list it after the images.
_SERIES_NUMBER = 9000


def begin(
    segmentation: Segmentation, path: Path, dicom_files: Sequence[Path], provenance: Provenance, note: Notify
) -> tuple[Series, list[Segment], Dataset]:
    """Return the scan, the labels with one plane for each of its slices, and a new object in the scan's study.

    The labels may lie on any grid in the scan's patient space.

    Raises:
        InputError: The labels or the scan cannot be exported to DICOM.
    """
    series = Series.from_files(dicom_files)
    return series, _on_slices(segmentation, series, path, note), _new_instance(series, segmentation.by_name, provenance)


def _on_slices(segmentation: Segmentation, series: Series, path: Path, note: Notify) -> list[Segment]:
    if not segmentation.segments:
        raise InputError(f"{path.name} cannot be written: there is no structure. A DICOM export needs at least one.")
    plane_of_slice = nearest_plane(np.arange(series.grid.shape[0]), series.planes)
    segments = [restacked(segment, plane_of_slice) for segment in segmentation.on(series.grid).segments]
    if segmentation.box.voxels and not any(segment.box.voxels for segment in segments):
        folder = series.slices[0].path.parent
        raise InputError(f"The structures and the scan in {folder} do not overlap. Give their own scan.")
    for segment in segments:
        name = segment.name
        if len(name.encode()) > LONG_STRING or "\\" in name or not name.isprintable():
            raise InputError(
                f'"{name}" cannot name an ROI: DICOM allows {LONG_STRING} characters (fewer with accents) and no '
                "backslash. Rename the structure."
            )
        if not segment.box.voxels:
            note(Note(f'"{name}" has no voxel on the scan, so it was exported as an empty ROI.', (name,)))
    return segments


def _new_instance(series: Series, names: Iterable[str], provenance: Provenance) -> Dataset:
    """Return the patient, study, series and equipment attributes of a new object in the scan's study."""
    path, time = series.slices[0].path, provenance.time or datetime.now()
    with parsing(path):
        scan = dcmread(path, stop_before_pixels=True, force=True)
        # As text, so that a name is encoded afresh in our character set.
        copied = {keyword: _as_written(scan.get(keyword)) for keyword in _ALWAYS_COPIED}
        copied |= {keyword: _as_written(scan.get(keyword)) for keyword in _ALSO_COPIED if scan.get(keyword)}
        if missing := [keyword for keyword in _NEEDED if not scan.get(keyword)]:
            raise InputError(
                f"{path} has no {missing[0]}, by which a DICOM export refers to its scan. "
                "Export the scan from the planning system, or write a .seg.nrrd."
            )
    text = "".join((*copied.values(), *names, provenance.description))
    return item(
        # Latin-1 is what planning systems read most widely, so UTF-8 is used only where it must be.
        SpecificCharacterSet="ISO_IR 100" if max(text) <= "\xff" else "ISO_IR 192",
        **copied,
        StudyInstanceUID=scan.StudyInstanceUID,
        FrameOfReferenceUID=scan.FrameOfReferenceUID,
        SOPInstanceUID=generate_uid(None),
        InstanceCreationDate=f"{time:%Y%m%d}",
        InstanceCreationTime=f"{time:%H%M%S}",
        InstanceNumber=provenance.version or 1,
        SeriesInstanceUID=generate_uid(None),
        SeriesNumber=_SERIES_NUMBER,
        SeriesDate=f"{time:%Y%m%d}",
        SeriesTime=f"{time:%H%M%S}",
        SeriesDescription=provenance.title(),
        Manufacturer=PRODUCT,
        ManufacturerModelName=PRODUCT,
        SoftwareVersions=__version__,
    )


def save(dataset: Dataset, path: Path, transfer_syntax: UID) -> None:
    """Write a file with a blank seal, in the part of its header that is never sent or imported."""
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.file_meta.PrivateInformationCreatorUID = _PRODUCT_UID
    dataset.file_meta.PrivateInformation = seal.BLANK.encode()
    try:
        dataset.save_as(path, enforce_file_format=True)
    except OSError as error:
        # pydicom raises it again at each level of nesting, with the traceback in its text.
        while isinstance(error.__cause__, OSError):
            error = error.__cause__
        raise error from None


def reference_to(image: Header) -> Dataset:
    """Return a reference to a slice, which may be one frame of its file."""
    frame = {} if image.frame is None else {"ReferencedFrameNumber": image.frame}
    return item(ReferencedSOPClassUID=image.class_uid, ReferencedSOPInstanceUID=image.uid, **frame)


def item(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def fitted(text: str, most_bytes: int) -> str:
    """Return free text as one value of at most this length: a backslash would start a second."""
    data = " ".join(text.replace("\\", "/").split()).encode()
    return (data if len(data) <= most_bytes else data[: most_bytes - 3] + b"...").decode(errors="ignore")


def _as_written(value: object) -> str:
    return "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value or "")
