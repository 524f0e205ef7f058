"""The default method: joint label fusion, blended with each voxel's neighbours and with the target's own contrast."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from math import sqrt

import numpy as np

from atlasfusion.core.box import Box
from atlasfusion.core.intensity import normalise
from atlasfusion.core.votes import TIE, ProbabilityMap, Votes
from atlasfusion.fusion.appearance import log_likelihood_ratios, log_odds, probability_of
from atlasfusion.fusion.layers import Layer
from atlasfusion.fusion.methods import mv
from atlasfusion.fusion.methods.jlf import Weighing, joint_votes
from atlasfusion.fusion.methods.trust import trust_in_atlases
from atlasfusion.kernels.filters import gaussian
from atlasfusion.runtime.progress import SILENT, Progress
from atlasfusion.runtime.threads import map_threads
from atlasfusion.settings import Settings

# By default patches are searched one voxel away. Where voxels are wider than this, that would undo the registration.
WIDEST_SEARCH_MM = 2.5
# Patches that vary by less than about 50 HU are flat, and their noise is not stretched into a pattern. HU mean the same
# in every CT, and any other scan was matched to the atlases, so a patch's brightness counts as well as its pattern.
WEIGHING = Weighing(alpha=0.025, noise=3e-3, brightness=2.0)
# A border that the atlases scatter so widely follows no edge, and then a like patch says nothing of the label.
# Between these widths, the votes go over to a plain majority's.
MAJORITY_WIDTHS_MM = (2.2, 3.2)
# The votes are mixed with a blurred copy, whose weight grows with the width of the atlases' disagreement.
BLUR_WEIGHT_PER_MM, MOST_BLUR_WEIGHT = 0.7, 0.9
_WIDEST_BLUR_MM = 8.0
# Neighbouring voxels are far from independent, so the likelihood counts for much less than in Bayes' rule.
LIKELIHOOD_WEIGHT = 0.5


def vote(layer: Layer, settings: Settings, progress: Progress) -> Votes:
    if settings.search_mm is None:
        voxel_mm = layer.grid.voxel_mm
        settings = replace(settings, search_mm=voxel_mm if voxel_mm <= WIDEST_SEARCH_MM else 0)
    count = partial(joint_votes, layer, settings, strided=True, weighing=WEIGHING)
    votes = count(progress)
    if trust := trust_in_atlases(layer, votes):
        votes = count(progress.part(1, 1), trust=trust)
    maps = list(votes.probabilities)
    borders = list(map_threads(lambda one: Border.of(one.array, layer.grid.spacing_mm), maps))
    shares = np.interp([border.width_mm for border in borders], MAJORITY_WIDTHS_MM, (0, 1)).tolist()
    if wide := [index for index, share in enumerate(shares) if share]:
        majority = mv.vote(replace(layer, structures=tuple(compress(layer.structures, shares))), settings, SILENT)
        for index, plain in zip(wide, majority.probabilities, strict=True):
            maps[index] = _mixed(maps[index], plain, shares[index])
    blended = map_threads(lambda index: _blended(layer, maps[index], borders[index]), range(len(maps)))
    return votes.with_competing(list(blended))


@dataclass(frozen=True)
class Border:
    """Two integrals over a structure, each divided by the area of its border.

    Attributes:
        width_mm: That of `p (1 - p)`: how far the atlases' borders scatter.
        depth_mm: That of `p`: how thick the structure is.
    """

    width_mm: float
    depth_mm: float

    @classmethod
    def of(cls, probability: np.ndarray, spacing_mm: np.ndarray) -> Border:
        sampled = np.pad(probability[:, ::2, ::2], 1)
        slopes = np.gradient(sampled, *(spacing_mm * (1, 2, 2)).tolist())
        area = max(float(np.sqrt(sum(slope * slope for slope in slopes)).sum(dtype=float)), TIE)
        return cls(float((sampled * (1 - sampled)).sum(dtype=float)) / area, float(sampled.sum(dtype=float)) / area)

    @property
    def blur_mm(self) -> float:
        """A blur moves a border by up to `sigma^2 / depth`. This one moves it no further than it scatters."""
        return min(sqrt(self.width_mm * self.depth_mm), _WIDEST_BLUR_MM)


def _mixed(first: ProbabilityMap, second: ProbabilityMap, share: float) -> ProbabilityMap:
    box = Box.around([first.box, second.box])
    return ProbabilityMap(box, (1 - share) * first.over(box) + share * second.over(box))


def _blended(layer: Layer, votes: ProbabilityMap, border: Border) -> ProbabilityMap:
    """Voxels that the atlases agree on keep their probability."""
    if not votes.box.voxels:
        return votes
    weight = min(BLUR_WEIGHT_PER_MM * border.width_mm, MOST_BLUR_WEIGHT)
    box = votes.box.grown(1) & layer.region
    probability = votes.over(box)
    at = np.flatnonzero((probability > 0) & (probability < 1 - TIE))
    own, intensities = probability.take(at), normalise(layer.target.array[box.slices].take(at))
    smoothed = (1 - weight) * own + weight * _twice_blurred(probability, border.blur_mm / layer.grid.spacing_mm, at)
    contrast = log_likelihood_ratios(intensities, own, intensities)
    probability.put(at, probability_of(log_odds(smoothed) + LIKELIHOOD_WEIGHT * contrast))
    return ProbabilityMap(box, probability)


def _twice_blurred(probability: np.ndarray, sigma: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Return a blur at flat indices, plus a blur of what it took away (Tukey's twicing), so no shape shrinks."""
    blurred = gaussian(probability, sigma)
    return (2 * blurred.take(at) - gaussian(blurred, sigma).take(at)).clip(0, 1)
