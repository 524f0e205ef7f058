"""Finding every contoured patient under a folder: DICOM exports paired by UID, and the layouts of image files."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from atlasfusion.errors import InputError
from atlasfusion.formats.dicom.folders import Contents, preferred, scan
from atlasfusion.formats.dicom.header import LABEL_MODALITIES, Header, read_header
from atlasfusion.formats.filenames import is_hidden, is_volume_file
from atlasfusion.formats.volumes import check_is_unpacked, image_file_in
from atlasfusion.library.nnunet import cases_in, split_folders
from atlasfusion.library.sources import Source, is_scan_or_labels, masks_beside, may_be_scan, source_in

_NOT_DICOM = (".csv", ".json", ".md", ".txt", ".digest")


@dataclass(frozen=True)
class Found:
    """The patients that can be added, and why the others cannot."""

    sources: list[Source] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def find_patients(path: Path, *, channel: int | None = None) -> Found:
    """Return the patients under a folder, or the one patient of an RTSTRUCT whose scan is in or under its folder.

    Raises:
        InputError: There is no patient, and nothing that could have been one.
    """
    check_is_unpacked(path)
    if path.is_file():
        header = None if is_volume_file(path) else read_header(path)
        if header is None or header.modality not in LABEL_MODALITIES:
            raise InputError(f"{path} is neither a folder nor an RTSTRUCT. If it is a scan, name its labels: --labels.")
        return Found([Source.of_series(scan(path.parent).series_of(path), path)])
    found, taken, damaged = Found(), [], dict[Path, InputError]()
    folders = dict(_walk(path))
    files = (file for files in folders.values() for file in files)
    # A collection of image files may hold more of them than a search for DICOM accepts.
    may_hold_dicom = any(not is_volume_file(file) and file.suffix.lower() not in _NOT_DICOM for file in files)
    contents = scan(path, damaged=damaged.__setitem__) if may_hold_dicom else Contents(path)
    found.problems.extend(map(str, damaged.values()))
    exported = {folder for header in contents.structure_sets for folder in header.path.parents if contents.series}
    for folder, entries in folders.items():
        try:
            found.sources.extend(cases_in(folder, channel).values())
            if any(map(is_scan_or_labels, entries)) or (any(map(may_be_scan, entries)) and folder not in exported):
                taken.append(folder)
                found.sources.extend(filter(None, [source_in(folder)]))
        except InputError as error:
            found.problems.append(str(error))
    _pair(contents, {file.parent for file in damaged}, taken, found)
    if not found.sources and not found.problems:
        series = len(contents.series)
        held = f"{series} DICOM series but no RTSTRUCT" if series else "no contoured scan"
        raise InputError(f"{path} holds {held}. Export each scan together with its contours.")
    return found


def source_of(image: Path, labels: Path, series: str | None) -> Source:
    """Return the patient whose scan and labels the user named."""
    for path in (image, labels):
        check_is_unpacked(path)
    header = read_header(labels) if labels.is_file() and not is_volume_file(labels) else None
    if image.is_dir() and (series is not None or image_file_in(image) is None):
        contents = scan(image)
        slices = contents.series_of(labels, named=True, series=series) if header else contents.choose(series)
        return Source.of_series(slices, labels)
    if image.is_file() and not is_volume_file(image):
        header = header or read_header(image)
    beside = labels.is_dir() and is_volume_file(image) and labels.samefile(image.absolute().parent)
    return Source(
        image, labels, patient=header.patient if header else None, masks=masks_beside(image) if beside else None
    )


def _walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each visible folder with its files, other than the folders of an nnU-Net collection's scans and labels."""
    for parent, folders, names in os.walk(root):
        passed = {folder.name for pair in split_folders(Path(parent)) for folder in pair if folder}
        folders[:] = sorted(name for name in folders if name not in passed and not is_hidden(name))
        yield Path(parent), [Path(parent, name) for name in names if not is_hidden(name)]


def _pair(contents: Contents, damaged_folders: set[Path], taken: list[Path], found: Found) -> None:
    drawn_on: dict[tuple[Path, ...], dict[Header, Source]] = defaultdict(dict)
    for header in (*contents.structure_sets, *contents.segmentations):
        if header.path.parent in taken:
            continue
        try:
            source = Source.of_series(contents.series_of(header.path), header.path)
        except InputError as error:
            found.problems.append(str(error))
            continue
        if damaged_folders.intersection(file.parent for file in source.slices):
            found.problems.append(f"{header.path} was not added, because a file beside its slices is damaged.")
        else:
            drawn_on[source.slices][header] = source
    for sources in drawn_on.values():
        chosen = [sources[header] for header in preferred(list(sources))]
        if len(chosen) == 1:
            found.sources.extend(chosen)
        else:
            files = " and ".join(str(source.labels) for source in chosen)
            found.problems.append(f"{files} were drawn on the same scan. Add the one to use by its own path.")
