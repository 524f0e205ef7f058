"""Labels in DICOM, whichever of its two objects holds them."""

from pathlib import Path

from atlasfusion.core.notes import Notify
from atlasfusion.core.segmentation import Segmentation, Structure
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.dicom.folders import disc_of, scan
from atlasfusion.formats.dicom.header import read_header
from atlasfusion.formats.dicom.rtstruct_import import read_rtstruct
from atlasfusion.formats.dicom.seg import read_seg, seg_structures
from atlasfusion.formats.dicom.series import Series
from atlasfusion.formats.dicom.structure_set import read_summary


def read_dicom_labels(path: Path, image: Volume | None, note: Notify, *, ignore_ids: bool) -> Segmentation:
    """Read an RTSTRUCT or a SEG, or the one in a folder. Only a SEG may come back on another grid than the image's."""
    path = disc_of(path)
    folder, file = (path, scan(path).only_structure_set()) if path.is_dir() else (path.parent, path)
    series = Series.from_files(image.dicom_files) if image is not None and image.dicom_files else None
    header = read_header(file)
    if header is not None and header.modality == "SEG":
        return read_seg(header, image.grid if image else None, series, note, ignore_ids=ignore_ids)
    if image is not None:
        return read_rtstruct(file, image.grid, series, note, ignore_ids=ignore_ids)
    read_summary(file)  # A file of another kind is refused before any scan is looked for.
    contents = scan(folder, deep=path.is_dir())
    if not contents.series:
        raise InputError(f"{file} is an RTSTRUCT, and its scan is not in the same folder. Give the image too.")
    series = Series.from_headers(contents.series_of(file, named=ignore_ids))
    return read_rtstruct(file, series.grid, series, note, ignore_ids=ignore_ids)


def dicom_structures(path: Path) -> tuple[Structure, ...]:
    """Return the structures that have contours or frames."""
    header = read_header(path)
    if header is not None and header.modality == "SEG":
        return seg_structures(path)
    return read_summary(path).structures
