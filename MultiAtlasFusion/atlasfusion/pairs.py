"""Atlases given as `(image, labels)` pairs, each a path or a SimpleITK image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import SimpleITK as sitk

from atlasfusion.atlas import Atlas
from atlasfusion.errors import InputError
from atlasfusion.formats.labels import read_labels
from atlasfusion.library.write import write_atlas
from atlasfusion.segmentation import Structure
from atlasfusion.target import read_target

Image = Path | str | sitk.Image


def write_pairs(folder: Path, pairs: Sequence[tuple[Image, Image]], names: Mapping[int, str]) -> None:
    """Make `folder` a library whose atlases are called atlas_1, atlas_2 and so on."""
    if not pairs:
        raise InputError("No atlas was given. Give at least one pair of an image and its labels.")
    structures = {value: Structure(name, value) for value, name in names.items()}
    for number, (scan, labels) in enumerate(pairs, 1):
        name, image = f"atlas_{number}", read_target(scan).volume
        if isinstance(labels, sitk.Image):
            file = folder / f"{name}.nrrd"
            sitk.WriteImage(labels, file)
            labels = file
        atlas = Atlas(name, image, read_labels(labels, image=image, structures=structures))
        write_atlas(folder / name, atlas, compress=False)
