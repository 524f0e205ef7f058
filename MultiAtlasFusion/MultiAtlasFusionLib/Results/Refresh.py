"""Bringing everything that depends on a result's voxels up to date with them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.grid import SAME_PLACE_MM, Grid
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.target import in_true_hu
from atlasfusion.measure.statistics import Statistics, measure_segment
from atlasfusion.naming.roles import is_tumour
from atlasfusion.review.assessment import Assessment, Flag
from atlasfusion.review.checks import check_contours
from atlasfusion.review.derived.barriers import Tissues
from atlasfusion.review.derived.evaluate import volume_flags
from atlasfusion.runtime.threads import map_threads
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Inputs import scanOf
from MultiAtlasFusionLib.Jobs.Task import Steps, background
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Results.Record import Entry, Record, digestOf, digestOfAll, freeValue
from MultiAtlasFusionLib.Results.Remaking import Remaking
from MultiAtlasFusionLib.Results.Stamp import Stamp
from MultiAtlasFusionLib.Scene.Labelmaps import updateAppearance, updateLabelmaps
from MultiAtlasFusionLib.Scene.Nodes import stateOf
from MultiAtlasFusionLib.Scene.Segmentations import readLabels, readSegments
from MultiAtlasFusionLib.Scene.Segments import LabelmapLayer, layersOf, replaceVoxels, sharingLayers, tagsOf
from MultiAtlasFusionLib.Scene.Volumes import fingerprintOf

# On a labelmap: the digest of the result that it shows.
_SHOWS = "MultiAtlasFusion.Shows"


@dataclass(frozen=True)
class _Scan:
    """What is worked out once for a scan. `image` is in true HU, and `tissues` lie where the run saw them.

    The rest is what the last refresh found on it: the segmentation's `layers`, and the derived volumes' flags, each
    under all that it depends on.
    """

    image: Volume
    tissues: Tissues
    fingerprint: str
    layers: dict[int, Segmentation] = field(default_factory=dict)
    volumeFlags: dict[object, tuple[Flag, ...]] = field(default_factory=dict)


class Refresher:
    """Refreshes one result. `covered` is the state of the scene that the last refresh holds for."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.covered: object = None
        self._scan: tuple[object, _Scan] | None = None
        self._own: tuple[object, Segmentation | None] = None, None

    def state(self) -> object:
        """Return something that compares equal for as long as nothing that a refresh reads has changed."""
        case = self.case
        nodes = (node and stateOf(node) for node in (case.node, case.image, case.existing))
        return *nodes, tagsOf(case.node), case.absent

    def forget(self) -> None:
        """Have the next refresh read every voxel again. A script can change some without telling the scene."""
        if self._scan is not None:
            self._scan[1].layers.clear()

    def refresh(self) -> Steps[Atlas]:
        """Remake derived volumes, measure and check what has changed, and update the record, table and labelmap.

        Returns:
            The scan in HU, and the contours with their true values and types, in the scan's own frame.
        """
        case = self.case
        while True:
            self.covered = self.state()
            if reason := case.whyNotUsable():
                raise InputError(reason)
            record, tags, absent = case.record, tagsOf(case.node), case.absent
            scan = yield from self._scanNow()
            image = scan.image
            segments = yield from readSegments(case.node, image.grid, case.image.GetParentTransformNode(), scan.layers)
            own = yield from self._ownStructures(image.grid)
            made = yield from background(_remade, record, segments, tags, scan.tissues, own, absent)
            if not made.restamped:
                break
            layers = yield from layersFor(case, image.grid, made.segments, made.restamped)
            if self.state() == self.covered:
                write(case, layers, made.restamped, made.restamped)
                self.covered = self.state()
                break
        entries = yield from background(lambda: _checked(_measured(record, made, image), made, scan.volumeFlags))
        _store(case, entries, image.grid, scan.fingerprint, _lacking(made))
        contours = Segmentation(image.grid, tuple(made.segments.values()))
        yield from _show(case, contours, {one.name: one.digest for one in entries.values()}, record)
        return Atlas(case.node.GetName(), image, contours)

    def _scanNow(self) -> Steps[_Scan]:
        volume, record = scanOf(self.case.image), self.case.record
        key = stateOf(self.case.image), volume.modality
        if self._scan is None or self._scan[0] != key:
            image, fingerprint = yield from background(lambda: (in_true_hu(volume), fingerprintOf(volume)))
            self._scan = key, _Scan(image, Tissues(replace(image, grid=record.asRun(image.grid))), fingerprint)
        return self._scan[1]

    def _ownStructures(self, grid: Grid) -> Steps[Segmentation | None]:
        """They are read again only when they have changed, since a planning system's set can be large."""
        case, node = self.case, self.case.existing
        if node is None:
            return None
        # One was moved without the other. The copies must not be dragged across the scan, so they go out of date.
        if not np.allclose(case.ownPlace or 0, case.record.ownPlace or 0, rtol=0, atol=SAME_PLACE_MM):
            return Segmentation(grid, ())
        if (key := (stateOf(node), stateOf(case.image))) != self._own[0]:
            try:
                self._own = key, (yield from readLabels(node, grid, case.image.GetParentTransformNode()))
            except InputError:
                # Such as two of one name. Every copy then goes out of date.
                self._own = key, Segmentation(grid, ())
        return self._own[1]


def layersFor(
    case: Case, grid: Grid, segments: Mapping[str, Segment], changed: Collection[str]
) -> Steps[list[LabelmapLayer]]:
    """Return the labelmaps that `write` needs in order to change some of a result's segments."""
    together = {key: segments[key] for key in sharingLayers(case.node, changed) if key in segments}
    return (yield from background(layersOf, grid, together))


@contextmanager
def asOneUndo(case: Case) -> Iterator[None]:
    """Make what is written within one step in Segment Editor's history. Otherwise Undo takes no notice of it."""
    Desktop.saveForUndo(case.node, case.image)
    yield
    # The history saves its next state only once it has heard of a change since the last.
    case.node.GetSegmentation().GetNthSegment(0).Modified()


def write(case: Case, layers: list[LabelmapLayer], changed: Collection[str], stamps: Mapping[str, Stamp]) -> None:
    replaceVoxels(case.node, layers, changed, {segmentId: stamp.text for segmentId, stamp in stamps.items()})


def _remade(
    record: Record,
    segments: dict[str, Segment],
    tags: dict[str, str],
    tissues: Tissues,
    own: Segmentation | None,
    absent: Collection[str],
) -> Remaking:
    entries = dict(record.entries)
    for segmentId, segment in segments.items():
        if segmentId not in entries:
            entries[segmentId] = Entry(Assessment(segment.name, freeValue(entries.values()), Statistics()), "")
        entry = entries[segmentId]
        # An atlas's structure that was given another name is another kind of structure.
        renamed = entry.drafted and entry.automatic is not None and entry.automatic.name != segment.name
        stated = entry.roiType if entry.automatic or entry.derived else segment.structure.roi_type
        structure = replace(segment.structure, value=entry.now.value, roi_type=None if renamed else stated)
        segments[segmentId] = replace(segment, structure=structure)
    stamps = {segmentId: Stamp.fromText(text) for segmentId, text in tags.items()}
    made = Remaking(entries, segments, stamps, tissues, own, absent)
    made.run()
    return made


def _measured(record: Record, made: Remaking, image: Volume) -> dict[str, Entry]:
    inPlace = record.measuredOn(image.grid)
    motion = image.grid.affine @ np.linalg.inv(record.affine)

    def measure(segmentId: str) -> Entry:
        segment, entry = made.segments[segmentId], made.entries[segmentId]
        digest = digestOf(segment)
        if entry.digest == digest and inPlace:
            return entry
        entry = entry if inPlace else entry.movedBy(motion)
        now = replace(entry.now, name=segment.name, statistics=measure_segment(segment, image))
        return replace(entry, now=now, digest=digest)

    return dict(zip(made.segments, map_threads(measure, made.segments), strict=True))


def _checked(entries: dict[str, Entry], made: Remaking, known: dict[object, tuple[Flag, ...]]) -> dict[str, Entry]:
    used = [entry for entry in entries.values() if not entry.absent]
    found = check_contours(
        made.contours.only(entry.name for entry in used),
        made.tissues.image,
        edited={entry.name for entry in used if entry.edited and entry.rule is None},
        layers={entry.name: entry.layer for entry in used if entry.layer is not None},
    )
    tumours = tuple(entries[key].digest for key, segment in made.segments.items() if is_tumour(segment.structure))
    before = known.copy()
    known.clear()

    def check(segmentId: str) -> Entry:
        entry, segment = entries[segmentId], made.segments[segmentId]
        flags = found.get(entry.name, ())
        if entry.rule is not None and not entry.absent:
            key = entry.digest, segment.structure, entry.rule, tuple(entry.sources.items()), tumours, tuple(made.absent)
            if key not in before:
                before[key] = volume_flags(segment, entry.rule, made.contours, made.tissues, absent=made.absent)
            known[key] = before[key]
            flags += known[key]
        return entry if flags == entry.checks else replace(entry, checks=flags)

    return dict(zip(entries, map_threads(check, entries), strict=True))


def _lacking(made: Remaking) -> tuple[str, ...]:
    known = {*made.absent, *(entry.automatic.name for entry in made.entries.values() if entry.own and entry.automatic)}
    drawn = (segment.name for segment in (made.own.segments if made.own else ()) if segment.box.voxels)
    return tuple(name for name in drawn if name not in known)


def _store(case: Case, entries: dict[str, Entry], grid: Grid, fingerprint: str, lacking: tuple[str, ...]) -> None:
    """Save what was found, with whatever the user has said meanwhile. If nothing is new, the scene stays unmodified."""
    record, news = case.record, {}
    for segmentId, entry in entries.items():
        known = record.entries.get(segmentId)
        if known is None:
            news[segmentId] = entry
        elif entry is not known:
            said = replace(entry, lastReview=known.lastReview, absent=known.absent, confirmed=known.confirmed)
            news |= {segmentId: said} if said != known else {}
    updated = replace(record, entries=record.entries | news, scan=fingerprint, lacking=lacking)
    unsaved = all(
        key in record.entries and replace(new, checks=()) == _unchecked(record, key) for key, new in news.items()
    )
    if unsaved and record.measuredOn(grid):
        updated.holdFor(case.node)
    else:
        replace(updated, affine=grid.affine.tolist()).saveIn(case.node)
        case.updateTable()


def _unchecked(record: Record, segmentId: str) -> Entry:
    return replace(record.entries[segmentId], checks=())


def _show(case: Case, contours: Segmentation, digests: Mapping[str, str], before: Record) -> Steps[None]:
    used, digest = contours.only(entry.name for entry in case.entries.values() if not entry.absent), case.digest
    shown = {node.GetAttribute(_SHOWS) or digestOfAll(before.entries.values()) for node in case.labelmaps}
    if shown != {digest} or not before.measuredOn(contours.grid):
        yield from updateLabelmaps(case.node, used, digests)
        for node in case.labelmaps:
            node.SetAttribute(_SHOWS, digest)
    if shown != {digest} or case.table is None:
        case.updateTable()
    updateAppearance(case.node, used.structures)
