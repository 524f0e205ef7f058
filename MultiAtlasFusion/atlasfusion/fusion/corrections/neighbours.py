"""What a correction does to the structures beside it: they give way, and close the gap if they met it before."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import scipy  # Its sub-packages are imported on first use.

from atlasfusion.core.grid import Grid
from atlasfusion.core.morphology import dilate, holes
from atlasfusion.core.segmentation import Segment
from atlasfusion.fusion.corrections.shape import Shape

# Two structures share a border if they touch along this share of the smaller's outline, and few of the votes there
# are for anything else. Levels IIA and IIB reach 0.22 and 0.94; organs that merely touch, at most 0.11 and 0.81.
LEAST_SHARED_OUTLINE, LEAST_SHARED_VOTES = 0.15, 0.85
# A voxel lies between two contours if they are this far from being in one direction from it: 135 degrees.
_BETWEEN_COSINE = -0.7
_WITHIN_SLICES = np.pad([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], ((1, 1), (0, 0), (0, 0)))


def close_gaps(before: Mapping[str, Shape], after: Mapping[str, Segment], grid: Grid) -> list[tuple[str, Segment]]:
    """Return the voxels that each structure inherits: those between it and a neighbour that drew back from it."""
    inherited = []
    for name, shape in before.items():
        box = shape.segment.box.grown((0, 1, 1))
        if after[name] is shape.segment or not shape.segment.box.voxels:
            continue
        vacated = shape.segment.mask_in(box)
        for segment in after.values():
            segment.paint(vacated, box, False)
        for heir, neighbour in before.items():
            if heir != name and vacated.any() and _share_a_border(shape, neighbour):
                gained = _between(vacated, after[name].mask_in(box), after[heir].mask_in(box), grid)
                vacated &= ~gained
                inherited.append((heir, Segment.from_mask(neighbour.segment.structure, gained, box)))
    return inherited


def _share_a_border(first: Shape, second: Shape) -> bool:
    smaller, larger = sorted((first, second), key=lambda shape: shape.segment.box.voxels)
    box = smaller.segment.box.grown((0, 1, 1))
    if not (box & larger.segment.box).voxels:
        return False
    (mask, votes), (other_mask, other_votes) = smaller.over(box), larger.over(box)
    around = _beside(mask)
    contact = around & other_mask
    if np.count_nonzero(contact) <= LEAST_SHARED_OUTLINE * np.count_nonzero(around):
        return False
    contact |= _beside(other_mask) & mask
    return bool(np.median(votes[contact] + other_votes[contact]) >= LEAST_SHARED_VOTES)


def _beside(mask: np.ndarray) -> np.ndarray:
    return (dilate(mask, (0, 1, 0)) | dilate(mask, (0, 0, 1))) & ~mask


def _between(voxels: np.ndarray, first: np.ndarray, second: np.ndarray, grid: Grid) -> np.ndarray:
    """Return those of the voxels whose nearest points of two masks, in the same slice, lie on opposite sides.

    Any that would then be enclosed count too, but only what joins up with the second mask.
    """
    result, spacing_mm = np.zeros_like(voxels), grid.spacing_mm[1:]
    slices = np.flatnonzero((voxels & _beside(second)).any(axis=(1, 2)) & first.any(axis=(1, 2)))
    if not slices.size:
        return result
    voxels, first, second = voxels[slices], first[slices], second[slices]
    between = np.zeros_like(voxels)
    for k, plane in enumerate(voxels):
        towards_first, towards_second = (_directions(plane, mask[k], spacing_mm) for mask in (first, second))
        between[k][plane] = (towards_first * towards_second).sum(axis=0) < _BETWEEN_COSINE
    closed = second | (voxels & (between | holes(first | second | between, in_slices=True)))
    pieces, count = scipy.ndimage.label(closed, _WITHIN_SLICES)
    joined = np.zeros(count + 1, bool)
    joined[pieces[second]] = True
    result[slices] = voxels & joined[pieces]
    return result


def _directions(pixels: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the `(2, n)` unit vectors from each of a slice's `pixels` to the nearest point of a mask."""
    nearest = scipy.ndimage.distance_transform_edt(~mask, spacing_mm, return_distances=False, return_indices=True)
    towards = (nearest[:, pixels] - np.nonzero(pixels)) * spacing_mm[:, None]
    return towards / np.linalg.norm(towards, axis=0)
