"""The data term of a corrected structure: what its kept slices say about the others.

Each voxel has a score, in log-odds, from the votes, the draft, and how the structure looks on its kept slices. On those
slices the right score is known, and what is missing to it is carried to the slices between and beyond.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from atlasfusion.core.box import Box
from atlasfusion.core.conventions import TISSUES_HU, is_tissue
from atlasfusion.core.intensity import normalise
from atlasfusion.core.segmentation import Segment
from atlasfusion.core.volume import Volume
from atlasfusion.core.votes import ProbabilityMap
from atlasfusion.fusion.appearance import log_likelihood_ratios, log_odds, probability_of
from atlasfusion.fusion.corrections.carrying import add_carried, add_matched
from atlasfusion.fusion.corrections.distances import signed_distances_mm
from atlasfusion.fusion.corrections.shape import Shape, slices_of
from atlasfusion.kernels.filters import gaussian
from atlasfusion.library.conventions import MOST_TRESPASS

# The weights of the score were chosen together, for the best Dice on all the tuning sets.
VOTES_WEIGHT = 0.45
NEIGHBOURS_WEIGHT, NEIGHBOURS_MM = 0.4, 3.0
DRAFT_PER_MM, DRAFT_LIMIT_MM = 0.1, 12.0
LIKELIHOOD_WEIGHT, LIKELIHOOD_BLUR_MM = 0.65, 2.0
BIAS = 0.25
# On a kept slice, the right score rises by this much a millimetre from the outline, up to the limit.
SCORE_PER_MM, LIMIT_MM = 0.6, 8.0
# The share of a kept slice's own score that counts as an error to be taken back nearby.
TAKEN_BACK = 0.8
# An outline that was moved by more than a voxel or so was moved on purpose, and the excess is carried more firmly.
EXCESS_PER_MM, SLIGHT_VOXELS, SLIGHT_MM = 0.3, 1.5, 2.0
# Very near a kept slice, its voxels are also copied as they are.
COPY_WEIGHT, COPY_REACH_MM = 0.8, 7.5
# Voxels resemble each other if their scores are within this much.
LIKE_SCORE = 1.7
# A correction's effect fades between these distances. Further away, the draft stands.
FADING_MM = (40.0, 60.0)
# A score beyond this decides its voxel, wherever its counterpart lies.
_DECIDED = 4.0
_LIKE_DEPTH_MM = 2.0
_RIM_MM = 6.0
_BINS = 32
_RAREST = 3e-3


def spread(shape: Shape, drawn: Segment, kept: Collection[int], scan: Volume) -> ProbabilityMap:
    """Return a structure's probability on the slices that it spans.

    Args:
        shape: Its draft, which spans every slice of `drawn`.
        drawn: Its voxels on the kept slices.
        kept: The slices that are right as drawn.
        scan: The scan on its canonical grid, in standard units.
    """
    grid = scan.grid
    box = Box.around([shape.segment.box, drawn.box]).grown((0, *grid.voxels_in(LIMIT_MM)[1:])) & grid.box
    drafted = ProbabilityMap(box, shape.segment.mask_in(box).astype(np.float32))
    within = sorted(index for index in kept if box.start[0] <= index < box.stop[0])
    if not within:
        return drafted.trimmed()
    reach = grid.voxels_in(FADING_MM[1])[0]
    near = box & slices_of(box, within[0] - reach, within[-1] + reach + 1)
    rows = np.array(within) - near.start[0]
    (mask, votes), right = shape.over(near), drawn.mask_in(near)[rows]
    if np.array_equal(mask[rows], right):
        return drafted.trimmed()

    hu = np.ascontiguousarray(scan.array[near.slices])
    if shape.voted:
        score = _score(mask, votes, normalise(hu), right, rows, grid.spacing_mm)
    else:
        score = _score_without_votes(mask, right, rows, grid.spacing_mm)
    apart_mm = np.abs(np.arange(len(score))[:, None] - rows).min(axis=1) * grid.spacing_mm[0]
    for k in np.flatnonzero(apart_mm > FADING_MM[0]):
        share = np.interp(apart_mm[k], FADING_MM, (1, 0))
        score[k] = share * score[k] + (1 - share) * np.where(mask[k], _DECIDED, -_DECIDED)
    probability = probability_of(score)
    probability[_avoided(hu, mask, right, rows)] = 0
    probability[rows] = right
    drafted.array[near.slices_in(box)] = probability
    return drafted.trimmed()


def _score(
    mask: np.ndarray,
    votes: np.ndarray,
    intensity: np.ndarray,
    right: np.ndarray,
    rows: np.ndarray,
    spacing_mm: np.ndarray,
) -> np.ndarray:
    depth_mm, drafted_mm = (signed_distances_mm(each, spacing_mm, DRAFT_LIMIT_MM) for each in (right, mask))
    odds = log_odds(votes)
    own = VOTES_WEIGHT * odds + NEIGHBOURS_WEIGHT * gaussian(odds, NEIGHBOURS_MM / spacing_mm)
    own += DRAFT_PER_MM * drafted_mm
    own += LIKELIHOOD_WEIGHT * gaussian(_likelihood(intensity, depth_mm, rows), LIKELIHOOD_BLUR_MM / spacing_mm)
    moved_mm, slight_mm = depth_mm - drafted_mm[rows], max(SLIGHT_MM, SLIGHT_VOXELS * float(spacing_mm[1:].max()))
    missing = SCORE_PER_MM * depth_mm.clip(-LIMIT_MM, LIMIT_MM) - TAKEN_BACK * own[rows]
    missing += EXCESS_PER_MM * (moved_mm - moved_mm.clip(-slight_mm, slight_mm))
    score = own + BIAS
    add_carried(score, COPY_WEIGHT * np.sign(depth_mm), rows, spacing_mm[0], COPY_REACH_MM)
    straight = score.copy()
    add_carried(straight, missing, rows, spacing_mm[0])
    undecided = np.abs(straight) < _DECIDED
    undecided[rows] = False
    add_matched(score, missing, rows, spacing_mm, guide=own / LIKE_SCORE, where=undecided)
    return score


def _score_without_votes(mask: np.ndarray, right: np.ndarray, rows: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Move the outline as far as it was moved on the kept slices. Someone drew it, so it stays wherever they agree."""
    depth_mm, drafted_mm = (signed_distances_mm(each, spacing_mm, DRAFT_LIMIT_MM) for each in (right, mask))
    moved_mm, guide = depth_mm - drafted_mm[rows], drafted_mm / _LIKE_DEPTH_MM
    add_matched(drafted_mm, moved_mm, rows, spacing_mm, guide=guide, where=np.abs(drafted_mm) < DRAFT_LIMIT_MM)
    return _DECIDED * drafted_mm


def _likelihood(intensity: np.ndarray, depth_mm: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the log of how much commoner each intensity is just inside the kept outlines than just outside them."""
    rim = (np.abs(depth_mm) < _RIM_MM) & (depth_mm != 0)
    inside = depth_mm[rim] > 0
    if inside.all() or not inside.any():
        return np.zeros_like(intensity)
    return log_likelihood_ratios(intensity[rows][rim], inside.astype(float), intensity, bins=_BINS, rarest=_RAREST)


def _avoided(hu: np.ndarray, mask: np.ndarray, right: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the air or bone outside the draft, if both the draft and the kept slices stay out of that tissue."""
    avoided = np.zeros(hu.shape, bool)
    for tissue in TISSUES_HU:
        if all(is_tissue(tissue, own).sum() <= MOST_TRESPASS * own.size for own in (hu[mask], hu[rows][right])):
            avoided |= is_tissue(tissue, hu)
    return avoided & ~mask
