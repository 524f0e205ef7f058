"""What the corrector sees at each voxel near a structure's border. Nothing here is particular to any structure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from atlasfusion.atlas import NO_SCAN
from atlasfusion.fusion.appearance import Appearance, log_odds
from atlasfusion.fusion.layers import Layer
from atlasfusion.fusion.votes import Share, Votes
from atlasfusion.intensity import tone
from atlasfusion.library.names import side_of

FEATURE_COUNT = 18
_MARGIN_MM = 6.0
_FINE_MM, _COARSE_MM = 2.0, 5.0
# A voxel is open to correction if the share around it lies between these.
_OPEN_SHARES = (0.015, 0.995)
_TINY = np.float32(1e-6)


@dataclass(frozen=True, eq=False)
class Features:
    """`values` has a row for each of the flat indices `at` into `share`. Its first column is the share's log-odds."""

    share: Share
    at: np.ndarray
    values: np.ndarray


def describe(layer: Layer, votes: Votes, index: int) -> Features:
    """Return the features of a structure that has votes. Those of a right-sided one are mirrored to the left."""
    seen = Appearance(layer, votes.shares[index], _MARGIN_MM)
    share, image, blurred = seen.share, seen.tone, seen.blurred
    fine, coarse = blurred(share, _FINE_MM), blurred(share, _COARSE_MM)
    at = np.flatnonzero((fine > _OPEN_SHARES[0]) & (fine < _OPEN_SHARES[1]))
    upwards, backwards, leftwards = (slope.take(at) for slope in np.gradient(coarse, *layer.grid.spacing_mm.tolist()))
    core = share * share
    mean = np.average(image, weights=core + _TINY**2)
    deviation = np.sqrt(np.average((image - mean) ** 2, weights=core + _TINY**2)) + 0.01
    local_mean = blurred(core * image, _COARSE_MM).take(at) / (blurred(core, _COARSE_MM).take(at) + _TINY)
    near, here = blurred(image, _FINE_MM).take(at), image.take(at)
    unlike = _unlike_atlases(layer, seen)
    slice_area = share.sum(axis=(1, 2))
    slices = at // share[0].size
    columns = [
        *(log_odds(each.take(at)) for each in (share, fine, coarse)),
        upwards,
        backwards,
        -leftwards if side_of(votes.structures[index].name) == "right" else leftwards,
        share.max(axis=(1, 2))[slices],
        (np.cumsum(slice_area) - slice_area / 2)[slices] / slice_area.sum(),
        votes.background(seen.box).take(at) + share.take(at),
        here,
        near,
        blurred(image, _COARSE_MM).take(at),
        np.sqrt(np.maximum(blurred(image * image, _FINE_MM).take(at) - near * near, 0)),
        np.clip((here - mean) / deviation, -6, 6),
        here - local_mean,
        seen.likelihood(at),
        unlike.take(at),
        blurred(unlike, _FINE_MM).take(at),
    ]
    return Features(Share(seen.box, share), at, np.stack(columns, axis=1, dtype=np.float32))


def _unlike_atlases(layer: Layer, seen: Appearance) -> np.ndarray:
    """Return the target's tone less the mean of the atlases' that reach there."""
    target = tone(np.ascontiguousarray(layer.target.array[seen.box.slices]))
    total, count = np.zeros_like(target), np.zeros_like(target)
    for atlas in layer.atlases:
        image = atlas.image.read(seen.box)
        total += tone(image)
        count += image != NO_SCAN
    return (target * count - total) / np.maximum(count, 1)
