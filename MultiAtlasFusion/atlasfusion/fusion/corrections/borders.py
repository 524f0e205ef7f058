"""Moving a structure's upper or lower end. Slices that one level gives up go to the level beyond, and the reverse."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from itertools import product

import numpy as np

from atlasfusion.core.box import Box
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment
from atlasfusion.errors import InputError
from atlasfusion.fusion.corrections.distances import signed_distances_mm
from atlasfusion.fusion.corrections.marks import Border
from atlasfusion.fusion.corrections.shape import Shape, slices_of

# One structure continues another if they meet end to end over this share of the smaller's mean cross-section.
LEAST_CONTACT = 0.2
# The length of a structure's end: ends may be ragged by this much and still meet, and this much is stretched.
END_MM = 8.0
# Handed-over voxels go to the nearest end, however far that is within a neck.
_FARTHEST_MM = 60.0


def with_borders(
    shapes: Mapping[str, Shape],
    drawn: Mapping[str, Segment],
    kept: Mapping[str, Collection[int]],
    borders: Iterable[Border],
    locked: Mapping[str, Segment],
    grid: Grid,
) -> dict[str, Shape]:
    """Return one layer's shapes with their ends moved: by drawn slices, then by borders, then by erased slices.

    Args:
        shapes: The layer's drafts.
        drawn: Each structure's voxels on its kept slices.
        kept: Those slices.
        borders: The borders that were set, oldest first.
        locked: The contours that may not move. Their drafts are brought to their ends, so that neighbours meet them.
        grid: The canonical grid.

    Raises:
        InputError: A border would leave nothing of a structure.
    """
    shapes = dict(shapes)
    for name, segment in drawn.items():
        if not shapes[name].segment.box.voxels:
            shapes[name] = Shape.without_votes(_filled_between(segment))
        for border in _drawn_ends(shapes[name].segment, segment):
            whole = _is_whole_end(shapes[name].segment, segment, border)
            shapes |= _moved(shapes if whole else {name: shapes[name]}, border, grid)
    # A slice that is drawn beyond a border was drawn after the border was set.
    borders = [border for border in borders if border.name in shapes and not _passes(drawn[border.name], border)]
    for border in borders:
        moved = _moved(shapes, border, grid)
        if lost := [name for name, shape in moved.items() if not shape.segment.box.voxels]:
            raise InputError(
                f'The {"upper" if border.upper else "lower"} border of "{border.name}" cannot lie on that slice: '
                f'nothing would be left of "{lost[0]}". Choose another slice.'
            )
        shapes |= moved
    holding = [border for border in borders if not _passes(shapes[border.name].segment, border)]
    for name, segment in drawn.items():
        for border in _erased_ends(shapes[name].segment, segment, kept[name]):
            shapes |= _moved(shapes, border, grid)
    for name, upper in product(locked, (True, False)):
        if locked[name].box.voxels and _end(locked[name], upper) != _end(shapes[name].segment, upper):
            shapes |= _moved(shapes, Border(name, _end(locked[name], upper), upper), grid)
    for border in holding:
        if _passes(shapes[border.name].segment, border):
            shapes |= _moved({border.name: shapes[border.name]}, border, grid)
    return shapes


def _end(segment: Segment, upper: bool) -> int:
    return segment.box.stop[0] - 1 if upper else segment.box.start[0]


def _passes(segment: Segment, border: Border) -> bool:
    return bool(segment.box.voxels) and border.excludes(_end(segment, border.upper))


def _drawn_ends(drafted: Segment, drawn: Segment) -> list[Border]:
    """Return the ends that move because a slice is drawn beyond them."""
    ends = (Border(drafted.name, _end(drawn, upper), upper) for upper in (True, False) if drawn.box.voxels)
    return [end for end in ends if end.slice != _end(drafted, end.upper) and not _passes(drafted, end)]


def _erased_ends(drafted: Segment, drawn: Segment, kept: Collection[int]) -> list[Border]:
    """Return the ends that move because a slice is erased.

    It ends the structure on the side away from the drawn slices; if none is drawn, away from its bulk.
    """
    filled = [index for index in kept if _area(drawn, index)]
    erased = [index for index in kept if index not in filled and _area(drafted, index)]
    if not erased:
        return []
    areas = drafted.mask.sum(axis=(1, 2))
    core = filled or [drafted.box.start[0] + int(np.searchsorted(np.cumsum(areas), areas.sum() / 2))]
    borders = []
    if above := [index for index in erased if index > max(core)]:
        borders.append(Border(drafted.name, min(above) - 1, upper=True))
    if below := [index for index in erased if index < min(core)]:
        borders.append(Border(drafted.name, max(below) + 1, upper=False))
    return borders


def _is_whole_end(drafted: Segment, drawn: Segment, border: Border) -> bool:
    """Return whether a slice drawn beyond the draft is a whole cross-section, and not just a piece of one."""
    return 2 * _area(drawn, border.slice) >= _area(drafted, _end(drafted, border.upper))


def _filled_between(drawn: Segment) -> Segment:
    """Return a segment whose empty slices repeat the nearest one that is not."""
    filled = np.flatnonzero(drawn.mask.any(axis=(1, 2)))
    if not filled.size:
        return drawn
    nearest = np.abs(np.arange(len(drawn.mask))[:, None] - filled).argmin(axis=1)
    return Segment(drawn.structure, drawn.box, drawn.mask[filled[nearest]])


def _moved(shapes: Mapping[str, Shape], border: Border, grid: Grid) -> dict[str, Shape]:
    """Return a structure ending at a border, and those beyond it beginning there."""
    own = shapes[border.name]
    if not own.segment.box.voxels:
        return {}
    end = grid.voxels_in(END_MM)[0]
    beyond = [shape for shape in shapes.values() if _continues(own.segment, shape.segment, border.upper, end)]
    beside = [
        shape
        for shape in shapes.values()
        if shape is not own and any(_continues(shape.segment, far.segment, border.upper, end) for far in beyond)
    ]
    moved = _exchanged(own, beyond, beside, border, grid) if beyond else [own]
    moved[0] = _ending_at(moved[0], border, end)
    return {shape.segment.name: shape for shape in moved}


def _area(segment: Segment, index: int) -> int:
    offset = index - segment.box.start[0]
    return int(np.count_nonzero(segment.mask[offset])) if 0 <= offset < len(segment.mask) else 0


def _continues(near: Segment, far: Segment, upper: bool, end: int) -> bool:
    """Return whether `far` begins where `near` ends, at its upper end or else its lower."""
    lower, higher = (near, far) if upper else (far, near)
    side_by_side = lower.box.stop[0] - higher.box.start[0]
    shorter = min(len(near.mask), len(far.mask))
    if side_by_side >= shorter or side_by_side > max(end, shorter / 2) or not shorter:
        return False
    contact = np.count_nonzero(lower.mask & higher.mask_in(lower.box.shifted((1, 0, 0))))
    return bool(contact and contact >= LEAST_CONTACT * min(each.voxels / len(each.mask) for each in (near, far)))


def _exchanged(own: Shape, beyond: list[Shape], beside: list[Shape], border: Border, grid: Grid) -> list[Shape]:
    """Return `own` and `beyond`, each with the other's voxels on its side of the border.

    Levels IIA and IIB both stand on III. So a column of voxels goes to whichever of the two ends nearer to it.
    """
    box = Box.around(shape.box for shape in (own, *beyond, *beside))
    past = np.array([border.excludes(index) for index in range(box.start[0], box.stop[0])])[:, None, None]
    heirs = _nearest_end(beyond, not border.upper, box, grid)
    taken = ~past & (_nearest_end([own, *beside], border.upper, box, grid) == 0)
    given_mask, given_votes = (array * past for array in own.over(box))
    own_mask, own_votes = (array * ~past for array in own.over(box))
    others = []
    for number, shape in enumerate(beyond):
        mask, votes = shape.over(box)
        own_mask |= mask & taken
        own_votes += votes * taken
        mask, votes = (
            (mask & ~taken) | (given_mask & (heirs == number)),
            votes * ~taken + given_votes * (heirs == number),
        )
        others.append(shape.with_arrays(mask, votes, box))
    return [own.with_arrays(own_mask, own_votes, box), *others]


def _nearest_end(shapes: list[Shape], upper: bool, box: Box, grid: Grid) -> np.ndarray:
    """Return, for each column of a box, the number of the shape whose upper or lower end is nearest."""
    end = grid.voxels_in(END_MM)[0]
    footprints = []
    for shape in shapes:
        start = shape.segment.box.stop[0] - end if upper else shape.segment.box.start[0]
        footprints.append(shape.segment.mask_in(slices_of(box, start, start + end)).any(axis=0))
    return signed_distances_mm(np.array(footprints), grid.spacing_mm, _FARTHEST_MM).argmax(axis=0)


def _ending_at(shape: Shape, border: Border, end: int) -> Shape:
    """Return a shape cut off at a border; or, if it falls short of the border, with its end stretched to there."""
    if not shape.segment.box.voxels:
        return shape
    first, last = shape.segment.box.start[0], shape.segment.box.stop[0] - 1
    if border.upper:
        box = slices_of(shape.box, min(shape.box.start[0], border.slice), border.slice + 1)
        tip, root = min(last, border.slice), max(first, last - end)
    else:
        box = slices_of(shape.box, border.slice, max(shape.box.stop[0], border.slice + 1))
        tip, root = max(first, border.slice), min(last, first + end)
    sources = np.arange(box.start[0], box.stop[0])
    if tip != border.slice:
        along = (sources - root) / (border.slice - root)
        sources = np.where(along > 0, np.rint(root + along * (tip - root)), sources).astype(int)
    mask, votes = (array[sources - box.start[0]] for array in shape.over(box))
    return shape.with_arrays(mask, votes, box)
