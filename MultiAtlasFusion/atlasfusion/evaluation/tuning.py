"""Chooses a library's settings, and scores that choice on cases that had no say in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from atlasfusion import pipeline
from atlasfusion.errors import InputError
from atlasfusion.evaluation.case import SAMPLES_FILE, WARPED_FOLDER, EvaluatedCase, fuse_columns
from atlasfusion.evaluation.columns import DEFAULT_COLUMN, Column
from atlasfusion.evaluation.scores import Metrics, Scores, metrics_from_json
from atlasfusion.fusion.corrector.training import train_corrector
from atlasfusion.fusion.resolution import CANDIDATES
from atlasfusion.fusion.tuned import Tuned
from atlasfusion.measure.compare import compare
from atlasfusion.runtime.executor import run_all
from atlasfusion.runtime.progress import Progress
from atlasfusion.settings import Settings

FOLDS = 4
# More cases would not change the choice, and each keeps all its warped atlases on disk until the end.
MOST_CASES = 24
# A candidate's gain is that of the best of several, and so overstated; the corrector's is cross-validated.
CORRECTOR_HEAD_START = 0.003


@dataclass(frozen=True)
class Tuning:
    """By case: the metrics of the default settings, and of the settings that the other folds chose."""

    default: dict[str, Metrics]
    held_out: dict[str, Metrics]

    @property
    def default_dice(self) -> float:
        return _mean_dice(self.default)

    @property
    def held_out_dice(self) -> float:
        return _mean_dice(self.held_out)

    @property
    def loses(self) -> bool:
        """Whether the held-out cases are worse off than by default, by more than the standard error."""
        both = self.held_out, self.default
        dice = [[_mean_dice({case: cases[case]}) for cases in both] for case in self.default]
        return best_candidate(np.array(dice))[0] == 1

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Tuning:
        default, held_out = (
            {case: metrics_from_json(metrics) for case, metrics in data[key].items()} for key in ("default", "held_out")
        )
        return cls(default, held_out)


@dataclass(frozen=True, eq=False)
class Trial:
    """A case whose leave-one-out run left its warped atlases and its corrector's samples in `kept`.

    The first case of each fold is a pilot, on which every candidate is tried.
    """

    case: EvaluatedCase
    scores: Scores
    kept: Path
    is_pilot: bool


def evenly_spread(names: Sequence[str], most: int) -> list[str]:
    """Return all the names, or `most` of them from the first to the last."""
    return [names[index] for index in np.linspace(0, len(names) - 1, min(len(names), most)).round().astype(int)]


def contenders(pilots: Sequence[Scores]) -> tuple[int, ...]:
    """Return the numbers of the default, and of the candidates that beat it on any of the pilot cases.

    Only these are tried on the other cases. Fewer pilots give fewer contenders, so a fold can drop candidates by its
    own pilots alone, and its held-out case has no say even in that.
    """
    if not pilots:
        return tuple(range(len(CANDIDATES)))
    dice = np.array([scores.candidates for scores in pilots])
    return 0, *np.flatnonzero((dice > dice[:, :1]).any(axis=0)).tolist()


def check_enough(patients: int) -> None:
    if patients < FOLDS:
        raise InputError(
            f"Tuning needs at least {FOLDS} different patients that can be contoured, and there are {patients}. "
            "Add atlases, or evaluate without tuning."
        )


def tune_library(
    trials: Sequence[Trial], fingerprint: str, *, scheduler: str | None, progress: Progress
) -> tuple[Tuned, Tuning]:
    """Return what to store in the library, which is the default if tuning loses when held out, and the scores."""
    check_enough(len(trials))
    folds = [([t for t in trials if t not in trials[fold::FOLDS]], trials[fold::FOLDS]) for fold in range(FOLDS)]
    held_out: dict[str, Metrics] = {}
    folding = Progress(lambda fraction, _: progress(fraction * FOLDS / (FOLDS + 1), "Tuning on part of the cases"))
    for outcome in run_all(score_fold, folds, scheduler=scheduler, progress=folding):
        if outcome.value is None:
            raise InputError(f"Tuning failed, and the library is unchanged. {outcome.error}")
        held_out |= outcome.value
    default = {trial.case.name: trial.scores.metrics[DEFAULT_COLUMN.label] for trial in trials}
    tuning = Tuning(default, {name: held_out[name] for name in default})
    progress(FOLDS / (FOLDS + 1), "Tuning on all the cases")
    return Tuned(CANDIDATES[0], fingerprint) if tuning.loses else _learn(trials, fingerprint), tuning


def score_fold(fold: tuple[Sequence[Trial], Sequence[Trial]]) -> dict[str, Metrics]:
    """Tune on the first trials, and return the metrics that this gives on the second."""
    teaching, held_out = fold
    tuned = _learn(teaching, "")
    if tuned.settings == CANDIDATES[0] and not tuned.corrector:
        return {trial.case.name: trial.scores.metrics[DEFAULT_COLUMN.label] for trial in held_out}
    column = Column("Tuned", Settings(), tuned=tuned)
    metrics = {}
    for trial in held_out:
        image, reference = trial.case.load()
        registration = pipeline.open_registration(image, trial.kept / WARPED_FOLDER)
        ((_, fused),) = fuse_columns(registration, [column], reference)
        metrics[trial.case.name] = compare(fused.segmentation, reference, tolerance_mm=trial.case.tolerance_mm)
    return metrics


def best_candidate(dice: np.ndarray) -> tuple[int, float]:
    """Return the column of `dice` (cases by candidates) with the surest gain over the first, and its mean gain.

    A gain counts only beyond its standard error, so that chance seldom displaces the default.
    """
    gains = dice - dice[:, :1]
    best = int((gains.mean(axis=0) - gains.std(axis=0, ddof=1) / np.sqrt(len(gains))).argmax())
    return best, float(gains[:, best].mean())


def _learn(trials: Sequence[Trial], fingerprint: str) -> Tuned:
    numbers = contenders([trial.scores for trial in trials if trial.is_pilot])
    best, gain = best_candidate(np.array([[trial.scores.candidates[n] for n in numbers] for trial in trials]))
    training = train_corrector([_samples(trial.kept / SAMPLES_FILE) for trial in trials])
    corrected = (training.scores[name] for name in training.corrector or ())
    corrector_gain = sum(with_it - without for without, with_it in corrected) / max(1, len(training.scores))
    if training.corrector and corrector_gain > gain - CORRECTOR_HEAD_START:
        return Tuned(CANDIDATES[0], fingerprint, training.corrector)
    return Tuned(CANDIDATES[numbers[best]], fingerprint)


def _samples(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _mean_dice(cases: Mapping[str, Metrics]) -> float:
    return float(np.mean([one.dice or 0.0 for metrics in cases.values() for one in metrics.values()]))
