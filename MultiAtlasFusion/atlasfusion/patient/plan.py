"""What a result will hold, settled before any work is done, so that every mistake is named at once."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from atlasfusion.core.patient import PatientInputs
from atlasfusion.core.segmentation import Segmentation, Structure
from atlasfusion.errors import InputError
from atlasfusion.fusion.corrections.marks import Corrections
from atlasfusion.naming.names import same_structure_key
from atlasfusion.patient.catalogue import Catalogue, Planned
from atlasfusion.patient.protocol import Mistakes, Protocol
from atlasfusion.results.record import absent_note
from atlasfusion.review.assessment import Origin
from atlasfusion.review.derived.evaluate import is_pattern, matching
from atlasfusion.review.derived.rule import DerivedVolume
from atlasfusion.settings import Settings

_OWN = ("existing", "prior")


@dataclass(frozen=True, eq=False)
class ResultPlan:
    """The structures of a result, and its rules.

    Attributes:
        structures: Those to contour, carry over or pass on.
        derived: The rules to apply, in order, under the result's names.
        not_applied: The rules for volumes that the patient already has, by those volumes' names.
        absent: What is left out as absent or not treated, under the names that it would have had.
        corrections: The user's corrections, under the result's names.
    """

    structures: tuple[Planned, ...]
    derived: tuple[DerivedVolume, ...]
    not_applied: Mapping[str, DerivedVolume]
    absent: tuple[str, ...]
    corrections: Segmentation | None

    @property
    def notes(self) -> tuple[str, ...]:
        kept = (f'The patient already has "{name}", so its rule was not applied.' for name in self.not_applied)
        return (*kept, absent_note(self.absent)) if self.absent else tuple(kept)

    def of(self, origin: Origin) -> tuple[Planned, ...]:
        return tuple(one for one in self.structures if one.origin == origin)

    @property
    def corrected_slices(self) -> dict[str, int]:
        """For each corrected structure, the number of axial slices that are kept as drawn."""
        kept = Corrections.drawn_in(self.corrections).slices if self.corrections else {}
        return {name: len(slices) for name, slices in kept.items()}


def make_plan(
    library: Sequence[Structure],
    settings: Settings,
    inputs: PatientInputs,
    protocol: Protocol | None,
    former_names: Mapping[str, str] | None = None,
) -> ResultPlan:
    """Settle what a run will give, from a library's structures and the known names that some of them once had.

    Raises:
        InputError: A name means no structure, two structures would share a name, or nothing is left to export.
    """
    mistakes, protocol = Mistakes(), protocol or Protocol()
    catalogue = Catalogue(
        library, inputs, protocol, mistakes, standard_names=settings.standard_names, former_names=former_names or {}
    )
    own = {same_structure_key(one.name): one.name for one in catalogue.structures if one.origin in _OWN}
    not_applied = {own[key]: rule for rule in protocol.derived if (key := same_structure_key(rule.name)) in own}
    rules = [rule for rule in protocol.derived if same_structure_key(rule.name) not in own]
    absent = []
    for name in inputs.absent:
        with mistakes.noted():
            absent.append(name if name in (rule.name for rule in rules) else catalogue.find(name).name)
    structures = tuple(one for one in _chosen(catalogue, settings, mistakes) if one.name not in absent)
    _check_distinct([*(one.name for one in structures), *(rule.name for rule in rules)], mistakes)
    derived = tuple(_exact_rules(rules, catalogue, structures, absent, mistakes))
    corrections = _exact_corrections(inputs.corrections, catalogue, structures, mistakes)
    mistakes.refuse()
    if not derived and not any(one.export for one in structures):
        raise InputError("No structure is left to export. Keep at least one.")
    absent += [rule.name for rule in rules if rule.name not in (made.name for made in derived)]
    return ResultPlan(structures, derived, not_applied, tuple(dict.fromkeys(absent)), corrections)


def _chosen(catalogue: Catalogue, settings: Settings, mistakes: Mistakes) -> list[Planned]:
    """Return the structures that the protocol lists and the settings ask for, and always the existing ones."""
    asked = set()
    for name in settings.structures or ():
        with mistakes.noted():
            asked.add(found := catalogue.find(name))
            if not found.listed:
                raise InputError(f'"{name}" is not in the protocol. Add it there, or do not ask for it.')
    return [
        one
        for one in catalogue.structures
        if one.origin == "existing" or (one in asked if settings.structures else one.listed)
    ]


def _check_distinct(names: Sequence[str], mistakes: Mistakes) -> None:
    seen = set()
    for name in names:
        if name in seen:
            mistakes.add(f'A second structure cannot be called "{name}". Give each a name of its own.')
        seen.add(name)


def _exact_rules(
    rules: Sequence[DerivedVolume],
    catalogue: Catalogue,
    structures: Sequence[Planned],
    absent: Collection[str],
    mistakes: Mistakes,
) -> Iterator[DerivedVolume]:
    """Yield the rules under the result's names, without those that are absent or whose parts all are."""
    present, left_out, names = {one.name for one in structures}, set(absent), {rule.name for rule in rules}

    def exact(typed: str) -> str:
        if typed in present or typed in left_out:
            return typed
        if typed in names:
            raise InputError(f'It uses "{typed}" before that is made. Put the volumes in the order of their making.')
        name = catalogue.find(typed).name
        if name not in present and name not in left_out:
            raise InputError(f'It uses "{typed}", which is not among the structures to contour. Add it to them.')
        return name

    for rule in rules:
        meant = {}
        for typed in rule.sources:
            with mistakes.noted(f'"{rule.name}"'):
                meant[typed] = typed if is_pattern(typed, rule) else exact(typed)
        with mistakes.noted():
            rule = rule.renamed(meant)
        if rule.name not in left_out and (present.intersection(rule.union) or matching(rule.tumours, present)):
            present.add(rule.name)
            yield rule
        else:
            left_out.add(rule.name)


def _exact_corrections(
    corrections: Segmentation | None, catalogue: Catalogue, structures: Sequence[Planned], mistakes: Mistakes
) -> Segmentation | None:
    if corrections is None:
        return None
    segments, by_value = {}, {str(one.structure.value): one for one in catalogue.structures}
    for segment in (segment for segment in corrections.segments if segment.box.voxels):
        with mistakes.noted("In the corrections"):
            # A plain labelmap with no table beside it has the result's values.
            found = by_value.get(segment.name) or catalogue.find(segment.name)
            if found.origin == "existing":
                raise InputError(f'"{segment.name}" is also an existing structure, and those never change.')
            if found not in structures:
                raise InputError(f'"{segment.name}" is absent, or is not among the structures to contour.')
            if found in segments:
                raise InputError(f'Two structures mean "{found.name}". Keep one.')
            segments[found] = replace(segment, structure=found.structure)
    return Segmentation(corrections.grid, tuple(segments.values()))
