"""How wrong a structure is likely to be, and where."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from atlasfusion.atlas import Registered
from atlasfusion.box import Box, Index, as_index
from atlasfusion.grid import Grid
from atlasfusion.measure.compare import dice
from atlasfusion.measure.votes import Votes, share_in
from atlasfusion.segmentation import Segment

_POINT_BLUR_MM = 4.0


def doubt_of(segment: Segment, registered: Registered) -> float:
    drawn = [atlas.labels.by_name.get(segment.name) for atlas in registered.atlases]
    overlaps = [dice(segment, other) or 0.0 for other in drawn if other is not None]
    return 1 - float(np.mean(overlaps)) if overlaps else 1.0


def most_doubtful_voxel(segment: Segment, votes: Votes, grid: Grid) -> Index | None:
    """Return where the votes against the contour gather, on the axial slice that has most; None without any votes."""
    box = Box.around([segment.box, votes.box])
    share, mask = share_in(votes, box), segment.mask_in(box)
    against = np.abs(share - mask)
    # Squared, so that a wide spread of stray votes counts for less than a real dispute.
    weights = against**2 if against.any() else share
    if not weights.any():
        return None
    k = weights.sum(axis=(1, 2)).argmax()
    gathered = ndimage.gaussian_filter(weights[k], _POINT_BLUR_MM / grid.spacing_mm[1:], mode="constant")
    return as_index(np.add(box.start, (k, *np.unravel_index(gathered.argmax(), gathered.shape))))
