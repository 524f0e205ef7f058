"""How each atlas fitted, and fusing again without some."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import slicer
from slicer.i18n import tr as _

from atlasfusion.core.atlas import Fit
from MultiAtlasFusionLib.Actions.Readiness import whyNotRunnable
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Scene import Views
from MultiAtlasFusionLib.Scene.Nodes import removeNodes
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Table import Cell, Row, Table
from MultiAtlasFusionLib.Ui.Widgets import Button, NoteLabel, Section, row


class AtlasesSection:
    def __init__(self, logic: Logic, onResult: Callable[[Case], str | None]) -> None:
        self._logic = logic
        self._onResult = onResult
        self._case: Case | None = None
        self._unticked: set[str] = set()
        self._warped: slicer.vtkMRMLScalarVolumeNode | None = None
        self._table = Table(
            [_("Atlas"), _("Fit"), _("Status")],
            _("How well each atlas matches the scan after registration, up to 1. Untick one to fuse without it."),
            self._onSelect,
            onTick=self._onTick,
        )
        self._remarks = NoteLabel()
        self._overlay = Button(_("Overlay"), _("Show the selected atlas, warped, over the scan."), self._onOverlay)
        self._fuse = Button(
            _("Fuse again"),
            _("Contour again from the ticked atlases and the present settings. Your edits and marks are kept."),
            self._onFuse,
        )
        self.runner = Runner(logic)
        self.widget = Section(
            _("Atlases"),
            _("See how each atlas fitted, and leave some out."),
            self._table.widget,
            self._remarks.widget,
            row(self._overlay.widget, self._fuse.widget),
            self.runner.widget,
        ).widget

    def update(self, case: Case | None) -> None:
        if case != self._case:
            self._dropOverlay()
            self._unticked = set(case.inputs.exclude if case else ())
        self._case = case
        if case is None:
            return
        inputs, fits = case.inputs, {fit.name: fit for fit in sorted(case.record.fits, key=lambda fit: -fit.quality)}
        self.widget.setVisible(bool(fits))
        self._table.show(
            [_row(fit, fit.name in inputs.exclude, fit.name not in self._unticked) for fit in fits.values()]
        )
        ticked = [name for name, fit in fits.items() if not fit.left_out and name not in self._unticked]
        selected = fits.get(self._selected)
        self._remarks.show(_remarks(selected) if selected else None, warning=True)
        blocked = self._logic.whyBusy or whyNotRunnable(inputs) or _whyNotAsBefore(case)
        self._fuse.block(blocked or (None if ticked else _("Tick at least one atlas.")))
        unusable = None if selected and not selected.left_out else _("Select an atlas that was not left out.")
        self._overlay.widget.setText(_("Hide overlay") if self._overlaid else _("Overlay"))
        self._overlay.block(None if self._overlaid else blocked or unusable)

    @property
    def _selected(self) -> str:
        return self._table.selected or ""

    @property
    def _overlaid(self) -> bool:
        return self._warped is not None and Views.overlay() is self._warped

    def _dropOverlay(self) -> None:
        if self._overlaid:
            Views.showOverlay(None)
        removeNodes([self._warped])
        self._warped = None

    def _onTick(self, name: str, _column: int, ticked: bool) -> None:
        self._unticked = self._unticked - {name} if ticked else self._unticked | {name}
        self.update(self._case)

    def _onSelect(self) -> None:
        self._dropOverlay()
        self.update(self._case)

    def _onOverlay(self) -> None:
        case, wasShown = self._case, self._overlaid
        assert case is not None
        self._dropOverlay()

        def show(node: slicer.vtkMRMLScalarVolumeNode) -> None:
            if case == self._case and Views.background() is case.image:
                self._warped = node
                Views.showOverlay(node)
            else:
                removeNodes([node])

        if not wasShown:
            self.runner.run(lambda: self._logic.warpedImage(case, self._selected), show)
        self.update(case)

    def _onFuse(self) -> None:
        case = self._case
        assert case is not None
        now = self._logic.inputs
        inputs = replace(
            case.inputs, settings=now.settings, protocol=now.protocol, exclude=tuple(sorted(self._unticked))
        )
        self.runner.run(lambda: self._logic.contour(inputs), self._onResult)


def _whyNotAsBefore(case: Case) -> str | None:
    """Atlases from the scene are known by number, so losing one would shift the ticks onto others."""
    inputs = case.inputs
    if inputs.fromScene and len(inputs.pairs) != len(case.record.fits):
        return _("An atlas of this result is no longer in the scene. Press Apply to start afresh.")
    return None


def _remarks(fit: Fit) -> str:
    return " ".join(filter(None, (fit.left_out, *fit.warnings)))


def _row(fit: Fit, excluded: bool, ticked: bool) -> Row:
    status = "⚠ " + _("Check") if fit.warnings else _("Used")
    if fit.left_out or excluded:
        status = "⚠ " + _("Left out") if fit.left_out else _("Not used")
    name = Cell(fit.name, None if fit.left_out else ticked)
    return Row(fit.name, (name, f"{fit.quality:.2f}", status), _remarks(fit))
