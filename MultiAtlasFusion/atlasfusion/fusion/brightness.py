"""Gives a scan that is no CT the brightness and contrast of its atlases.

Its own percentiles set its scale only roughly: they move with the field of view, with shading and with disease. A patch
search would then shift every border towards the tissue that looks as the atlases' does.
"""

from dataclasses import replace

import numpy as np

from atlasfusion.core.atlas import NO_SCAN, Registered
from atlasfusion.core.box import as_index
from atlasfusion.core.intensity import denormalise, normalise
from atlasfusion.core.volume import Volume
from atlasfusion.kernels.filters import gaussian
from atlasfusion.kernels.interpolation import resample

# The sigma of the window is wider than any difference in anatomy that registration leaves, and narrower than shading.
WINDOW_MM = 30.0
_SAMPLE_MM = 2.0
# In normalised intensity, squared. Where either side is flatter than this, the contrast is left as it is.
_LEAST_VARIANCE = 1e-3
# Avoids 0/0 where no atlas reaches.
_LEAST_WEIGHT = 1e-12


def with_matched_brightness(registered: Registered) -> Registered:
    """Return the same, with the target's local mean and variance made those of the warped atlases together."""
    region, target = registered.region, registered.target
    if registered.hounsfield or not region.voxels:
        return registered
    grid = target.grid.cropped(region)
    step = as_index(np.maximum(_SAMPLE_MM / grid.spacing_mm, 1))
    sampled = tuple(slice(None, None, along) for along in step)
    own = normalise(target.array[region.slices])

    count, total, squares = sums = np.zeros((3, *own[sampled].shape))
    for atlas in registered.atlases:
        image = atlas.image.view(region)[sampled]
        values = normalise(image)
        sums += image != NO_SCAN, values, values * values
    points = grid.coarsened(step)

    def windowed(array: np.ndarray) -> np.ndarray:
        """A rim of zeros keeps the outermost voxels from being repeated."""
        return gaussian(np.pad(array, 1), WINDOW_MM / points.spacing_mm)[1:-1, 1:-1, 1:-1]

    weight = np.maximum(windowed(count), _LEAST_WEIGHT)
    mean, square, own_mean, own_square = (
        windowed(array) / weight for array in (total, squares, count * own[sampled], count * own[sampled] ** 2)
    )
    gain = np.sqrt((square - mean**2 + _LEAST_VARIANCE) / (own_square - own_mean**2 + _LEAST_VARIANCE))
    own *= resample(Volume(gain, points), grid)[0]
    own += resample(Volume(mean - gain * own_mean, points), grid)[0]

    array = target.array.copy()
    array[region.slices] = denormalise(own)
    return replace(registered, target=replace(target, array=array))
