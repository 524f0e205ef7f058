"""Corrections that spread. The engine decides; this gathers what the user has settled, and writes the answer back."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from slicer.i18n import tr as _

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.errors import InputError
from atlasfusion.fusion.corrections.marks import Border, Corrections, point_on_slice, slice_at, slice_digests
from atlasfusion.naming.roles import is_body_outline
from atlasfusion.runtime.progress import Progress
from atlasfusion.worker.protocol import Follow, Hold
from MultiAtlasFusionLib.Jobs.Task import Steps, background
from MultiAtlasFusionLib.Jobs.Worker import Worker
from MultiAtlasFusionLib.Results.Case import DRAFT_ATTRIBUTE, Case
from MultiAtlasFusionLib.Results.Loading import Item
from MultiAtlasFusionLib.Results.Record import digestOf
from MultiAtlasFusionLib.Results.Refresh import asOneUndo, layersFor, write
from MultiAtlasFusionLib.Results.Stamp import Stamp, confirmedSlices
from MultiAtlasFusionLib.Results.Watcher import Watcher
from MultiAtlasFusionLib.Scene.Nodes import stateOf

# A segment id, a slice, and whether the border is the upper one.
NewBorder = tuple[str, int, bool]


def whyNotFollowing(case: Case) -> str | None:
    if case.draft is None:
        return _("This result was saved without the atlases' votes. Press Apply once; your edits and marks are kept.")
    return None


def sliceThrough(case: Case, grid: Grid, pointLps: np.ndarray) -> int:
    """Return the axial slice, counted from the feet, through a point in the scan's own frame."""
    asRun = case.record.asRun(grid)
    index = slice_at(asRun, asRun.to_mm(grid.to_index(pointLps)))
    if not 0 <= index < asRun.canonical().shape[0]:
        raise InputError(_("The axial view is beyond the scan. Scroll to one of its slices."))
    return index


def confirm(case: Case, contours: Atlas, segmentId: str, index: int) -> None:
    """Note that a slice of a structure is right as it is."""
    digests = slice_digests(case.segmentsOf(contours)[segmentId], case.record.asRun(contours.image.grid))
    case.setEntry(segmentId, confirmed=case.entries[segmentId].confirmed | {index: digests.get(index, "")})


def spread(
    case: Case, worker: Worker, watcher: Watcher, progress: Progress, border: NewBorder | None = None
) -> Steps[list[str]]:
    """Let all other slices follow the corrected ones, as one step of Undo. Return the ids of what changed."""
    progress(0, _("Following the corrections"))
    while True:
        contours = yield from watcher.current(case)
        record, items = case.record, itemsIn(case, contours)
        followed, _advice = yield from _followIn(case, contours, items, worker, progress, border)
        changed = yield from background(_changed, items, followed)
        stamps = {key: item.stamp for key, item in followed.items() if item.stamp and item.stamp != items[key].stamp}
        if not changed and border is None:
            return []
        segments = {key: item.segment for key, item in (items | followed).items() if item.segment is not None}
        layers = yield from layersFor(case, contours.image.grid, segments, changed)
        # If the user has painted or marked meanwhile, all is done again.
        if watcher.isCurrent(case, contours) and case.record.entries == record.entries:
            with asOneUndo(case):
                write(case, layers, changed, stamps)
            yield from watcher.current(case)
            return changed


def nextSlice(
    case: Case, worker: Worker, watcher: Watcher, segmentId: str, progress: Progress
) -> Steps[np.ndarray | None]:
    """Return a point, in the scan's own frame, on the slice whose correction should help a structure most."""
    progress(0, _("Looking for the next slice"))
    contours = yield from watcher.current(case)
    items, own = itemsIn(case, contours), contours.image.grid
    grid = case.record.asRun(own)
    _followed, advice = yield from _followIn(case, contours, items, worker, progress)
    segment = items[segmentId].segment if segmentId in advice else None
    return None if segment is None else own.to_mm(grid.to_index(point_on_slice(segment, grid, advice[segmentId])))


def itemsIn(case: Case, contours: Atlas) -> dict[str, Item]:
    segments, stamps = case.segmentsOf(contours), case.stamps
    return {
        key: Item(entry, segments.get(key), stamps.get(key)) for key, entry in (case.entries | case.deleted).items()
    }


def follow(
    worker: Worker,
    items: Mapping[str, Item],
    grid: Grid,
    locked: Collection[str],
    progress: Progress,
    border: NewBorder | None = None,
) -> Steps[tuple[dict[str, Item], dict[str, int]]]:
    """Follow from the draft that the worker holds. Return the structures that could move, and their next slices."""
    job, stamps, ids = yield from background(_job, items, grid, locked, border)
    contours, nextSlices = yield from worker.run(job, progress)

    def restamped() -> dict[str, Item]:
        followed = {}
        for name, segment in contours.by_name.items():
            item = items[key := ids[name]]
            if key in stamps and item.segment is not None:
                stamp = replace(stamps[key], slices=slice_digests(segment, grid))
                followed[key] = Item(item.entry, replace(segment, structure=item.segment.structure), stamp)
        return followed

    return (yield from background(restamped)), {ids[name]: index for name, index in nextSlices.items()}


def _followIn(
    case: Case,
    contours: Atlas,
    items: Mapping[str, Item],
    worker: Worker,
    progress: Progress,
    border: NewBorder | None = None,
) -> Steps[tuple[dict[str, Item], dict[str, int]]]:
    """Follow from a result's own draft. What is reviewed does not move."""
    if reason := whyNotFollowing(case):
        raise InputError(reason)
    assert case.draft is not None
    grid, reviewed = case.record.asRun(contours.image.grid), [key for key, item in items.items() if item.entry.review]
    if worker.holding != (key := (case.image, stateOf(case.image), case.draft)):
        worker.holding = None
        yield from worker.run(Hold(replace(contours.image, grid=grid), case.draft.GetAttribute(DRAFT_ATTRIBUTE)))
        worker.holding = key
    return (yield from follow(worker, items, grid, reviewed, progress, border))


def _job(
    items: Mapping[str, Item], grid: Grid, locked: Collection[str], border: NewBorder | None
) -> tuple[Follow, dict[str, Stamp], dict[str, str]]:
    """Return the job; the stamps, but for their digests, of the structures that may move; and the ids by name."""
    segments: dict[str, Segment] = {}
    slices, stamps, borders = {}, {}, []
    order = 1 + max((one[0] for item in items.values() if item.stamp for one in item.stamp.borders), default=0)
    for key, item in items.items():
        entry, segment = item.entry, item.segment
        if segment is None or entry.automatic is None or entry.derived or entry.absent:
            continue
        # Under the name that the draft knows it by.
        name = entry.automatic.name
        if entry.drafted and item.stamp is not None:
            edited, confirmed = item.stamp.editedSlices(segment, grid), confirmedSlices(entry, segment, grid)
            ends = item.stamp.borders
            if border is not None and border[0] == key:
                new = Border(name, *border[1:])
                # Slices that were erased beyond the present end would end the structure there again.
                present = (max if new.upper else min)(slice_digests(segment, grid), default=new.slice)
                limits = new, replace(new, slice=present)
                edited, confirmed = (
                    {k for k in kept if not any(limit.excludes(k) for limit in limits)} for kept in (edited, confirmed)
                )
                ends = (*(one for one in ends if one[2] != new.upper), (order, new.slice, new.upper))
            if is_body_outline(segment.structure) and not (edited or confirmed or ends):
                continue
            slices[name] = tuple(sorted(edited | confirmed))
            borders += [(number, Border(name, index, upper)) for number, index, upper in ends]
            if key not in locked:
                stamps[key] = Stamp(kept=tuple(sorted(edited)), borders=ends)
        segments[key] = replace(segment, structure=replace(segment.structure, name=name))
    fixed = tuple(segment.name for key, segment in segments.items() if key not in stamps)
    corrections = Corrections(slices, tuple(one for _number, one in sorted(borders, key=lambda pair: pair[0])), fixed)
    ids = {segment.name: key for key, segment in segments.items()}
    return Follow(Segmentation(grid, tuple(segments.values())), corrections), stamps, ids


def _changed(before: Mapping[str, Item], after: Mapping[str, Item]) -> list[str]:
    return [key for key, item in after.items() if item.segment and digestOf(item.segment) != before[key].entry.digest]
