"""Giving a result a derived volume, or changing one's rule. From then on, each refresh keeps it true."""

from __future__ import annotations

from slicer.i18n import tr as _

from atlasfusion.core.segmentation import Segment, Structure
from atlasfusion.errors import InputError
from atlasfusion.measure.statistics import Statistics
from atlasfusion.review.assessment import Assessment
from atlasfusion.review.derived.evaluate import TARGET_COLOR, checked_rule
from atlasfusion.review.derived.rule import DerivedVolume
from atlasfusion.runtime.progress import Progress
from MultiAtlasFusionLib.Jobs.Task import Steps
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Results.Record import Entry, digestOf, freeValue
from MultiAtlasFusionLib.Results.Refresh import asOneUndo, write
from MultiAtlasFusionLib.Results.Stamp import Stamp
from MultiAtlasFusionLib.Results.Watcher import Watcher
from MultiAtlasFusionLib.Scene.Segmentations import named
from MultiAtlasFusionLib.Scene.Segments import addSegment


def derivedCalled(case: Case, name: str) -> str | None:
    """Return the id of the derived volume that a new rule of this name would replace."""
    return next((key for key, entry in case.entries.items() if entry.derived and entry.name == name.strip()), None)


def setRule(case: Case, rule: DerivedVolume, watcher: Watcher, progress: Progress) -> Steps[str]:
    """Make the volume, as one step of Undo, and return its segment id. One of the same name is replaced."""
    progress(0, _("Making the volume"))
    contours = yield from watcher.current(case)
    segments, segmentId = case.segmentsOf(contours), derivedCalled(case, rule.name)
    others = {key: segment for key, segment in segments.items() if key != segmentId}
    rule = checked_rule(rule, named(contours.labels.grid, others.values(), contours.name))
    ids = {segment.name: key for key, segment in others.items() if segment.name in rule.sources}
    if segmentId is not None and (user := next((n for n, key in ids.items() if _reads(case, key, segmentId)), None)):
        text = _('"{other}" is made from "{name}", so "{name}" cannot be made from it.')
        raise InputError(text.format(other=user, name=rule.name))
    with asOneUndo(case):
        if segmentId is None:
            segmentId, segment = _addEmpty(case, rule)
        else:
            segment = segments[segmentId]
            # It is the user's own from now on, and a protocol's rule no longer replaces it.
            case.setEntry(segmentId, automatic=None)
        write(case, [], (), {segmentId: Stamp(voxels=digestOf(segment, named=False), rule=rule, ids=ids)})
    yield from watcher.current(case)
    return segmentId


def _addEmpty(case: Case, rule: DerivedVolume) -> tuple[str, Segment]:
    entries = case.record.entries
    structure = Structure(rule.name, freeValue(entries.values()), rule.color or TARGET_COLOR)
    segmentId = f"Derived_{structure.value}"
    entry = Entry(Assessment(rule.name, structure.value, Statistics(), origin="derived"), "")
    case.setRecord(entries=entries | {segmentId: entry})
    addSegment(case.node, segmentId, structure)
    return segmentId, Segment.empty(structure)


def _reads(case: Case, segmentId: str, source: str) -> bool:
    sources = case.record.entries[segmentId].sources if segmentId in case.record.entries else {}
    return source in sources or any(_reads(case, other, source) for other in sources if other != segmentId)
