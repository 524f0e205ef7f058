"""The sections, put together. Each draws itself from the scene, which holds all the state."""

from __future__ import annotations

from slicer.i18n import tr as _

from atlasfusion.errors import InputError
from MultiAtlasFusionLib.Case import Case
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Ui.AtlasesSection import AtlasesSection
from MultiAtlasFusionLib.Ui.CompareSection import CompareSection
from MultiAtlasFusionLib.Ui.ExportSection import ExportSection
from MultiAtlasFusionLib.Ui.InputsSection import InputsSection
from MultiAtlasFusionLib.Ui.LibrarySection import LibrarySection
from MultiAtlasFusionLib.Ui.MergeSection import MergeSection
from MultiAtlasFusionLib.Ui.ReviewSection import ReviewSection
from MultiAtlasFusionLib.Ui.SettingsSection import SettingsSection
from MultiAtlasFusionLib.Ui.Widgets import Note, column


class Panel:
    def __init__(self, logic: Logic) -> None:
        self._logic = logic
        self._case: Case | None = None
        self._inputs = InputsSection(logic, self.showResult)
        self._settings = SettingsSection(logic)
        self._tools = AtlasesSection(logic, self.showResult), MergeSection(logic), CompareSection(logic)
        self._review = ReviewSection(logic, *(tool.widget for tool in self._tools))
        self._export = ExportSection(logic)
        self._library = LibrarySection(logic)
        sections = self._inputs, self._settings, self._review, self._export, self._library
        self._sections = column(*(section.widget for section in sections))
        self._refusal = Note()
        disclaimer = Note(_("Not a certified medical device. Review every contour before use."))
        self.widget = column(self._refusal.widget, self._sections, disclaimer.widget)
        logic.onChange.append(self.update)
        self.update()

    def update(self) -> None:
        refusal = None
        try:
            self._update()
        except InputError as error:
            refusal = str(error)
        self._refusal.show(refusal, warning=True)
        self._sections.setVisible(refusal is None)

    def _update(self) -> None:
        inputs, case = self._logic.inputs, self._logic.case
        if case != self._case:
            for section in (self._inputs, *self._tools):
                section.runner.clear()
            self._review.section.setOpen(True)
            self._export.section.setOpen(True)
        self._case = case
        self._inputs.update(inputs)
        self._settings.update(inputs.settings)
        for part in (self._review, *self._tools, self._export):
            part.update(case)
        self._library.update(inputs, case)

    def showResult(self, case: Case) -> None:
        self.update()
        self._review.show(case)
