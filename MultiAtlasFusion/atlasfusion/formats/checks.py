"""What an image must be, whatever its format, and what is said of one that does not tell where it lies."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from atlasfusion.core.box import as_index
from atlasfusion.core.grid import Grid
from atlasfusion.core.notes import Note
from atlasfusion.errors import InputError

# Six times a 512 x 512 x 600 scan.
MOST_VOXELS = 1_000_000_000
# 25 layers of a 512 x 512 x 600 scan.
MOST_LAYERED_VOXELS = 4_000_000_000
_FURTHEST_MM = 1e9
_SMALLEST_VOXEL_MM3 = 1e-9
# The cosine between axes beyond which a grid counts as sheared. To square it up moves a voxel 0.25 mm in 500 mm.
_SHEAR = 1e-3

NO_POSITION = Note(
    "The file states no position or orientation, so it does not say which side is left. Its axes were taken to run to "
    "the patient's left, back and head. Check the sides."
)
NO_ORIENTATION = Note(
    "The file's coordinates are not named after the patient's directions, so it does not say which side is left. "
    "They were taken as DICOM's: left, back and head. Check the sides."
)


def check_size(sizes: Sequence[int], what: object, limit: int = MOST_VOXELS) -> None:
    """Refuse an image past the size limit, before any of it is read."""
    if math.prod(sizes) > limit:
        raise InputError(
            f"{what} claims {' x '.join(map(str, sizes))} voxels, and the limit is {limit:,}. "
            "If the header is right, crop the image or make it coarser."
        )


def check_is_3d(sizes: Sequence[int], values: int, what: object) -> None:
    """Refuse 2D, 4D and colour images. `values` is how many each voxel has."""
    if len(sizes) < 3:
        raise InputError(f"{what} is a 2D image. Use a 3D scan.")
    if max(sizes[3:], default=1) > 1:
        raise InputError(
            f"{what} is a 4D image ({' x '.join(map(str, sizes))}). Save one of its volumes, and use that."
        )
    if values > 1:
        raise InputError(f"{what} has {values} values a voxel, as a colour or 4D image has. Use a grey-level 3D scan.")


def spans_a_volume(affine: np.ndarray) -> bool:
    return bool((np.abs(affine) < _FURTHEST_MM).all()) and abs(np.linalg.det(affine)) > _SMALLEST_VOXEL_MM3


def is_sheared(grid: Grid) -> bool:
    directions = grid.affine[:3, :3] / grid.spacing_mm
    return bool(np.abs(directions.T @ directions - np.eye(3)).max() > _SHEAR)


def checked_grid(shape: Sequence[int], affine: np.ndarray, what: object) -> Grid:
    if not spans_a_volume(affine):
        raise InputError(f"{what} has no usable voxel size, position or direction. Export it again.")
    return Grid(as_index(shape), affine)


def unreadable(path: Path) -> InputError:
    return InputError(
        f"{path} cannot be read as an image: it is cut short, damaged or of another kind. "
        "Copy or export it again, as NRRD, NIfTI, MetaImage or DICOM."
    )
