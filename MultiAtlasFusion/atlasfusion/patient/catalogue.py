"""Every structure that a run could give, from the library and from the patient, under its name in the result."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from atlasfusion.core.patient import PatientInputs
from atlasfusion.core.segmentation import Segmentation, Structure
from atlasfusion.errors import InputError
from atlasfusion.naming.names import same_structure_key, standard_name
from atlasfusion.naming.roles import further_outlines, is_body_outline, is_outline_name, roi_type
from atlasfusion.naming.typed import structures_named
from atlasfusion.patient.protocol import Mistakes, Protocol, ProtocolStructure
from atlasfusion.review.assessment import Origin


@dataclass(frozen=True)
class Planned:
    """One structure of a result.

    Attributes:
        origin: Where its voxels come from.
        source: Its name there.
        structure: Its name, value, colour and type in the result.
        listed: Whether the protocol wants it. The patient's own are always wanted.
        export: False if it only serves derived volumes.
    """

    origin: Origin
    source: str
    structure: Structure
    listed: bool = True
    export: bool = True

    @property
    def name(self) -> str:
        return self.structure.name


class Catalogue:
    """An existing structure replaces the earlier scan's of the same meaning, and that replaces the library's."""

    def __init__(
        self,
        library: Sequence[Structure],
        inputs: PatientInputs,
        protocol: Protocol,
        mistakes: Mistakes,
        *,
        standard_names: bool,
        former_names: Mapping[str, str],
    ) -> None:
        listed = {same_structure_key(entry.name) for entry in protocol.structures}
        self._exported_as = {
            key: same_structure_key(entry.name)
            for entry in protocol.structures
            if entry.export_as and (key := same_structure_key(entry.export_as)) not in listed
        }
        own = [labels.structures for labels in (inputs.existing, inputs.prior and inputs.prior.labels) if labels]
        own_keys = {same_structure_key(one.name) for one in chain(*own)}
        self._renamed = {
            key: same_structure_key(name)
            for name, former in former_names.items()
            if (key := same_structure_key(former)) in own_keys
        }
        self._outlines = {same_structure_key(one.name) for one in chain(library, *own) if is_body_outline(one)}
        self._among = "the library" if inputs.existing is inputs.prior is None else "the library or the patient's own"
        self._hold([Planned("outline" if is_body_outline(one) else "atlases", one.name, one) for one in library])
        self._add("prior", inputs.prior.labels if inputs.prior else None)
        self._add("existing", inputs.existing)
        # The scan has one outline, however many names the library or the earlier scan has for it.
        further = further_outlines(one.structure for one in self.structures if one.origin == "outline")
        self._hold([one for one in self.structures if one.structure not in further])
        if standard_names:
            self._hold(list(_under_standard_names(self.structures)))
        entries: dict[Planned, ProtocolStructure] = {}
        for entry in protocol.structures:
            with mistakes.noted():
                if (found := self.find(entry.name)) in entries:
                    raise InputError(f'"{entry.name}" is listed twice. Keep one.')
                entries[found] = entry
        self._hold([_as_listed(one, entries.get(one), protocol) for one in self.structures])

    def find(self, typed: str) -> Planned:
        """Return the structure that a name means: its own in any known spelling, or the one that it is exported as."""
        same = self._by_meaning.get(self._meaning(typed), [])
        if len(same) == 1:
            return same[0]
        sources = {Structure(one.source, one.structure.value): one for one in self.structures}
        return sources[structures_named([typed], list(sources), among=self._among)[0]]

    def _meaning(self, name: str) -> str:
        key = same_structure_key(name)
        key = self._exported_as.get(key, key)
        key = self._renamed.get(key, key)
        return "External" if key in self._outlines or is_outline_name(key) else key

    def _hold(self, structures: list[Planned]) -> None:
        self.structures = structures
        self._by_meaning: dict[str, list[Planned]] = defaultdict(list)
        for one in structures:
            self._by_meaning[self._meaning(one.source)].append(one)

    def _add(self, origin: Origin, labels: Segmentation | None) -> None:
        """Add the patient's structures. Each takes the value of the one that it replaces, its own, or a free one."""
        # Planning systems fill a structure set from a template, so an empty one is still to be contoured.
        drawn = [segment.structure for segment in labels.segments if segment.box.voxels] if labels else []
        taken = {one.structure.value for one in self.structures}
        free = count(1 + max([0, *taken, *(structure.value for structure in drawn)]))
        added, replaced = [], set()
        for structure in drawn:
            same = [one for one in self._by_meaning.get(self._meaning(structure.name), []) if one not in replaced]
            replaced.update(same)
            value = same[0].structure.value if same else next(free) if structure.value in taken else structure.value
            taken.add(value)
            # A patient who has lost weight has another outline, which the scan shows better than any registration.
            source = "outline" if origin == "prior" and is_body_outline(structure) else origin
            added.append(Planned(source, structure.name, replace(structure, value=value)))
        self._hold([*(one for one in self.structures if one not in replaced), *added])


def _under_standard_names(structures: Sequence[Planned]) -> Iterator[Planned]:
    names = [standard_name(one.name) or one.name for one in structures]
    repeats = Counter(names)
    for one, name in zip(structures, names, strict=True):
        renamed = repeats[name] == 1 and one.origin != "existing"
        yield replace(one, structure=replace(one.structure, name=name)) if renamed else one


def _as_listed(one: Planned, entry: ProtocolStructure | None, protocol: Protocol) -> Planned:
    """Return a structure as the protocol wants it. Its type is settled first, so that a new name does not change it."""
    if one.origin == "existing":
        return one
    if entry is None:
        return replace(one, listed=one.origin == "prior" or not protocol.structures)
    old = one.structure
    new = Structure(entry.export_as or old.name, old.value, entry.color or old.color, entry.roi_type or roi_type(old))
    return replace(one, structure=new, export=entry.export)
