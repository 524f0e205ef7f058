"""Correcting a few slices, and letting the rest follow. The shortcuts work from Segment Editor too."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from slicer.i18n import tr as _

from atlasfusion.errors import InputError
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Actions.Following import NewBorder, whyNotFollowing
from MultiAtlasFusionLib.Jobs.Task import TaskFailed
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Scene import Views
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Widgets import Button, Section, row

SPREAD_KEYS, CONFIRM_KEYS, NEXT_KEYS = "Ctrl+Shift+F", "Ctrl+Shift+K", "Ctrl+Shift+N"


class CorrectionsSection:
    def __init__(self, logic: Logic, selected: Callable[[], str | None]) -> None:
        self._logic, self._selected = logic, selected
        self._case: Case | None = None
        self._spread = Button(
            _("Spread corrections"),
            _("Keep the slices that you edited or confirmed, and let the others follow them ({keys}).").format(
                keys=SPREAD_KEYS
            ),
            self._onSpread,
        )
        self._undo = Button(_("Undo"), _("Take back the last change, as Undo in Segment Editor does."), self._onUndo)
        self._confirm = Button(
            _("This slice is right"),
            _("Keep the selected structure as it is on the axial slice in view ({keys}).").format(keys=CONFIRM_KEYS),
            self._onConfirm,
        )
        self._next = Button(
            _("Next slice to check"),
            _("Go to the slice whose correction should help this structure most ({keys}).").format(keys=NEXT_KEYS),
            self._onNext,
        )
        tip = _("End the selected structure on the axial slice in view. The level beyond takes up the rest.")
        self._upper = Button(_("Upper border here"), tip, lambda: self._onBorder(upper=True))
        self._lower = Button(_("Lower border here"), tip, lambda: self._onBorder(upper=False))
        self.runner = Runner(logic, Desktop.showStatus)
        section = Section(
            _("Correct"),
            _("Correct a few slices in Segment Editor, and let the rest follow."),
            row(self._spread.widget, self._undo.widget),
            row(self._confirm.widget, self._next.widget),
            row(self._upper.widget, self._lower.widget),
            self.runner.widget,
        )
        section.setOpen(True)
        self.widget = section.widget
        keys = {SPREAD_KEYS: self._onSpread, CONFIRM_KEYS: self._onConfirm, NEXT_KEYS: self._onNext}
        self.shortcuts = [one for key, act in keys.items() if (one := Desktop.addShortcut(key, act)) is not None]

    def close(self) -> None:
        """Two panels' shortcuts would cancel each other out."""
        while self.shortcuts:
            shortcut = self.shortcuts.pop()
            shortcut.setEnabled(False)
            shortcut.deleteLater()

    def update(self, case: Case) -> None:
        self._case = case
        self._spread.block(self._whyNot(case, one=False))
        self._undo.block(self._logic.whyBusy)
        for button in (self._confirm, self._next, self._upper, self._lower):
            button.block(self._whyNot(case, one=True))

    def _whyNot(self, case: Case, *, one: bool) -> str | None:
        reason = case.whyNotUsable() or self._logic.whyBusy or whyNotFollowing(case)
        if reason or not one:
            return reason
        entry = case.entries.get(self._selected() or "")
        if entry is None or entry.absent or not entry.drafted:
            return _("Select one of the automatic contours first.")
        return _("A reviewed structure does not move. Remove its mark first.") if entry.review else None

    def _act(self, action: Callable[[Case, str], None], *, one: bool = True) -> None:
        """A shortcut can be pressed at any time, and with any patient on screen."""
        if (case := self._logic.case) is None:
            return
        try:
            if reason := self._whyNot(case, one=one):
                raise InputError(reason)
            if case.image not in (Views.background(), Views.overlay()):
                raise InputError(_("The views show another scan than the planning CT that is chosen in the panel."))
            action(case, self._selected() or "")
        except (InputError, TaskFailed) as error:
            self.runner.tell(str(error), warning=True)

    def _onSpread(self) -> None:
        self._act(lambda case, _segmentId: self._follow(case, None), one=False)

    def _onBorder(self, *, upper: bool) -> None:
        self._act(lambda case, key: self._follow(case, (key, self._logic.sliceInView(case, key), upper)))

    def _follow(self, case: Case, border: NewBorder | None) -> None:
        def done(changed: list[str]) -> str:
            if not changed:
                return _("Nothing changed. Edit or confirm a slice first; reviewed structures do not move.")
            names = ", ".join(entry.name for key, entry in case.entries.items() if key in changed)
            return _('Changed: {names}. "Next slice to check" says where to look next.').format(names=names)

        self.runner.run(lambda: self._logic.spread(case, border), done)

    def _onConfirm(self) -> None:
        def confirm(case: Case, segmentId: str) -> None:
            self._logic.confirmSlice(case, segmentId, self._logic.sliceInView(case, segmentId))
            self.runner.tell(_("{name} stays as it is on this slice.").format(name=case.entries[segmentId].name))

        self._act(confirm)

    def _onNext(self) -> None:
        def find(case: Case, segmentId: str) -> None:
            name = case.entries[segmentId].name

            def go(point: np.ndarray | None) -> str:
                if point is None:
                    return _("No slice of {name} is left to check.").format(name=name)
                if case == self._logic.case:
                    Views.jumpTo(point, case.image)
                return _("Correct {name} on this slice, or confirm it, and spread again.").format(name=name)

            self.runner.run(lambda: self._logic.nextSlice(case, segmentId), go)

        self._act(find)

    def _onUndo(self) -> None:
        assert self._case is not None
        Desktop.undo(self._case.node, self._case.image)
        self.runner.clear()
