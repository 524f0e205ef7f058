"""Growing and shrinking masks by a distance in millimetres, exactly, on any grid."""

import numpy as np

from atlasfusion.core.box import Box, Index, as_index
from atlasfusion.core.grid import SAME_PLACE_MM, Grid


def ball(grid: Grid, radius_mm: float) -> np.ndarray:
    """Return which voxel offsets are at most `radius_mm` long, on a grid that may be sheared."""
    steps, longest = grid.affine[:3, :3], radius_mm + SAME_PLACE_MM
    reach = np.floor(longest * np.linalg.norm(np.linalg.inv(steps), axis=1))
    k, j, i = np.ix_(*(np.arange(-voxels, voxels + 1) for voxels in reach))
    x, y, z = (k * along_k + j * along_j + i * along_i for along_k, along_j, along_i in steps)
    return x**2 + y**2 + z**2 <= longest**2


def disc(grid: Grid, radius_mm: float) -> np.ndarray:
    """Return the middle slice of a `ball`, for work within each slice."""
    footprint = ball(grid, radius_mm)
    return footprint[reach_of(footprint)[0]][None]


def reach_of(footprint: np.ndarray) -> Index:
    return as_index(np.array(footprint.shape) // 2)


def dilated(mask: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    """Return a mask dilated by a convex footprint of odd size. Nothing lies beyond the mask's edges.

    Each row of the footprint is one run. The part of the mask that has voxels is widened to each length of run in
    turn, and its shifted copies are joined eight voxels at a time.
    """
    box, result = Box.of_mask(mask), np.zeros(mask.shape, bool)
    if not box.voxels:
        return result
    reach, (depth, height, _) = reach_of(footprint), box.shape
    grown = box.grown(reach)
    kept = grown & Box.at(0, mask.shape)
    lengths, firsts = footprint.sum(axis=2), footprint.argmax(axis=2)
    first_column, width = kept.start[2] - grown.start[2], kept.shape[2]
    widened = np.pad(mask[box.slices], ((0, 0), (0, 0), (2 * reach[2], 2 * reach[2])))
    widened = widened[..., first_column : first_column + width + 2 * reach[2]]
    joined = np.zeros((*grown.shape[:2], -(-width // 8)), np.uint8)
    for length in range(1, lengths.max() + 1):
        if length > 1:
            widened = widened[..., :-1] | widened[..., 1:]
        for first in np.unique(firsts[lengths == length]):
            start = footprint.shape[2] - length - first
            packed = np.packbits(widened[..., start : start + width], axis=2)
            for k, j in np.argwhere((lengths == length) & (firsts == first)):
                joined[k : k + depth, j : j + height] |= packed
    result[kept.slices] = np.unpackbits(joined[kept.slices_in(grown)[:2]], axis=2, count=width).view(bool)
    return result


def eroded(mask: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    """Return a mask eroded by a symmetric footprint. The mask goes on beyond its edges, as a body does."""
    return ~dilated(~mask, footprint)
