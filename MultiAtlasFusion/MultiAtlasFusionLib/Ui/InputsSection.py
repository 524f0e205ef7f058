"""The first view: target, atlases and Apply."""

from __future__ import annotations

from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Case import Case
from MultiAtlasFusionLib.Inputs import Inputs, Pair
from MultiAtlasFusionLib.Logic import Logic, whyNotRunnable
from MultiAtlasFusionLib.Phantom import phantomLibrary
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.PairChooser import choosePair, scansInScene, whyNoPair
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Widgets import Button, Choice, Note, Row, Table, column, form, row, showRow, withTip


class InputsSection:
    def __init__(self, logic: Logic, onResult: Callable[[Case], None]) -> None:
        self._logic = logic
        self._onResult = onResult
        self._scansSeen: list[slicer.vtkMRMLNode] = []
        self._target = Choice(_("The scan to contour."), self._onTarget)
        self._source = Choice(
            _("Where the contoured patients are."),
            lambda fromScene: logic.setInputs(fromScene=fromScene),
            [(_("A library folder"), False), (_("Scans and contours in this scene"), True)],
        )
        self._library = withTip(qt.QLineEdit(), _("The library in use."))
        self._library.setReadOnly(True)
        self._library.setPlaceholderText(_("None chosen"))
        self._browse = Button(
            _("Choose..."), _("Choose a folder that holds one folder for each atlas."), self._onBrowse
        )
        self._libraryRow = row(self._library, self._browse.widget, stretch=0)
        self._pairs = Table(
            [_("Atlas"), _("Contours")], _("The atlases from this scene."), lambda: self.update(logic.inputs), wide=2
        )
        self._add = Button(_("Add atlas..."), _("Add a scan and its contours from this scene."), self._onAdd)
        self._remove = Button(_("Remove"), _("Stop using the selected atlas. It stays in the scene."), self._onRemove)
        self._sceneRows = column(self._pairs.widget, row(self._add.widget, self._remove.widget))
        self._apply = Button(_("Apply"), _("Contour the target. Each run adds a new result."), self._onApply)
        self._apply.widget.setMinimumHeight(2 * self._apply.widget.fontMetrics().height())
        self._phantom = Button(
            _("Load the phantom"), _("Try the module on a generated neck, with its own atlases."), self._onPhantom
        )
        self._form = form(
            (_("Target:"), self._target.widget), (_("Atlases:"), self._source.widget), (_("Library:"), self._libraryRow)
        )
        self._hint = Note()
        self.runner = Runner(logic)
        self.widget = column(
            self._form,
            self._sceneRows,
            row(self._apply.widget, self._phantom.widget, stretch=0),
            self._hint.widget,
            self.runner.widget,
        )

    def update(self, inputs: Inputs) -> None:
        scans, seen = scansInScene(), self._scansSeen
        self._scansSeen = scans
        # With several scans, which patient to contour is the user's choice.
        if inputs.target is None and len(scans) == 1 and not seen:
            self._logic.setInputs(target=scans[0])
        self._target.offerNodes(scans, _("Choose a scan"))
        self._target.select(inputs.target)
        self._source.select(inputs.fromScene)
        showRow(self._form, self._libraryRow, not inputs.fromScene)
        self._library.setText(_("Phantom atlases") if inputs.library == phantomLibrary() else str(inputs.library or ""))
        self._sceneRows.setVisible(inputs.fromScene)
        self._pairs.show(
            [Row(pair, (f"{n}. {pair[0].GetName()}", pair[1].GetName())) for n, pair in enumerate(inputs.pairs, 1)]
        )
        self._add.block(whyNoPair())
        self._remove.block(None if self._pairs.selected else _("Select an atlas in the list."))
        reason = whyNotRunnable(inputs)
        self._hint.show(None if self._logic.busy else reason)
        self._apply.block(self.runner.whyNot or reason)
        self._phantom.block(self.runner.whyNot)

    def _onTarget(self, node: slicer.vtkMRMLScalarVolumeNode | None) -> None:
        self._logic.setInputs(target=node)
        self.runner.clear()
        # Never leave contours showing over another patient's scan.
        for case in self._logic.cases:
            case.node.SetDisplayVisibility(case == self._logic.case and case.image is node)
        if node is not None:
            Desktop.showInSliceViews(node)

    def _onBrowse(self) -> None:
        library = self._logic.inputs.library
        start = None if library == phantomLibrary() else library
        if folder := Dialogs.chooseFolder(self.widget, _("Library of atlases"), start):
            self._logic.setInputs(library=folder)
            self.runner.clear()

    def _onAdd(self) -> None:
        if pair := choosePair(self.widget, _("Add atlas")):
            self._setPairs([*(other for other in self._logic.inputs.pairs if other[0] is not pair[0]), pair])

    def _onRemove(self) -> None:
        self._setPairs([pair for pair in self._logic.inputs.pairs if pair != self._pairs.selected])

    def _setPairs(self, pairs: list[Pair]) -> None:
        self._logic.setInputs(pairs=tuple(pairs))

    def _onPhantom(self) -> None:
        def loaded(pair: Pair) -> str:
            self._onTarget(pair[0])
            return _("The phantom and its atlases are ready. Press Apply.")

        self.runner.run(self._logic.loadPhantom, loaded)

    def _onApply(self) -> None:
        self.runner.run(lambda: self._logic.contour(self._logic.inputs), self._onResult)
