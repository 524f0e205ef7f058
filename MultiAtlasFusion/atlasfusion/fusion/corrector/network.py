"""A small neural network: one hidden layer that adds a correction to a log-odds. It is stored as plain numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_BATCH = 512
_RATE = 0.02
# Voxels of one patient err together, so a fitted correction is too sure of itself on the next patient.
_TRUST = np.float32(0.55)


class Effort(NamedTuple):
    """The hidden units, the steps of training, and the weight decay."""

    units: int
    steps: int
    decay: float


@dataclass(frozen=True, eq=False)
class Network:
    """`features[:, 0] + relu(features @ hidden + bias) @ output`."""

    hidden: np.ndarray
    bias: np.ndarray
    output: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the corrected log-odds for `(n, features)`, whose first column is the uncorrected one."""
        active = features @ self.hidden
        active += self.bias
        return features[:, 0] + np.maximum(active, 0, out=active) @ self.output

    def joined(self, other: Network, weight: float) -> Network:
        """Return the network that makes both corrections, each times `weight`."""
        parts = (self.hidden, other.hidden), (self.bias, other.bias), (self.output, other.output)
        hidden, bias, output = (np.concatenate(both, axis=-1) for both in parts)
        return Network(hidden, bias, np.float32(weight) * output)

    def to_json(self) -> dict[str, Any]:
        return {"hidden": self.hidden.tolist(), "bias": self.bias.tolist(), "output": self.output.tolist()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], inputs: int) -> Network:
        hidden, bias, output = (np.array(data[key], np.float32) for key in ("hidden", "bias", "output"))
        if hidden.shape != (inputs, bias.size) or not bias.shape == output.shape == (bias.size,):
            raise ValueError("a network's parts do not fit together")
        if not all(np.isfinite(part).all() for part in (hidden, bias, output)):
            raise ValueError("a network holds something that is not a number")
        return cls(hidden, bias, output)


# For each structure that gains from one, the network that corrects its votes.
Corrector = dict[str, Network]


def logistic(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def fit_network(features: np.ndarray, truth: np.ndarray, offsets: np.ndarray, effort: Effort) -> Network:
    """Minimise cross-entropy by Adam, with weight decay. The same samples always give the same network.

    `offsets` are added to the log-odds in training only, so that the network need not learn what they explain.
    """
    start = (features[:, 0] + offsets).astype(np.float32)
    random = np.random.default_rng(0)
    centre, spread = features.mean(axis=0, dtype=float), np.maximum(features.std(axis=0, dtype=float), 1e-3)
    scaled = ((features - centre) / spread).astype(np.float32)
    inputs = features.shape[1]
    hidden = (random.normal(size=(inputs, effort.units)) / np.sqrt(inputs)).astype(np.float32)
    parts = hidden, bias, output = hidden, np.zeros(effort.units, np.float32), np.zeros(effort.units, np.float32)
    moments = [(np.zeros_like(part), np.zeros_like(part)) for part in parts]
    for step in range(1, effort.steps + 1):
        rows = random.integers(len(scaled), size=_BATCH)
        batch = scaled[rows]
        active = np.maximum(batch @ hidden + bias, 0)
        error = (logistic(start[rows] + active @ output) - truth[rows]) / _BATCH
        back = error[:, None] * output * (active > 0)
        gradients = batch.T @ back + effort.decay * hidden, back.sum(axis=0), error @ active + effort.decay * output
        rate = _RATE * (1 - step / (effort.steps + 1))
        for part, gradient, (mean, square) in zip(parts, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            part -= rate * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    unscaled = hidden / spread[:, None]
    return Network(unscaled.astype(np.float32), (bias - centre @ unscaled).astype(np.float32), _TRUST * output)
