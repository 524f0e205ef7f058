"""One result in the scene: its segmentation, and the labelmap, table and review marks that follow it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import slicer
from slicer.i18n import tr as _

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.segmentation import Segment
from atlasfusion.errors import InputError
from atlasfusion.results.record import absent_note
from atlasfusion.review.assessment import Cell, statistics_table
from MultiAtlasFusionLib.Inputs import EXISTING_ROLE, TARGET_ROLE, Inputs, PatientChoices
from MultiAtlasFusionLib.Results.Record import RECORD_ATTRIBUTE, Entry, Record, Review, digestOfAll, timeNow
from MultiAtlasFusionLib.Results.Stamp import Stamp
from MultiAtlasFusionLib.Scene.Geometry import transformBetween, transformed
from MultiAtlasFusionLib.Scene.Labelmaps import COLORS_ROLE, LABELMAP_ROLE
from MultiAtlasFusionLib.Scene.Nodes import fileBeside, nodesOfClass, references, removeNodes, setReference
from MultiAtlasFusionLib.Scene.Segmentations import segmentNames
from MultiAtlasFusionLib.Scene.Segments import tagsOf
from MultiAtlasFusionLib.Scene.Tables import updateTable
from MultiAtlasFusionLib.Scene.Volumes import fingerprintOf, readVolume, sameScan

AGREEMENT_ROLE = "MultiAtlasFusionAgreement"
TABLE_ROLE = "MultiAtlasFusionStatistics"
COMPARISON_ROLE = "MultiAtlasFusionComparison"
DRAFT_ROLE = "MultiAtlasFusionDraft"
# On the module's parameter node: for each scan, the result under review.
CHOSEN_ROLE = "MultiAtlasFusionResult"
DRAFT_ATTRIBUTE = "MultiAtlasFusion.Draft"
_OWNED_ROLES = AGREEMENT_ROLE, TABLE_ROLE, COMPARISON_ROLE, LABELMAP_ROLE, COLORS_ROLE, DRAFT_ROLE


@dataclass(frozen=True)
class Case:
    """All of its state is in the scene."""

    node: slicer.vtkMRMLSegmentationNode

    @property
    def image(self) -> slicer.vtkMRMLScalarVolumeNode:
        """The scan, or its resampled copy if it lay under a transform that is not rigid. None once it is deleted."""
        return self.node.GetNodeReference(TARGET_ROLE)

    @property
    def existing(self) -> slicer.vtkMRMLNode | None:
        """The segmentation that the patient's own structures are copied from."""
        return self.node.GetNodeReference(EXISTING_ROLE)

    @property
    def ownPlace(self) -> list[list[float]] | None:
        """Where the scan's corners lie in the frame of `existing`."""
        if self.existing is None:
            return None
        between = transformBetween(self.image.GetParentTransformNode(), self.existing.GetParentTransformNode())
        return transformed(between, readVolume(self.image).grid.corners_mm()).tolist()

    @property
    def labelmaps(self) -> list[slicer.vtkMRMLLabelMapVolumeNode]:
        return references(self.node, LABELMAP_ROLE)

    @property
    def table(self) -> slicer.vtkMRMLTableNode | None:
        return self.node.GetNodeReference(TABLE_ROLE)

    @property
    def agreement(self) -> slicer.vtkMRMLScalarVolumeNode | None:
        return self.node.GetNodeReference(AGREEMENT_ROLE)

    @property
    def draft(self) -> slicer.vtkMRMLNode | None:
        """The hidden node that holds the automatic contours and the atlases' votes, in `DRAFT_ATTRIBUTE`."""
        return self.node.GetNodeReference(DRAFT_ROLE)

    @property
    def owned(self) -> list[slicer.vtkMRMLNode]:
        return [node for role in _OWNED_ROLES for node in references(self.node, role)]

    @property
    def inputs(self) -> Inputs:
        return Inputs.of(self.node) or Inputs()

    @property
    def record(self) -> Record:
        return Record.of(self.node)

    @property
    def entries(self) -> dict[str, Entry]:
        """The structures that are in the segmentation now, by segment id, as of the last refresh."""
        known = self.record.entries
        return {key: known[key] for key in self.node.GetSegmentation().GetSegmentIDs() if key in known}

    @property
    def deleted(self) -> dict[str, Entry]:
        """The run's structures that were deleted, unless another has taken the name."""
        entries = self.entries
        names = {entry.name for entry in entries.values()}
        known = self.record.entries.items()
        return {key: one for key, one in known if key not in entries and one.automatic and one.name not in names}

    @property
    def stamps(self) -> dict[str, Stamp]:
        return {segmentId: Stamp.fromText(text) for segmentId, text in tagsOf(self.node).items()}

    @property
    def digest(self) -> str:
        return digestOfAll(self.entries.values())

    @property
    def absent(self) -> list[str]:
        """The names of the structures that are absent or not treated, whether that was said before the run or since."""
        entries = [*self.entries.values(), *self.deleted.values()]
        known = {entry.name for entry in entries}
        return [*(name for name in self.record.run.absent if name not in known), *(e.name for e in entries if e.absent)]

    @property
    def notes(self) -> list[str]:
        """The run's messages, but for the one on absent structures, which may have changed since."""
        run = self.record.run
        return [note for note in run.notes if note != absent_note(run.absent)]

    @property
    def lacking(self) -> list[str]:
        """The names of the patient's own structures that were drawn, or chosen, after the run."""
        chosen = PatientChoices.of(self.image).existing
        if chosen is None or chosen is self.existing:
            return list(self.record.lacking)
        return segmentNames(chosen) or [chosen.GetName()]

    def segmentsOf(self, contours: Atlas) -> dict[str, Segment]:
        """Return the segments that a refresh gave, by segment id."""
        ids = {entry.now.value: segmentId for segmentId, entry in self.record.entries.items()}
        return {ids[segment.structure.value]: segment for segment in contours.labels.segments}

    def whyNotUsable(self) -> str | None:
        if self.image is None:
            text = _('The scan of "{name}" is no longer in the scene. Load it again, and the two are joined.')
            return text.format(name=self.node.GetName())
        if self.image.GetTransformNodeID() != self.node.GetTransformNodeID():
            return _("The contours and their scan are under different transforms. Put both under the same one.")
        return None

    def setReviewer(self, segmentId: str, who: str | None) -> None:
        """Mark a structure as reviewed now, as it was at the last refresh; None takes the mark away."""
        entry = self.entries[segmentId]
        self.setEntry(segmentId, lastReview=who and Review(who, timeNow(), entry.digest, entry.sources))

    def setEntry(self, segmentId: str, **changes: Any) -> None:
        entries = self.record.entries
        self.setRecord(entries=entries | {segmentId: replace(entries[segmentId], **changes)})

    def setRecord(self, **changes: Any) -> None:
        replace(self.record, **changes).saveIn(self.node)
        self.updateTable()

    def updateTable(self) -> None:
        updateTable(self.node, TABLE_ROLE, f"{self.node.GetName()} statistics", *self.statisticsTable())

    def statisticsTable(self) -> tuple[tuple[str, ...], list[list[Cell]]]:
        """Return the engine's table, with the edits and the review marks."""
        entries = [entry for entry in self.entries.values() if not entry.absent]
        header, rows = statistics_table(replace(entry.now, flags=entry.flags) for entry in entries)
        for row, entry in zip(rows, entries, strict=True):
            if not entry.drafted:
                row[header.index("doubt")] = None
            row += [
                "yes" if entry.edited else "no",
                *((entry.review.who, entry.review.when) if entry.review else ("", "")),
            ]
        return (*header, "edited", "reviewed_by", "reviewed_at"), rows

    def rejoin(self, scan: slicer.vtkMRMLScalarVolumeNode) -> bool:
        """Take a scan for the one that was deleted, if it has the same voxels in the same place."""
        try:
            volume = readVolume(scan)
        except InputError:
            return False
        if not self.record.measuredOn(volume.grid) or fingerprintOf(volume) != self.record.scan:
            return False
        setReference(self.node, TARGET_ROLE, scan)
        setReference(self.node, self.node.GetReferenceImageGeometryReferenceRole(), scan)
        for node in (self.node, *self.owned):
            if not node.GetHideFromEditors():
                fileBeside(node, scan)
        return True

    def remove(self) -> None:
        removeNodes([*self.owned, self.node])
        # Slicer would erase each segment from its shared labelmap when the node is freed, and freeze meanwhile.
        segmentation = self.node.GetSegmentation()
        for segmentId in segmentation.GetSegmentIDs():
            segmentation.GetSegment(segmentId).RemoveAllRepresentations()


def casesInScene() -> list[Case]:
    """Return the results. A clone has a result's attributes, but no nodes of its own, and is a plain segmentation."""
    cases: list[Case] = []
    taken: set[slicer.vtkMRMLNode] = set()
    for case in map(Case, nodesOfClass("vtkMRMLSegmentationNode")):
        if case.node.GetAttribute(RECORD_ATTRIBUTE) and (owned := case.owned) and taken.isdisjoint(owned):
            cases.append(case)
            taken.update(owned)
    return cases


def caseOf(scan: slicer.vtkMRMLScalarVolumeNode | None) -> Case | None:
    """Return the result under review for a scan: the one last chosen among its own, or else its newest."""
    own = casesOf(scan)
    chosen = [case for case in own if case.node in _chosenNodes()]
    return (chosen or own)[-1] if own else None


def casesOf(scan: slicer.vtkMRMLScalarVolumeNode | None) -> list[Case]:
    return [case for case in casesInScene() if sameScan(case.image, scan)]


def choose(case: Case, parameters: slicer.vtkMRMLScriptedModuleNode) -> None:
    """Make a result the one under review for its scan."""
    others = [node for node in _chosenNodes() if not sameScan(Case(node).image, case.image)]
    parameters.RemoveNodeReferenceIDs(CHOSEN_ROLE)
    for node in (*others, case.node):
        parameters.AddNodeReferenceID(CHOSEN_ROLE, node.GetID())


def _chosenNodes() -> list[slicer.vtkMRMLNode]:
    parameters = slicer.mrmlScene.GetSingletonNode("MultiAtlasFusion", "vtkMRMLScriptedModuleNode")
    return [] if parameters is None else references(parameters, CHOSEN_ROLE)
