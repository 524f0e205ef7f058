"""What a folder of DICOM files holds, and which of it belongs together."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import MediaStorageDirectoryStorage

from atlasfusion.core.notes import Note, Notify, ignore
from atlasfusion.errors import InputError
from atlasfusion.formats.dicom.header import LABEL_MODALITIES, DamagedFileError, Header, read_header, read_headers
from atlasfusion.formats.dicom.references import References
from atlasfusion.formats.dicom.seg import seg_references
from atlasfusion.formats.dicom.series import Series
from atlasfusion.formats.dicom.stacks import FEWEST_SLICES, Slices, stacks_in
from atlasfusion.formats.dicom.structure_set import read_summary
from atlasfusion.formats.filenames import VOLUME_ENDINGS, is_hidden

# About 500 patients. More is a whole archive or a home folder, given by mistake.
MOST_FILES = 100_000
_MOST_LISTED = 20
_OTHER_OBJECTS = {"RTDOSE": "a dose", "RTPLAN": "a plan", "RTIMAGE": "a portal image", "SR": "a report"}


@dataclass(frozen=True)
class Contents:
    """What is under a folder.

    Attributes:
        series: The scans. One DICOM series may hold several, and one scan may have several series UIDs.
        structure_sets: The RTSTRUCTs.
        segmentations: The DICOM SEGs.
        unusable: The images that are no slices of a scan, such as scouts.
        others: What each remaining DICOM file is, such as "a dose".
        damaged: Damaged slices. They stop only the reading of their own series.
    """

    folder: Path
    series: list[Slices] = field(default_factory=list)
    structure_sets: list[Header] = field(default_factory=list)
    segmentations: list[Header] = field(default_factory=list)
    unusable: list[Header] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    damaged: list[DamagedFileError] = field(default_factory=list)

    def choose(self, wanted: str | None, note: Notify = ignore) -> Slices:
        """Return the series with that number, description or UID; else the only scan, or the one that is contoured."""
        if self.damaged and (not self.series or (wanted is None and len(self.damaged) >= FEWEST_SLICES)):
            raise self.damaged[0]
        if not self.series:
            only = f", only {self.unusable[0].unusable}" if self.unusable else ""
            raise InputError(
                f"{self.folder} holds no DICOM series{only}. Give the folder of the scan, or an image file."
            )
        found = _narrowed(self._called(wanted), _is_long)
        if len(found) > 1 and len({slices[0].patient for slices in (found if wanted else self.series)}) == 1:
            found = self._contoured(found) or found
        if len(found) != 1:
            problem = "holds several series" if found else f'has no series "{wanted}"'
            listed = [slices for slices in self.series if _is_long(slices)] or self.series
            listing = "".join(f"\n  {_describe(slices)}" for slices in listed[:_MOST_LISTED])
            raise InputError(
                f"{self.folder} {problem}. Choose one with --series NUMBER, or give one of its files:{listing}"
            )
        if wanted is None and len(self.series) > 1:
            number = found[0][0].series_number
            which = f"series {number}" if number.isdecimal() else f"the one of {len(found[0])} slices"
            note(Note(f"Of {len(self.series)} series in the folder, {which} was read."))
        return self.checked(found[0])

    def only_structure_set(self) -> Path:
        """Return the only RTSTRUCT, or the only approved one, or else the only DICOM SEG."""
        found = self.structure_sets or self.segmentations
        if len({header.patient for header in found}) == 1:
            found = preferred(found)
        if len(found) != 1:
            names = ", ".join(header.path.name for header in found[:5])
            held = f"{len(found)} {found[0].modality}s ({names})" if found else "no RTSTRUCT, no SEG and no mask"
            raise InputError(f"{self.folder} holds {held}. Give or keep the one that holds the contours.")
        return found[0].path

    def series_of(self, path: Path, *, named: bool = False, series: str | None = None, note: Notify = ignore) -> Slices:
        """Return the series that an RTSTRUCT or a SEG was drawn on: by its UIDs, or else by the frame of reference.

        Args:
            path: The RTSTRUCT or SEG.
            named: Whether the user named this folder as its scan. If so, and no UID leads to one series, `choose` does.
            series: The number, description or UID of the series, if the user gave one.
            note: Told which series `choose` took.
        """
        found = _drawn_on(_references_of(path), self._called(series))
        if len(found) == 1:
            return self.checked(found[0])
        if named:
            return self.choose(series, note)
        problem = f"could belong to {len(found)} series" if found else "belongs to no series"
        raise InputError(
            f"{path} {problem} in {self.folder}. Export it together with the scan it was drawn on, or name both."
        )

    def report_passed_over(self, note: Notify) -> None:
        kinds = [header.unusable for header in self.unusable] + self.others + ["a damaged file"] * len(self.damaged)
        listed = [kind + f" ({count} files)" * (count > 1) for kind, count in Counter(kinds).items()]
        if listed:
            note(Note(f"Passed over in the scan's folder: {', '.join(listed)}."))

    def _called(self, wanted: str | None) -> list[Slices]:
        return [slices for slices in self.series if wanted is None or _is_called(slices, wanted)]

    def _contoured(self, candidates: list[Slices]) -> list[Slices]:
        found: dict[int, Slices] = {}
        for header in self.structure_sets or self.segmentations:
            # Labels that cannot be read are no reason to refuse the scan.
            with suppress(InputError):
                references = _references_of(header.path)
                named = [slices for slices in candidates if references.name_series_of(slices)]
                found |= {id(slices): slices for slices in _drawn_on(references, named)}
        return list(found.values())

    def checked(self, slices: Slices) -> Slices:
        """Return one of the series, unless a damaged file may be one of its slices."""
        for error in self.damaged:
            assert error.header is not None
            if _is_called(slices, error.header.series_uid) or error.header.series_number == slices[0].series_number:
                raise error
        return slices


def scan(folder: Path, *, deep: bool = True, damaged: Callable[[Path, InputError], None] | None = None) -> Contents:
    """Read the headers under a folder.

    Args:
        folder: Where to look.
        deep: Whether to look in its subfolders too.
        damaged: Takes each damaged file that could be a slice or hold labels. Without it, such a file is refused: at
            once if its series is unknown, or else when that series is chosen.
    """
    contents, slices = Contents(folder), []
    labels: dict[object, Header] = {}
    for file in files_under(folder, deep):
        try:
            headers = read_headers(file)
        except DamagedFileError as error:
            if not error.may_matter:
                contents.others.append("a damaged file")
            elif damaged is not None:
                damaged(file, error)
            elif error.header and error.header.series_uid and error.header.modality not in LABEL_MODALITIES:
                contents.damaged.append(error)
            else:
                raise
            continue
        if not headers:
            contents.others.extend(["a .dcm file that is not DICOM"] * (file.suffix.lower() == ".dcm"))
        elif (header := headers[0]).pixels is not None:
            slices += headers
        elif header.modality in LABEL_MODALITIES:
            # Some anonymisers give every file one UID, so a copy has the same size as well.
            labels.setdefault((header.uid or file, header.patient, file.stat().st_size), header)
        elif header.unusable:
            contents.unusable.append(header)
        elif header.class_uid != MediaStorageDirectoryStorage:
            contents.others.append(_OTHER_OBJECTS.get(header.modality, "a DICOM file of another kind"))
    contents.series.extend(stacks_in(slices))
    contents.structure_sets.extend(header for header in labels.values() if header.modality == "RTSTRUCT")
    contents.segmentations.extend(header for header in labels.values() if header.modality == "SEG")
    return contents


def find_series(path: Path, wanted: str | None, contoured_by: Path | None, note: Notify) -> Series:
    """Return the series in a folder or on a DICOMDIR's disc, or the one that a slice belongs to."""
    if (path := disc_of(path)).is_dir():
        contents = scan(path)
        if contoured_by is not None and len(contents.series) > 1 and disc_of(contoured_by).is_file():
            slices = contents.series_of(contoured_by, named=True, series=wanted, note=note)
        else:
            slices = contents.choose(wanted, note)
        contents.report_passed_over(note)
        return Series.from_headers(slices)
    if (header := read_header(path)) is None:
        raise InputError(f"{path} is neither DICOM nor an image file ({', '.join(VOLUME_ENDINGS)}). Give the scan.")
    if header.pixels is None:
        kind = header.unusable or f"a DICOM {header.modality or 'other'} file"
        raise InputError(f"{path} is {kind}, and not a slice of a scan. Give the folder of the scan's slices.")
    return Series.from_headers(_stack_of(header))


def disc_of(path: Path) -> Path:
    """Return a DICOMDIR's folder, and any other path as it is."""
    header = read_header(path) if path.is_file() else None
    return path.parent if header and header.class_uid == MediaStorageDirectoryStorage else path


def preferred(labels: list[Header]) -> list[Header]:
    """Return those to use of one patient's labels: the approved RTSTRUCTs, or else all RTSTRUCTs, or else the SEGs."""
    sets = [header for header in labels if header.modality == "RTSTRUCT"]
    approved = [header for header in sets if len(sets) > 1 and read_summary(header.path).is_approved]
    return approved or sets or labels


def _references_of(path: Path) -> References:
    header = read_header(path)
    return seg_references(header) if header and header.modality == "SEG" else read_summary(path)


def _stack_of(header: Header) -> Slices:
    contents = scan(header.path.parent, deep=False)
    found = [slices for slices in contents.series if any(one.path == header.path for one in slices)]
    if len(found) > 1:
        raise InputError(f"{header.path} holds {len(found)} scans, such as phases or echoes. Export one on its own.")
    # A slice that was sent twice may be the copy that was passed over.
    return contents.checked(found[0]) if found else contents.choose(header.series_uid)


def _drawn_on(references: References, candidates: list[Slices]) -> list[Slices]:
    found = [slices for slices in candidates if references.name_series_of(slices)]
    found = found or [slices for slices in candidates if references.name_frame_of(slices)]
    return _narrowed(
        found,
        lambda slices: references.patient.may_be(slices[0].patient),
        _is_long,
        # Of a CT and a PET or MR that are contoured together, the plan is made on the CT.
        lambda slices: slices[0].modality == "CT",
        references.name_slices_of,
    )


def _narrowed(candidates: list[Slices], *preferences: Callable[[Slices], bool]) -> list[Slices]:
    for preference in preferences:
        candidates = list(filter(preference, candidates)) or candidates
    return candidates


def _is_long(slices: Slices) -> bool:
    return len(slices) >= FEWEST_SLICES


def _is_called(slices: Slices, wanted: str) -> bool:
    first = slices[0]
    return wanted in (first.series_number, first.description) or any(one.series_uid == wanted for one in slices)


def files_under(folder: Path, deep: bool = True) -> Iterable[Path]:
    """Return the files in a folder and, if `deep`, in its subfolders, without the hidden ones."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if deep and not is_hidden(name))
        files += [Path(parent, name) for name in sorted(names) if not is_hidden(name)]
        if len(files) > MOST_FILES:
            raise InputError(f"{folder} holds more than {MOST_FILES:,} files. Give a smaller folder.")
    return filter(Path.is_file, files)


def _describe(slices: Slices) -> str:
    first = slices[0]
    return f'{first.series_number or "-"}: {first.modality} "{first.description}", {len(slices)} slices, {first.path}'
