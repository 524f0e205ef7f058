"""Opening a library, and loading its atlases."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.notes import Note, Notify, ignore
from atlasfusion.core.segmentation import Structure
from atlasfusion.errors import InputError
from atlasfusion.formats.atomic import tidy
from atlasfusion.formats.filenames import visible_entries
from atlasfusion.formats.label_tables import read_label_table, table_in
from atlasfusion.library.aliases import read_aliases
from atlasfusion.library.loading import of_atlas, under_known_names
from atlasfusion.library.manifest import Manifest, read_manifest
from atlasfusion.library.nnunet import cases_in, split_folders
from atlasfusion.library.privacy import names_patient, quotes_patient, serial_names
from atlasfusion.library.roster import OF_ONE_PLAN, Roster, gathered, notes_on
from atlasfusion.library.sources import Source, source_in
from atlasfusion.naming.matching import Alias, Matched, Vocabulary
from atlasfusion.naming.typed import choices_for
from atlasfusion.runtime.threads import map_threads

# A scan is hashed at this many places. A compressed one ends in a checksum of all of it.
_PLACES, _PLACE_BYTES = 16, 4096
# Marks a folder of warped atlases, which carry the names that their own library gave them.
WARPED_RECORD = "registration.json"


@dataclass(frozen=True, eq=False)
class Library:
    """A folder of atlases.

    Attributes:
        folder: Where it is.
        sources: Each atlas's files, by its name.
        structures: What it contours.
        table: Its label table by value, if it has one.
        aliases: The rows of `aliases.csv`, as they are written.
        roster: Its structures with those that wait to be confirmed, and the rule on what joins them.
        folders: What each atlas is called on disk. That may name a patient, so show it only to the library's keeper.
        manifest: What `library.json` holds.
        notes: What a run should be told about the library as a whole. They quote nothing from its files.
    """

    folder: Path
    sources: Mapping[str, Source]
    structures: tuple[Structure, ...]
    table: Mapping[int, Structure] | None
    aliases: tuple[Alias, ...]
    roster: Roster
    folders: Mapping[str, str]
    manifest: Manifest
    notes: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The atlases' names, which are safe to show in other patients' records."""
        return tuple(sorted(self.sources))

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.structures, self.roster.aliases, self.roster.merged)

    def named(self, typed: str) -> str:
        """Return the name of the atlas that the user means by its name, or by its folder's.

        Raises:
            InputError: There is no such atlas.
        """
        name = typed if typed in self.sources else {folder: name for name, folder in self.folders.items()}.get(typed)
        if name is None:
            raise InputError(f'There is no atlas called "{typed}" in the library. {choices_for(typed, self.names)}')
        return name

    def load(self, name: str, *, note: Notify = ignore) -> Atlas:
        """Return an atlas with the structures that it has contoured, under the library's names, values and colours.

        Raises:
            InputError: It cannot be read. The message holds paths, so a report must not show it.
        """
        name = self.named(name)
        source, vocabulary = self.sources[name], self.vocabulary

        def pass_on(told: Note) -> None:
            if all(vocabulary.match(name, [quoted]).structures for quoted in told.names):
                note(of_atlas(name, told.text))

        with _about(name):
            image, labels = source.read(self.table, pass_on)
        left_out = self.roster.left_out(name, labels.structures, source.patient)
        for own, reason in left_out.items():
            for structure in vocabulary.candidates(own) if reason == OF_ONE_PLAN else ():
                note(of_atlas(name, f'Its "{structure.name}" has the type of a target or an aid, so it is not used.'))
        kept = labels.only(labels.by_name.keys() - left_out)
        return under_known_names(Atlas(name, image, kept), vocabulary, note)

    def own_structures(self, name: str) -> tuple[Structure, ...]:
        """Return all that an atlas has contoured, under its own names, without reading its scan."""
        with _about(name):
            return self.sources[name].structures(self.table)

    @cached_property
    def matches(self) -> dict[str, Matched]:
        """What each atlas's own names mean, unconfirmed structures included. No scan is read."""

        def match(name: str) -> Matched:
            own = self.own_structures(name)
            left_out = self.roster.left_out(name, own, self.sources[name].patient)
            return self.roster.vocabulary.match(name, [s.name for s in own if s.name not in left_out])

        return dict(zip(self.names, map_threads(match, self.names), strict=True))

    def patient_of(self, name: str) -> str | None:
        """Return an atlas's `patient_key`, if its patient is known."""
        return self.sources[name].patient_key

    def fingerprint(self) -> str:
        """Return a hash of the atlases, structures and aliases. It survives a move, a copy and a change of colour."""
        listed = self.roster.listed if self.table is None else self.table.values()
        digest = hashlib.sha256(repr(([(s.value, s.name) for s in listed], self.aliases)).encode())
        digest.update("".join(self.roster.merged).encode(errors="replace"))
        # Tunings are stored with this hash, so it keeps to the names that release 0.1.0 gave its atlases.
        stored = {
            name: name if quotes_patient(at, self.sources[name].patient) else at for name, at in self.folders.items()
        }
        for name in sorted(stored, key=stored.__getitem__):
            source = self.sources[name]
            digest.update(stored[name].encode(errors="replace"))
            digest.update(source.series.encode() if source.series else _sample_of(source.image))
            for file in source.label_files:
                digest.update(file.name.encode(errors="replace") + _digest_of(file))
        return digest.hexdigest()


def open_library(path: Path | str, *, allow_empty: bool = False) -> Library:
    """Open a library without reading its scans.

    Args:
        path: Its folder.
        allow_empty: Whether to accept one that has no atlas or no structure yet.

    Raises:
        InputError: It is no library, or one of its folders or tables is in doubt.
    """
    folder = Path(path).absolute()
    if not folder.is_dir():
        raise InputError(f"{path} is not a folder. Give the library's folder, which holds one folder for each atlas.")
    tidy(folder)
    manifest = read_manifest(folder)
    found = {at: source for at, source in _sources_in(folder, manifest.removed).items() if at not in manifest.removed}
    if not found and not allow_empty:
        raise InputError(
            f"{path} holds no atlas. A library has one folder for each patient, with image.nrrd and labels.nrrd, or a "
            "DICOM series and its RTSTRUCT. Choose another folder, or add patients to this one."
        )
    name_of = {at: at for at in found} if (folder / WARPED_RECORD).is_file() else _atlas_names(found)
    sources = {name_of[at]: source for at, source in found.items()}
    table_file = table_in(folder)
    table = read_label_table(table_file) if table_file else None
    aliases = read_aliases(folder)
    typed = {at.casefold(): name for at, name in name_of.items()}
    answers = tuple(replace(alias, atlas=typed.get(alias.atlas.casefold(), alias.atlas)) for alias in aliases)
    own: dict[str, Sequence[Structure]] = {}
    if table is None:
        own = dict(zip(sources, map_threads(lambda name: _structures(name, sources[name]), sources), strict=True))
        roster = gathered(own, answers, {name: source.patient for name, source in sources.items()})
    else:
        unconfirmed = {name: name_of.get(at, at) for name, at in manifest.unconfirmed.items()}
        roster = Roster(tuple(table.values()), answers, unconfirmed, manifest.merged, frozenset(table))
        if roster.aliased_away:
            roster = roster.following_aliases(dict(_names_in_use(sources, table)))
    structures, notes = roster.contoured(sources), notes_on(roster, sources, own)
    if not structures and not allow_empty:
        fix = "Give them other names, or list them in the library's labels.csv, as value,name."
        raise InputError(" ".join((f"{table_file or path} names no structure.", *notes, fix)))
    folders = {name: at for at, name in name_of.items()}
    return Library(folder, sources, structures, table, aliases, roster, folders, manifest, notes)


def files_signature(folder: Path | str) -> str:
    """Return a text that changes whenever any file of a library is written, added or removed. No file is opened."""
    digest = hashlib.sha256()
    pending = [Path(folder)]
    while pending:
        for entry in visible_entries(pending.pop()):
            if entry.is_dir():
                pending.append(entry)
            elif entry.is_file():
                status = entry.stat()
                stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
                digest.update(repr((str(entry), stamp)).encode())
    return digest.hexdigest()


def _sources_in(folder: Path, removed: Sequence[str]) -> dict[str, Source]:
    sources = cases_in(folder)
    passed = {split for pair in split_folders(folder) for split in pair}
    for entry in visible_entries(folder):
        if entry.is_dir() and entry not in passed and entry.name not in removed and (source := source_in(entry)):
            sources[entry.name] = source
    return sources


def _atlas_names(found: Mapping[str, Source]) -> dict[str, str]:
    """Return each folder's atlas name: its own if that is a serial number or was given as a name, else a stand-in."""
    serial = serial_names(found)
    names: dict[str, str] = {}
    for at, source in found.items():
        given = source.record is not None and source.record.name == at
        keeps = (given or at in serial) and not names_patient(at, source.patient)
        name = at if keeps else f"atlas_{_digest_of(source.label_files[0]).hex()[:8]}"
        names[at] = f"{name}_{len(names)}" if name in names.values() else name
    return names


def _structures(name: str, source: Source) -> Sequence[Structure]:
    with _about(name):
        return source.structures(None)


def _names_in_use(sources: Mapping[str, Source], table: Mapping[int, Structure]) -> Iterator[tuple[str, list[str]]]:
    """A plain labelmap is not read for this: it is taken to have all that its table names."""
    for name, source in sources.items():
        with _about(name):
            named = source.named_structures()
        yield name, [structure.name for structure in ((source.table or table).values() if named is None else named)]


def _digest_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _sample_of(file: Path) -> bytes:
    size = file.stat().st_size
    sample = str(size).encode()
    with file.open("rb") as stream:
        for place in range(_PLACES):
            stream.seek(max(0, size - _PLACE_BYTES) * place // (_PLACES - 1))
            sample += stream.read(_PLACE_BYTES)
    return sample


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f'Atlas "{name}": {error}') from None
