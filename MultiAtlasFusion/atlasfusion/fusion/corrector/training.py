"""Learns, from a library's own leave-one-out results, where the default method's votes go wrong, and corrects them.

Each structure has a small network; the two sides of a pair share one. To it is added a network that was trained on all
the structures together, and so on many more samples. The probabilities go to the MRF as any votes do.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from atlasfusion.core.atlas import Registered
from atlasfusion.core.segmentation import Segmentation, dice_of_counts
from atlasfusion.core.votes import ProbabilityMap, Votes
from atlasfusion.fusion.appearance import probability_of
from atlasfusion.fusion.brightness import with_matched_brightness
from atlasfusion.fusion.corrector.features import describe
from atlasfusion.fusion.corrector.network import Corrector, Effort, Network, fit_network, logistic
from atlasfusion.fusion.layers import Layer, split_layers
from atlasfusion.fusion.priors.threshold import adaptive_threshold
from atlasfusion.naming.names import mirror_name
from atlasfusion.runtime.progress import SILENT, Progress
from atlasfusion.runtime.threads import map_threads
from atlasfusion.settings import METHODS, Settings

# With fewer patients, cross-validation cannot tell a gain from luck.
FEWEST_CASES = 4
_FOLDS = 3
_MOST_SAMPLES = 6000
# Each patient counts the same in training, however large the structure is.
_TRAINING_SAMPLES = 3000
_MOST_CASE_BIAS = 8.0
_OWN = Effort(units=24, steps=400, decay=1e-3)
# The common network takes this many more steps for each structure or pair.
_COMMON, _COMMON_STEPS_EACH = Effort(units=48, steps=200, decay=2e-4), 70
_MOST_COMMON_SAMPLES = 600_000
# Tuning aims at Dice, which is highest for a contour that is a little generous. This is added to corrected log-odds.
GENEROSITY = 0.3


@dataclass(frozen=True, eq=False)
class Training:
    """The networks that gained, if any did; and each structure's cross-validated Dice without and with its own."""

    corrector: Corrector | None
    scores: dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class _Example:
    """A sample of one structure's open voxels in one case. The counts are scaled to the sample."""

    case: int
    name: str
    features: np.ndarray
    truth: np.ndarray
    certain: float
    certain_and_true: float
    reference: float

    @property
    def fold(self) -> int:
        return self.case % _FOLDS

    @cached_property
    def case_bias(self) -> float:
        """The shift of the log-odds that gives this reference's volume.

        How generously one patient was drawn says nothing of the next. Within a library it even says the opposite, since
        each is larger than the others only if they are smaller than it. So training is told, and does not learn it.
        """
        low, high = -_MOST_CASE_BIAS, _MOST_CASE_BIAS
        for _ in range(12):
            middle = (low + high) / 2
            too_large = logistic(self.features[:, 0] + middle).sum() > self.truth.sum()
            low, high = (low, middle) if too_large else (middle, high)
        return middle

    def dice(self, odds: np.ndarray) -> float:
        probabilities = probability_of(odds)
        chosen = probabilities >= adaptive_threshold(probabilities, self.certain)
        hits = self.certain_and_true + np.count_nonzero(chosen & self.truth)
        return dice_of_counts(hits, self.certain + np.count_nonzero(chosen), self.reference)


def corrected(votes: Votes, layer: Layer, corrector: Corrector) -> Votes:
    """Return the votes, with those of each structure that has a network corrected."""

    def correct(index: int) -> ProbabilityMap:
        network = corrector.get(votes.structures[index].name)
        if network is None or not votes.probabilities[index].box.voxels:
            return votes.probabilities[index]
        features = describe(layer, votes, index)
        features.probability.array.put(features.at, probability_of(network(features.values) + GENEROSITY))
        return features.probability

    return votes.with_competing(list(map_threads(correct, range(len(votes.probabilities)))))


def collect_samples(registered: Registered, reference: Segmentation, settings: Settings) -> dict[str, np.ndarray]:
    """Return what training needs from one case, which must not be among the atlases. `settings` are resolved."""
    truths = reference.on(registered.target.grid).by_name
    names: list[str] = []
    samples = {}
    for layer in split_layers(with_matched_brightness(registered)):
        votes = METHODS[settings.method].function(layer, settings, SILENT)
        for index, structure in enumerate(layer.structures):
            segment = truths.get(structure.name)
            if segment is None or not segment.voxels or not votes.probabilities[index].box.voxels:
                continue
            features = describe(layer, votes, index)
            if features.at.size:
                truth, certain = segment.mask_in(features.probability.box), features.probability.array > 0.5
                certain.put(features.at, False)
                rows = np.random.default_rng(0).permutation(features.at.size)[:_MOST_SAMPLES]
                counts = np.array([certain.sum(), (certain & truth).sum(), segment.voxels])
                samples[f"features_{len(names)}"] = features.values[rows]
                samples[f"truth_{len(names)}"] = truth.take(features.at[rows])
                samples[f"counts_{len(names)}"] = counts * rows.size / features.at.size
                names.append(structure.name)
    return {"names": np.array(names, str), **samples}


def train_corrector(samples: Sequence[Mapping[str, np.ndarray]], *, progress: Progress = SILENT) -> Training:
    """Train on many cases' samples, and keep a network only if it gains on patients that it was not trained on."""
    examples = [
        _Example(case, str(name), arrays[f"features_{n}"], arrays[f"truth_{n}"], *arrays[f"counts_{n}"])
        for case, arrays in enumerate(samples)
        for n, name in enumerate(arrays["names"])
    ]
    names = sorted({example.name for example in examples})
    pairs = sorted({tuple(sorted({name, mirror_name(name, names) or name})) for name in names})
    effort = _COMMON._replace(steps=_COMMON.steps + _COMMON_STEPS_EACH * len(pairs))

    @cache
    def common(held_out: int | None) -> Network:
        teaching = [example for example in examples if example.fold != held_out]
        return _fit(teaching, effort, min(_TRAINING_SAMPLES, _MOST_COMMON_SAMPLES // len(teaching)))

    def network(own: list[_Example], held_out: int | None) -> Network:
        """The fewer the structures, the more the two networks say the same, and the nearer their weight is to half."""
        alone = _fit([example for example in own if example.fold != held_out], _OWN, _TRAINING_SAMPLES)
        return alone.joined(common(held_out), 1 / (1 + len(pairs) ** -0.5))

    corrector: Corrector = {}
    scores: dict[str, tuple[float, float]] = {}
    for done, pair in enumerate(pairs):
        progress(done / len(pairs), f"Training the corrector for {' and '.join(pair)}")
        own = [example for example in examples if example.name in pair]
        folds = {example.fold for example in own}
        if len({example.case for example in own}) >= FEWEST_CASES and len(folds) > 1:
            dice = _cross_validated(own, {fold: network(own, fold) for fold in folds})
            for name in pair:
                without, with_it = dice[[example.name == name for example in own]].mean(axis=0)
                scores[name] = float(without), float(with_it)
            if dice[:, 1].mean() > dice[:, 0].mean():
                corrector.update(dict.fromkeys(pair, network(own, None)))
    return Training(corrector or None, scores)


def _cross_validated(examples: list[_Example], networks: Mapping[int, Network]) -> np.ndarray:
    """Return each example's Dice without and with the network that never saw its fold."""
    return np.array(
        [(each.dice(each.features[:, 0]), each.dice(networks[each.fold](each.features))) for each in examples]
    )


def _fit(examples: list[_Example], effort: Effort, samples: int) -> Network:
    rows = [np.arange(samples) % len(example.truth) for example in examples]
    return fit_network(
        np.concatenate([example.features[some] for example, some in zip(examples, rows, strict=True)]),
        np.concatenate([example.truth[some] for example, some in zip(examples, rows, strict=True)]),
        np.repeat([example.case_bias for example in examples], samples),
        effort,
    )
