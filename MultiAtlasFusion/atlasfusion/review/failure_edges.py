"""Whether the contours as a whole lie off the scan's edges, as they do when every atlas's labels are shifted.

The atlases then agree with each other and fit the scan, so nothing else shows it.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from atlasfusion.core.atlas import NO_SCAN, Registered
from atlasfusion.core.box import Box
from atlasfusion.core.intensity import normalise
from atlasfusion.core.segmentation import Segmentation

# Contours that follow edges have an edge fit of 0.6 or more, and misplaced ones less. So do those of structures that
# have no visible edges, but no shift makes those fit much better.
LEAST_EDGE_FIT, MOST_GAIN = 0.6, 0.16
# The atlases' own labels and scans are free of registration's error, and a few together leave little to chance.
_ATLASES_TRIED = 4
# A few structures without edges can be shifted onto some by chance.
FEWEST_STRUCTURES = 5
# The scan is thinned to about this many steps along the contours' longest side, and shifts of so many steps are tried.
_STEPS_ACROSS, _REACH_STEPS = 40, 4
# About a CT's noise in normalised intensity, so that flat regions give a fit of 0.
_NOISE_FLOOR = 0.005
_SAMPLES, _FEWEST_SAMPLES = 1500, 10


def lie_off_edges(contours: Segmentation, registered: Registered) -> bool:
    """Return whether the contours follow no edges, yet they and the atlases' labels do when moved by one shift."""
    if not contours.box.voxels:
        return False
    spacing_mm, region = contours.grid.spacing_mm, registered.region
    step_mm = max(spacing_mm.max(), (spacing_mm * contours.box.shape).max() / _STEPS_ACROSS)
    steps = np.rint(step_mm / spacing_mm).astype(int)
    thinning = tuple(slice(None, None, step) for step in steps)
    scan = registered.target.array[region.slices][thinning]
    unshifted = _edge_fits(contours, scan, region, steps, 0)
    if len(unshifted) < FEWEST_STRUCTURES or np.mean(unshifted) >= LEAST_EDGE_FIT:
        return False
    fits = _edge_fits(contours, scan, region, steps, _REACH_STEPS)
    originals = (atlas for atlas in registered.atlases if not atlas.fit.mirrored)
    for atlas in sorted(originals, key=lambda atlas: -atlas.fit.quality)[:_ATLASES_TRIED]:
        image = atlas.image.view(region)[thinning]
        labels = atlas.labels.only(contours.by_name)
        fits += _edge_fits(labels, np.where(image == NO_SCAN, scan, image), region, steps, _REACH_STEPS)
    mean = np.mean(fits, axis=0)
    return bool(mean.max() - mean[(_REACH_STEPS,) * 3] > MOST_GAIN)


def _edge_fits(contours: Segmentation, scan: np.ndarray, box: Box, steps: np.ndarray, reach: int) -> list[np.ndarray]:
    """Return, for each structure that is large enough, its edge fit under every shift of up to `reach` steps.

    `scan` holds the voxels of `box` that are `steps` apart. The fit is the logarithm of how much more the scan changes
    across the border than inside it. The shifts form a cube, with no shift at its centre.
    """
    padded, width = np.pad(normalise(scan), reach + 1, mode="edge"), 2 * reach + 1
    changes = [sliding_window_view(np.abs(np.diff(padded, axis=axis)), (width,) * 3) for axis in range(3)]
    samples = max(_FEWEST_SAMPLES, _SAMPLES // (3 * len(contours.segments) or 1))

    def mean_change(pairs: list[np.ndarray], first: np.ndarray) -> np.ndarray:
        """`pairs` marks, for each axis, the voxels whose change to their next neighbour counts."""
        points = [np.argwhere(marked) + first for marked in pairs]
        every = 1 + sum(map(len, points)) // (3 * samples)
        values = np.concatenate([change[tuple(at[::every].T)] for change, at in zip(changes, points, strict=True)])
        return values.mean(axis=0) + _NOISE_FLOOR

    fits = []
    for segment in contours.segments:
        within_box = segment.box & box
        start = np.subtract(within_box.start, box.start)
        first = -(-start // steps)
        k, j, i = first * steps - start
        mask = np.pad(segment.mask_in(within_box)[k :: steps[0], j :: steps[1], i :: steps[2]], 1)
        following = [np.roll(mask, -1, axis) for axis in range(3)]
        across, within = [mask ^ one for one in following], [mask & one for one in following]
        if np.count_nonzero(within) >= _FEWEST_SAMPLES:
            fits.append(np.log(mean_change(across, first) / mean_change(within, first)))
    return fits
