"""What every method gives the solver: each structure's share of the votes, kept only where it has any."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasfusion.box import Box
from atlasfusion.grid import Grid
from atlasfusion.segmentation import Structure

BACKGROUND = 0
# Shares that differ by less than this are equal: they are sums of float32.
TIE = 1e-6


@dataclass(frozen=True, eq=False)
class Share:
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

    def trimmed(self) -> Share:
        """Return the same share in the smallest box."""
        tight = Box.of_mask(self.array > 0)
        if tight.shape == self.box.shape:
            return self
        return Share(Box.at(np.add(self.box.start, tight.start), tight.shape), self.array[tight.slices].copy())


@dataclass(frozen=True, eq=False)
class Votes:
    """The shares of structures that exclude one another. Label `n` is `structures[n - 1]`; background has the rest."""

    grid: Grid
    structures: tuple[Structure, ...]
    shares: tuple[Share, ...]

    @property
    def box(self) -> Box:
        return Box.around(share.box for share in self.shares)

    def with_shares(self, shares: Iterable[Share]) -> Votes:
        return replace(self, shares=tuple(share.trimmed() for share in shares))

    def total(self, box: Box) -> np.ndarray:
        """Return the structures' shares together."""
        total = np.zeros(box.shape, np.float32)
        for share in self.shares:
            share.add_to(total, box)
        return total

    def background(self, box: Box) -> np.ndarray:
        total = self.total(box)
        return np.maximum(np.subtract(1, total, out=total), 0, out=total)

    def rank(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return the best label over a box that holds `self.box`, and its lead over the next.

        A tie goes to a structure rather than to background, and then to the earlier structure.
        """
        labels = np.zeros(box.shape, np.uint16)
        best, second = self.background(box), np.zeros(box.shape, np.float32)
        for label, share in reversed(list(enumerate(self.shares, 1))):
            if share.box.voxels:
                here = share.box.slices_in(box)
                np.copyto(labels[here], label, where=share.array > best[here] - TIE)
                np.maximum(second[here], np.minimum(best[here], share.array), out=second[here])
                np.maximum(best[here], share.array, out=best[here])
        return labels, np.subtract(best, second, out=best)

    def with_background_weight(self, weight: float) -> Votes:
        """Return the shares if each vote for background counted `weight` times."""
        return self.with_shares(
            Share(share.box, share.array / (weight + (1 - weight) * self.total(share.box))) for share in self.shares
        )

    def with_threshold(self, threshold: float) -> Votes:
        """Return shares in which background wins unless the best structure's share exceeds `threshold`."""
        box = self.box
        best = np.zeros(box.shape, np.float32)
        for share in self.shares:
            if share.box.voxels:
                here = best[share.box.slices_in(box)]
                np.maximum(here, share.array, out=here)
        # A share that only equals the threshold must lose, although ties go to structures.
        threshold += 10 * TIE
        total = self.total(box) + threshold / (1 - threshold) * (1 - best)
        return self.with_shares(
            Share(share.box, share.array / Share(box, total).over(share.box)) for share in self.shares
        )


def mix(votes: Sequence[Votes], weights: Sequence[float]) -> Votes:
    """Return the weighted mean of several methods' votes for the same structures. The weights sum to 1."""

    def mean(shares: tuple[Share, ...]) -> Share:
        box = Box.around(share.box for share in shares)
        array = np.zeros(box.shape, np.float32)
        for share, weight in zip(shares, weights, strict=True):
            Share(share.box, np.float32(weight) * share.array).add_to(array, box)
        return Share(box, array)

    return replace(votes[0], shares=tuple(map(mean, zip(*(each.shares for each in votes), strict=True))))
