"""Attributes as they are written, which is many times faster than pydicom's conversion, and more tolerant."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag

from atlasfusion.errors import InputError

# A kilometre, in millimetres, with room to spare for rescale factors.
_LARGEST_NUMBER = 1e9


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report whatever a damaged file makes pydicom raise, which may be an exception of almost any type."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except BaseException as error:
        # The RLE decoder is written in Rust, whose panics are no `Exception`.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0][:100] or type(error).__name__
        raise InputError(f"{path} is cut short or damaged ({cause}). Copy or export it again.") from None


@cache
def tag_of(keyword: str) -> BaseTag:
    return Tag(keyword)


def text_of(dataset: Dataset, keyword: str) -> str:
    """Return an ASCII attribute; empty if it is absent."""
    element = dataset.get_item(tag_of(keyword))
    value = None if element is None else element.value
    if value is None or isinstance(value, bytes):
        return (value or b"").decode("latin-1").strip("\0 ")
    return "\\".join(map(str, value if element and element.VM > 1 else [value])).strip("\0 ")


def words_of(dataset: Dataset, keyword: str) -> str:
    """Return an attribute that is in the file's own character set."""
    text = text_of(dataset, keyword)
    if not (text.isascii() and text.isprintable()):
        dataset[keyword]  # Decodes it in place.
        text = text_of(dataset, keyword)
    return text


def numbers_of(dataset: Dataset, keyword: str) -> np.ndarray:
    """Return the values of a decimal string. Programs that format by locale write a comma for the point."""
    text = text_of(dataset, keyword).replace(",", ".").rstrip("\\")
    try:
        numbers = np.array(text.split("\\") if text else [], float)
    except ValueError:
        raise ValueError(f"{keyword} is not a number") from None
    if not (np.abs(numbers) < _LARGEST_NUMBER).all():
        raise ValueError(f"{keyword} is out of range")
    return numbers


def number_of(dataset: Dataset, keyword: str) -> float | None:
    """Return a number that we can do without; None if it is absent or malformed."""
    try:
        number = float(text_of(dataset, keyword).partition("\\")[0].replace(",", "."))
    except ValueError:
        return None
    return number if abs(number) < _LARGEST_NUMBER else None


def unsigned_of(dataset: Dataset, keyword: str) -> int | None:
    """Return the 16 bits of a binary attribute; None if it is absent or malformed."""
    element = dataset.get_item(tag_of(keyword))
    if not isinstance(element, RawDataElement):
        # pydicom converts some attributes by itself, such as Pixel Representation when a sequence is opened.
        return element.value % 2**16 if element is not None and isinstance(element.value, int) else None
    if element.value is None or len(element.value) != 2:
        return None
    return int.from_bytes(element.value, "little" if element.is_little_endian else "big")


def items_of(dataset: Dataset, *keywords: str) -> list[Dataset]:
    """Return the items at the end of a path of nested sequences."""
    items = [dataset]
    for keyword in keywords:
        items = [child for item in items for child in item.get(keyword) or ()]
    return items


def texts_in(items: list[Dataset], keyword: str) -> frozenset[str]:
    return frozenset(text_of(item, keyword) for item in items) - {""}
