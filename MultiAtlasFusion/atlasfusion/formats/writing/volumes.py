"""Writing scans and labelmaps through ITK, and checking that all of each file was written."""

import errno
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from atlasfusion.core.grid import Grid
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats import itk
from atlasfusion.formats.atomic import new_file
from atlasfusion.formats.checks import is_sheared
from atlasfusion.formats.checksums import ends_with_checksum_of, unpacked_size_and_crc
from atlasfusion.formats.filenames import split_ending
from atlasfusion.formats.text_headers import read_text_header
from atlasfusion.formats.volumes import to_sitk

WRITTEN_ENDINGS = (".nrrd", ".nii.gz", ".nii", ".mha")
_NIFTI_HEADER_BYTES = 352


def write_volume(volume: Volume, path: Path | str, *, compress: bool = True) -> None:
    """Write a scan in the format of the path's ending, replacing any file there. For paths that we name ourselves."""
    path = Path(path)
    check_holds_grid(path, volume.grid)
    image = to_sitk(volume)
    if volume.modality:
        image.SetMetaData(itk.MODALITY_KEY, volume.modality)
    with new_file(path) as temporary:
        write_image(image, temporary, compress=compress)


def write_image(image: sitk.Image, path: Path, *, compress: bool) -> None:
    """Write an image. Not atomic by itself.

    Raises:
        OSError: The file is not whole. When the disk fills up, ITK leaves it cut off and often says nothing.
    """
    stem, ending = split_ending(path)
    # ITK knows endings in lower case only.
    written = path.with_name(stem + ending)
    itk.write_image(image, written, compress=compress)
    if not _is_whole(written, sitk.GetArrayViewFromImage(image), compress=compress):
        raise OSError(errno.ENOSPC, f"{path.name} was cut short while it was written. Check that the disk has room")
    if written.name != path.name:
        written.replace(path)


def check_holds_grid(path: Path, grid: Grid) -> None:
    """Refuse a file format that we do not write, or that would move the voxels."""
    if not path.name.lower().endswith(WRITTEN_ENDINGS):
        raise InputError(f"{path} has an ending that cannot be written. Use one of {', '.join(WRITTEN_ENDINGS)}.")
    if split_ending(path)[1].startswith(".nii") and is_sheared(grid):
        raise InputError(
            f"{path} cannot hold this scan's grid: the gantry was tilted, and NIfTI would lose the tilt. "
            "Use .seg.nrrd, .nrrd, .mha or .dcm."
        )


def _is_whole(path: Path, voxels: np.ndarray, *, compress: bool) -> bool:
    """A compressed file must pass its checksum, and any other must have its full length."""
    ending, size = split_ending(path)[1], path.stat().st_size
    if ending == ".nii.gz":
        size, _ = unpacked_size_and_crc(path) or (0, 0)
    if ending.startswith(".nii"):
        return size == _NIFTI_HEADER_BYTES + voxels.nbytes
    return ends_with_checksum_of(path, voxels) if compress else size == read_text_header(path).offset + voxels.nbytes
