"""What a structure looks like in the target itself, going by where the votes put it."""

from __future__ import annotations

import numpy as np

# Keeps the log-odds of a unanimous vote at about 4.
_SLACK = np.float32(0.02)


def log_odds(probability: np.ndarray) -> np.ndarray:
    return np.log((probability + _SLACK) / (1 + _SLACK - probability))


def probability_of(odds: np.ndarray) -> np.ndarray:
    """Return the inverse of `log_odds`, from 0 to 1."""
    return np.clip(0.5 + (0.5 + _SLACK) * np.tanh(0.5 * odds), 0, 1, dtype=np.float32)


def log_likelihood_ratios(
    intensities: np.ndarray, probabilities: np.ndarray, wanted: np.ndarray, *, bins: int = 64, rarest: float = 1e-4
) -> np.ndarray:
    """Return the log of how much commoner each wanted intensity is in a structure than beside it, among some voxels.

    It is near 0 everywhere for a structure that has no contrast of its own. The histograms have up to 256 `bins`, and
    no intensity is taken to be rarer than `rarest`.
    """
    sampled, asked = (np.minimum(values * bins, bins - 1).astype(np.uint8) for values in (intensities, wanted))
    inside, outside = (
        np.convolve(np.bincount(sampled, weights, bins), (1, 2, 1), "same")
        for weights in (probabilities, 1 - probabilities)
    )
    inside, outside = (counts / max(counts.sum(), rarest) + rarest for counts in (inside, outside))
    return np.log(inside / outside).astype(np.float32)[asked]
