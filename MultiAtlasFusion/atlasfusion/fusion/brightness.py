"""Gives a scan that is no CT the brightness and contrast of its atlases.

Its own percentiles set its scale only roughly: they move with the field of view, with shading and with disease. A patch
search would then shift every border towards the tissue that looks as the atlases' does.
"""

from dataclasses import replace

import numpy as np

from atlasfusion.core.atlas import NO_SCAN, Registered
from atlasfusion.core.box import Box, as_index
from atlasfusion.core.intensity import denormalise, normalise
from atlasfusion.core.volume import Volume
from atlasfusion.kernels.filters import gaussian
from atlasfusion.kernels.interpolation import resample
from atlasfusion.runtime.threads import map_threads

# The sigma of the window is wider than any difference in anatomy that registration leaves, and narrower than shading.
WINDOW_MM = 30.0
_SAMPLE_MM = 2.0
# In normalised intensity, squared. Where both sides are flatter than this, the contrast is left as it is.
_LEAST_VARIANCE = 1e-3
# Avoids 0/0 where no atlas reaches.
_LEAST_WEIGHT = 1e-12
# Slices converted at once, to bound the memory of temporary arrays.
_SLAB = 8


def with_matched_brightness(registered: Registered) -> Registered:
    """Return the same, with the target's local mean and variance made those of the warped atlases together."""
    region, target = registered.region, registered.target
    if registered.hounsfield or not region.voxels:
        return registered
    maps, array = _gain_and_offset(registered), target.array.copy()

    def match(slab: Box) -> None:
        gain, offset = (resample(one, target.grid.cropped(slab))[0] for one in maps)
        array[slab.slices] = denormalise(gain * normalise(array[slab.slices]) + offset)

    list(map_threads(match, region.split((_SLAB, *region.shape[1:]))))
    return replace(registered, target=replace(target, array=array))


def _gain_and_offset(registered: Registered) -> tuple[Volume, Volume]:
    """Each voxel of the target counts once for every atlas that reaches it, so both sides cover the same anatomy."""
    region, grid = registered.region, registered.target.grid.cropped(registered.region)
    step = as_index(np.maximum(_SAMPLE_MM / grid.spacing_mm, 1))
    points, sampled = grid.coarsened(step), tuple(slice(None, None, along) for along in step)
    count, total, squares = sums = np.zeros((3, *points.shape))
    for atlas in registered.atlases:
        image = atlas.image.view(region)[sampled]
        values = normalise(image)
        sums += image != NO_SCAN, values, values * values

    def windowed(array: np.ndarray) -> np.ndarray:
        """A rim of zeros keeps the outermost voxels from being repeated."""
        return gaussian(np.pad(array, 1), WINDOW_MM / points.spacing_mm)[1:-1, 1:-1, 1:-1]

    own = normalise(registered.target.array[region.slices][sampled])
    weight = np.maximum(windowed(count), _LEAST_WEIGHT)
    mean, square, own_mean, own_square = (
        windowed(one) / weight for one in (total, squares, count * own, count * own**2)
    )
    gain = np.sqrt((square - mean**2 + _LEAST_VARIANCE) / (own_square - own_mean**2 + _LEAST_VARIANCE))
    return Volume(gain, points), Volume(mean - gain * own_mean, points)
