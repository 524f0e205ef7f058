"""A result against a reference in the scene."""

from __future__ import annotations

from slicer.i18n import tr as _

from atlasfusion.measure.compare import Comparison
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Ui.PairChooser import labelsInScene
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Table import Row, Table
from MultiAtlasFusionLib.Ui.Widgets import Button, Choice, Section, row


class CompareSection:
    def __init__(self, logic: Logic) -> None:
        self._logic = logic
        self._case: Case | None = None
        self._compared: object = None
        self._reference = Choice(
            _("A segmentation or labelmap of the same scan."), lambda _node: self.update(self._case)
        )
        self._compare = Button(_("Compare"), _("Measure the contours, as they are now, against it."), self._onCompare)
        self._table = Table(
            [_("Structure"), _("Dice"), _("HD95, mm"), _("Volume")],
            _("Overlap, 95th percentile distance, and volume as a share of the reference's."),
        )
        self.runner = Runner(logic)
        self.widget = Section(
            _("Compare"),
            _("Measure this result against other contours."),
            row(self._reference.widget, self._compare.widget, stretch=0),
            self._table.widget,
            self.runner.widget,
        ).widget

    def update(self, case: Case | None) -> None:
        self._case = case
        others = [node for node in labelsInScene() if case is not None and node is not case.node]
        self._reference.offerNodes(others, _("Choose a reference"))
        self._compare.block(self._logic.whyBusy or (None if self._reference.value else _("Choose a reference first.")))
        if self._compared != (subject := self._subject()):
            self._compared = subject
            self._table.show([])
            self.runner.clear()

    def _subject(self) -> object:
        """Figures are taken down when what they describe has changed."""
        return self._case, self._case and self._case.digest, self._reference.value

    def _onCompare(self) -> None:
        case = self._case
        assert case is not None
        reference = self._reference.value
        self.runner.run(
            lambda: self._logic.compare(case, reference), lambda figures: self._show(case, figures), needsPackages=False
        )

    def _show(self, case: Case, figures: dict[str, Comparison]) -> str | None:
        if case != self._case:
            return None
        self._compared = self._subject()
        self._table.show([Row(name, (name, *_cells(one))) for name, one in figures.items()])
        return _("The Tables module has these figures, and more.")


def _cells(one: Comparison) -> list[str]:
    if not one.reference_cc:
        return ["", "", _("No reference")]
    shown = (one.dice, ".2f"), (one.hd95_mm, ".1f"), (one.volume_ratio, ".0%")
    return ["" if value is None else format(value, style) for value, style in shown]
