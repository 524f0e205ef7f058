"""One registration from start to finish: affine, the posture, then deformable around the atlas's labels."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from atlasfusion.core.box import Box, as_index
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.kernels.filters import block_mean, box_mean, gaussian
from atlasfusion.kernels.interpolation import sample
from atlasfusion.registration.affine import fit_affine
from atlasfusion.registration.pyramid import Pyramid, axis_aligned_around
from atlasfusion.registration.stages.block_matching import Search, match_blocks
from atlasfusion.registration.stages.level import BLOCK, Level
from atlasfusion.registration.stages.lncc import GradientAscent, local_correlation, refine
from atlasfusion.registration.stages.mind_ssc import self_similarity
from atlasfusion.registration.stages.posture import find_posture
from atlasfusion.registration.stages.translation import best_translation
from atlasfusion.registration.transform import Field, Warp

# Reflections of an atlas, as signs of x, y and z.
Reflection = tuple[int, int, int]
AS_IT_IS = (1, 1, 1)
# A normalised intensity above this is not air, where there is nothing to match.
_NOT_AIR = 0.02
# The fit is judged on the second level, in a window of this many times the base resolution.
FIT_WINDOW = 3.0
_STIFFENING_POINTS = 2.5


@dataclass(frozen=True)
class Step:
    """The work on one level, within `margin` of its own voxels of the labels."""

    margin: float
    search: Search | None
    ascent: GradientAscent | None


@dataclass(frozen=True)
class Plan:
    """The work of each stage; None skips one. Fits of unlike scans fall below `least_quality`.

    `coarse` has the steps at 4 and 2 times the base resolution. `fine` has those at the base resolution and at each
    finer level that the scan has. Only a fine MRI has the last.
    """

    affine: Search | None = Search(block=3, reach=4, every=2)  # noqa: RUF009
    posture: bool = True
    coarse: tuple[Step, Step] = (
        Step(3, Search(block=2, reach=2, every=2), GradientAscent(12, window=0.7, update=0.9, field=0.45)),
        Step(6, Search(block=4, reach=3, every=4), GradientAscent(9, window=0.6, update=1.2, field=0.6)),
    )
    fine: tuple[Step, ...] = (
        Step(5, Search(block=4, reach=2, every=8), GradientAscent(4, window=0.6, update=1.0, field=0.5)),
        Step(1.5, None, GradientAscent(4, window=1.4, update=1.0, field=0.45)),
        Step(1.5, None, GradientAscent(12, window=1.4, update=1.0, field=0.45)),
    )
    least_quality: float = 0.48


_NOTHING = Step(4, None, None)
PLANS = {
    "deformable": Plan(),
    "affine": Plan(posture=False, coarse=(_NOTHING, _NOTHING), fine=(), least_quality=0.35),
}


@dataclass(frozen=True, eq=False)
class Pair:
    """What one registration works on.

    Attributes:
        target: The scan to contour.
        atlas: The atlas's scan.
        labelled: The `coverage_map` of the atlas's labels: where the registration has to be good.
        ignored: The same of what must not pull the registration in the target, such as a tumour.
    """

    target: Pyramid
    atlas: Pyramid
    labelled: Volume
    ignored: Volume | None = None

    def level(self, spacing_mm: float, grid: Grid, base: Warp, residual: Field | None = None) -> Level:
        return Level(self.target.levels[spacing_mm], grid, base, residual, self.ignored)


@dataclass(frozen=True, eq=False)
class Alignment:
    """A warp, its mean local correlation around the labels, and the share of body voxels there that it folds.

    `labels_mm` holds two opposite corners of where the labels land; None if that is outside the target.
    `start` is the warp that the deformable stages began from.
    """

    warp: Warp
    quality: float
    labels_mm: np.ndarray | None
    start: Warp
    folded: float = 0.0


def coverage_map(labels: Segmentation, spacing_mm: float) -> Volume:
    """Return a coarse, blurred map that is 1 in any structure."""
    block = as_index(np.maximum(1, np.rint(spacing_mm / labels.grid.spacing_mm)))
    box = labels.box.grown(np.multiply(3, block)) & labels.grid.box
    grid = labels.grid.cropped(box).coarsened(block)
    covered = np.zeros(grid.shape, bool)
    for segment in labels.segments:
        if segment.box.voxels:
            first = np.subtract(segment.box.start, box.start) // block
            blocks = Box(as_index(first), as_index(-(-np.subtract(segment.box.stop, box.start) // block)))
            mask: np.ndarray = segment.mask_in(Box.at(box.start + first * block, np.multiply(blocks.shape, block)))
            for axis, width in enumerate(block):
                mask = mask.reshape(*mask.shape[:axis], -1, width, *mask.shape[axis + 1 :]).max(axis + 1)
            covered[blocks.slices] |= mask
    return Volume(gaussian(covered, 0.5), grid)


def align_coarsely(
    pair: Pair, plan: Plan, *, reflection: Reflection = AS_IT_IS, start: Warp | None = None
) -> Alignment:
    """Register an atlas, perhaps reflected, far enough to judge its fit. Given a `start`, it is not searched for."""
    target, atlas, base_mm = pair.target, pair.atlas, pair.target.resolutions.base_mm
    base = start or _first_guess(pair, plan, reflection)
    level = pair.level(4 * base_mm, target.coarse.grid, base)
    for spacing_mm, step in zip((4 * base_mm, 2 * base_mm), plan.coarse, strict=True):
        if (labels_mm := _where_labels_land(level, pair.labelled)) is None:
            return Alignment(level.warp, 0.0, None, base)
        level = pair.level(spacing_mm, _around(labels_mm, target, spacing_mm, step), base, level.residual)
        _improve(level, atlas.levels[spacing_mm], step)
    warp = level.warp.merged(target.lattice) if plan.fine else base
    return Alignment(warp, _quality(level, atlas.middle, pair.labelled), _where_labels_land(level, pair.labelled), base)


def mirrored_start(pair: Pair, original: Alignment) -> Warp:
    """Return where a mirror image starts: the original's first guess, reflected in the middle of the atlas's body."""
    coarse = pair.atlas.coarse
    columns = (coarse.array - coarse.array.min()).sum(axis=(0, 1), dtype=float) + 1e-9
    reflection = np.diag([-1.0, 1, 1, 1])
    reflection[0, 3] = 2 * coarse.grid.to_mm((0, 0, np.average(np.arange(columns.size), weights=columns)))[0]
    return replace(original.start, affine=reflection @ original.start.affine)


def align_finely(pair: Pair, plan: Plan, coarse: Alignment) -> Alignment:
    """Go on from `align_coarsely`, down to the finest level."""
    if coarse.labels_mm is None or not plan.fine:
        return coarse
    resolutions = pair.target.resolutions
    residual = None
    for spacing_mm, step in zip((resolutions.base_mm, *resolutions.fine_mm), plan.fine, strict=False):
        level = pair.level(spacing_mm, _around(coarse.labels_mm, pair.target, spacing_mm, step), coarse.warp, residual)
        _improve(level, pair.atlas.levels[spacing_mm], step)
        residual = level.residual
    folded = level.folded_share(level.target.array[::2, ::2, ::2] > _NOT_AIR)
    return replace(coarse, warp=level.warp, folded=folded)


def _first_guess(pair: Pair, plan: Plan, reflection: Reflection) -> Warp:
    fixed, moving, frame = pair.target.coarse, pair.atlas.coarse, np.diag([*reflection, 1.0])
    moving = Volume(moving.array, Grid(moving.grid.shape, frame @ moving.grid.affine))
    moving = moving.reoriented(moving.grid.canonical())
    shift = np.eye(4)
    shift[:3, 3] = best_translation(fixed, moving)
    affine = frame @ shift
    spacing_mm, grid = 4 * pair.target.resolutions.base_mm, fixed.grid
    level = pair.level(spacing_mm, grid, Warp(affine))
    if plan.affine:
        shifts, weights = _similar_blocks(level, pair.atlas.coarse, plan.affine)
        points = fixed.grid.coarsened(as_index(plan.affine.block)).to_mm(np.argwhere(np.ones(weights.shape)))
        matches = points + level.spacing_mm * shifts.reshape(3, -1).T[:, ::-1]
        affine = affine @ fit_affine(points, matches, weights.ravel() ** 2)
    if not plan.posture:
        return Warp(affine)

    def correlation(warp: Warp) -> float:
        warped, inside = pair.level(spacing_mm, grid, warp).sampled(pair.atlas.coarse)
        return float((local_correlation(level.target.array, warped, 1.0) * inside[1::2, 1::2, 1::2]).sum())

    # The posture was fitted to intensities, which an MRI's shading can mislead. Local correlation has the last word.
    posture = find_posture(fixed, level.valid, pair.atlas.coarse, affine, pair.target.lattice)
    return max(Warp(affine), Warp(affine, (posture,)), key=correlation)


def _improve(level: Level, atlas: Volume, step: Step) -> None:
    if step.search:
        _move_blocks(level, _similar_blocks(level, atlas, step.search)[0], step.search)
    if step.ascent:
        refine(level, atlas, step.ascent)


def _similar_blocks(level: Level, atlas: Volume, search: Search) -> tuple[np.ndarray, np.ndarray]:
    warped, valid = level.sampled(atlas)
    valid &= level.valid & (box_mean(level.target.array, 1) > _NOT_AIR)
    return match_blocks(self_similarity(level.target.array), self_similarity(warped), valid, search)


def _move_blocks(level: Level, shifts: np.ndarray, search: Search) -> None:
    level.compose(Field(shifts, level.target.grid.coarsened(as_index(search.block))).on(level.points))


def _where_labels_land(level: Level, labelled: Volume) -> np.ndarray | None:
    near, inside = level.sampled(labelled)
    box = Box.of_mask((near > 0.3) & inside)
    return level.target.grid.to_mm([np.subtract(box.start, 0.5), np.subtract(box.stop, 0.5)]) if box.voxels else None


def _around(labels_mm: np.ndarray, target: Pyramid, spacing_mm: float, step: Step) -> Grid:
    bounds = target.middle.grid.corners_mm()
    if target.resolutions.small:
        return axis_aligned_around(bounds, spacing_mm)
    ends = labels_mm + step.margin * spacing_mm * np.array([[-1], [1]])
    return axis_aligned_around(ends.clip(bounds.min(axis=0), bounds.max(axis=0)), spacing_mm)


def _quality(level: Level, atlas: Volume, labelled: Volume) -> float:
    """Return the mean local correlation around the labels, under a stiffened copy of the warp.

    A free warp can make almost any two scans correlate. Only a right one still does when its detail is smoothed away.
    """
    stiff = level.smoothed(_STIFFENING_POINTS)
    warped, inside = stiff.sampled(atlas)
    near, within = sample(labelled.array, stiff.indices_in(labelled.grid), level.points.shape, (1, 1, 1))
    judged = (near > 0.05) & within & (block_mean(inside & level.valid, BLOCK) > 0.99)
    correlation = local_correlation(level.target.array, warped, FIT_WINDOW / 4)[judged]
    return float(correlation.mean()) if correlation.size else 0.0
