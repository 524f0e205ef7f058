"""Image files, through SimpleITK."""

import locale
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from atlasfusion.box import as_index
from atlasfusion.errors import InputError
from atlasfusion.grid import Grid

# Six times a 512 x 512 x 600 scan.
MOST_VOXELS = 1_000_000_000
# The cosine between axes beyond which a grid counts as sheared: 0.05 mm over 500 mm.
_SHEAR = 1e-4


def check_size(sizes: Sequence[int], what: object) -> None:
    """Refuse an image past the size limit, before any of it is read."""
    if math.prod(sizes) > MOST_VOXELS:
        raise InputError(
            f"{what} claims {' x '.join(map(str, sizes))} voxels, and the limit is {MOST_VOXELS:,}. "
            "If the header is right, crop the image or make it coarser."
        )


def open_image(path: Path) -> sitk.ImageFileReader:
    """Return a reader that has read the file's header, and no more."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    reader = sitk.ImageFileReader()
    reader.SetFileName(_file_name(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise _unreadable(path, error) from None
    check_size(reader.GetSize(), path)
    return reader


def read_image(reader: sitk.ImageFileReader) -> sitk.Image:
    path = Path(reader.GetFileName())
    try:
        return reader.Execute()
    except RuntimeError as error:
        raise _unreadable(path, error) from None


def write_image(image: sitk.Image, path: Path, *, compress: bool) -> None:
    try:
        # Higher levels take several times as long, and save a tenth.
        sitk.WriteImage(image, _file_name(path), useCompression=compress, compressionLevel=2)
    except RuntimeError as error:
        raise OSError(f"{path.name}: {_last_line(error)}") from None


def array_of(image: sitk.Image) -> np.ndarray:
    """Return the image's voxels, read-only, without copying them."""
    return np.asarray(_Voxels(image))


def grid_of(image: sitk.Image | sitk.ImageFileReader, what: object) -> Grid:
    """Return the grid of an image's first three axes."""
    axes = image.GetDimension()
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, 2::-1]
    affine[:3, 3] = image.GetOrigin()[:3]
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-9:
        raise InputError(f"{what} has no usable voxel size, position or direction. Export it again.")
    return Grid(as_index(image.GetSize()[2::-1]), affine)


def image_of(array: np.ndarray, grid: Grid) -> sitk.Image:
    """Return an image of `array`, whose fourth axis, if any, holds each voxel's components."""
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, isVector=array.ndim == 4)
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm)[:, ::-1].ravel().tolist())
    return image


def is_sheared(grid: Grid) -> bool:
    directions = grid.affine[:3, :3] / grid.spacing_mm
    return bool(np.abs(directions.T @ directions - np.eye(3)).max() > _SHEAR)


class _Voxels:
    """Keeps an image alive for as long as an array looks at its memory, which SimpleITK's own view does not."""

    def __init__(self, image: sitk.Image) -> None:
        self._image = image
        self._view = sitk.GetArrayViewFromImage(image)
        self.__array_interface__ = self._view.__array_interface__


def _file_name(path: Path) -> str:
    if sys.platform == "win32" and not str(path).isascii():
        # ITK hands UTF-8 names to the C library, which otherwise takes them for the ANSI code page.
        locale.setlocale(locale.LC_CTYPE, ".UTF8")
    return str(path)


def _unreadable(path: Path, error: RuntimeError) -> InputError:
    if "orthonormal" in str(error):
        return InputError(f"{path} has sheared axes, which cannot be read from NIfTI. Use its DICOM series, or NRRD.")
    return InputError(
        f"{path} cannot be read as an image: it is cut short, damaged or of another kind ({_last_line(error)}). "
        "Copy or export it again, as NRRD, NIfTI, MetaImage or DICOM."
    )


def _last_line(error: RuntimeError) -> str:
    return str(error).strip().splitlines()[-1].rpartition("): ")[2].removeprefix("sitk::ERROR: ")[:200]
