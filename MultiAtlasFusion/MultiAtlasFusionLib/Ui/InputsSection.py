"""The first view: the planning CT, the atlases and Apply."""

from __future__ import annotations

from collections.abc import Callable

import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Actions.Phantom import phantomLibrary
from MultiAtlasFusionLib.Actions.Readiness import whyNotRunnable
from MultiAtlasFusionLib.Inputs import Inputs, Pair
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Results.Case import Case, casesInScene
from MultiAtlasFusionLib.Scene import Views
from MultiAtlasFusionLib.Scene.Segmentations import drawnOn
from MultiAtlasFusionLib.Scene.Volumes import sameScan, scansInScene
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.PairChooser import choosePair, labelsInScene, scanOptions, whyNoPair
from MultiAtlasFusionLib.Ui.PatientSection import PatientSection
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.StructuresSection import StructuresSection
from MultiAtlasFusionLib.Ui.Table import Row, Table
from MultiAtlasFusionLib.Ui.Widgets import Button, Choice, NoteLabel, column, form, readOnlyField, row, showRow


class InputsSection:
    def __init__(self, logic: Logic, onResult: Callable[[Case], str | None], onScan: Callable[[], None]) -> None:
        self._logic = logic
        self._onResult, self._onScan = onResult, onScan
        self._scansSeen: list[slicer.vtkMRMLNode] = []
        self._target = Choice(_("The scan to contour. All of this panel is about that patient."), self._onTarget)
        self._existing = Choice(
            _("A segmentation of this scan, such as the physician's GTV. It passes to the result unchanged."),
            lambda node: logic.setPatient(logic.inputs.target, existing=node),
        )
        self._source = Choice(
            _("Where the contoured patients are."),
            lambda fromScene: logic.setInputs(fromScene=fromScene),
            [(_("A library folder"), False), (_("Scans and contours in this scene"), True)],
        )
        self._library = readOnlyField(_("The library in use."), _("None chosen"))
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
        self._apply = Button(
            _("Apply"), _("Contour the scan. Any edits and review marks that you have made are kept."), self._onApply
        )
        self._apply.widget.setMinimumHeight(2 * self._apply.widget.fontMetrics().height())
        self._phantom = Button(
            _("Load the phantom"), _("Try the module on a generated neck, with its own atlases."), self._onPhantom
        )
        self._form = form(
            (_("Planning CT:"), self._target.widget),
            (_("Own structures:"), self._existing.widget),
            (_("Atlases:"), self._source.widget),
            (_("Library:"), self._libraryRow),
        )
        self.structures = StructuresSection(logic)
        self._parts = self.structures, PatientSection(logic)
        self._hint = NoteLabel()
        self.runner = Runner(logic)
        self.widget = column(
            self._form,
            self._sceneRows,
            *(part.widget for part in self._parts),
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
        self._target.offer([(_("Choose a scan"), None), *scanOptions()])
        self._target.select(inputs.target)
        self._existing.offerNodes(_ownable(inputs), _("None"))
        self._existing.select(inputs.patient.existing)
        self._existing.widget.setEnabled(inputs.target is not None)
        for part in self._parts:
            part.update(inputs)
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
        self._apply.block(self._logic.whyBusy or reason)
        self._phantom.block(self._logic.whyBusy)

    def _onTarget(self, node: slicer.vtkMRMLScalarVolumeNode | None) -> None:
        self._logic.setInputs(target=node)
        self.runner.clear()
        self._onScan()

    def _onBrowse(self) -> None:
        library = self._logic.inputs.library
        start = None if library == phantomLibrary() else library
        if folder := Dialogs.chooseFolder(self.widget, _("Library of atlases"), start):
            self._logic.setInputs(library=folder)
            self.runner.clear()

    def _onAdd(self) -> None:
        if pair := choosePair(self.widget, _("Choose one patient's contours, and their scan."), _("Add atlas")):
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
        if not sameScan(Views.background(), self._logic.inputs.target):
            Desktop.showInSliceViews(self._logic.inputs.target)
        self.runner.run(lambda: self._logic.contour(self._logic.inputs), self._onResult)


def _ownable(inputs: Inputs) -> list[slicer.vtkMRMLNode]:
    """Return the contours that may be this patient's own: neither a result, nor known to be another scan's."""
    results, chosen = {case.node for case in casesInScene()}, inputs.patient.existing
    others = (node for node in labelsInScene() if node not in results)
    return [node for node in others if node is chosen or not drawnOn(node) or sameScan(drawnOn(node), inputs.target)]
