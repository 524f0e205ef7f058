"""Standard units: the one intensity scale that registration and fusion see."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.runtime.threads import map_threads

AIR_HU = -1000
# Well below fat. The outside of the body, airways and lungs lie under it.
AIR_BELOW_HU = -400
# The top of a CT's usual 12 bits. Metal beyond it would only ring when interpolated.
DENSEST_HU = 3071
MISSING_INTERCEPTS = (1000, 1024)
FEWEST_SLICES = 4
# From a crop around one small organ to a whole body. Beyond them, the header's units are wrong.
SMALLEST_SCAN_MM, LARGEST_SCAN_MM = 5, 2500
# Of a CT's solid voxels, 0.7 to 0.9 lie from fat to muscle, and 0.35 to 0.6 near muscle itself.
_SOFT_TISSUE_SHARE = 0.33
_MUSCLE_SHARE = 0.3
_MUSCLE_HU = 40
_SOME = 0.02
_SPREAD_PERCENTILES = (2, 98)
_SAMPLES = 100_000
# Slices converted at once, to bound the memory of temporary arrays.
_SLAB = 4

# Keeps fat apart from muscle, and flattens everything denser than bone, metal included.
CURVE_HU = (-900, -200, 150, 1000)
CURVE_LEVELS = (0.0, 0.3, 0.7, 1.0)
# Indexed by the bits of an int16, read as unsigned.
CURVE_TABLE = np.interp(np.arange(2**16, dtype=np.uint16).view(np.int16), CURVE_HU, CURVE_LEVELS).astype(np.float32)


def normalise(standard: np.ndarray) -> np.ndarray:
    """Return int16 standard units as float32 from 0 to 1, on which all differences are taken."""
    return CURVE_TABLE.take(standard.view(np.uint16))


def denormalise(normalised: np.ndarray) -> np.ndarray:
    """Return the standard units that `normalise` takes to these values, or to the nearest from 0 to 1."""
    return np.rint(np.interp(normalised, CURVE_LEVELS, CURVE_HU)).astype(np.int16)


def check_registrable(volume: Volume, what: str) -> None:
    """Refuse a scan that holds too little to register. `what` names it."""
    if min(volume.grid.shape) < FEWEST_SLICES:
        size = " x ".join(map(str, volume.grid.shape[::-1]))
        raise InputError(f"{what} has only {size} voxels. Use a 3D scan of at least {FEWEST_SLICES} slices.")
    if np.ptp(_samples(volume)) == 0:
        raise InputError(f"{what} is blank: its voxels have one value. Check that it is the scan, and is complete.")
    extent_mm = np.ptp(volume.grid.corners_mm(), axis=0).max()
    if not SMALLEST_SCAN_MM <= extent_mm <= LARGEST_SCAN_MM:
        raise InputError(
            f"{what} is {extent_mm:.4g} mm across; scans from {SMALLEST_SCAN_MM} to {LARGEST_SCAN_MM} mm can be used. "
            "Check that its voxel size is in millimetres."
        )


def missing_intercept(volume: Volume) -> int:
    """Return what must be taken from a CT that was stored with air at 0; 0 for any other scan."""
    return _air_level(_samples(volume), volume.modality) or 0


def standardise(volume: Volume) -> tuple[Volume, bool]:
    """Return the scan on its canonical grid as int16 standard units, and whether those are Hounsfield units.

    A scan is a CT by its stated modality, or else by its histogram. A CT keeps its HU, with padding and NaN made air,
    and a missing intercept restored. Any other scan is scaled so that `normalise` spreads its own range evenly.
    """
    volume = volume.reoriented(volume.grid.canonical())
    samples = _samples(volume)
    air = _air_level(samples, volume.modality)
    convert = _spread(volume, samples) if air is None else partial(_clean_hounsfield, offset=air)
    standard = np.empty(volume.grid.shape, np.int16)

    def fill(first: int) -> None:
        convert(volume.array[first : first + _SLAB], standard[first : first + _SLAB])

    list(map_threads(fill, range(0, len(standard), _SLAB)))
    return replace(volume, array=standard), air is not None


def _samples(volume: Volume) -> np.ndarray:
    volume = volume.reoriented(volume.grid.canonical())
    step = max(1, round((volume.array.size / _SAMPLES) ** (1 / 3)))
    samples = volume.array[::step, ::step, ::step].astype(np.float32)
    finite = samples[np.isfinite(samples)]
    return finite if finite.size else np.zeros(1, np.float32)


def _air_level(samples: np.ndarray, modality: str | None) -> int | None:
    """Return what was added to a CT's HU: 0, or a missing intercept. None if the scan is no CT."""
    if modality not in (None, "CT"):
        return None
    if np.mean(samples < -800) > _SOME and _share(samples[samples > AIR_BELOW_HU], -200, 150) > _SOFT_TISSUE_SHARE:
        return 0
    # Without its intercept, a CT shows by its two sharp peaks, air and muscle, with almost nothing between.
    solid = samples[samples > 500]
    two_peaks = np.mean(samples < 150) > 5 * _SOME and _share(solid, 500, 750) < 5 * _SOME
    soft = _share(solid, 800, 1175) > 2 * _SOFT_TISSUE_SHARE and _share(solid, 980, 1125) > _MUSCLE_SHARE
    if soft and (two_peaks or (modality == "CT" and np.mean(samples < -30) < _SOME)):
        muscle = np.median(solid[(solid > 970) & (solid < 1175)])
        return min(MISSING_INTERCEPTS, key=lambda intercept: abs(muscle - intercept - _MUSCLE_HU))
    return 0 if modality == "CT" or _is_airless_ct(samples) else None


def _is_airless_ct(samples: np.ndarray) -> bool:
    """In a crop, soft tissue makes a sharp peak just above water. That of an MRI that is centred on 0 is wide."""
    solid = samples[samples > AIR_BELOW_HU]
    peak = _share(solid, 0, 80) / max(_share(solid, 100, 180), 1e-3)
    beyond = np.mean(samples < -30) > _SOME / 20 or np.mean(samples > 400) > _SOME
    return bool(_share(solid, 10, 80) > _MUSCLE_SHARE and peak > 4 and _share(solid, -40, 0) < 0.15 and beyond)


def _share(values: np.ndarray, low: float, high: float) -> float:
    return np.count_nonzero((values > low) & (values < high)) / max(values.size, 1)


def _clean_hounsfield(values: np.ndarray, standard: np.ndarray, offset: int) -> None:
    if values.dtype != np.int16:
        values = np.rint(np.nan_to_num(values.astype(np.float32), nan=AIR_HU + offset))
    np.clip(values, AIR_HU + offset, DENSEST_HU + offset, out=standard, casting="unsafe")
    if offset:
        standard -= offset


def _spread(volume: Volume, samples: np.ndarray) -> Callable[[np.ndarray, np.ndarray], None]:
    # Empty background would make the scale depend on the field of view.
    darkest = samples.min()
    signal = samples[samples > darkest]
    low, high = np.percentile(signal, _SPREAD_PERCENTILES) if signal.size else (darkest, darkest + 1)
    if low == high:
        low = darkest

    def spread(values: np.ndarray) -> np.ndarray:
        level = (np.nan_to_num(values.astype(np.float32), nan=low) - low) / (high - low)
        return denormalise(0.1 + 0.8 * level)

    if volume.array.dtype not in (np.uint8, np.uint16, np.int16):
        return lambda values, standard: np.copyto(standard, spread(values))
    bits = f"u{volume.array.itemsize}"
    table = spread(np.arange(256**volume.array.itemsize, dtype=bits).view(volume.array.dtype))
    return lambda values, standard: np.copyto(standard, table.take(values.view(bits)))
