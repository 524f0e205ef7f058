"""Going through a result's structures, the most doubtful first."""

from __future__ import annotations

import qt
from slicer.i18n import tr as _

from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Case import Case
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Record import Entry
from MultiAtlasFusionLib.Scene import Views
from MultiAtlasFusionLib.Scene.Segmentations import colorOf
from MultiAtlasFusionLib.Ui import Dialogs, Wording
from MultiAtlasFusionLib.Ui.Widgets import (
    Button,
    Choice,
    Note,
    Row,
    Section,
    Table,
    checkBox,
    column,
    form,
    row,
    withTip,
)


class ReviewSection:
    def __init__(self, logic: Logic, *tools: qt.QWidget) -> None:
        self._logic = logic
        self._case: Case | None = None
        self._result = Choice(_("The result under review. The others are hidden."), self.show)
        self._delete = Button(_("Delete..."), _("Delete this result from the scene."), self._onDelete)
        self._notes = Note()
        self._table = Table(
            [_("Structure"), _("cc"), _("Doubt"), _("Status")],
            _("The most doubtful first. Click one to see its most doubtful slice."),
            self._onSelect,
        )
        self._table.widget.connect("cellClicked(int,int)", lambda _row, _column: self._onSelect())
        self._figures, self._warnings = Note(), Note()
        self._edit = Button(_("Edit"), _("Correct the selected structure in Segment Editor."), self._onEdit)
        self._mark = Button(
            _("Mark reviewed"), _("Record that you have checked this structure. An edit clears the mark."), self._onMark
        )
        self._reviewer = withTip(qt.QLineEdit(), _("Who is reviewing. It is recorded with each mark."))
        self._reviewer.setPlaceholderText(_("Your name"))
        self._reviewer.connect("textEdited(QString)", lambda _text: self.update(self._case))
        self._agreement = checkBox(
            _("Show disagreement"), _("Colour the places where the atlases disagree: red for most."), self._onAgreement
        )
        self._surfaces = checkBox(_("Show in 3D"), _("Show the structures as surfaces."), self._onSurfaces)
        self._work = column(
            self._table.widget,
            row(self._edit.widget, self._reviewer, self._mark.widget, stretch=1),
            self._figures.widget,
            self._warnings.widget,
            row(self._agreement, self._surfaces),
            *tools,
        )
        self.section = Section(
            _("Review"),
            _("Check, correct and approve the contours."),
            form((_("Result:"), row(self._result.widget, self._delete.widget, stretch=0))),
            self._notes.widget,
            self._work,
        )
        self.widget = self.section.widget

    def show(self, case: Case) -> None:
        """Bring up a result, at the most doubtful place of its most doubtful structure."""
        self._logic.choose(case)
        self.section.setOpen(True)
        self.update(case)
        Views.showOverlay(None)
        if case.image is not None and (ordered := _byDoubt(case)):
            self._table.select(next(iter(ordered)))
            self._onSelect()

    def update(self, case: Case | None) -> None:
        self._case = case
        self.widget.setVisible(case is not None)
        self._result.offer([(other.node.GetName(), other) for other in self._logic.cases])
        if case is None:
            return
        self._result.select(case)
        reason = case.whyNotUsable()
        self._work.setVisible(reason is None)
        if reason:
            self._notes.show(reason, warning=True)
            return
        self._notes.show("\n".join(case.record.notes), warning=True)
        entries, outdated = _byDoubt(case), case.outdatedMerges()
        self._table.show([_row(case, key, entry, key in outdated) for key, entry in entries.items()])
        reviewed = sum(entry.review is not None for entry in entries.values())
        self.section.heading.setText(_("Review ({done} of {all} done)").format(done=reviewed, all=len(entries)))
        self._showSelected(entries.get(self._table.selected), self._table.selected in outdated)
        self._agreement.setVisible(case.agreement is not None)
        self._agreement.setChecked(Views.overlay() is case.agreement)
        self._surfaces.setChecked(Views.hasSurfaces(case.node))

    def _showSelected(self, entry: Entry | None, outdated: bool) -> None:
        nothing = _("Select a structure in the table.") if entry is None else None
        marked = entry is not None and entry.review is not None and not outdated
        self._figures.show(nothing if entry is None else f"{Wording.figures(entry)} {Wording.review(entry)}".strip())
        self._warnings.show(None if entry is None else Wording.warnings(entry, outdated=outdated), warning=True)
        self._edit.block(nothing)
        self._mark.widget.setText(_("Remove mark") if marked else _("Mark reviewed"))
        self._mark.block(nothing or (None if marked or self._reviewer.text.strip() else _("Type your name first.")))

    def _onSelect(self) -> None:
        case = self._case
        self.update(case)
        if case is None or case.image is None or (entry := case.entries.get(self._table.selected)) is None:
            return
        # Never show contours over another patient's scan.
        if Views.background() is not case.image:
            Desktop.showInSliceViews(case.image)
        case.node.SetDisplayVisibility(True)
        case.node.GetDisplayNode().SetSegmentVisibility(self._table.selected, True)
        if point := entry.now.doubtful_point_mm or entry.now.statistics.centroid_mm:
            Views.jumpTo(point, case.image)

    def _onEdit(self) -> None:
        assert self._case is not None
        overlapping = len(self._case.labelmaps) > 1
        Desktop.openSegmentEditor(self._case.node, self._case.image, self._table.selected, allowOverlap=overlapping)

    def _onMark(self) -> None:
        case, segmentId = self._case, self._table.selected
        assert case is not None
        marked = case.entries[segmentId].review is not None and segmentId not in case.outdatedMerges()
        self._logic.setReviewer(case, segmentId, None if marked else self._reviewer.text.strip())

    def _onAgreement(self, shown: bool) -> None:
        assert self._case is not None
        Views.showOverlay(self._case.agreement if shown else None)

    def _onSurfaces(self, shown: bool) -> None:
        assert self._case is not None
        Views.showSurfaces(self._case.node, shown)
        if shown:
            Desktop.centreThreeDViews()

    def _onDelete(self) -> None:
        case = self._case
        assert case is not None
        text = _('Delete "{name}", with its edits and review marks? This cannot be undone.')
        if Dialogs.confirm(self.widget, text.format(name=case.node.GetName()), _("Delete")):
            case.remove()
            if self._logic.case is not None:
                self.show(self._logic.case)


def _byDoubt(case: Case) -> dict[str, Entry]:
    """What the user added has no doubt, and comes last."""
    return dict(sorted(case.entries.items(), key=lambda item: -item[1].now.doubt if item[1].automatic else 1))


def _row(case: Case, segmentId: str, entry: Entry, outdated: bool) -> Row:
    doubt = "" if entry.automatic is None else f"{entry.now.doubt:.0%}"
    cells = entry.now.name, f"{entry.now.statistics.volume_cc:.1f}", doubt, Wording.status(entry, outdated=outdated)
    tip = f"{Wording.figures(entry)} {Wording.warnings(entry, outdated=outdated)}"
    return Row(segmentId, cells, tip, color=colorOf(case.node.GetSegmentation().GetSegment(segmentId)))
