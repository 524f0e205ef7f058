"""A result measured against a reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasfusion.core.box import Box
from atlasfusion.core.grid import SAME_PLACE_MM, Grid
from atlasfusion.core.morphology import count_pieces
from atlasfusion.core.segmentation import Segment, Segmentation, Structure, dice
from atlasfusion.errors import InputError
from atlasfusion.measure.statistics import count_holes
from atlasfusion.measure.surfaces import outline_of, surface_of
from atlasfusion.naming.names import same_structure_key
from atlasfusion.naming.roles import is_body_outline
from atlasfusion.naming.typed import structures_named
from atlasfusion.runtime.threads import map_threads

TOLERANCE_MM = 2.0
# No tolerance that anyone reports comes near this, and outlines on other slices stay far beyond it.
LARGEST_TOLERANCE_MM = 100.0


@dataclass(frozen=True)
class Comparison:
    """One structure's metrics. One that is undefined, such as the distance to an empty structure, is None.

    Attributes:
        dice: Twice the shared volume over the sum of both volumes.
        hd95_mm: The distance within which 95% of one surface lies from the other, in the worse direction.
        mean_surface_distance_mm: The mean distance to the other surface, over the area of both.
        surface_dice: The fraction of both surfaces that lies within the tolerance of the other.
        added_path_length_mm: The length of the reference's axial outlines beyond the tolerance from the result's.
        volume_ratio: The result's volume over the reference's.
        regions: The result's connected pieces plus enclosed holes.
        result_cc: The result's volume.
        reference_cc: The reference's volume.
    """

    dice: float | None
    hd95_mm: float | None
    mean_surface_distance_mm: float | None
    surface_dice: float | None
    added_path_length_mm: float
    volume_ratio: float | None
    regions: int
    result_cc: float
    reference_cc: float


def compare(
    result: Segmentation,
    reference: Segmentation,
    *,
    tolerance_mm: float = TOLERANCE_MM,
    structures: Sequence[str] | None = None,
) -> dict[str, Comparison]:
    """Measure contours against reference contours of the same scan, on the reference's voxels.

    Structures are matched by name, in any known spelling. One that has only a number for a name is matched by value.

    Args:
        result: The contours to measure, such as `Result.segmentation`.
        reference: What they should be, such as what `read_labels` returns.
        tolerance_mm: How far off a surface may be for surface Dice and added path length.
        structures: The structures to measure, in any known spelling. By default, every structure of either.

    Returns:
        Each structure's metrics, under the reference's name for it.

    Raises:
        InputError: The two do not overlap, neither has one of `structures`, or the tolerance is not from 0 to 100 mm.

    Example:
        >>> metrics = compare(result.segmentation, read_labels("approved.seg.nrrd"), structures=["left parotid"])
        >>> print(metrics["Parotid_L"].dice)
    """
    check_tolerance(tolerance_mm)
    grid = _common_grid(result, reference)
    pairs = _pairs(result.on(grid), reference.on(grid))
    if structures is not None:
        either = [wanted.structure for _, wanted in pairs.values()]
        chosen = structures_named(structures, either, among="the result or the reference")
        pairs = {structure.name: pairs[structure.name] for structure in chosen}
    metrics = map_threads(lambda pair: _compare_segments(*pair, grid, tolerance_mm), pairs.values())
    return dict(zip(pairs, metrics, strict=True))


def check_tolerance(tolerance_mm: float) -> None:
    if not 0 <= tolerance_mm <= LARGEST_TOLERANCE_MM:
        raise InputError(f"The tolerance is {tolerance_mm} mm. Choose one from 0 to {LARGEST_TOLERANCE_MM:g} mm.")


def mean_over_reference(comparisons: Mapping[str, Comparison], metric: str) -> float | None:
    """Return a metric's mean over the reference's structures; None if a missed one leaves it undefined.

    Body outlines are left out: their Dice is near 1 whatever the method, and would flatter the mean.
    """
    counted = (one for name, one in comparisons.items() if not is_body_outline(Structure(name, 1)))
    values = [getattr(one, metric) for one in counted if one.reference_cc]
    return None if None in values or not values else float(np.mean(values))


def counterparts(result: Segmentation, reference: Segmentation) -> dict[Segment, Segment]:
    """Return, for each of the reference's segments that the result has too, the result's."""
    free = list(result.segments)
    found: dict[Segment, Segment] = {}
    for same in (_same_name, _same_structure, _same_unnamed_value):
        for wanted in reference.segments:
            if wanted not in found and (own := next((s for s in free if same(s, wanted)), None)):
                found[wanted] = own
                free.remove(own)
    return found


def _common_grid(result: Segmentation, reference: Segmentation) -> Grid:
    """Return the reference's lattice, slices first, extended so that a cropped reference hides none of the result."""
    lattice = reference.grid.canonical()
    if not (lattice.box_around(result.grid.corners_mm()).grown(1) & lattice.box).voxels:
        apart_mm = np.linalg.norm(result.grid.corners_mm().mean(axis=0) - lattice.corners_mm().mean(axis=0))
        raise InputError(
            f"The result lies {apart_mm:.0f} mm away from the reference, so they do not overlap. "
            "Check that both come from the same scan."
        )
    reach = [lattice.box_around(result.grid.cropped(s.box).corners_mm()) for s in result.segments if s.box.voxels]
    return lattice.cropped(Box.around([lattice.box, *reach]))


def _pairs(result: Segmentation, reference: Segmentation) -> dict[str, tuple[Segment, Segment]]:
    found = counterparts(result, reference)
    pairs = {
        wanted.name: (found.get(wanted) or Segment.empty(wanted.structure), wanted) for wanted in reference.segments
    }
    extras = (own for own in result.segments if own not in found.values())
    return pairs | {extra.name: (extra, Segment.empty(extra.structure)) for extra in extras}


def _same_name(first: Segment, second: Segment) -> bool:
    return first.name == second.name


def _same_structure(first: Segment, second: Segment) -> bool:
    return same_structure_key(first.name) == same_structure_key(second.name)


def _same_unnamed_value(first: Segment, second: Segment) -> bool:
    value = first.structure.value
    return value == second.structure.value and str(value) in (first.name, second.name)


def _compare_segments(result: Segment, reference: Segment, grid: Grid, tolerance_mm: float) -> Comparison:
    within_mm = tolerance_mm + SAME_PLACE_MM
    outline = outline_of(reference, grid)
    overlap = dice(result, reference) if result.voxels or reference.voxels else None
    metrics = Comparison(
        dice=overlap,
        hd95_mm=None,
        mean_surface_distance_mm=None,
        surface_dice=None if overlap is None else 0.0,
        added_path_length_mm=float(outline.sizes.sum()),
        volume_ratio=result.voxels / reference.voxels if reference.voxels else None,
        regions=count_pieces(result.mask) + count_holes(result.mask),
        result_cc=result.voxels * grid.voxel_cc,
        reference_cc=reference.voxels * grid.voxel_cc,
    )
    if not (result.voxels and reference.voxels):
        return metrics
    ours, theirs = surface_of(result, grid), surface_of(reference, grid)
    directed = (ours.distances_mm(theirs), ours.sizes), (theirs.distances_mm(ours), theirs.sizes)
    distances, areas = map(np.concatenate, zip(*directed, strict=True))
    to_draw = outline.distances_mm(outline_of(result, grid), within_mm) > within_mm
    return replace(
        metrics,
        hd95_mm=max(float(np.quantile(d, 0.95, weights=a, method="inverted_cdf")) for d, a in directed),
        mean_surface_distance_mm=float(np.average(distances, weights=areas)),
        surface_dice=float(np.average(distances <= within_mm, weights=areas)),
        added_path_length_mm=float(outline.sizes[to_draw].sum()),
    )
