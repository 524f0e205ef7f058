"""What ITK passes over in the text headers of NRRD and MetaImage files: units, orientation, and where the data are."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from atlasfusion.core.notes import Note
from atlasfusion.errors import InputError
from atlasfusion.formats.checks import NO_ORIENTATION, NO_POSITION

_MM_IN_UNIT = {
    **dict.fromkeys(("", "?", "mm", "millimeter", "millimetre", "unknown", "pixel"), 1.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
    **dict.fromkeys(("um", "\u00b5m", "\u03bcm", "micron", "micrometer", "micrometre"), 0.001),
    **dict.fromkeys(("in", "inch", "inche"), 25.4),
}
# ITK turns the three anatomical spaces into LPS, but not their forms with time.
_FLIPS_OF_SPACE = {
    "ras": (1, 1, 1), "las": (1, 1, 1), "lps": (1, 1, 1), "rast": (-1, -1, 1), "last": (1, -1, 1), "lpst": (1, 1, 1),
}  # fmt: skip


@dataclass(frozen=True)
class TextHeader:
    """What a header adds to ITK's reading of it.

    Attributes:
        to_lps_mm: The factor for each of ITK's three coordinates.
        doubt: What the header leaves unknown about its place in the patient.
        data_file: The one file that holds the voxels; None if they are in several, or do not start at `offset`.
        offset: Where in it they start.
        compressed: Whether they are a gzip or zlib stream.
    """

    to_lps_mm: np.ndarray
    doubt: Note | None
    data_file: Path | None
    offset: int
    compressed: bool


def read_text_header(path: Path) -> TextHeader:
    """Read the header of an NRRD or MetaImage file that ITK has accepted."""
    with path.open("rb") as file:
        return _nrrd(file, path) if path.suffix.lower() in (".nrrd", ".nhdr") else _meta_image(file, path)


def _lines(file: BinaryIO) -> Iterator[str]:
    return (line.decode(errors="replace").strip() for line in iter(file.readline, b""))


def _nrrd(file: BinaryIO, path: Path) -> TextHeader:
    fields = {}
    for line in _lines(file):
        if not line:
            break
        # Names of fields may be written with or without their spaces. KEY:=VALUE lines are not fields.
        if field := re.match(r"([A-Za-z ]+): (.*)", line):
            fields[field[1].replace(" ", "").lower()] = field[2].strip()
    words = re.split(r"[- ]", fields.get("space", "").lower())
    space = "".join(word[:1] for word in words) if len(words) > 1 else words[0]
    doubt = NO_POSITION if "spacedirections" not in fields else None if space in _FLIPS_OF_SPACE else NO_ORIENTATION
    units = re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    # An axis that lists layers has no unit.
    units = [unit for unit in units if unit][:3] or [""]
    scale = [_mm_in(unit, path) for unit in (units if len(units) == 3 else units[:1] * 3)]
    skips = any(fields.get(name, "0") != "0" for name in ("byteskip", "lineskip"))
    data_file, offset = _data_place(path, fields.get("datafile"), file.tell())
    compressed = fields.get("encoding", "").lower() in ("gz", "gzip")
    to_lps_mm = np.multiply(scale, _FLIPS_OF_SPACE.get(space, 1))
    return TextHeader(to_lps_mm, doubt, None if skips or not compressed else data_file, offset, compressed)


def _meta_image(file: BinaryIO, path: Path) -> TextHeader:
    fields = {}
    for line in _lines(file):
        name, _, value = line.partition("=")
        fields[name.strip()] = value.strip()
        if "ElementDataFile" in fields:
            break
    doubt, sides = None, fields.get("AnatomicalOrientation", "").strip("?")
    if fields.keys().isdisjoint(("TransformMatrix", "Rotation", "Orientation")):
        if not sides:
            doubt = NO_POSITION if fields.keys().isdisjoint(("Offset", "Position", "Origin")) else NO_ORIENTATION
        elif sides != "RAI":
            doubt = Note(
                "The MetaImage file has no TransformMatrix, so it was read as ITK reads it, with axes that run to the "
                "patient's left, back and head. Its AnatomicalOrientation says otherwise. Check the sides."
            )
    named = fields.get("ElementDataFile", "LOCAL")
    data_file, offset = _data_place(path, None if named.upper() == "LOCAL" else named, file.tell())
    plain = fields.get("HeaderSize", "0") == "0" and _is_true(fields.get("BinaryData", "True"))
    to_lps_mm = np.full(3, _mm_in(fields.get("DistanceUnits", ""), path))
    return TextHeader(
        to_lps_mm, doubt, data_file if plain else None, offset, _is_true(fields.get("CompressedData", ""))
    )


def _is_true(value: str) -> bool:
    return value.startswith(("T", "t", "1"))


def _data_place(path: Path, named: str | None, header_end: int) -> tuple[Path | None, int]:
    if named is None:
        return path, header_end
    data_file = path.parent / named
    return data_file if data_file.is_file() else None, 0


def _mm_in(unit: str, path: Path) -> float:
    if (mm := _MM_IN_UNIT.get(unit.lower().removesuffix("s"))) is None:
        raise InputError(f'{path} measures lengths in "{unit}", which is not known. Save it in millimetres.')
    return mm
