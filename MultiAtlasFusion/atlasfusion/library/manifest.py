"""The version of a library's layout. A library assembled by hand has no manifest, and is of the first version."""

import json
from pathlib import Path

from atlasfusion.errors import InputError
from atlasfusion.formats.tables import read_text

MANIFEST = "library.json"
LIBRARY_VERSION = 1


def write_manifest(folder: Path) -> None:
    (folder / MANIFEST).write_text(json.dumps({"version": LIBRARY_VERSION}) + "\n", encoding="utf-8")


def check_version(folder: Path) -> None:
    """Refuse a library from a later release."""
    path = folder / MANIFEST
    if not path.exists():
        return
    try:
        newer = json.loads(read_text(path))["version"] > LIBRARY_VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} does not give the library's version. Restore the file, or delete it.") from None
    if newer:
        raise InputError(f"{folder} was made by a newer version of MultiAtlasFusion. Update MultiAtlasFusion.")
