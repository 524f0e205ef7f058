"""A scan's tone at the resolutions that registration works on."""

from __future__ import annotations

import numpy as np

from atlasfusion.box import Index, as_index
from atlasfusion.grid import Grid
from atlasfusion.intensity import tone
from atlasfusion.kernels.filters import block_mean, gaussian
from atlasfusion.volume import Volume

# Slices toned at once, so that a whole scan is never held as float32.
_SLAB_BLOCKS = 2


def toned(image: Volume, spacing_mm: float) -> Volume:
    """Return the tone of a scan in standard units, averaged over blocks no larger than `spacing_mm`."""
    block = _block(image.grid, spacing_mm)
    slab = _SLAB_BLOCKS * block[0]
    slabs = [block_mean(tone(image.array[first : first + slab]), block) for first in range(0, len(image.array), slab)]
    return Volume(np.concatenate(slabs), image.grid.coarsened(block))


def reduced(image: Volume, spacing_mm: float) -> Volume:
    """Return a float32 image blurred as if its voxels were `spacing_mm` wide, on the coarsest blocks that allow it."""
    block = _block(image.grid, spacing_mm)
    grid = image.grid.coarsened(block)
    array = image.array if block == (1, 1, 1) else block_mean(image.array, block)
    # A voxel of width w blurs with variance w^2 / 12.
    sigma = np.sqrt(np.maximum((spacing_mm / grid.spacing_mm) ** 2 - 1, 0) / 12)
    return Volume(gaussian(array, sigma) if sigma.max() > 0.3 else array, grid)


def upright_around(points_mm: np.ndarray, spacing_mm: float) -> Grid:
    """Return an isotropic upright grid, of even sizes, centred on the points' bounding box."""
    low, high = points_mm.min(axis=0), points_mm.max(axis=0)
    size = 2 * np.maximum(np.ceil((high - low) / (2 * spacing_mm) - 0.01), 2)
    return Grid.upright(size[::-1], spacing_mm, (low + high - (size - 1) * spacing_mm) / 2)


def _block(grid: Grid, spacing_mm: float) -> Index:
    # The allowance lets two voxels of 1.02 mm make one of 2 mm.
    return as_index(np.maximum(1.05 * spacing_mm / grid.spacing_mm, 1))
