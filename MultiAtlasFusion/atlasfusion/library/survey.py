"""What `library check` measures in one atlas, so that only numbers are kept while the others are read."""

import hashlib
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.intensity import AIR_BELOW_HU, check_registrable, normalise, standardise
from atlasfusion.core.segmentation import Segment
from atlasfusion.core.volume import Volume
from atlasfusion.library.identity import Identity
from atlasfusion.library.sides import WrongSide, swapped_sides

# About a CT's noise in normalised intensity, so that flat regions give a ratio near 1.
_NOISE_FLOOR = 0.005
# A body outline says as much in this many slices as in all of them.
_MOST_VOXELS = 4_000_000


@dataclass(frozen=True)
class SurveyedStructure:
    """One structure.

    `edge_fit` is the log of how much more the image changes across its border than inside it; misplaced contours give
    about 0. `skipped_z_mm` are the slices that it skips.
    """

    volume_cc: float
    air_share: float
    edge_fit: float
    skipped_z_mm: tuple[float, ...]


@dataclass(frozen=True)
class Survey:
    name: str
    hounsfield: bool
    identity: Identity
    labels_digest: str
    structures: dict[str, SurveyedStructure]
    wrong_sides: list[WrongSide]


def survey(atlas: Atlas, patient: str | None = None) -> Survey:
    """Measure an atlas. `patient` is its `patient_key`, if that is known."""
    check_registrable(atlas.image, f'Atlas "{atlas.name}"')
    image, hounsfield = standardise(atlas.image)
    labels = atlas.labels.on(image.grid)
    # Whatever they are called and wherever they lie.
    shapes = sorted(hashlib.sha256(np.packbits(segment.mask).tobytes()).digest() for segment in labels.segments)
    structures = {segment.name: _measure(segment, image) for segment in labels.segments}
    digest = hashlib.sha256(b"".join(shapes)).hexdigest()
    wrong_sides = swapped_sides(labels, image if hounsfield else None)
    return Survey(atlas.name, hounsfield, Identity.of(atlas, patient), digest, structures, wrong_sides)


def _measure(segment: Segment, image: Volume) -> SurveyedStructure:
    sums = [segment.mask.sum(axis=axes) for axes in ((1, 2), (0, 2), (0, 1))]
    centre = np.add(segment.box.start, [np.average(np.arange(len(along)), weights=along) for along in sums])
    return SurveyedStructure(
        volume_cc=segment.voxels * image.grid.voxel_cc,
        air_share=float(np.mean(image.array[segment.box.slices][segment.mask] < AIR_BELOW_HU)),
        edge_fit=_edge_fit(segment, image),
        skipped_z_mm=tuple(float(image.grid.to_mm((k, *centre[1:]))[2]) for k in _skipped(segment, sums[0])),
    )


def _edge_fit(segment: Segment, image: Volume) -> float:
    box = segment.box.grown(1) & image.grid.box
    stride = 1 + box.voxels // _MOST_VOXELS
    mask, intensities = segment.mask_in(box)[::stride], normalise(image.array[box.slices][::stride])
    across, within = [], []
    for axis in range(3) if stride == 1 else (1, 2):
        change, border = np.abs(np.diff(intensities, axis=axis)), np.diff(mask, axis=axis)
        across.append(change[border])
        within.append(change[np.delete(mask, 0, axis) & ~border])
    means = [np.concatenate(changes).sum() / max(1, sum(map(len, changes))) for changes in (across, within)]
    return float(np.log((means[0] + _NOISE_FLOOR) / (means[1] + _NOISE_FLOOR)))


def _skipped(segment: Segment, voxels_by_slice: np.ndarray) -> list[int]:
    """Return the empty slices between two that lie over each other. Separate parts, such as two nodes, do not."""
    drawn = np.flatnonzero(voxels_by_slice)
    return [
        segment.box.start[0] + k
        for below, above in pairwise(drawn)
        if above - below > 1 and (segment.mask[below] & segment.mask[above]).any()
        for k in range(below + 1, above)
    ]
