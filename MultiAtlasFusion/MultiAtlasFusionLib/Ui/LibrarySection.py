"""Building, checking and commissioning the library."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from slicer.i18n import tr as _

from atlasfusion.naming.matching import Alias, Question
from atlasfusion.worker.protocol import LibraryState, TendLibrary
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Actions.Libraries import reviewedAnatomy, whyNotAddable
from MultiAtlasFusionLib.Actions.Phantom import phantomLibrary
from MultiAtlasFusionLib.Inputs import Inputs
from MultiAtlasFusionLib.Jobs.Task import Task
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.LibraryEditing import LibraryEditing
from MultiAtlasFusionLib.Ui.PairChooser import choosePair, whyNoPair
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Table import Row, Table
from MultiAtlasFusionLib.Ui.Widgets import Button, Choice, NoteLabel, Section, checkBox, column, row

# The rest are asked about in the next round.
MOST_QUESTIONS_AT_ONCE = 6


class LibrarySection:
    def __init__(self, logic: Logic, onChanged: Callable[[], None]) -> None:
        self._logic, self._onChanged = logic, onChanged
        self._library: Path | None = None
        self._state: LibraryState | None = None
        self._summary = NoteLabel()
        self._new = Button(_("New library..."), _("Start a library in an empty folder, and use it."), self._onNew)
        self._list = Button(_("Show contents"), _("Show which atlas has which structure."), lambda: self._tend())
        self._fromDicom = Button(
            _("Add from DICOM..."), _("Add every patient with a CT and an RTSTRUCT under a folder."), self._onAddDicom
        )
        self._fromScene = Button(
            _("Add from scene..."), _("Add a scan and its contours from this scene."), self._onAddPair
        )
        self._fromCase = Button(
            _("Add this case..."), _("Add this scan, with the structures marked as reviewed."), self._onAddCase
        )
        self._names = Button(_("Confirm names..."), _("Say what each unclear name means."), self._onNames)
        self._check = Button(
            _("Check"),
            _("Look for swapped sides, skipped slices, odd volumes and duplicates."),
            lambda: self._tend(check=True),
        )
        self._commission = Button(
            _("Commission..."), _("Contour each atlas from the others, and write a report."), self._onCommission
        )
        self._coverage = Table([_("Structure")], _("Which atlas has which structure."), lambda: logic.notify())
        self._editing = LibraryEditing(logic, self._tend)
        self._findings = NoteLabel()
        self.runner = Runner(logic)
        buttons = (
            (self._new, self._list),
            (self._fromDicom, self._fromScene),
            (self._fromCase, self._names),
            (self._check, self._commission),
        )
        self._section = Section(
            _("Library"),
            _("Build, check and commission your library of atlases."),
            self._summary.widget,
            *(row(left.widget, right.widget) for left, right in buttons),
            self.runner.widget,
            self._findings.widget,
            self._coverage.widget,
            self._editing.widget,
        )
        self.widget = self._section.widget

    def update(self, inputs: Inputs, case: Case | None) -> None:
        if inputs.library != self._library:
            self._library, self._state = inputs.library, None
            self.runner.clear()
        busy, state = self._logic.whyBusy, self._state
        unread = busy or (None if self._library else _("Make a new library, or choose one under Atlases."))
        unwritten = busy or whyNotAddable(self._library)
        reviewed = case is not None and not case.whyNotUsable() and reviewedAnatomy(case)
        self._new.block(busy)
        for button in (self._list, self._check, self._commission):
            button.block(unread)
        self._fromDicom.block(unwritten)
        self._fromScene.block(unwritten or whyNoPair())
        self._fromCase.block(unwritten or (None if reviewed else _("Mark at least one structure as reviewed first.")))
        self._names.block(
            unread or (None if state and state.questions else _('No unclear name is known. "Show contents" looks.'))
        )
        self._summary.show(self._described(), warning=bool(state and state.questions))
        self._findings.show(
            "\n".join(f"{atlas}: {text}" for atlas, text in (state and state.findings) or ()), warning=True
        )
        self._coverage.show(_coverageRows(state) if state else [])
        self._editing.update(self._library, state, self._coverage.selected)

    def _described(self) -> str:
        if self._library is None:
            return _("No library is chosen.")
        name = _("Phantom atlases") if self._library == phantomLibrary() else self._library.name
        if self._state is None:
            return name
        text = _("{name}. Atlases: {atlases}. Structures: {structures}.")
        text = text.format(name=name, atlases=len(self._state.coverage), structures=len(self._state.structures))
        if self._state.questions:
            text += " " + _("Unclear names, not used until confirmed: {count}.").format(
                count=len(self._state.questions)
            )
        return text

    def _tend(self, **what: object) -> None:
        self._run(lambda library: self._logic.tendLibrary(TendLibrary(library, **what)))  # type: ignore[arg-type]

    def _run(self, start: Callable[[Path], Task[LibraryState]], library: Path | None = None) -> None:
        folder, isNew = library or self._library, library is not None
        assert folder is not None

        def done(state: LibraryState) -> str:
            if isNew:
                self._logic.setInputs(library=folder, fromScene=False)
                self._library = folder
            if folder == self._library:
                self._state = state
                self._coverage.setHeader([_("Structure"), _("Atlases"), *state.coverage], wide=0)
            self._onChanged()
            clean = [_("The check found nothing.")] if state.findings == () else []
            return "\n".join([*state.messages, *clean])

        self.runner.run(lambda: start(folder), done)

    def _onNew(self) -> None:
        if folder := Dialogs.chooseFolder(self.widget, _("An empty folder for the new library")):
            self._run(lambda library: self._logic.tendLibrary(TendLibrary(library, create=True)), folder)

    def _onAddDicom(self) -> None:
        if folder := Dialogs.chooseFolder(self.widget, _("Folder of DICOM exports")):
            self._tend(add_folder=folder)

    def _onAddPair(self) -> None:
        if pair := choosePair(self.widget, _("Choose one patient's contours, and their scan."), _("Add to library")):
            self._run(lambda library: self._logic.addToLibrary(library, pair))

    def _onAddCase(self) -> None:
        case = self._logic.case
        assert case is not None
        self._logic.current(case)
        text = _(
            "Add this scan to {library}, with {names}?\n\nNo name or other identifier is stored, but a head CT still "
            "shows a face."
        )
        names = ", ".join(reviewedAnatomy(case))
        if Dialogs.confirm(self.widget, text.format(library=self._library, names=names), _("Add to library")):
            self._run(lambda library: self._logic.addCaseToLibrary(library, case))

    def _onNames(self) -> None:
        assert self._state is not None
        questions = self._state.questions[:MOST_QUESTIONS_AT_ONCE]
        choices = [
            Choice(_("What the name means in this atlas."), lambda _name: None, _answers(one)) for one in questions
        ]
        fields = (
            column(NoteLabel(f"{one.atlas}: {one.text}.").widget, choice.widget)
            for one, choice in zip(questions, choices, strict=True)
        )
        if Dialogs.ask(self.widget, _("What do these names mean?"), [_("Save")], *fields) is not None:
            answered = zip(questions, (choice.value for choice in choices), strict=True)
            self._tend(aliases=tuple(Alias(one.name, name, one.atlas) for one, name in answered if name is not None))

    def _onCommission(self) -> None:
        library = self._library
        assert library is not None
        tip = _("Try several methods, and make the best one this library's automatic choice.")
        tune = checkBox(_("Also tune the settings"), tip, lambda _ticked: None)
        text = _(
            "Each atlas is contoured from the others, and a report is written. That takes a few seconds for each "
            "atlas, and minutes for a large library. After Cancel, choose the same folder to go on."
        )
        tip = _("Judge each structure by your department's table of tolerances, a CSV file that you choose next.")
        judge = checkBox(_("Pass or fail by our tolerances"), tip, lambda _ticked: None)
        if Dialogs.ask(self.widget, text, [_("Choose a folder for the report...")], tune, judge) is None:
            return
        # Read now, since the dialog is deleted while the next one is open.
        tuning, judging = tune.isChecked(), judge.isChecked()
        tolerances = Dialogs.chooseFile(self.widget, _("Tolerances"), ".csv") if judging else None
        if judging and tolerances is None:
            return

        def done(outcome: tuple[Path, str]) -> str:
            Desktop.openInBrowser(outcome[0])
            return outcome[1].splitlines()[0] + "\n" + _("The report is {path}").format(path=outcome[0])

        if folder := Dialogs.chooseFolder(self.widget, _("An empty folder for the report")):
            self.runner.run(lambda: self._logic.commission(library, folder, tune=tuning, tolerances=tolerances), done)


def _answers(question: Question) -> list[tuple[str, str | None]]:
    return [(_("Decide later"), None), *((name, name) for name in question.choices), (_("Leave it out"), "")]


def _coverageRows(state: LibraryState) -> list[Row]:
    rows = []
    for name in state.structures:
        has = [name in structures for structures in state.coverage.values()]
        rows.append(Row(name, (name, f"{sum(has)} / {len(has)}", *("✓" if one else "" for one in has))))
    return rows
