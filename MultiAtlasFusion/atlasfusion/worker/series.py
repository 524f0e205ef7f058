"""The DICOM series that contours are exported on."""

from __future__ import annotations

from itertools import product

import numpy as np
from scipy import ndimage

from atlasfusion.errors import InputError
from atlasfusion.volume import Volume

# A scan that has moved by over half of this matches its series better after one such step.
STEP_MM = 1.0
SAMPLES_PER_OCTANT = 4000


def check_in_place(image: Volume, series: Volume) -> None:
    """Refuse an image that does not lie where its series does.

    A volume in Slicer keeps its DICOM references when it is centred or a transform is hardened into it, and contours
    drawn on it would then be exported in the wrong place. One that was only cropped, filtered or resampled passes.
    """
    steps_mm = STEP_MM * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    random = np.random.default_rng(0)
    edges = np.linspace((0, 0, 0), image.grid.shape, 3)
    # Octant by octant, since a turn about the middle moves nothing on average.
    for octant in product((0, 1), repeat=3):
        first, last = edges[octant, range(3)], edges[np.add(octant, 1), range(3)]
        indices = random.uniform(first, last, (SAMPLES_PER_OCTANT, 3)).astype(int)
        values, points_mm = image.array[tuple(indices.T)], image.grid.to_mm(indices)
        here, *nearby = (np.nanmean(np.abs(_sampled(series, points_mm + step) - values)) for step in steps_mm)
        outside = not (series.grid.box_around(points_mm).grown(1) & series.grid.box).voxels
        if outside or min(nearby) < here:
            raise InputError(
                "The scan no longer lies where its DICOM series does, so the contours would be exported in the wrong "
                "place. It was moved, centred or warped after loading. Load the series again, and contour that."
            )


def _sampled(volume: Volume, points_mm: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(volume.array, volume.grid.to_index(points_mm).T, float, order=1, mode="nearest")
