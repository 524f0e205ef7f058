"""What a run gives: contours, what is known about each, and a record of how they were made."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from atlasfusion.core.atlas import Fit
from atlasfusion.core.notes import Notify, ignore
from atlasfusion.core.segmentation import Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.formats.tables import write_csv
from atlasfusion.formats.volumes import to_sitk
from atlasfusion.formats.writing.guard import InputPaths
from atlasfusion.formats.writing.labels import beside, write_labels
from atlasfusion.formats.writing.ownership import RECORD_ENDING, STATISTICS_ENDING
from atlasfusion.formats.writing.provenance import Provenance
from atlasfusion.fusion.corrections.draft import Draft
from atlasfusion.results.record import RunRecord, absent_note
from atlasfusion.review.assessment import Assessment, statistics_table
from atlasfusion.review.derived.evaluate import checked_rule, derive_all
from atlasfusion.review.derived.rule import DerivedVolume

COMPANION_ENDINGS = STATISTICS_ENDING, RECORD_ENDING


@dataclass(frozen=True, eq=False)
class Result:
    """Contours, and what is known about them.

    Attributes:
        target: The scan.
        segmentation: The contours, on exactly the scan's grid, with those that only serve derived volumes.
        agreement: Around the contours, the percentage of the votes that back each voxel's label.
        run: How the contours were made.
        draft: The automatic contours and their votes, from before any correction.
    """

    target: Volume
    segmentation: Segmentation
    agreement: Volume
    run: RunRecord
    draft: Draft

    @property
    def assessments(self) -> tuple[Assessment, ...]:
        """Each structure's statistics, doubt and flags, in the order of the segments."""
        return self.run.structures

    @property
    def fits(self) -> tuple[Fit, ...]:
        """The atlases that voted, then those left out."""
        return (*self.run.atlases_used, *self.run.atlases_dropped)

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages that the user should read."""
        return self.run.notes

    @property
    def record(self) -> dict[str, Any]:
        """The run record, as JSON data."""
        return self.run.to_json()

    @property
    def exported(self) -> Segmentation:
        """The contours without those that the protocol does not export."""
        return self.segmentation.only(set(self.segmentation.by_name) - set(self.run.not_exported))

    @property
    def exported_assessments(self) -> tuple[Assessment, ...]:
        return tuple(one for one in self.assessments if one.name not in self.run.not_exported)

    @property
    def provenance(self) -> Provenance:
        """What an export says of the structures that are absent, corrected or the patient's own."""
        drawn = tuple(one.name for one in self.assessments if one.origin == "existing")
        return Provenance(absent_note(self.run.absent), edited=tuple(self.run.corrected_slices), drawn=drawn)

    def labelmaps(self) -> list[sitk.Image]:
        """Return the exported labels as images: one, unless structures overlap."""
        return [to_sitk(Volume(layer.labelmap(), layer.grid)) for layer in self.exported.layers()]

    def derived(self, rule: DerivedVolume) -> Result:
        """Return this result with one more structure, made by a rule.

        Args:
            rule: The rule. It may name structures in any known spelling, and skips those that are absent.

        Raises:
            InputError: The volume's name is taken, a name means no structure, or a part is empty.

        Example:
            >>> result = result.derived(atlasfusion.DerivedVolume("PTVn_L", ["CTVn_L"], 3, barriers=["skin"]))
        """
        rule = checked_rule(rule, self.segmentation, absent=self.run.absent)
        segmentation, assessments = derive_all(
            [rule], self.segmentation, self.target, self.assessments, absent=self.run.absent
        )
        run = replace(self.run, structures=assessments, derived=(*self.run.derived, rule))
        return replace(self, segmentation=segmentation, run=run)

    def merged(self, members: Sequence[str], *, name: str, margin_mm: float = 0.0) -> Result:
        """Return this result with the union of `members`, grown by a margin that stays out of air.

        It is short for `derived(DerivedVolume(name, members, margin_mm))`, and raises the same errors.
        """
        return self.derived(DerivedVolume(name, members if isinstance(members, str) else tuple(members), margin_mm))  # type: ignore[arg-type]

    def save(
        self,
        path: Path | str,
        *,
        overwrite: bool = False,
        inputs: InputPaths = (),
        provenance: Provenance | None = None,
        note: Notify = ignore,
    ) -> list[Path]:
        """Write the exported labels, with the statistics and the run record beside them.

        Args:
            path: The labels' file. Its ending picks the format.
            overwrite: Whether an earlier result of ours may be replaced. No other file ever is.
            inputs: Files and folders that must not be replaced even so.
            provenance: What the file says of how it was made; by default, `self.provenance`.
            note: Is told of anything that the format could not hold.

        Returns:
            The files that were written.

        Raises:
            InputError: The format cannot hold this result, or the path may not be written.

        Example:
            >>> result.save("RS.dcm")
        """
        run = replace(self.run, structures=self.exported_assessments)
        writers = {
            STATISTICS_ENDING: lambda file: write_csv(file, *statistics_table(run.structures)),
            RECORD_ENDING: lambda file: file.write_text(json.dumps(run.to_json(), indent=1), encoding="utf-8"),
        }
        return write_labels(
            self.exported,
            path,
            image=self.target,
            overwrite=overwrite,
            inputs=inputs,
            companions=writers,
            provenance=provenance or self.provenance,
            note=note,
        )


def companions(path: Path | str) -> list[Path]:
    """Return where the statistics and the run record of a result go."""
    return [beside(Path(path), ending) for ending in COMPANION_ENDINGS]


def notes_on(fits: Iterable[Fit]) -> list[str]:
    """Return what the user should know about the atlases."""
    notes = []
    for fit in fits:
        if fit.left_out:
            notes.append(f'Atlas "{fit.name}" was left out. {fit.left_out}')
        notes += [f'Atlas "{fit.name}": {warning}' for warning in fit.warnings]
    return notes
