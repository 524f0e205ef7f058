"""What the user has settled: slices that are right as drawn, borders, and structures that may not move.

Slices are axial, and are counted from the feet up whatever the scan's own axis order. The panel imports this module.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from atlasfusion.core.box import Box
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Segmentation


@dataclass(frozen=True)
class Border:
    """A structure's last slice towards the head if `upper`, or else towards the feet."""

    name: str
    slice: int
    upper: bool

    def excludes(self, index: int) -> bool:
        return index > self.slice if self.upper else index < self.slice


@dataclass(frozen=True)
class Corrections:
    """Everything that the user has settled so far.

    Attributes:
        slices: For each structure, the slices that are right as drawn. They may be empty of it.
        borders: The borders that were set, oldest first. Where two conflict, the later one holds.
        locked: The structures that never move, such as those that were reviewed.
    """

    slices: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    borders: tuple[Border, ...] = ()
    locked: tuple[str, ...] = ()

    @classmethod
    def drawn_in(cls, drawn: Segmentation) -> Corrections:
        """Return the corrections in which every slice that has voxels of a structure is right for it."""
        return cls({segment.name: tuple(slice_digests(segment, drawn.grid)) for segment in drawn.segments})

    def with_slices(self, name: str, slices: Iterable[int]) -> Corrections:
        """Return these corrections with more slices of a structure that were edited, or confirmed as right."""
        return replace(self, slices={**self.slices, name: tuple(sorted({*self.slices.get(name, ()), *slices}))})

    def with_border(self, border: Border) -> Corrections:
        """Return these corrections with a new border. The structure's kept slices beyond it are kept no longer."""
        kept = tuple(index for index in self.slices.get(border.name, ()) if not border.excludes(index))
        others = (old for old in self.borders if (old.name, old.upper) != (border.name, border.upper))
        return replace(self, slices={**self.slices, border.name: kept}, borders=(*others, border))


def slice_at(grid: Grid, point_mm: ArrayLike) -> int:
    """Return the slice through an LPS position. It may lie beyond the scan."""
    return round(float(grid.canonical().to_index(point_mm)[0]))


def point_on_slice(segment: Segment, grid: Grid, index: int) -> np.ndarray:
    """Return an LPS position on a slice, in line with the middle of a structure, for a view to jump to."""
    canonical = grid.canonical()
    middle = canonical.to_index(grid.to_mm((np.add(segment.box.start, segment.box.stop) - 1) / 2))
    return canonical.to_mm((index, *middle[1:]))


def slice_digests(segment: Segment, grid: Grid) -> dict[int, str]:
    """Return a short digest of each slice that has voxels of a structure. An edit changes the digests of its slices."""
    segment = Segmentation(grid, (segment,)).on(grid.canonical()).segments[0]
    digests = {}
    for offset in np.flatnonzero(segment.mask.any(axis=(1, 2))).tolist():
        plane = segment.mask[offset : offset + 1]
        tight = Box.of_mask(plane)
        place = np.array([np.add(segment.box.start, tight.start), tight.shape], "<i4").tobytes()
        digest = hashlib.sha256(place + np.packbits(plane[tight.slices]).tobytes())
        digests[segment.box.start[0] + offset] = digest.hexdigest()[:12]
    return digests
