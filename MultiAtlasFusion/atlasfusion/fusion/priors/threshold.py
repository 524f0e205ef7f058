"""How much background's votes count against each structure's.

A majority vote shrinks whatever the atlases place differently, thin structures most. So a structure needs a little less
than half of the votes, and less still where it would otherwise lose much of the volume that the votes add up to.
"""

from dataclasses import replace

import numpy as np

from atlasfusion.core.votes import TIE, ProbabilityMap, Votes, total
from atlasfusion.runtime.threads import map_threads

# The usual threshold offsets the shrinking on average. Where the atlases hardly agree, a contour still needs the least.
USUAL_THRESHOLD, LEAST_THRESHOLD = 0.455, 0.25
LEAST_VOLUME_KEPT = 0.9
_LEVELS = 1024


def adaptive_threshold(probabilities: np.ndarray, certain: float = 0.0) -> float:
    """Return a structure's threshold, given its probabilities and a count of further, certain voxels."""
    probabilities = probabilities[probabilities > 0]
    kept = certain + np.cumsum(np.bincount(_LEVELS - (probabilities * _LEVELS).astype(np.intp)))
    level = np.searchsorted(kept, LEAST_VOLUME_KEPT * (certain + probabilities.sum(dtype=float)))
    return float(np.clip(1 - level / _LEVELS, LEAST_THRESHOLD, USUAL_THRESHOLD))


def reweighed(votes: Votes, background_weight: float | None) -> Votes:
    """Return the probabilities with background's votes reweighed: by one weight, or to each adaptive threshold.

    Structures keep their ratios to one another, so that a doubtful one gains only from background.
    """
    box = votes.box

    def raised(one: ProbabilityMap) -> ProbabilityMap:
        gain = 1 / background_weight if background_weight else 1 / adaptive_threshold(one.array) - 1
        return ProbabilityMap(one.box, np.float32(gain) * one.array)

    every = votes.probabilities, list(map_threads(raised, votes.probabilities))
    own, gained = map_threads(lambda maps: total(maps, box), every)

    def rescaled(one: ProbabilityMap) -> ProbabilityMap:
        """The structures gain together against background, and divide their share as they did before."""
        voted, array = one.array > 0, np.zeros_like(one.array)
        if one.box.voxels:
            before, after = (sums[one.box.slices_in(box)][voted] for sums in (own, gained))
            array[voted] = one.array[voted] / before * after / (after + np.maximum(1 - before, 0))
        return ProbabilityMap(one.box, array)

    return replace(votes, probabilities=tuple(map_threads(rescaled, votes.probabilities)))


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
