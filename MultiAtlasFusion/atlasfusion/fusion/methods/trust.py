"""How far to trust each atlas where many structures adjoin.

Registration can lay one fold of tissue on the next. The patches then match, and only the labels show the mistake: for a
centimetre or two, that atlas names other structures than the rest do.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from atlasfusion.core.box import Box, Index, as_index
from atlasfusion.core.votes import Votes, total
from atlasfusion.fusion.layers import Layer
from atlasfusion.kernels.filters import block_mean, gaussian
from atlasfusion.runtime.threads import map_threads

# Trust is `(confusion + FLOOR) ** POWER`, with the confusion taken in a Gaussian window.
WINDOW_MM, FLOOR, POWER = 8.0, 0.03, -2.5
# Confusion is 0.18 among a brain's gyri, and 0.06 or less among organs and node levels. There it comes from how
# generously an atlas was drawn, and trust would do harm.
LEAST_CONFUSION = 0.12
_BLOCK_MM = 4.0


@dataclass(frozen=True, eq=False)
class Trust:
    """`weights` is `(atlases, ...)`, with a value for each `block` of the voxels of `box`."""

    box: Box
    block: Index
    weights: np.ndarray

    def at(self, box: Box, flat: np.ndarray) -> np.ndarray:
        """Return `(voxels, atlases)` weights for flat indices into another box. Beyond the edge, they repeat."""
        voxels = np.transpose(np.unravel_index(flat, box.shape)) + np.subtract(box.start, self.box.start)
        blocks = np.ravel_multi_index((voxels // self.block).T, self.weights.shape[1:], mode="clip")
        return self.weights.reshape(len(self.weights), -1).T[blocks]


def trust_in_atlases(layer: Layer, votes: Votes) -> Trust | None:
    """Return the trust, going by a first count of the votes; None if the atlases are seldom confused.

    An atlas's confusion is the share of the structures' voxels that it gives to another structure. One that lacks a
    structure is not judged there.
    """
    if _mean_confusion(votes) < LEAST_CONFUSION:
        return None
    box, block = votes.box, as_index(np.maximum(np.rint(_BLOCK_MM / layer.grid.spacing_mm), 1))
    best = votes.rank(box)[0]

    def confused(atlas: int) -> np.ndarray:
        found, judged = np.zeros(box.shape, bool), np.array([False, *layer.has[atlas]])
        for label, segment in enumerate(layer.segments[atlas], 1):
            if segment is not None and (both := segment.box & box).voxels:
                here = both.slices_in(box)
                found[here] |= segment.mask_in(both) & (best[here] != label) & judged[best[here]]
        return block_mean(found, block)

    mistakes, labelled = np.array(list(map_threads(confused, range(len(layer.atlases))))), block_mean(best > 0, block)
    sigma = WINDOW_MM / (layer.grid.spacing_mm * block)
    confusion = gaussian(mistakes, sigma) / (gaussian(labelled, sigma) + 1e-3)
    return Trust(box, block, (confusion + np.float32(FLOOR)) ** np.float32(POWER))


def _mean_confusion(votes: Votes) -> float:
    """Return the chance that, at a voxel, a vote for one structure is followed by a vote for another."""
    taken = total(votes.probabilities, votes.box)
    both = _sum_of_squares(taken) - sum(_sum_of_squares(one.array) for one in votes.probabilities)
    return both / (float(taken.sum()) or 1)


def _sum_of_squares(array: np.ndarray) -> float:
    return float(np.einsum("ijk,ijk->i", array, array).sum(dtype=float))
