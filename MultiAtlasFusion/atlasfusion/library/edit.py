"""Tending a library: answers about names; renaming, merging and removing structures; removing atlases.

No atlas's contours are rewritten. A change to a structure is kept as aliases, so it can be taken back.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from atlasfusion.core.segmentation import Structure
from atlasfusion.errors import InputError
from atlasfusion.formats.filenames import visible_entries
from atlasfusion.library.open import Library
from atlasfusion.library.roster import Roster
from atlasfusion.library.storing import Store, changing
from atlasfusion.library.write import ATLAS_FILES
from atlasfusion.naming.matching import Alias, Vocabulary, tidied
from atlasfusion.naming.names import side_of
from atlasfusion.naming.typed import structures_named


@dataclass(frozen=True)
class Renamed:
    """`old` is now `new`. If they were two structures and were `merged`, `joined` are the atlases that had both."""

    old: str
    new: str
    merged: bool
    joined: tuple[str, ...]

    @property
    def text(self) -> str:
        if not self.merged:
            return f'Renamed "{self.old}" to "{self.new}".'
        both = f" These atlases have both, which now count as one: {', '.join(self.joined)}." * bool(self.joined)
        return f'Merged "{self.old}" into "{self.new}".{both}'


def store_aliases(folder: Path | str, aliases: Iterable[Alias]) -> None:
    """Store answers, in place of earlier ones for the same names.

    A structure that they bring in is added, and one that they leave no atlas with is gone.

    Raises:
        InputError: An alias is for an atlas that the library does not have.
    """
    with changing(folder) as store:
        library = store.library
        answers = [replace(alias, atlas=alias.atlas and library.named(alias.atlas)) for alias in aliases]
        _store(store, with_answers(store, answers))


def rename_structure(folder: Path | str, old: str, new: str) -> Renamed:
    """Give a structure another name in every atlas. If the library has `new` already, the two are merged.

    Args:
        folder: The library.
        old: The structure's name, in any known spelling.
        new: Its name from now on. Where an atlas has both structures, it has their union.

    Raises:
        InputError: There is no structure `old`, `new` is empty, or a left structure would join a right one.
    """
    new = tidied(new)
    if not new:
        raise InputError("A structure needs a name. To drop one, remove it.")
    with changing(folder) as store:
        library, roster = store.library, store.roster
        (structure,) = structures_named([old], roster.listed, among="the library")
        others = [other for other in roster.listed if other != structure]
        into = (
            structures_named([new], others, among="the library")[0] if Vocabulary(others, ()).candidates(new) else None
        )
        if into and {side_of(structure.name), side_of(into.name)} == {"left", "right"}:
            raise InputError(
                f'"{structure.name}" and "{into.name}" are on opposite sides, so they are not merged. If one atlas has '
                "its sides swapped, give it two aliases with `atlasfusion library add --atlas`."
            )
        name, spellings = into.name if into else new, _spellings(library)
        joined = tuple(atlas for atlas in spellings[structure] if into and atlas in spellings[into])
        merged = {name if one == structure.name else one for one in roster.merged} | ({name} if into else set())
        aliases = (*roster.aliases, *_aliases_for(structure, name, roster, spellings[structure]))
        listed = others if into else [replace(one, name=name) if one == structure else one for one in roster.listed]
        _store(store, replace(roster, listed=tuple(listed), aliases=aliases, merged=tuple(sorted(merged))))
    return Renamed(structure.name, name, into is not None, joined)


def remove_structures(folder: Path | str, names: Iterable[str]) -> list[str]:
    """Stop contouring structures, and keep them out of atlases that are added later. Return the library's names.

    Raises:
        InputError: A name means none of the library's structures.
    """
    with changing(folder) as store:
        roster, spellings = store.roster, _spellings(store.library)
        chosen = structures_named(names, roster.listed, among="the library")
        answers = [alias for structure in chosen for alias in _aliases_for(structure, "", roster, spellings[structure])]
        listed = tuple(structure for structure in roster.listed if structure not in chosen)
        _store(store, replace(roster, listed=listed, aliases=(*roster.aliases, *answers)))
    return [structure.name for structure in chosen]


def remove_atlas(folder: Path | str, name: str) -> str:
    """Take an atlas out of a library, and return a sentence on what became of its files.

    An atlas that we stored is deleted. Files of the user's own may be their only copy, so they stay, unused.

    Raises:
        InputError: There is no such atlas.
    """
    with changing(folder) as store:
        library, roster = store.library, store.roster
        name = library.named(name)
        source, at = library.sources[name], library.folders[name]
        ours = source.record is not None and all(
            entry.name in ATLAS_FILES for entry in visible_entries(library.folder / at)
        )
        try:
            its_own = {structure for structure, atlases in _spellings(library).items() if set(atlases) == {name}}
        except InputError:  # A damaged atlas must be removable.
            its_own = set()
        roster = replace(roster, listed=tuple(structure for structure in roster.listed if structure not in its_own))
        with store.changed(roster, deleted=[library.folder / at] * ours, removed=[at] * (not ours)):
            pass
    return (
        f"Deleted {name}." if ours else f"{name} is no longer used. Its files are your own, so they were left in place."
    )


def with_answers(store: Store, answers: Sequence[Alias]) -> Roster:
    """Return a library's roster as new aliases leave it."""
    library, before = store.library, store.roster
    if not answers:
        return before
    own = {name: [s.name for s in library.own_structures(name)] for name in library.names}
    listed = before.listed if library.table is None else tuple(library.table.values())
    after = replace(before, listed=listed, aliases=(*before.aliases, *answers)).following_aliases(own)
    gone = before.used_by(own) - after.used_by(own)
    return replace(after, listed=tuple(structure for structure in after.listed if structure.name not in gone))


def _store(store: Store, roster: Roster) -> None:
    with store.changed(roster):
        pass


def _spellings(library: Library) -> dict[Structure, dict[str, list[str]]]:
    """Return, for each structure, the atlases that have it and their own names for it."""
    found: dict[Structure, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for atlas, matched in library.matches.items():
        for own, structure in matched.structures.items():
            found[structure][atlas].append(own)
        for question in matched.questions:
            for structure in library.roster.vocabulary.candidates(question.name):
                found[structure][atlas].append(question.name)
    return found


def _aliases_for(structure: Structure, name: str, roster: Roster, spellings: Mapping[str, list[str]]) -> list[Alias]:
    """Return the aliases by which all that meant a structure means `name`."""
    vocabulary = roster.vocabulary
    earlier = [alias for alias in vocabulary.aliases if alias.name and vocabulary.candidates(alias.name) == [structure]]
    plain = {own for atlas, names in spellings.items() for own in names if vocabulary.alias_of(own, atlas) is None}
    if vocabulary.alias_of(structure.name, "") is None:
        plain.add(structure.name)
    return [*(replace(alias, name=name) for alias in earlier), *(Alias(own, name) for own in sorted(plain))]
