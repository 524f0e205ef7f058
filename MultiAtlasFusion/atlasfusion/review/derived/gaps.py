"""Gaps between the slices of a volume.

This is stricter than the library's check for skipped slices: an atlas may hold two separate nodes under one name, but
a target volume with an empty slice between two parts leaves tissue untreated.
"""

from collections.abc import Sequence

import numpy as np

from atlasfusion.core.grid import Grid
from atlasfusion.core.margins import dilated, disc, eroded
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
    mask, reach = segment.mask, canonical.voxels_in(_TALLEST_MM / 2)[0]
    column = np.ones((2 * reach + 1, 1, 1), bool)
    closed = eroded(dilated(np.pad(mask, ((reach, reach), (0, 0), (0, 0))), column), column)[reach:-reach]
    filled = mask | (Segmentation(grid, tuple(meant)).on(canonical).labelmap(segment.box) > 0)
    wide = eroded(np.pad(closed & ~filled, ((0, 0), (1, 1), (1, 1))), disc(canonical, _NARROWEST_RADIUS_MM))
    skipped = np.flatnonzero(wide.any(axis=(1, 2)) | ~filled.any(axis=(1, 2))) + segment.box.start[0]
    mapping = np.rint(canonical.index_map(grid))
    axial = np.abs(mapping[:3, 0]).argmax()
    return tuple(sorted(int(k * mapping[axial, 0] + mapping[axial, 3]) for k in skipped))
