"""How much background's votes count against each structure's.

A majority vote shrinks whatever the atlases place differently, thin structures most. So a structure needs less than
half of the votes where it would otherwise lose much of the volume that the votes add up to.
"""

from dataclasses import replace

import numpy as np

from atlasfusion.core.votes import TIE, ProbabilityMap, Votes
from atlasfusion.runtime.threads import map_threads

# Where the atlases hardly agree, a contour still needs the least.
USUAL_THRESHOLD, LEAST_THRESHOLD = 0.5, 0.25
LEAST_VOLUME_KEPT = 0.9
# A voxel matters more to a small structure than to a large one. Between neighbours, votes count by this power of
# their volumes. A stronger one gains a little more Dice, but makes small structures too large.
VOLUME_POWER = -0.04
_LEVELS = 1024


def adaptive_threshold(probabilities: np.ndarray, certain: float = 0.0) -> float:
    """Return a structure's threshold, given its probabilities and a count of further, certain voxels."""
    probabilities = probabilities[probabilities > 0]
    kept = certain + np.cumsum(np.bincount(_LEVELS - (probabilities * _LEVELS).astype(np.intp)))
    level = np.searchsorted(kept, LEAST_VOLUME_KEPT * (certain + probabilities.sum(dtype=float)))
    return float(np.clip(1 - level / _LEVELS, LEAST_THRESHOLD, USUAL_THRESHOLD))


def reweighed(votes: Votes, background_weight: float | None) -> Votes:
    """Return the probabilities with background's votes reweighed: by one weight, or to each adaptive threshold.

    The structures gain together against background, so that a doubtful one gains nothing from its neighbours. They
    divide their share as they did before; with adaptive thresholds, a little in favour of the smaller.
    """
    masks = [(one.array > 0) & (one.array < 1) for one in votes.probabilities]
    rows, count = _rows(votes, masks)

    def weighed(index: int) -> np.ndarray:
        """Return a structure's divided votes: as they are, against background, and against its neighbours."""
        array = votes.probabilities[index].array
        values, certain = array[masks[index]], int(np.count_nonzero(array >= 1))
        if background_weight:
            return np.outer((1, 1 / background_weight, 1), values)
        voxels = 1 + certain + float(values.sum())
        return np.outer((1, 1 / adaptive_threshold(values, certain) - 1, voxels**VOLUME_POWER), values)

    parts, sums = list(map_threads(weighed, range(len(masks)))), np.zeros((3, count))
    for part, own in zip(parts, rows, strict=True):
        for total, values in zip(sums, part, strict=True):
            total[own] += values
    before, after, claimed = sums
    scale = after / (after + np.maximum(1 - before, 0)) / claimed

    def rescaled(index: int) -> ProbabilityMap:
        array = votes.probabilities[index].array.copy()
        array[masks[index]] = parts[index][2] * scale[rows[index]]
        return ProbabilityMap(votes.probabilities[index].box, array)

    return replace(votes, probabilities=tuple(map_threads(rescaled, range(len(masks)))))


def thresholded(votes: Votes, threshold: float) -> Votes:
    """Return probabilities in which background wins unless the best structure's probability exceeds `threshold`."""
    # A probability that only equals the threshold must lose, although ties go to structures.
    threshold += 10 * TIE

    def rescaled(probability: ProbabilityMap) -> ProbabilityMap:
        rivals = [
            each.over(probability.box) for each in votes.probabilities if (each.box & probability.box).voxels
        ] or [probability.array]
        background = threshold / (1 - threshold) * (1 - np.max(rivals, axis=0))
        return ProbabilityMap(probability.box, probability.array / (np.sum(rivals, axis=0) + background))

    return votes.with_probabilities(map(rescaled, votes.probabilities))


def _rows(votes: Votes, masks: list[np.ndarray]) -> tuple[list[np.ndarray], int]:
    """Number the voxels that are in any structure's mask. Return the numbers in each mask, and their count."""
    box = votes.box
    places = [one.box.slices_in(box) for one in votes.probabilities]
    chosen, numbers = np.zeros(box.shape, bool), np.empty(box.shape, np.int32)
    for here, mask in zip(places, masks, strict=True):
        chosen[here] |= mask
    count = int(np.count_nonzero(chosen))
    numbers[chosen] = np.arange(count)
    return [numbers[here][mask] for here, mask in zip(places, masks, strict=True)], count
