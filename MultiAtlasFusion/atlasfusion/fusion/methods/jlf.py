"""Joint label fusion (Wang et al.), with the choices that ANTs makes.

Each atlas offers its best-correlated patch in the search window. With r_i the absolute residual of its standardised
patch, M_ij = (r_i . r_j / (patch size - 1))^2, plus alpha on the diagonal. The weights solve M w = 1, are clipped at 0
and scaled to sum to 1, and vote over the whole patch.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from atlasfusion.core.box import Index, as_index
from atlasfusion.core.morphology import dilate
from atlasfusion.core.votes import Votes
from atlasfusion.fusion.layers import Layer
from atlasfusion.fusion.methods.patches import PatchSearch
from atlasfusion.fusion.methods.similarity import LEAST_DIFFERENCE
from atlasfusion.fusion.methods.trust import Trust
from atlasfusion.fusion.tiling.non_consensus import NO_REACH, NonConsensus
from atlasfusion.fusion.tiling.tile import NO_VOTE, Tile
from atlasfusion.fusion.tiling.windows import search_offsets, window_reach
from atlasfusion.kernels.jit import kernel
from atlasfusion.runtime.progress import Progress
from atlasfusion.settings import Settings

LARGEST_SUBSET = 32
# Voxels whose systems are solved side by side, one in each lane of the processor's vectors.
_LANES = 64


class Weighing(NamedTuple):
    """`alpha` evens out the weights. A patch is standardised as `(x - mean) / sqrt(var + noise) + brightness mean`."""

    alpha: float = 0.1
    noise: float = float(LEAST_DIFFERENCE)
    brightness: float = 0.0


AS_PUBLISHED = Weighing()


def vote(layer: Layer, settings: Settings, progress: Progress) -> Votes:
    return joint_votes(layer, settings, progress)


def joint_votes(
    layer: Layer,
    settings: Settings,
    progress: Progress,
    *,
    strided: bool = False,
    weighing: Weighing = AS_PUBLISHED,
    trust: Trust | None = None,
) -> Votes:
    """Return the votes. If `strided`, time grows neither with the patch nor faster than the number of atlases.

    Patches are then a radius apart, not a voxel, and a large library is weighed in subsets. The search goes by squared
    difference, leaves out its window's corners, and changes no voxel on which the atlases agree. `trust` multiplies the
    weights.
    """
    reach = window_reach(layer.grid, settings.radius_mm or 0)
    offsets = search_offsets(layer.grid, settings.search_mm or 0, settings.search_step_mm or 0)
    if strided:
        offsets = offsets[~offsets.all(axis=1)]
    search = as_index(offsets.max(axis=0))
    patch_offsets = np.indices(tuple(2 * along + 1 for along in reach)).reshape(3, -1).T - reach

    atlases = np.arange(len(layer.atlases))
    subsets = np.array_split(atlases, -(-atlases.size // LARGEST_SUBSET) if strided and atlases.size else 1)

    def count(tile: Tile) -> np.ndarray:
        chosen = _lattice(tile, reach, layer.region.start) if strided else tile.non_consensus
        patches = PatchSearch(tile, tile.core.grown(reach), chosen, reach, offsets)
        patch = tile.steps(patch_offsets)
        slots = np.full(tile.box.voxels, -1, np.int32)
        slots[tile.at] = np.arange(tile.at.size)
        tally = tile.new_tally()
        for members in subsets:
            atlas_labels = tile.atlas_labels[members[0] : members[-1] + 1]
            images = np.empty(atlas_labels.shape, np.float32)
            for image, atlas in zip(images, members, strict=True):
                image[:] = tile.image(atlas).ravel()
            if len(offsets) > 1:
                matches = _best_matches(tile, patches, images, atlas_labels, correlated=not strided)
            else:
                matches = np.where(atlas_labels.take(patches.at, axis=1) == NO_VOTE, -1, patches.at.astype(np.int32))
            weights = _weights(tile.target.ravel(), images, patches.at, matches, patch, *np.array(weighing, np.float32))
            if trust:
                weights *= trust.at(tile.box, patches.at)[:, members]
                weights /= weights.sum(axis=1, keepdims=True) + np.float32(1e-30)
            if len(subsets) > 1:
                weights *= np.count_nonzero(matches >= 0, axis=0)[:, None]
            _cast_patches(tally, slots, atlas_labels, patches.at, matches, patch, weights)
        return tally

    return NonConsensus(layer, NO_REACH if strided else search).run(
        count, as_index(2 * np.array(reach) + search), progress
    )


def _lattice(tile: Tile, step: Index, origin: Index) -> np.ndarray:
    """Return the points of a lattice that surround the tile's non-consensus voxels."""
    firsts = np.subtract(origin, tile.box.start) % step
    points = tuple(slice(first, None, along) for first, along in zip(firsts, step, strict=True))
    chosen = np.zeros(tile.box.shape, bool)
    chosen[points] = dilate(tile.non_consensus, as_index(np.subtract(step, 1)))[points]
    return chosen


def _best_matches(
    tile: Tile, patches: PatchSearch, images: np.ndarray, atlas_labels: np.ndarray, *, correlated: bool
) -> np.ndarray:
    """Return the flat index of each atlas's best patch for each centre; -1 where it has none.

    The best is the most `correlated`, or else that with the least squared difference: the same, with no moments.
    """
    matches = np.full((len(images), patches.at.size), -1, np.int32)
    no_moments = (np.zeros(tile.box.voxels, np.float32),) * 2
    ours = [part.take(patches.at) for part in (patches.moments(tile.target) if correlated else no_moments)]
    for image, own_labels, match in zip(images.reshape(-1, *tile.box.shape), atlas_labels, matches, strict=True):
        mean, variance = patches.moments(image) if correlated else no_moments
        scale = (own_labels != NO_VOTE).astype(np.float32)
        if correlated:
            scale /= np.sqrt(variance + LEAST_DIFFERENCE)
        best = np.full(patches.at.size, -np.inf, np.float32)
        for steps, distances in patches.distances(image):
            _keep_best(match, best, distances, patches.at, steps, *ours, mean, variance, scale)
    return matches


@kernel
def _keep_best(
    matches: np.ndarray,
    best: np.ndarray,
    distances: np.ndarray,
    at: np.ndarray,
    steps: np.ndarray,
    our_mean: np.ndarray,
    our_variance: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Note the place of each voxel's best patch so far. Twice a covariance is vx + vy + (mx - my)^2 - distance."""
    for shift in range(steps.size):
        for voxel in range(at.size):
            there = np.uint64(at[voxel] + steps[shift])
            gap = our_mean[voxel] - mean[there]
            score = (our_variance[voxel] + variance[there] + gap * gap - distances[shift, voxel]) * scale[there]
            if score > best[voxel] and scale[there] > 0:
                best[voxel], matches[voxel] = score, there


@kernel
def _standardise(
    patches: np.ndarray,
    image: np.ndarray,
    centres: np.ndarray,
    patch: np.ndarray,
    noise: np.float32,
    brightness: np.float32,
) -> None:
    """Fill `(size, lanes)` with the patches at `centres`, standardised as `Weighing` says."""
    size, lanes = patches.shape
    mean, scale = np.zeros(lanes, np.float32), np.zeros(lanes, np.float32)
    for point in range(size):
        for lane in range(lanes):
            patches[point, lane] = image[np.uint64(centres[lane] + patch[point])]
        for lane in range(lanes):
            mean[lane] += patches[point, lane] * np.float32(1 / size)
    for point in range(size):
        for lane in range(lanes):
            patches[point, lane] -= mean[lane]
            scale[lane] += patches[point, lane] * patches[point, lane]
    for lane in range(lanes):
        scale[lane] = np.float32(1) / np.sqrt(scale[lane] / np.float32(size - 1) + noise)
    for point in range(size):
        for lane in range(lanes):
            patches[point, lane] = patches[point, lane] * scale[lane] + brightness * mean[lane]


@kernel
def _dot(total: np.ndarray, first: np.ndarray, second: np.ndarray, rows: int) -> None:
    """total = the sum of the products of the first `rows` rows."""
    for lane in range(total.size):
        total[lane] = 0
    for row in range(0, rows - 2, 3):
        for lane in range(total.size):
            total[lane] += (
                first[row, lane] * second[row, lane]
                + first[row + 1, lane] * second[row + 1, lane]
                + first[row + 2, lane] * second[row + 2, lane]
            )
    for row in range(rows - rows % 3, rows):
        for lane in range(total.size):
            total[lane] += first[row, lane] * second[row, lane]


@kernel
def _weights(
    target: np.ndarray,
    images: np.ndarray,
    at: np.ndarray,
    matches: np.ndarray,
    patch: np.ndarray,
    alpha: np.float32,
    noise: np.float32,
    brightness: np.float32,
) -> np.ndarray:
    """Return `(voxels, atlases)` weights, by Cholesky's method. An atlas with no match (-1) gets none."""
    count, size = len(images), patch.size
    weights = np.empty((at.size, count), np.float32)
    ours, residuals = np.empty((size, _LANES), np.float32), np.empty((count, size, _LANES), np.float32)
    lower, solution = np.empty((count, count, _LANES), np.float32), np.empty((count, _LANES), np.float32)
    product, known = np.empty(_LANES, np.float32), np.empty(_LANES, np.float32)
    centres, present = np.empty(_LANES, np.int64), np.empty(_LANES, np.float32)
    for first in range(0, at.size, _LANES):
        for lane in range(_LANES):
            centres[lane] = at[min(first + lane, at.size - 1)]
        _standardise(ours, target, centres, patch, noise, brightness)
        for i in range(count):
            for lane in range(_LANES):
                match = matches[i, min(first + lane, at.size - 1)]
                present[lane], centres[lane] = match >= 0, match if match >= 0 else at[0]
            residual = residuals[i]
            _standardise(residual, images[i], centres, patch, noise, brightness)
            for point in range(size):
                for lane in range(product.size):
                    residual[point, lane] = abs(residual[point, lane] - ours[point, lane]) * present[lane]
            # Row i of the factor, with the inverse of its diagonal; then the forward substitution.
            for j in range(i + 1):
                _dot(product, residual, residuals[j], size)
                _dot(known, lower[i], lower[j], j)
                for lane in range(product.size):
                    mean = product[lane] * np.float32(1 / (size - 1))
                    known[lane] = mean * mean - known[lane]
                for lane in range(product.size):
                    lower[i, j, lane] = (
                        known[lane] * lower[j, j, lane] if j < i else (known[lane] + alpha) ** np.float32(-0.5)
                    )
            _dot(known, lower[i], solution, i)
            for lane in range(product.size):
                solution[i, lane] = (present[lane] - known[lane]) * lower[i, i, lane]
        for i in range(count - 1, -1, -1):
            for lane in range(product.size):
                known[lane] = solution[i, lane] * lower[i, i, lane]
                solution[i, lane] = max(known[lane], np.float32(0))
            for j in range(i):
                for lane in range(product.size):
                    solution[j, lane] -= lower[i, j, lane] * known[lane]
        for lane in range(min(_LANES, at.size - first)):
            total = np.float32(1e-30)
            for i in range(count):
                total += solution[i, lane]
            for i in range(count):
                weights[first + lane, i] = solution[i, lane] / total
    return weights


@kernel
def _cast_patches(
    tally: np.ndarray,
    slots: np.ndarray,
    atlas_labels: np.ndarray,
    at: np.ndarray,
    matches: np.ndarray,
    patch: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Each weight votes at every voxel of its patch that has a row in the tally."""
    rows, steps = np.empty(patch.size, np.uint64), np.empty(patch.size, np.int64)
    for voxel in range(at.size):
        points = 0
        for step in patch:
            slot = slots[at[voxel] + step]
            rows[points], steps[points] = slot, step
            points += slot >= 0
        for atlas in range(len(atlas_labels)):
            weight, match = weights[voxel, atlas], matches[atlas, voxel]
            if weight > 0:
                for point in range(points):
                    tally[rows[point], atlas_labels[atlas, np.uint64(match + steps[point])]] += weight
