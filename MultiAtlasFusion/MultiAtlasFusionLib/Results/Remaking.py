"""Keeping derived volumes, and copies of the patient's own structures, true to what they are made from."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.errors import InputError
from atlasfusion.review.derived.barriers import Tissues
from atlasfusion.review.derived.evaluate import derived_segment, is_pattern, matching
from atlasfusion.review.derived.rule import DerivedVolume
from MultiAtlasFusionLib.Results.Record import Entry, digestOf
from MultiAtlasFusionLib.Results.Stamp import Stamp

# The key of a copy's one source.
ORIGINAL = "original"
_GONE, _ABSENT = "gone", "absent"


@dataclass
class Remaking:
    """Changes `entries` and `segments`, both by segment id, in place. It may run in the background.

    A structure that the user has edited by hand is never remade. It goes out of date instead.

    Attributes:
        own: The patient's own structures as they are now; None if their segmentation has left the scene.
        absent: The names of the structures that are absent or not treated.
        restamped: The new stamps of the segments that were remade.
    """

    entries: dict[str, Entry]
    segments: dict[str, Segment]
    stamps: dict[str, Stamp]
    tissues: Tissues
    own: Segmentation | None
    absent: Collection[str]
    restamped: dict[str, Stamp] = field(default_factory=dict)
    _visited: set[str] = field(default_factory=set)

    @property
    def contours(self) -> Segmentation:
        return Segmentation(self.tissues.image.grid, tuple(self.segments.values()))

    def run(self) -> None:
        for segmentId in list(self.segments):
            self._visit(segmentId)

    def _visit(self, segmentId: str) -> None:
        if segmentId in self._visited or segmentId not in self.segments:
            return
        self._visited.add(segmentId)
        entry, stamp = self.entries[segmentId], self.stamps.get(segmentId, Stamp())
        if stamp.rule is not None:
            self._derive(segmentId, stamp.rule, stamp)
        elif entry.own:
            self._copy(segmentId, stamp)
        elif entry.derived:
            self.entries[segmentId] = replace(entry, rule=None, sources=self._digests(entry.madeFrom))

    def _derive(self, segmentId: str, rule: DerivedVolume, stamp: Stamp) -> None:
        ids = self._idsOf(rule, stamp, segmentId)
        sources, made = self._digests(ids.values()), None
        names = {name: self.segments[source].name for name, source in ids.items() if source in self.segments}
        # Renaming can make a rule impossible, as a blank name does. The volume then goes out of date.
        with suppress(InputError):
            rule = replace(rule.renamed(names), name=self.segments[segmentId].name)
            if sources != stamp.sources and self._untouched(segmentId, stamp):
                made = derived_segment(rule, self.contours, self.tissues, absent=self.absent)
        self._settle(segmentId, stamp, sources, made, self.segments[segmentId].name)
        roiType = made.structure.roi_type if made else self.entries[segmentId].roiType
        self.entries[segmentId] = replace(self.entries[segmentId], rule=rule, roiType=roiType)
        segment = self.segments[segmentId]
        self.segments[segmentId] = replace(segment, structure=replace(segment.structure, roi_type=roiType))

    def _copy(self, segmentId: str, stamp: Stamp) -> None:
        automatic = self.entries[segmentId].automatic
        assert automatic is not None
        original = None if self.own is None else self.own.by_name.get(automatic.name)
        sources = stamp.sources if self.own is None else {ORIGINAL: digestOf(original) if original else _GONE}
        stale = sources != stamp.sources and self._untouched(segmentId, stamp)
        self._settle(segmentId, stamp, sources, original if stale else None, automatic.name)

    def _settle(self, segmentId: str, stamp: Stamp, sources: dict[str, str], made: Segment | None, name: str) -> None:
        """Take the voxels that were `made`, if any. Under `name`, and untouched since, the structure is unedited."""
        segment = self.segments[segmentId]
        if made is not None:
            segment = self.segments[segmentId] = replace(made, structure=segment.structure)
            stamp = self.restamped[segmentId] = replace(stamp, voxels=digestOf(made, named=False), sources=sources)
        unedited = digestOf(replace(segment, structure=replace(segment.structure, name=name)))
        self.entries[segmentId] = replace(
            self.entries[segmentId],
            sources=sources,
            madeFrom=stamp.sources,
            automaticDigest=unedited if self._untouched(segmentId, stamp) else None,
        )

    def _untouched(self, segmentId: str, stamp: Stamp) -> bool:
        return stamp.voxels == digestOf(self.segments[segmentId], named=False)

    def _idsOf(self, rule: DerivedVolume, stamp: Stamp, ownId: str) -> dict[str, str]:
        """A part keeps its place in a rule when it is renamed, and a new segment can take a deleted one's."""
        byName = {segment.name: segmentId for segmentId, segment in self.segments.items() if segmentId != ownId}
        ids: dict[str, str] = {}
        for name in rule.sources:
            if is_pattern(name, rule):
                ids |= {match: byName[match] for match in matching([name], byName)}
            else:
                known = stamp.ids.get(name, name)
                ids[name] = known if known in self.segments else byName.get(name, known)
        return ids

    def _digests(self, ids: Collection[str]) -> dict[str, str]:
        digests = {}
        for source in ids:
            self._visit(source)
            if source in self.entries and self.entries[source].absent:
                digests[source] = _ABSENT
            else:
                digests[source] = digestOf(self.segments[source]) if source in self.segments else _GONE
        return digests
