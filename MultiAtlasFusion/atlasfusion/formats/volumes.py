"""Scans, from and to files and SimpleITK."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from atlasfusion.core.grid import Grid
from atlasfusion.core.notes import Notify, ignore
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats import itk, nifti
from atlasfusion.formats.checks import check_is_3d
from atlasfusion.formats.filenames import is_volume_file, split_ending, visible_entries

_ARCHIVE_ENDINGS = (".zip", ".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz")


def read_volume(
    path: Path | str, *, series: str | None = None, contoured_by: Path | None = None, note: Notify = ignore
) -> Volume:
    """Read a scan.

    Args:
        path: An image file, a folder that holds one called `image`, a DICOM folder or DICOMDIR, or one DICOM slice.
        series: The number, description or UID of the series, if a DICOM folder holds several.
        contoured_by: Labels. If they are DICOM, the series that they refer to is read.
        note: Told of gaps, of files that were passed over, and of geometry that the file leaves in doubt.

    Raises:
        InputError: The scan is missing, damaged, ambiguous, too large, or not a 3D grey-level image.
    """
    path = Path(path)
    check_is_unpacked(path)
    if path.is_dir() and series is None:
        path = image_file_in(path) or path
    if path.is_file() and is_volume_file(path):
        return _read_image_file(path, note)

    from atlasfusion.formats.dicom.folders import find_series  # pydicom is slow to import.

    is_dicom = contoured_by is not None and not is_volume_file(contoured_by)
    return find_series(path, series, contoured_by if is_dicom else None, note).read(note)


def read_dicom_files(files: Iterable[Path | str], *, note: Notify = ignore) -> Volume:
    """Read the slices of one series, given in any order."""
    from atlasfusion.formats.dicom.series import Series

    return Series.from_files(map(Path, files)).read(note)


def check_is_unpacked(path: Path) -> None:
    """Refuse a path that does not exist, or that is an archive."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_file() and not is_volume_file(path) and path.suffix.lower() in _ARCHIVE_ENDINGS:
        raise InputError(f"{path} is a compressed archive. Unpack it, and give the folder or file that comes out.")


def image_file_in(folder: Path) -> Path | None:
    """Return the file called `image` in an atlas's folder, whatever its format."""
    files = [file for file in visible_entries(folder) if is_volume_file(file)]
    found = [file for file in files if split_ending(file)[0].lower() == "image"]
    if len(found) > 1:
        raise InputError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def from_sitk(image: sitk.Image, *, what: object = "The image") -> Volume:
    """Return a SimpleITK image as a volume whose array is read-only. `what` names it in errors."""
    check_is_3d(image.GetSize(), itk.values_a_voxel(image), what)
    # The new image shares the voxels, and keeps them as they are if the caller changes the original.
    return _volume(sitk.Image(image), itk.grid_of(image, what))


def to_sitk(volume: Volume) -> sitk.Image:
    """Return a copy of a volume as a SimpleITK image. Booleans become 0 and 1."""
    array, grid = volume.array, volume.grid
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array)
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm)[:, ::-1].ravel().tolist())
    return image


def _read_image_file(path: Path, note: Notify) -> Volume:
    if nifti.is_nifti(path):
        return nifti.read_nifti(path, note)
    reader = itk.open_image(path)
    check_is_3d(reader.GetSize(), itk.values_a_voxel(reader), path)
    image = itk.read_image(reader)
    return _volume(image, itk.grid_of_file(image, path, note))


def _volume(image: sitk.Image, grid: Grid) -> Volume:
    return Volume(itk.array_of(image).reshape(grid.shape), grid, modality=itk.modality_of(image))
