"""NIfTI-1 and NIfTI-2 files.

ITK refuses a sheared sform, prefers a stale qform, reads NaN as 0 and checks no checksum, so it is not used here.
"""

import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from atlasfusion.core.box import as_index
from atlasfusion.core.grid import Grid
from atlasfusion.core.notes import Note, Notify
from atlasfusion.core.segmentation import Structure
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats import colors
from atlasfusion.formats.checks import (
    NO_POSITION,
    check_is_3d,
    check_size,
    checked_grid,
    is_sheared,
    spans_a_volume,
    unreadable,
)
from atlasfusion.formats.numbering import made_distinct

# For each size of header, where its fields lie and how they are packed (nifti1.h and nifti2.h).
_LAYOUTS = {
    348: {
        "dim": (40, "8h"), "datatype": (70, "h"), "pixdim": (76, "8f"), "vox_offset": (108, "f"), "scl": (112, "2f"),
        "units": (123, "B"), "codes": (252, "2h"), "quatern": (256, "6f"), "srow": (280, "12f"), "magic": (344, "3s"),
    },
    540: {
        "magic": (4, "3s"), "datatype": (12, "h"), "dim": (16, "8q"), "pixdim": (104, "8d"), "vox_offset": (168, "q"),
        "scl": (176, "2d"), "codes": (344, "2i"), "quatern": (352, "6d"), "srow": (400, "12d"), "units": (500, "i"),
    },
}  # fmt: skip
_DTYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
# Complex and colour types.
_VALUES_A_VOXEL = {32: 2, 1792: 2, 128: 3, 2304: 4}
_MM_IN_UNIT = {1: 1000.0, 3: 0.001}
_LONGEST_EXTENSIONS_BYTES = 2**26
_CHUNK_BYTES = 2**22
# A quaternion in single precision moves the far corners by a few hundredths of a millimetre.
_SAME_FORM_MM = 0.5


@dataclass(frozen=True)
class _Header:
    byte_order: str
    fields: dict[str, tuple[Any, ...]]
    extensions: bytes


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_nifti(path: Path, note: Notify) -> Volume:
    with _opened(path) as stream:
        header = _read_header(stream)
        dimensions, *sizes = header.fields["dim"]
        (datatype,) = header.fields["datatype"]
        if not 0 < dimensions < 8 or min(sizes[:dimensions]) < 1:
            raise ValueError
        check_is_3d(
            sizes[: min(dimensions, 4)], math.prod(sizes[4:dimensions]) * _VALUES_A_VOXEL.get(datatype, 1), path
        )
        check_size(sizes[:3], path)
        array = np.empty(sizes[2::-1], header.byte_order + _DTYPES[datatype])
        data = array.reshape(-1).view(np.uint8).data
        for start in range(0, len(data), _CHUNK_BYTES):
            if stream.readinto(chunk := data[start : start + _CHUNK_BYTES]) < len(chunk):
                raise EOFError
        # At the end of its stream, gzip checks the checksum.
        while stream.read(_CHUNK_BYTES):
            pass
    with np.errstate(all="ignore"):
        affine = _affine(header, as_index(array.shape), note)
        return Volume(_scaled(array, *header.fields["scl"]), checked_grid(array.shape, affine, path))


def structures_in(path: Path) -> dict[int, Structure]:
    """Return the structures that a file's own Caret label table names, as TotalSegmentator and Workbench write it."""
    if not is_nifti(path):
        return {}
    with _opened(path) as stream:
        data = _read_header(stream).extensions
    start, end = data.find(b"<LabelTable"), data.find(b"</LabelTable>")
    if not 0 <= start < end:
        return {}
    try:
        # The table alone can declare no entity, so it cannot expand.
        labels = ElementTree.fromstring(data[start:end] + b"</LabelTable>").findall("Label")
        named = {int(label.attrib["Key"]): label for label in labels}
        structures = [_structure(value, label) for value, label in named.items() if value > 0]
    except (ElementTree.ParseError, KeyError, ValueError):
        raise InputError(f"The label table in the header of {path} is damaged. Export the file again.") from None
    return dict(zip((one.value for one in structures), made_distinct(structures), strict=True))


def _structure(value: int, label: ElementTree.Element) -> Structure:
    channels = [float(label.attrib[name]) for name in ("Red", "Green", "Blue") if name in label.attrib]
    return Structure(label.text or "", value, colors.from_fractions(*channels) if len(channels) == 3 else None)


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        try:
            yield gzip.GzipFile(fileobj=file) if packed else file
        except (EOFError, KeyError, ValueError, struct.error, zlib.error, gzip.BadGzipFile):
            raise unreadable(path) from None


def _read_header(stream: BufferedIOBase) -> _Header:
    """Read up to the first voxel."""
    data = stream.read(4)
    byte_order = "<" if int.from_bytes(data, "little") in _LAYOUTS else ">"
    (size,) = struct.unpack(byte_order + "i", data)
    layout = _LAYOUTS[size]
    data += stream.read(size)
    fields = {name: struct.unpack_from(byte_order + form, data, offset) for name, (offset, form) in layout.items()}
    (offset,), (magic,) = fields["vox_offset"], fields["magic"]
    if magic not in (b"n+1", b"n+2") or not 0 <= offset <= _LONGEST_EXTENSIONS_BYTES:
        raise ValueError
    return _Header(byte_order, fields, stream.read(max(int(offset) - len(data), 0)))


def _scaled(array: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    intercept = intercept if math.isfinite(intercept) else 0
    if not math.isfinite(slope) or slope == 0 or (slope, intercept) == (1, 0):
        return array
    scaled = np.empty(array.shape, np.float64 if array.dtype == np.float64 else np.float32)
    for k, plane in enumerate(array):
        scaled[k] = plane * np.float64(slope) + intercept
    return scaled


def _affine(header: _Header, shape: tuple[int, int, int], note: Notify) -> np.ndarray:
    """Return the affine from `(k, j, i)` to LPS millimetres: the sform if there is one, as in nibabel."""
    fields = header.fields
    qform_code, sform_code = fields["codes"]
    unit_mm = _MM_IN_UNIT.get(fields["units"][0] & 7, 1.0)
    spacing = np.array([abs(size) or 1.0 for size in fields["pixdim"][1:4]])

    def in_lps(ras: np.ndarray) -> np.ndarray:
        return np.vstack([ras[:, [2, 1, 0, 3]] * [[-unit_mm], [-unit_mm], [unit_mm]], (0, 0, 0, 1)])

    sform = in_lps(np.reshape(fields["srow"], (3, 4)))
    qform = in_lps(_qform(fields["quatern"], spacing * (1, 1, -1 if fields["pixdim"][0] < 0 else 1)))
    if sform_code > 0 and (spans_a_volume(sform) or qform_code <= 0):
        if qform_code > 0 and spans_a_volume(qform) and spans_a_volume(sform):
            _compare_forms(Grid(shape, sform), Grid(shape, qform), note)
        return sform
    if qform_code > 0:
        if sform_code > 0:
            note(Note("The NIfTI file's sform is not usable, so its qform was used."))
        return qform
    note(NO_POSITION)
    return Grid.axis_aligned(shape, spacing[::-1] * unit_mm).affine


def _qform(quatern: tuple[float, ...], spacing: np.ndarray) -> np.ndarray:
    vector = np.array(quatern[:3])
    rest = 1 - vector @ vector
    # Within rounding, this is a half turn.
    a, (b, c, d) = (0.0, vector / np.linalg.norm(vector)) if rest < 1e-7 else (np.sqrt(rest), vector)
    rotation = [
        [a * a + b * b - c * c - d * d, 2 * (b * c - a * d), 2 * (b * d + a * c)],
        [2 * (b * c + a * d), a * a + c * c - b * b - d * d, 2 * (c * d - a * b)],
        [2 * (b * d - a * c), 2 * (c * d + a * b), a * a + d * d - b * b - c * c],
    ]
    return np.column_stack([rotation * spacing, quatern[3:]])


def _compare_forms(sform: Grid, qform: Grid, note: Notify) -> None:
    # A qform cannot hold shear, so then it can agree only at the origin.
    apart = (sform.affine - qform.affine)[None, :3, 3] if is_sheared(sform) else sform.corners_mm() - qform.corners_mm()
    apart_mm = np.linalg.norm(apart, axis=1).max()
    if np.linalg.det(sform.affine) * np.linalg.det(qform.affine) < 0:
        difference = "one is the mirror image of the other, so left and right may be swapped"
    elif apart_mm > _SAME_FORM_MM:
        difference = f"they are up to {apart_mm:.1f} mm apart"
    else:
        return
    note(
        Note(f"The NIfTI file's sform and qform differ: {difference}. The sform was used; some programs use the qform.")
    )
