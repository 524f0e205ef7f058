"""One structure's size, place, intensities and contiguity."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from atlasfusion.core.grid import Grid
from atlasfusion.core.morphology import count_pieces, padded
from atlasfusion.core.segmentation import Segment
from atlasfusion.core.volume import Volume

Triple = tuple[float, float, float]

# With this blur, the area is that of Slicer's closed surface at its default smoothing, at any spacing.
SURFACE_BLUR_VOXELS = 0.8
_BLUR_RADIUS = 2
_BELL = np.exp(-0.5 * (np.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1) / SURFACE_BLUR_VOXELS) ** 2)
_BLUR_WEIGHTS = (_BELL / _BELL.sum()).astype(np.float32)
# Voxels worked on at once: few enough to stay in the processor's cache.
_BLOCK_VOXELS = 2**16


@dataclass(frozen=True)
class Statistics:
    """What an empty structure lacks is None. Triples are LPS `(x, y, z)`; intensities are in the image's own units."""

    voxels: int = 0
    volume_cc: float = 0.0
    surface_mm2: float = 0.0
    centroid_mm: Triple | None = None
    extent_mm: Triple | None = None
    mean: float | None = None
    deviation: float | None = None
    median: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    pieces: int = 0
    holes: int = 0


def measure_segment(segment: Segment, image: Volume) -> Statistics:
    """Measure a segment that lies on `image`'s grid. Voxels without a number are left out of the intensities."""
    if not segment.box.voxels:
        return Statistics()
    mask, around = segment.mask, image.cropped(segment.box)
    return Statistics(
        segment.voxels,
        segment.voxels * image.grid.voxel_cc,
        _surface_mm2(mask, image.grid),
        *_place_mm(mask, around.grid),
        *_intensities(around.array[mask]),
        count_pieces(mask),
        count_holes(mask),
    )


def count_holes(mask: np.ndarray) -> int:
    """Return the number of cavities that the mask encloses in three dimensions."""
    return count_pieces(~padded(mask)) - 1


def as_triple(values: np.ndarray) -> Triple:
    x, y, z = values.tolist()
    return x, y, z


def _place_mm(mask: np.ndarray, grid: Grid) -> tuple[Triple, Triple]:
    """Return the centroid, and the size of the axis-aligned box around the voxels' outer corners."""
    firsts, lasts = _row_runs(mask)
    lengths = lasts[:, 2] - firsts[:, 2] + 1
    centroid = grid.to_mm(lengths @ (firsts + lasts) / (2 * lengths.sum()))
    run_ends = np.ascontiguousarray(grid.to_mm(np.concatenate([firsts, lasts])).T)
    return as_triple(centroid), as_triple(np.ptp(run_ends, axis=1) + np.abs(grid.affine[:3, :3]).sum(axis=1))


def _row_runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices `(k, j, i)` of the first and of the last voxel of each run, as two arrays of shape (n, 3)."""
    whole = padded(mask)
    flat = whole.ravel()
    before = np.flatnonzero(flat[1:] != flat[:-1])
    firsts, lasts = (
        np.column_stack(np.unravel_index(ends, whole.shape)) - 1 for ends in (before[::2] + 1, before[1::2])
    )
    return firsts, lasts


def _intensities(values: np.ndarray) -> tuple[float | None, float | None, float | None, float | None, float | None]:
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not values.size:
        return None, None, None, None, None
    deviation = float(values.std(dtype=float, ddof=1)) if values.size > 1 else 0.0
    mean, median = float(values.mean(dtype=float)), float(np.median(values))
    return mean, deviation, median, float(values.min()), float(values.max())


def _surface_mm2(mask: np.ndarray, grid: Grid) -> float:
    """Return the integral of the blurred mask's gradient: the mean area of its level surfaces."""
    whole = np.ascontiguousarray(np.pad(mask, _BLUR_RADIUS + 1))
    blurred, per_mm = _blurred(whole), np.linalg.inv(grid.affine[:3, :3]).T.astype(np.float32) / 2
    total = 0.0
    for start in range(0, whole.size, _BLOCK_VOXELS):
        block = blurred[start : start + _BLOCK_VOXELS]
        edge = start + np.flatnonzero((block > 0) & (block < 1 - 1e-6))
        gradients = per_mm @ [blurred.take(edge + stride) - blurred.take(edge - stride) for stride in whole.strides]
        total += float(np.sqrt(np.square(gradients).sum(axis=0)).sum())
    return total * grid.voxel_cc * 1000


def _blurred(whole: np.ndarray) -> np.ndarray:
    """Return a mask with an empty margin, blurred and flattened. This is several times faster than SciPy's filter."""
    reach = _BLUR_RADIUS * sum(whole.strides)
    flat, blurred = np.pad(whole.ravel(), reach).view(np.uint8), np.empty(whole.size, np.float32)
    for start in range(0, whole.size, _BLOCK_VOXELS):
        block = flat[start : start + _BLOCK_VOXELS + 2 * reach]
        for stride in whole.strides:
            length = len(block) - 2 * _BLUR_RADIUS * stride
            taps = [block[tap * stride :][:length] for tap in range(len(_BLUR_WEIGHTS))]
            block = _BLUR_WEIGHTS[_BLUR_RADIUS] * taps[_BLUR_RADIUS]
            for tap in range(_BLUR_RADIUS):
                block += _BLUR_WEIGHTS[tap] * (taps[tap] + taps[-1 - tap])
        blurred[start : start + _BLOCK_VOXELS] = block
    return blurred
