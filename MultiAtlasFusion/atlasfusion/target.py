"""The scan to contour, however it is given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

from atlasfusion.formats.volumes import from_sitk, read_volume
from atlasfusion.volume import Volume


@dataclass(frozen=True, eq=False)
class Target:
    """A scan, what messages call it, and what its reader had to say about it."""

    volume: Volume
    title: str = "The scan"
    notes: tuple[str, ...] = ()


TargetLike = Path | str | sitk.Image | Volume | Target


def read_target(target: TargetLike, *, series: str | None = None) -> Target:
    """`series` picks one of the DICOM series in a folder."""
    if isinstance(target, Target):
        return target
    if isinstance(target, Path | str):
        notes: list[str] = []
        volume = read_volume(target, series=series, note=notes.append)
        return Target(volume, str(target), tuple(notes))
    return Target(target if isinstance(target, Volume) else from_sitk(target))
