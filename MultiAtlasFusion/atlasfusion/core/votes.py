"""What every method gives the solver: each structure's share of the votes, kept only where it has any."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasfusion.core.box import Box
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Structure

BACKGROUND = 0
# Shares that differ by less than this are equal: they are sums of float32.
TIE = 1e-6


@dataclass(frozen=True, eq=False)
class ProbabilityMap:
    """One structure's share of the votes, 0 to 1: float32 over `box`, and zero beyond."""

    box: Box
    array: np.ndarray

    def over(self, box: Box) -> np.ndarray:
        """Return a copy over any other box."""
        array = np.zeros(box.shape, np.float32)
        self.add_to(array, box)
        return array

    def add_to(self, array: np.ndarray, box: Box) -> None:
        both = self.box & box
        if both.voxels:
            array[both.slices_in(box)] += self.array[both.slices_in(self.box)]

    def trimmed(self) -> ProbabilityMap:
        """Return the same probability in the smallest box."""
        tight = Box.of_mask(self.array > 0)
        if tight.shape == self.box.shape:
            return self
        return ProbabilityMap(tight.shifted(self.box.start), self.array[tight.slices].copy())


@dataclass(frozen=True, eq=False)
class Votes:
    """The probability maps of exclusive structures. Label `n` is `structures[n - 1]`; background has the rest."""

    grid: Grid
    structures: tuple[Structure, ...]
    probabilities: tuple[ProbabilityMap, ...]

    @property
    def box(self) -> Box:
        return Box.around(probability.box for probability in self.probabilities)

    def with_probabilities(self, probabilities: Iterable[ProbabilityMap]) -> Votes:
        return replace(self, probabilities=tuple(probability.trimmed() for probability in probabilities))

    def with_competing(self, probabilities: Sequence[ProbabilityMap]) -> Votes:
        """Return maps that were worked out one structure at a time, scaled down where they add up to more than 1."""
        votes = self.with_probabilities(probabilities)
        box = votes.box
        scale = total(votes.probabilities, box)
        scaled = (
            ProbabilityMap(one.box, one.array / np.maximum(scale[one.box.slices_in(box)], 1)) if one.box.voxels else one
            for one in votes.probabilities
        )
        return replace(votes, probabilities=tuple(scaled))

    def background(self, box: Box) -> np.ndarray:
        taken = total(self.probabilities, box)
        return np.maximum(np.subtract(1, taken, out=taken), 0, out=taken)

    def rank(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return the best label over a box that holds `self.box`, and its lead over the next.

        A tie goes to a structure rather than to background, and then to the earlier structure.
        """
        labels = np.zeros(box.shape, np.uint16)
        best, second = self.background(box), np.zeros(box.shape, np.float32)
        for label, probability in reversed(list(enumerate(self.probabilities, 1))):
            if probability.box.voxels:
                here = probability.box.slices_in(box)
                np.copyto(labels[here], label, where=probability.array > best[here] - TIE)
                np.maximum(second[here], np.minimum(best[here], probability.array), out=second[here])
                np.maximum(best[here], probability.array, out=best[here])
        return labels, np.subtract(best, second, out=best)


def vote_counts(segments: Collection[Segment], box: Box) -> np.ndarray:
    """Return how many of the segments hold each voxel of a box that holds them all."""
    counts = np.zeros(box.shape, np.min_scalar_type(len(segments)))
    for segment in segments:
        if segment.box.voxels:
            counts[segment.box.slices_in(box)] += segment.mask.view(np.uint8)
    return counts


def total(probabilities: Iterable[ProbabilityMap], box: Box) -> np.ndarray:
    """Return the sum of probabilities over a box."""
    result = np.zeros(box.shape, np.float32)
    for probability in probabilities:
        probability.add_to(result, box)
    return result


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the votes say of one structure, from which doubt and flags are made.

    `probability` is the method's vote for the structure. `smoothness` is its MRF weight.
    `voters` counts the patients that have it, and `atlas_volumes_cc` holds its volume in each. `uncovered` says that
    somewhere next to it, most of their scans have ended.
    """

    probability: ProbabilityMap
    unsmoothed_voxels: int
    smoothness: float
    voters: int
    atlas_volumes_cc: tuple[float, ...]
    uncovered: bool
