"""An evaluation's scores, and the statistics that its report draws from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import wilcoxon

from atlasfusion.evaluation.case import Scores
from atlasfusion.evaluation.columns import Column
from atlasfusion.evaluation.tuning import Tuning
from atlasfusion.fusion.tuned import Tuned
from atlasfusion.library.open import Library
from atlasfusion.measure.compare import Comparison


@dataclass(frozen=True)
class Cell:
    """The mean and sample deviation of the values that exist; `missed` counts those that do not."""

    mean: float | None
    deviation: float | None
    missed: int = 0

    @classmethod
    def of(cls, values: Sequence[float | None]) -> Cell:
        known = [value for value in values if value is not None]
        deviation = float(np.std(known, ddof=1)) if len(known) > 1 else None
        return cls(float(np.mean(known)) if known else None, deviation, len(values) - len(known))


@dataclass(frozen=True)
class MrfTest:
    """The MRF's mean gain in Dice for one method, the cases that gained, and the one-sided Wilcoxon p-values."""

    method: str
    gain: float
    better: int
    p_by_case: float
    p_by_contour: float


@dataclass(frozen=True)
class AtlasRow:
    """Means over the cases in which an atlas voted."""

    name: str
    cases: int
    left_out: int
    fit: float | None
    alone: float | None
    gain: float | None


@dataclass(frozen=True, eq=False)
class Findings:
    """`targets` is None for leave-one-out. `headline` is the column that is summed up and pictured."""

    plan: Mapping[str, Any]
    atlases: Library
    targets: Library | None
    columns: tuple[Column, ...]
    headline: Column
    scores: dict[str, Scores]
    failures: dict[str, str]
    notes: tuple[str, ...] = ()
    tuned: Tuned | None = None
    tuning: Tuning | None = None

    @property
    def structures(self) -> list[str]:
        """Those that any case has a reference for."""
        return [name for name in self.plan["structures"] if self.contours(self.headline.label, name)]

    def contours(self, label: str, structure: str | None = None) -> list[Comparison]:
        """Return a column's comparisons, of one structure or of all, in the same order for every column."""
        cases = (scores.figures[label] for scores in self.scores.values())
        return [figures[name] for figures in cases for name in sorted(figures) if structure in (None, name)]

    def row(self, figure: str, structure: str | None = None, *, scale: float = 1) -> list[Cell]:
        """Return one cell for each column. An empty result has no distances and no regions, and counts as missed."""

        def value(one: Comparison) -> float | None:
            found = getattr(one, figure)
            return None if found is None or (figure == "regions" and not found) else found * scale

        return [Cell.of([value(one) for one in self.contours(column.label, structure)]) for column in self.columns]

    def mrf_tests(self) -> list[MrfTest]:
        tests = []
        for column in self.columns:
            if plain := column.without_mrf:
                gains = [
                    [
                        (one.dice or 0) - (s.figures[plain][name].dice or 0)
                        for name, one in s.figures[column.label].items()
                    ]
                    for s in self.scores.values()
                ]
                by_case, by_contour = np.array([np.mean(case) for case in gains]), np.concatenate(gains)
                better = int((by_case > 0).sum())
                tests.append(MrfTest(plain, by_contour.mean(), better, p_of_gain(by_case), p_of_gain(by_contour)))
        return tests

    def atlas_rows(self) -> list[AtlasRow]:
        """Return the atlases from the least useful to the most."""
        rows = []
        for name in self.atlases.names:
            fits = [scores.fits[name] for scores in self.scores.values() if name in scores.fits]
            worth = [scores.worth[name] for scores in self.scores.values() if name in scores.worth]
            left_out = sum(name in scores.left_out for scores in self.scores.values())
            means = (Cell.of(v).mean for v in (fits, [one.alone for one in worth], [one.gain for one in worth]))
            rows.append(AtlasRow(name, len(fits), left_out, *means))
        return sorted(rows, key=lambda row: -np.inf if row.gain is None else row.gain)


def p_of_gain(gains: np.ndarray) -> float:
    """Return the one-sided Wilcoxon signed-rank p-value that the gains are above zero. Zeros are dropped."""
    changed = gains[gains != 0]
    return float(wilcoxon(changed, alternative="greater").pvalue) if changed.size else 1.0
