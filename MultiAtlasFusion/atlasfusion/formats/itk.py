"""Images in SimpleITK, and the files that it reads: NRRD, MetaImage and GIPL."""

import math
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from atlasfusion.core.grid import Grid
from atlasfusion.core.notes import Notify
from atlasfusion.errors import InputError
from atlasfusion.formats.checks import NO_ORIENTATION, check_size, checked_grid, unreadable
from atlasfusion.formats.checksums import ends_with_checksum_of, unpacked_size_and_crc
from atlasfusion.formats.filenames import split_ending
from atlasfusion.formats.itk_paths import opening
from atlasfusion.formats.text_headers import read_text_header

# The key under which ITK keeps the DICOM attribute. NRRD and MetaImage headers hold it; NIfTI has no place for it.
MODALITY_KEY = "0008|0060"
# Teem, MetaImage and dcm2niix each have their own.
_MODALITY_KEYS = (MODALITY_KEY, "modality", "Modality", "DICOM_0008_0060_Modality")
_IMAGE_IO = {".n": "NrrdImageIO", ".m": "MetaImageIO", ".g": "GiplImageIO"}
_GIPL_HEADER_BYTES = 256
_LINE_END_BYTES = 2


def open_image(path: Path) -> sitk.ImageFileReader:
    """Return a reader that has read the file's header, and no more."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    # By its ending alone, so that a file of another kind is not read by another format's rules.
    reader.SetImageIO(_IMAGE_IO[split_ending(path)[1].removeprefix(".seg")[:2]])
    try:
        with opening(path):
            reader.ReadImageInformation()
    except RuntimeError:
        raise unreadable(path) from None
    check_size(reader.GetSize(), path)
    return reader


def read_image(reader: sitk.ImageFileReader) -> sitk.Image:
    """Return a file's voxels, after checking that they are all there and as they were written."""
    path = Path(reader.GetFileName())
    if _is_gipl(path) and not _gipl_is_whole(path, reader):
        raise unreadable(path)
    try:
        with opening(path):
            image = reader.Execute()
    except RuntimeError:
        raise unreadable(path) from None
    if not (_is_gipl(path) or _is_as_written(path, image)):
        raise unreadable(path)
    return image


def grid_of_file(image: sitk.Image, path: Path, note: Notify) -> Grid:
    """Return the grid of an image that was read from `path`, and tell `note` what the file leaves in doubt."""
    if _is_gipl(path):
        note(NO_ORIENTATION)
        return grid_of(image, path)
    header = read_text_header(path)
    if header.doubt:
        note(header.doubt)
    return grid_of(image, path, header.to_lps_mm)


def values_a_voxel(image: sitk.Image | sitk.ImageFileReader) -> int:
    return image.GetNumberOfComponentsPerPixel() if isinstance(image, sitk.Image) else image.GetNumberOfComponents()


def write_image(image: sitk.Image, path: Path, *, compress: bool) -> None:
    try:
        with opening(path):
            # Higher levels take several times as long, and save a tenth.
            sitk.WriteImage(image, str(path), useCompression=compress, compressionLevel=2)
    except RuntimeError as error:
        raise OSError(f"{path.name}: {str(error).strip().splitlines()[-1]}") from None


def array_of(image: sitk.Image) -> np.ndarray:
    """Return the image's voxels, read-only, without copying them."""
    return np.asarray(_Voxels(image))


def grid_of(image: sitk.Image | sitk.ImageFileReader, what: object, to_lps_mm: ArrayLike = 1.0) -> Grid:
    """Return the grid of an image's first three axes. `to_lps_mm` scales each of its three coordinates."""
    axes = image.GetDimension()
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, 2::-1]
    affine[:3, 3] = image.GetOrigin()[:3]
    affine[:3] *= np.reshape(to_lps_mm, (-1, 1))
    return checked_grid(image.GetSize()[2::-1], affine, what)


def modality_of(image: sitk.Image) -> str | None:
    """Return the modality that an image's header states, in DICOM's terms."""
    for key in filter(image.HasMetaDataKey, _MODALITY_KEYS):
        stated = image.GetMetaData(key).strip().upper().removeprefix("MET_MOD_")
        if stated not in ("", "UNKNOWN", "OTHER", "OT"):
            return "MR" if stated.endswith("MRI") else stated
    return None


class _Voxels:
    """Keeps an image alive for as long as an array looks at its memory, which SimpleITK's own view does not."""

    def __init__(self, image: sitk.Image) -> None:
        self._image = image
        self._view = sitk.GetArrayViewFromImage(image)
        self.__array_interface__ = self._view.__array_interface__ | {"data": (self._view.ctypes.data, True)}


def _is_gipl(path: Path) -> bool:
    return split_ending(path)[1].startswith(".gipl")


def _gipl_is_whole(path: Path, reader: sitk.ImageFileReader) -> bool:
    """ITK fills up a short GIPL file with zeros, and says nothing."""
    voxel_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    size = (unpacked_size_and_crc(path) or [0])[0] if path.suffix.lower() == ".gz" else path.stat().st_size
    return size >= _GIPL_HEADER_BYTES + math.prod(reader.GetSize()) * voxel_bytes


def _is_as_written(path: Path, image: sitk.Image) -> bool:
    header, voxels = read_text_header(path), array_of(image)
    if header.data_file is None:
        return True
    if not header.compressed:
        # A MetaImage header that has lost the word for it makes ITK take compressed data for voxels.
        return header.data_file.stat().st_size - header.offset <= voxels.nbytes + _LINE_END_BYTES
    if ends_with_checksum_of(header.data_file, voxels):
        return True
    size, crc = unpacked_size_and_crc(header.data_file, header.offset) or (0, 0)
    # ITK moves an axis of layers to the front, and swaps bytes into this machine's order.
    reordered = values_a_voxel(image) > 1
    return size == voxels.nbytes and (reordered or crc in (zlib.crc32(voxels.data), zlib.crc32(voxels.byteswap().data)))
