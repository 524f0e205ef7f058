"""What the corrector sees at each voxel near a structure's border. Nothing here is particular to any structure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from atlasfusion.core.atlas import NO_SCAN
from atlasfusion.core.intensity import normalise
from atlasfusion.core.votes import ProbabilityMap, Votes
from atlasfusion.fusion.appearance import log_likelihood_ratios, log_odds
from atlasfusion.fusion.layers import Layer
from atlasfusion.kernels.filters import gaussian
from atlasfusion.naming.names import side_of

FEATURE_COUNT = 22
_MARGIN_MM = 6.0
_FINE_MM, _COARSE_MM, _LENGTHWISE_MM = 2.0, 5.0, 8.0
# A voxel is open to correction if the probability around it lies between these.
_OPEN_PROBABILITIES = (0.015, 0.995)
_NOISE_MM = 0.7
# Voxels with a smaller probability are too far away to be the structure's surroundings.
_NEARBY_PROBABILITY = 0.03
_TINY = np.float32(1e-6)


@dataclass(frozen=True, eq=False)
class Features:
    """`values` has a row for each of the flat indices `at` into `probability`. Its first column is the log-odds."""

    probability: ProbabilityMap
    at: np.ndarray
    values: np.ndarray


def describe(layer: Layer, votes: Votes, index: int) -> Features:
    """Return the features of a structure that has votes. Those of a right-sided one are mirrored to the left."""
    seen = _Appearance(layer, votes.probabilities[index], _MARGIN_MM)
    fine = seen.blurred(seen.probability, _FINE_MM)
    at = np.flatnonzero((fine > _OPEN_PROBABILITIES[0]) & (fine < _OPEN_PROBABILITIES[1]))
    coarse = seen.blurred(seen.probability, _COARSE_MM)
    lengthwise = gaussian(seen.probability, (_LENGTHWISE_MM / layer.grid.spacing_mm[0], 0, 0))
    inwards = _slopes(seen, coarse, at)
    mirror = np.array([[1], [1], [-1 if side_of(votes.structures[index].name) == "right" else 1]], np.float32)
    columns = [
        *(log_odds(each.take(at)) for each in (seen.probability, fine, coarse, lengthwise)),
        votes.background(seen.box).take(at) + seen.probability.take(at),
        seen.probability.max(axis=(1, 2))[at // seen.probability[0].size],
        *(mirror * inwards),
        *(mirror * _place(seen.probability, at)),
        *_intensities(seen, at),
        (_slopes(seen, seen.intensity, at) * inwards).sum(axis=0) / (np.linalg.norm(inwards, axis=0) + 1e-3),
        *(each.take(at) for each in _unlike_atlases(layer, seen)),
    ]
    return Features(ProbabilityMap(seen.box, seen.probability), at, np.stack(columns, axis=1, dtype=np.float32))


class _Appearance:
    """A structure's `probability` and the target's `intensity`, over `box`: that of its votes, with a margin."""

    def __init__(self, layer: Layer, probability: ProbabilityMap, margin_mm: float) -> None:
        self.grid = layer.grid
        self.box = probability.box.grown(layer.grid.voxels_in(margin_mm)) & layer.region
        self.probability = probability.over(self.box)
        self.intensity = self.blurred(normalise(np.ascontiguousarray(layer.target.array[self.box.slices])), _NOISE_MM)

    def blurred(self, array: np.ndarray, sigma_mm: float) -> np.ndarray:
        return gaussian(array, sigma_mm / self.grid.spacing_mm)

    def likelihood(self, at: np.ndarray) -> np.ndarray:
        """Return the `log_likelihood_ratios` at flat indices, going by the structure and its surroundings."""
        nearby = np.flatnonzero(self.probability > _NEARBY_PROBABILITY)
        return log_likelihood_ratios(
            self.intensity.take(nearby), self.probability.take(nearby), self.intensity.take(at)
        )


def _slopes(seen: _Appearance, array: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Return the change per millimetre along each axis, `(3, n)`."""
    return np.array([slope.take(at) for slope in np.gradient(array, *seen.grid.spacing_mm.tolist())])


def _place(probability: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Return, for each axis, the part of the structure that lies before the voxel, less a half."""
    profiles = probability.sum(axis=(1, 2)), probability.sum(axis=(0, 2)), probability.sum(axis=(0, 1))
    before = [(np.cumsum(profile) - profile / 2) / profile.sum() - 0.5 for profile in profiles]
    return np.array([part[along] for part, along in zip(before, np.unravel_index(at, probability.shape), strict=True)])


def _intensities(seen: _Appearance, at: np.ndarray) -> list[np.ndarray]:
    """Return the intensity at three scales and its spread, and its difference from the structure's."""
    image, core = seen.intensity, seen.probability**2 + _TINY**2
    here, near = image.take(at), seen.blurred(image, _FINE_MM).take(at)
    mean = np.average(image, weights=core)
    deviation = np.sqrt(np.average((image - mean) ** 2, weights=core)) + 0.01
    local_mean = seen.blurred(core * image, _COARSE_MM).take(at) / (seen.blurred(core, _COARSE_MM).take(at) + _TINY)
    return [
        here,
        near,
        seen.blurred(image, _COARSE_MM).take(at),
        np.sqrt(np.maximum(seen.blurred(image * image, _FINE_MM).take(at) - near * near, 0)),
        np.clip((here - mean) / deviation, -6, 6),
        here - local_mean,
        seen.likelihood(at),
    ]


def _unlike_atlases(layer: Layer, seen: _Appearance) -> tuple[np.ndarray, np.ndarray]:
    """Return the target's intensity less the mean of the atlases' that reach there, and the same blurred."""
    target = normalise(np.ascontiguousarray(layer.target.array[seen.box.slices]))
    total, count = np.zeros_like(target), np.zeros_like(target)
    for atlas in layer.atlases:
        image = atlas.image.read(seen.box)
        total += normalise(image)
        count += image != NO_SCAN
    unlike = (target * count - total) / np.maximum(count, 1)
    return unlike, seen.blurred(unlike, _FINE_MM)
