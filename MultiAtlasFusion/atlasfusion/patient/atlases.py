"""A library as one patient's run uses it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from atlasfusion.core.atlas import Atlas, Registered
from atlasfusion.core.grid import Grid
from atlasfusion.core.patient import PatientInputs
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.fusion.tuned import Tuned, current_tuned
from atlasfusion.library.generated import check_not_generated
from atlasfusion.library.in_memory import LibraryInMemory
from atlasfusion.library.open import Library, open_library
from atlasfusion.naming.names import is_known, same_structure_key
from atlasfusion.naming.roles import is_body_outline, is_tumour
from atlasfusion.patient.plan import ResultPlan

Atlases = Path | str | Library | LibraryInMemory


class AtlasSupply:
    """An open library, which may be empty, and its tuning if that is current. `notes` grows as atlases are loaded."""

    def __init__(self, atlases: Atlases | None, *, use_tuned: bool = True) -> None:
        self.library = open_library(atlases) if isinstance(atlases, Path | str) else atlases or LibraryInMemory([])
        self.notes = list(self.library.notes)
        self.fingerprint: str | None = None
        self.tuned: Tuned | None = None
        self.former_names: dict[str, str] = {}
        if isinstance(self.library, Library):
            self.former_names = _former_names(self.library)
            self.fingerprint = fingerprint = self.library.fingerprint()
            if use_tuned:
                self.tuned, notes = current_tuned(self.library.folder, fingerprint)
                self.notes += notes

    def load(self, name: str, *, scan: Volume, hounsfield: bool) -> Atlas:
        """Return an atlas to register to a scan in standard units.

        Raises:
            InputError: The atlas cannot be read, or is the phantom's and the scan is real.
        """
        atlas = self.library.load(name, note=lambda note: self.notes.append(note.text))
        if hounsfield:
            check_not_generated(atlas, scan)
        return replace(atlas, labels=without_outlines(atlas.labels))


def _former_names(library: Library) -> dict[str, str]:
    """Return the known name of each structure that was renamed to an unknown one. Part of a merged one is not it."""
    in_use = {same_structure_key(structure.name) for structure in library.structures}
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for alias in library.vocabulary.aliases:
        if alias.name and not alias.atlas and is_known(alias.alias) and not is_known(alias.name):
            meanings[alias.name][same_structure_key(alias.alias)] = alias.alias
    return {
        name: former
        for name, known in meanings.items()
        for key, former in known.items()
        if len(known) == 1 and key not in in_use and name not in library.roster.merged
    }


def for_plan(voters: Registered, plan: ResultPlan, inputs: PatientInputs) -> Registered:
    """Return the voters with the tumours and only what can be fused; no atlas if the plan needs nothing of them."""
    if not plan.of("atlases"):
        return replace(voters, structures=(), atlases=(), left_out=())
    structures = tuple(structure for structure in voters.structures if not is_body_outline(structure))
    atlases = tuple(replace(atlas, labels=without_outlines(atlas.labels)) for atlas in voters.atlases)
    return replace(voters, structures=structures, atlases=atlases, tumours=tumours_on(voters.target.grid, inputs))


def tumours_on(grid: Grid, inputs: PatientInputs) -> tuple[Segment, ...]:
    """Return the tumours among the patient's existing structures."""
    if inputs.existing is None:
        return ()
    tumours = inputs.existing.only(structure.name for structure in inputs.existing.structures if is_tumour(structure))
    return tuple(segment for segment in tumours.on(grid).segments if segment.box.voxels)


def without_outlines(labels: Segmentation) -> Segmentation:
    """The body's outline is read from the scan itself, so it is neither warped nor fused."""
    return labels.only(structure.name for structure in labels.structures if not is_body_outline(structure))
