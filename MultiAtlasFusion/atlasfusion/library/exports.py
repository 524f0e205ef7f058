"""Finding every contoured patient under a folder: DICOM exports paired by UID, and folders of image and labels."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from atlasfusion.errors import InputError
from atlasfusion.formats.dicom.folders import Contents, Slices, scan
from atlasfusion.formats.dicom.header import read_header
from atlasfusion.formats.filenames import is_volume_file, split_ending
from atlasfusion.formats.volumes import image_file_in
from atlasfusion.library.sources import Source, source_in


@dataclass(frozen=True)
class Found:
    """The patients that can be added, and why the others cannot."""

    sources: list[Source] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def find_patients(path: Path) -> Found:
    """Return the patients under a folder, or the one patient of an RTSTRUCT whose scan is in or under its folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_file():
        header = None if is_volume_file(path) else read_header(path)
        if header is None or header.modality != "RTSTRUCT":
            raise InputError(f"{path} is neither a folder nor an RTSTRUCT. If it is a scan, name its labels: --labels.")
        return Found([_paired(path, scan(path.parent).series_of(path))])
    found = Found()
    damaged: dict[Path, InputError] = {}
    contents = scan(path, damaged=damaged.__setitem__)
    found.problems.extend(map(str, damaged.values()))
    folders = _folders_of_volumes(path)
    for folder in folders:
        try:
            found.sources.extend(filter(None, [source_in(folder)]))
        except InputError as error:
            found.problems.append(str(error))
    _pair(contents, {file.parent for file in damaged}, folders, found)
    if not found.sources and not found.problems:
        held = f"{len(contents.series)} DICOM series but no RTSTRUCT" if contents.series else "no contoured scan"
        raise InputError(f"{path} holds {held}. Export each scan together with its contours.")
    return found


def source_of(image: Path, labels: Path, series: str | None) -> Source:
    """Return the patient whose scan and labels the user named."""
    for path in (image, labels):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
    header = read_header(labels) if labels.is_file() and not is_volume_file(labels) else None
    if image.is_dir() and image_file_in(image) is None:
        contents = scan(image)
        paired = header is not None and series is None and contents.series
        return _paired(labels, contents.series_of(labels) if paired else contents.choose(series))
    return Source(image, labels, series, header.patient if header else None)


def _folders_of_volumes(root: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        stems = (split_ending(file) for file in map(Path, names) if is_volume_file(file) and file.name[0] != ".")
        if any(stem.lower() in ("image", "labels") or ending == ".seg.nrrd" for stem, ending in stems):
            found.append(Path(parent))
    return found


def _pair(contents: Contents, damaged_folders: set[Path], taken: list[Path], found: Found) -> None:
    drawn_on: dict[str, list[Source]] = defaultdict(list)
    for header in contents.structure_sets:
        if header.path.parent in taken:
            continue
        try:
            slices = contents.series_of(header.path)
        except InputError as error:
            found.problems.append(str(error))
            continue
        if damaged_folders.intersection(one.path.parent for one in slices):
            found.problems.append(f"{header.path} was not added, because a file beside its slices is damaged.")
        else:
            drawn_on[slices[0].series_uid].append(_paired(header.path, slices))
    for sources in drawn_on.values():
        if len(sources) == 1:
            found.sources.extend(sources)
        else:
            files = " and ".join(str(source.labels) for source in sources)
            found.problems.append(f"{files} were drawn on the same scan. Add the one to use by its own path.")


def _paired(labels: Path, slices: Slices) -> Source:
    folder = Path(os.path.commonpath({one.path.absolute().parent for one in slices}))
    return Source(folder, labels, slices[0].series_uid, slices[0].patient)
