"""What became of each series, kept on disk so that it is done once across restarts. It holds no name and no ID."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from atlasfusion.formats.atomic import new_file
from atlasfusion.formats.versioned import read_versioned, versioned_text

VERSION = 1
State = Literal["contoured", "passed over", "incomplete", "failed"]


@dataclass(frozen=True)
class Contoured:
    """A series' latest result, numbered from 1, and its scan: digests of the voxels and of each slice's identity."""

    number: int
    voxels: str
    slices: list[str]
    lowest_mm: float
    highest_mm: float


@dataclass(frozen=True)
class SeriesEntry:
    """One series.

    Attributes:
        signature: Stands for the files that the rest is about. Other files start afresh, and keep only `result`.
        state: What was decided, if anything.
        time: When, in seconds since 1970.
        retry_at: When to try the same files again; None if that is settled.
        starts: How many runs began, including those that were killed with the service.
        crashes: How many of them were seen to crash.
        result: The latest result.
    """

    signature: str = ""
    state: State | None = None
    time: float = 0.0
    retry_at: float | None = 0.0
    starts: int = 0
    crashes: int = 0
    result: Contoured | None = None


class Ledger:
    """A folder with a small file for each series, so that neither memory nor a write grows with the past."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, key: str) -> SeriesEntry:
        """Return a series' entry, which is blank if it is new.

        Raises:
            InputError: The entry is damaged, or is from a later release.
        """
        path = self._folder / f"{key}.json"
        if not path.exists():
            return SeriesEntry()
        return read_versioned(path, VERSION, _parse, fix="Delete it; its series is then contoured again.")

    def write(self, key: str, entry: SeriesEntry) -> None:
        with new_file(self._folder / f"{key}.json") as draft:
            draft.write_text(versioned_text(VERSION, {"entry": asdict(entry)}), encoding="utf-8")


def _parse(data: dict[str, Any]) -> SeriesEntry:
    result = data["entry"]["result"]
    return replace(SeriesEntry(**data["entry"]), result=result and Contoured(**result))
