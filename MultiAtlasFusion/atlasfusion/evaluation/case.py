"""One case: registered once, fused in every way, and scored. This is what runs on a cluster's workers."""

from __future__ import annotations

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from atlasfusion import pipeline
from atlasfusion.core.segmentation import Segmentation, dice
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.evaluation.cohort import load_case
from atlasfusion.evaluation.columns import DEFAULT_COLUMN, Column
from atlasfusion.evaluation.contribution import atlas_contributions
from atlasfusion.evaluation.scores import Scores
from atlasfusion.formats.atomic import new_file
from atlasfusion.fusion.corrector.training import collect_samples
from atlasfusion.fusion.fuse import Fused, fuse_many
from atlasfusion.fusion.resolution import CANDIDATES, DEFAULT, resolve
from atlasfusion.fusion.tuned import Tuned
from atlasfusion.library.open import Library
from atlasfusion.measure.compare import compare
from atlasfusion.reports.pictures import draw_error
from atlasfusion.results.warped_library import Registration
from atlasfusion.settings import Settings

WARPED_FOLDER, SAMPLES_FILE = "warped", "samples.npz"


@dataclass(frozen=True, eq=False)
class EvaluatedCase:
    """A patient of `library`, to be contoured from `atlases`, less those of the `same_patient` and the `unreadable`.

    For tuning, the `candidates` with these numbers are tried, and what it needs later is left in the folder `kept`.
    """

    name: str
    library: Library
    atlases: Library
    same_patient: tuple[str, ...]
    unreadable: tuple[str, ...]
    structures: tuple[str, ...]
    registration: str
    tolerance_mm: float
    columns: tuple[Column, ...]
    pictured: str
    candidates: tuple[int, ...] = ()
    kept: Path | None = None

    def load(self) -> tuple[Volume, Segmentation]:
        """Return the scan, and its reference contours on the canonical grid."""
        own = load_case(self.name, self.library, self.atlases, self.structures)
        return own.image, own.labels.on(own.image.grid.canonical())


def score_case(case: EvaluatedCase) -> Scores:
    image, reference = case.load()
    trials = {Column(str(number), CANDIDATES[number]): number for number in case.candidates}
    registration = _register(case, image, [*case.columns, *trials])
    metrics, trial_dice, notes = {}, {}, set(registration.notes)
    for column, fused in fuse_columns(registration, [*case.columns, *trials], reference):
        result = fused.segmentation
        if column in trials:
            pairs = ((result.by_name[truth.name], truth) for truth in reference.segments)
            trial_dice[trials[column]] = float(np.mean([dice(*pair) for pair in pairs]))
            continue
        notes.update(fused.notes)
        metrics[column.label] = compare(result, reference, tolerance_mm=case.tolerance_mm)
        if column.label == case.pictured:
            worst = min(reference.by_name, key=lambda name: metrics[case.pictured][name].dice or 0.0)
            picture = draw_error(registration.registered.target, result.by_name[worst], reference.by_name[worst])
    if case.kept:
        _keep(registration, reference, case.kept)
    originals = registration.voters(Settings(mirror=False))
    return Scores(
        metrics=metrics,
        worst=worst,
        picture=b64encode(picture).decode(),
        contributions=atlas_contributions(originals, reference),
        fits={atlas.name: float(atlas.fit.quality) for atlas in originals.atlases},
        left_out=tuple(fit.name for fit in originals.left_out if not fit.mirrored),
        same_patient=case.same_patient,
        notes=tuple(sorted(notes)),
        candidates=tuple(map(trial_dice.get, range(len(CANDIDATES)))) if trials else (),
    )


def fuse_columns(
    registration: Registration, columns: Sequence[Column], reference: Segmentation
) -> Iterator[tuple[Column, Fused]]:
    """Yield each column's result, in any order, for the structures that the reference has.

    Columns with the same voters are fused together, so that they share their votes, and equal ones only once.
    """
    groups: dict[tuple[Tuned | None, bool | None], dict[Settings, list[Column]]] = defaultdict(dict)
    for column in columns:
        resolved = resolve(column.settings, column.tuned)
        groups[column.tuned, resolved.mirror].setdefault(resolved, []).append(column)
    scored = tuple(reference.by_name)
    for (tuned, mirror), equal in groups.items():
        settings = [
            replace(first.settings, structures=scored, registration=registration.kind) for first, *_ in equal.values()
        ]
        results = fuse_many(registration.voters(Settings(mirror=mirror)), settings, tuned=tuned)
        for same, fused in zip(equal.values(), results, strict=True):
            yield from ((column, fused) for column in same)


def _register(case: EvaluatedCase, image: Volume, columns: Sequence[Column]) -> Registration:
    excluded = {*case.same_patient, *case.unreadable}
    if excluded >= set(case.atlases.names):
        raise InputError(
            "No other patient's atlas is left to contour it: each has its scan or its patient ID, or cannot be read. "
            "Add atlases of other patients."
        )
    mirror = any(resolve(column.settings, column.tuned).mirror for column in columns)
    settings = Settings(registration=case.registration, mirror=mirror)
    # Without their sources, atlases are saved only around their labels.
    return replace(pipeline.register(image, case.atlases, settings, exclude=excluded, use_tuned=False), sources={})


def _keep(registration: Registration, reference: Segmentation, folder: Path) -> None:
    registration.save(folder / WARPED_FOLDER, overwrite=True)
    voters = registration.voters(DEFAULT_COLUMN.settings)
    samples: dict[str, Any] = collect_samples(voters, reference, resolve(DEFAULT, None, voters.target.grid.voxel_mm))
    with new_file(folder / SAMPLES_FILE) as path:
        np.savez(path, **samples)
