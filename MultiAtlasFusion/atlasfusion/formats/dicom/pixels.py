"""How a file's pixels are stored, and what they mean."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileDataset, dcmread, uid

from atlasfusion.formats.checks import MOST_VOXELS
from atlasfusion.formats.dicom.attributes import number_of, numbers_of, parsing, unsigned_of
from atlasfusion.formats.dicom.decoders import decoder_for

_LAYOUT = ("Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation")
_INT16 = np.iinfo(np.int16)
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0"
_SYNTAX_OF_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


@dataclass(frozen=True)
class Pixels:
    """`offset` is where the pixel data start in the file, and `rescale` is the slope and the intercept.

    `padding` is the lowest and the highest stored value that marks a pixel outside the field of view.
    """

    shape: tuple[int, int]
    frames: int
    bits_allocated: int
    bits_stored: int
    signed: bool
    syntax: uid.UID
    offset: int
    rescale: tuple[float, float]
    padding: tuple[int, int] | None


def describe_pixels(dataset: FileDataset, offset: int, length: int) -> Pixels:
    """Return how the `length` bytes at `offset` are stored; raise ValueError if they cannot be what the file claims."""
    rows, columns, bits, stored, signed = (unsigned_of(dataset, keyword) or 0 for keyword in _LAYOUT)
    shape, stored = (rows, columns), stored or bits
    frames = int(number_of(dataset, "NumberOfFrames") or 1)
    syntax, count = transfer_syntax(dataset), frames * shape[0] * shape[1]
    claim = f"{shape[1]} x {shape[0]}{f' x {frames}' * (frames > 1)} pixels"
    if syntax in _SYNTAX_OF_ENCODING.values() and length < count * bits // 8:
        raise ValueError(f"it holds less than the {claim} that it claims")
    if bits not in (8, 16, 32) or not 0 < stored <= bits or not 0 < count <= MOST_VOXELS:
        raise ValueError(f"it claims {claim} of {stored} in {bits} bits")
    padding = _padding(dataset, stored, bool(signed))
    return Pixels(shape, frames, bits, stored, bool(signed), syntax, offset, rescaling(dataset), padding)


def transfer_syntax(dataset: FileDataset) -> uid.UID:
    """Return the stated transfer syntax or, for a file with no meta header, the one that pydicom found."""
    implicit, little = dataset.original_encoding
    stated = dataset.file_meta.get("TransferSyntaxUID")
    if stated and not isinstance(stated, uid.UID):
        raise ValueError("its transfer syntax is no UID")
    return stated or _SYNTAX_OF_ENCODING[bool(implicit), bool(little)]


def rescaling(dataset: Dataset) -> tuple[float, float]:
    slope, intercept = numbers_of(dataset, "RescaleSlope"), numbers_of(dataset, "RescaleIntercept")
    return float(slope[:1].sum()) or 1.0, float(intercept[:1].sum())


def stored_values(path: Path, pixels: Pixels) -> np.ndarray:
    """Return the `(frame, row, column)` values of a file, without parsing its header again."""
    decoder, shape = decoder_for(pixels.syntax, path), (pixels.frames, *pixels.shape)
    with parsing(path), path.open("rb") as stream:
        stream.seek(pixels.offset)
        source = dcmread(path, force=True).PixelData if pixels.syntax.is_deflated else stream.read()
        if not pixels.syntax.is_encapsulated:
            source = memoryview(source)[: math.prod(shape) * pixels.bits_allocated // 8]
        elif source.rfind(_END_OF_FRAGMENTS) < 0:
            # Some decoders make up the rest of an image that ends early.
            raise ValueError("it ends within its pixels")
        options: dict[str, Any] = {
            "rows": pixels.shape[0],
            "columns": pixels.shape[1],
            "number_of_frames": pixels.frames,
            "samples_per_pixel": 1,
            "photometric_interpretation": "MONOCHROME2",
            "bits_allocated": pixels.bits_allocated,
            "bits_stored": pixels.bits_stored,
            "pixel_representation": int(pixels.signed),
            "pixel_keyword": "PixelData",
        }
        values, _ = decoder.as_array(source, raw=True, **options)
        return values.reshape(shape)


def real_values(stored: np.ndarray, pixels: Pixels, background: int) -> np.ndarray:
    """Return one slice rescaled: int16 where it fits, else float32. Padding brighter than `background` becomes that."""
    slope, intercept = pixels.rescale
    if pixels.padding and max(value * slope + intercept for value in pixels.padding) > background:
        padded = _padded(stored, *pixels.padding)
        values = _rescaled(np.where(padded, stored.min(), stored), slope, intercept)
        values[padded] = background
        return values
    return _rescaled(stored, slope, intercept)


def _rescaled(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    whole = slope == 1 and intercept.is_integer() and abs(intercept) <= _INT16.max
    if whole and _INT16.min - intercept <= stored.min() and stored.max() <= _INT16.max - intercept:
        # The sum fits, so any wrapping on the way cancels out.
        return stored.astype(np.int16, copy=False) + np.int16(intercept)
    return (stored * slope + intercept).astype(np.float32)


def _padded(stored: np.ndarray, low: int, high: int) -> np.ndarray:
    """Return where a slice is padding. Some scanners state a value that tissue has too, such as 0."""
    padded = (stored >= low) & (stored <= high)
    if stored.max() <= high:
        return padded
    from_left, from_right = (np.logical_and.accumulate(padded[:, ::step], axis=1) for step in (1, -1))
    return from_left | from_right[:, ::-1]


def _padding(dataset: FileDataset, bits: int, signed: bool) -> tuple[int, int] | None:
    """Read the padding values as the pixels are read, since their own VR is often the wrong one of US and SS."""
    values = []
    for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
        if (value := unsigned_of(dataset, keyword)) is None:
            break
        value %= 2**bits
        values.append(value - 2**bits if signed and value >= 2 ** (bits - 1) else value)
    return (min(values), max(values)) if values else None
