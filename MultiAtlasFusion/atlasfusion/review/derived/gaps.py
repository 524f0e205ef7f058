"""Gaps between the slices of a volume.

This is stricter than the library's check for skipped slices: an atlas may hold two separate nodes under one name, but
a target volume with an empty slice between two parts leaves tissue untreated.
"""

from collections.abc import Sequence

import numpy as np

from atlasfusion.core.grid import Grid
from atlasfusion.core.margins import disc, eroded
from atlasfusion.core.morphology import dilate
from atlasfusion.core.segmentation import Segment, Segmentation

# A part of a slice is a gap if the volume lies above and below it, no further apart than this.
_TALLEST_MM = 15.0
# And if it holds a disc of this radius. A ragged border leaves narrower notches.
_NARROWEST_RADIUS_MM = 4.0


def gap_slices(segment: Segment, grid: Grid, *, meant: Sequence[Segment] = ()) -> tuple[int, ...]:
    """Return the axial slices that a volume skips, in whole or in one part of it, such as one side of the neck.

    Slices are counted from 0, in the order in which `grid` stores them. What lies in a structure of `meant` was left
    out on purpose, and is no gap.
    """
    canonical = grid.canonical()
    (segment,) = Segmentation(grid, (segment,)).on(canonical).segments
    if not segment.box.voxels:
        return ()
    filled = segment.mask | (Segmentation(grid, tuple(meant)).on(canonical).labelmap(segment.box) > 0)
    notches = _closed(segment.mask, canonical.voxels_in(_TALLEST_MM / 2)[0]) & ~filled
    footprint, is_skipped = disc(canonical, _NARROWEST_RADIUS_MM), ~filled.any(axis=(1, 2))
    large = np.flatnonzero([np.count_nonzero(notch) >= footprint.sum() for notch in notches])
    is_skipped[large] |= eroded(np.pad(notches[large], ((0, 0), (1, 1), (1, 1))), footprint).any(axis=(1, 2))
    skipped = np.flatnonzero(is_skipped) + segment.box.start[0]
    mapping = np.rint(canonical.index_map(grid))
    axial = np.abs(mapping[:3, 0]).argmax()
    return tuple(sorted(int(k * mapping[axial, 0] + mapping[axial, 3]) for k in skipped))


def _closed(mask: np.ndarray, reach: int) -> np.ndarray:
    """Return a mask closed along its first axis, which is done on eight voxels at a time."""
    packed = np.pad(np.packbits(mask, axis=2), ((reach, reach), (0, 0), (0, 0)))
    closed = ~dilate(~dilate(packed, (reach, 0, 0)), (reach, 0, 0))
    return np.unpackbits(closed[reach:-reach], axis=2, count=mask.shape[2]).view(bool)
