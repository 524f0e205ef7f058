"""How contiguous a structure is. Voxels are neighbours if they share a face."""

import numpy as np
from scipy import ndimage


def count_pieces(mask: np.ndarray) -> int:
    return int(ndimage.label(mask)[1]) if mask.size else 0


def count_holes(mask: np.ndarray) -> int:
    """Return the number of cavities that the mask encloses in three dimensions."""
    return count_pieces(np.pad(~mask, 1, constant_values=True)) - 1
