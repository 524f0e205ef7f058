"""Atlases that are not in a library's folder. Their names are matched as a library's are, and no file is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.notes import Notify, ignore
from atlasfusion.core.segmentation import Segmentation, Structure
from atlasfusion.errors import InputError
from atlasfusion.formats.labels import labels_from_sitk, placed_on, read_labels
from atlasfusion.formats.target import read_target
from atlasfusion.library.loading import under_known_names
from atlasfusion.library.roster import gathered, notes_on
from atlasfusion.naming.matching import Alias, Vocabulary
from atlasfusion.naming.typed import choices_for

Image: TypeAlias = Path | str | sitk.Image


class LibraryInMemory:
    """Offers what registration needs of a `Library`: `names`, `structures`, `notes`, `named` and `load`.

    Args:
        atlases: The atlases.
        confirmed: Names to contour even if they are those of targets, or only one atlas has them.
    """

    def __init__(self, atlases: Iterable[Atlas], confirmed: Iterable[str] = ()) -> None:
        self._atlases = {atlas.name: _contoured(atlas) for atlas in atlases}
        self.names = tuple(sorted(self._atlases))
        own = {name: atlas.labels.structures for name, atlas in self._atlases.items()}
        self._roster = gathered(own, tuple(Alias(name, name) for name in confirmed))
        self.structures = self._roster.contoured(self.names)
        self.notes = notes_on(self._roster, self.names, own)
        if self.notes and not self.structures:
            raise InputError(" ".join(("The atlases have nothing to contour.", *self.notes, "List them in `names`.")))

    def named(self, typed: str) -> str:
        """Return `typed`, if it is an atlas's name."""
        if typed not in self._atlases:
            raise InputError(f'There is no atlas called "{typed}". {choices_for(typed, self.names)}')
        return typed

    def load(self, name: str, *, note: Notify = ignore) -> Atlas:
        atlas = self._atlases[name]
        kept = atlas.labels.by_name.keys() - self._roster.left_out(name, atlas.labels.structures)
        vocabulary = Vocabulary(self.structures, self._roster.aliases)
        return under_known_names(replace(atlas, labels=atlas.labels.only(kept)), vocabulary, note)


def library_of_pairs(pairs: Sequence[tuple[Image, Image]], names: Mapping[int, str]) -> LibraryInMemory:
    """Return `(image, labels)` pairs as atlas_1, atlas_2 and so on.

    `names` names the values of plain labelmaps. Like a label table, it also confirms what it names.
    """
    return LibraryInMemory(_read_pairs(pairs, names), names.values())


def _read_pairs(pairs: Sequence[tuple[Image, Image]], names: Mapping[int, str]) -> Iterator[Atlas]:
    if not pairs:
        raise InputError("No atlas was given. Give at least one pair of an image and its labels.")
    structures = {value: Structure(name, value) for value, name in names.items()}
    for number, (scan, labels) in enumerate(pairs, 1):
        name, image = f"atlas_{number}", read_target(scan).volume
        if isinstance(labels, sitk.Image):
            what = f"The labelmap of {name}"
            yield Atlas(name, image, placed_on(labels_from_sitk(labels, structures, what), image.grid, what))
        else:
            yield Atlas(name, image, read_labels(labels, image=image, structures=structures))


def _contoured(atlas: Atlas) -> Atlas:
    segments = tuple(segment for segment in atlas.labels.segments if segment.box.voxels)
    return replace(atlas, labels=Segmentation(atlas.labels.grid, segments).on(atlas.image.grid))
