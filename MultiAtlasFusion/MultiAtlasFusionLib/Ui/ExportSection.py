"""Writing a result to files, or sending it to the planning system."""

from __future__ import annotations

from pathlib import Path

import qt
from slicer.i18n import tr as _

from atlasfusion.errors import InputError
from atlasfusion.formats.filenames import safe_filename
from atlasfusion.naming.names import anatomical_order
from atlasfusion.results.record import absent_note
from atlasfusion.service.nodes import Destination
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Actions.Exports import exportable, nextVersion, whyNoDicom
from MultiAtlasFusionLib.Jobs.Task import TaskFailed
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Scene.Identity import described
from MultiAtlasFusionLib.Ui import Dialogs, Wording
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Table import Cell, Row, Table
from MultiAtlasFusionLib.Ui.Widgets import Banner, Button, Choice, NoteLabel, Section, column, row, withTip

DESTINATION_SETTING = "MultiAtlasFusion/Destination"
_SEND = "send"
_DICOM = ".dcm", ".seg.dcm", _SEND
# These carry the review marks themselves, so they need no warning.
_DOCUMENTS = ".csv", ".html"


class ExportSection:
    def __init__(self, logic: Logic) -> None:
        self._logic = logic
        self._case: Case | None = None
        self._digest: str | None = None
        self._folder = Path.home()
        self._formats = {
            ".dcm": _("RTSTRUCT, for the planning system"),
            _SEND: _("RTSTRUCT, sent over the network"),
            ".seg.dcm": _("DICOM SEG"),
            ".seg.nrrd": _("Segmentation, .seg.nrrd"),
            ".nrrd": _("Labelmap, .nrrd"),
            ".nii.gz": _("Labelmap, .nii.gz"),
            ".csv": _("Statistics, .csv"),
            ".html": _("Case report, one page"),
        }
        options = [(text, ending) for ending, text in self._formats.items()]
        self._format = Choice(_("What to write."), lambda _ending: self.update(self._case), options)
        self._export = Button(_("Export..."), _("Write the contours as they are now, with your edits."), self._onExport)
        self._destination = withTip(qt.QLineEdit(), _("The planning system's DICOM address, from your physicist."))
        self._destination.setPlaceholderText("AE@HOST:PORT")
        self._destination.setText(qt.QSettings().value(DESTINATION_SETTING) or "")
        self._destination.connect("textEdited(QString)", lambda _text: self.update(self._case))
        self._hint, self._last = NoteLabel(), NoteLabel()
        self.runner = Runner(logic)
        self.section = Section(
            _("Export"),
            _("Send the contours to the planning system, or save them as files."),
            row(self._format.widget, self._export.widget, stretch=0),
            self._destination,
            self._hint.widget,
            self.runner.widget,
            self._last.widget,
        )
        self.widget = self.section.widget

    def update(self, case: Case | None) -> None:
        if case != self._case and case is not None:
            self._format.select(".seg.nrrd" if whyNoDicom(case) else ".dcm")
        if (case, digest := case.digest if case else None) != (self._case, self._digest):
            self.runner.clear()
        self._case, self._digest = case, digest
        self.widget.setVisible(case is not None and not case.whyNotUsable())
        if case is None:
            return
        sending = self._format.value == _SEND
        reason = whyNoDicom(case) if self._format.value in _DICOM else None
        nowhere = _("Type the planning system's address.") if sending and not self._destination.text.strip() else None
        self._destination.setVisible(sending)
        self._hint.show(reason)
        self._export.widget.setText(_("Send...") if sending else _("Export..."))
        self._export.block(self._logic.whyBusy or reason or nowhere)
        last = case.record.lastExport
        stale = last is not None and last.digest != digest
        text = _("Version {version} went to {where} at {when}.")
        text += " " + _("It is out of date: the contours have changed since.") if stale else ""
        self._last.show(text.format(**vars(last)) if last else None, warning=stale)

    def _onExport(self) -> None:
        case, ending = self._case, self._format.value
        assert case is not None
        try:
            if ending == _SEND:
                Destination.from_text(self._destination.text.strip())
            self._logic.current(case)
            chosen = None if ending in _DOCUMENTS else self._askWhich(case, sending=ending == _SEND)
            if ending == _SEND and chosen is not None:
                self._send(case, chosen)
            elif ending in _DOCUMENTS or chosen is not None:
                self._write(case, ending, chosen)
        except (InputError, TaskFailed) as error:
            self.runner.tell(str(error), warning=True)

    def _askWhich(self, case: Case, *, sending: bool) -> list[str] | None:
        """Name the patient, and return the ids of the structures that the user leaves ticked."""
        entries, ticks = case.entries, exportable(case)
        banner, caveats = Banner(), NoteLabel()

        def chosen() -> list[str]:
            return [key for key, ticked in ticks.items() if ticked]

        def tick(key: str, _column: int, ticked: bool) -> None:
            ticks[key] = ticked
            show()

        def show() -> None:
            order = sorted(ticks, key=lambda key: anatomical_order(entries[key].name))
            table.show([Row(key, (Cell(entries[key].name, ticks[key]), Wording.status(entries[key]))) for key in order])
            caveats.show(Wording.caveats(case, chosen()), warning=True)

        table = Table([_("Export these"), _("Status")], _("Untick what should stay in Slicer."), onTick=tick)
        contents = column(banner.widget, table.widget, NoteLabel(absent_note(case.absent)).widget, caveats.widget)
        banner.show(described(case.image))
        show()
        text = (
            _("Only reviewed contours are sent. Send version {version} to {where}, for:")
            if sending
            else _("Export version {version}, for:")
        )
        text = text.format(version=nextVersion(case), where=self._destination.text.strip())
        answer = _("Send") if sending else _("Export anyway") if caveats.widget.text else _("Export")
        return None if Dialogs.ask(self.widget, text, [answer], contents) is None else chosen()

    def _write(self, case: Case, ending: str, chosen: list[str] | None) -> None:
        version = "" if chosen is None else f" v{nextVersion(case)}"
        suggestion = self._folder / (safe_filename(case.node.GetName() + version) + ending)
        if (path := Dialogs.chooseNewFile(self.widget, self._formats[ending], suggestion, ending)) is None:
            return
        self._folder, replacing, patient = path.parent, path.exists(), described(case.image)

        def written(notes: tuple[str, ...]) -> str:
            if ending == ".html":
                Desktop.openInBrowser(path)
            text = _("Saved {name} in {folder}, for {patient}.")
            return "\n".join([text.format(name=path.name, folder=path.parent, patient=patient), *notes])

        self.runner.run(
            lambda: self._logic.export(case, path, only=chosen, overwrite=replacing),
            written,
            needsPackages=ending != ".csv",
        )

    def _send(self, case: Case, chosen: list[str]) -> None:
        destination, patient = self._destination.text.strip(), described(case.image)

        def sent(notes: tuple[str, ...]) -> str:
            qt.QSettings().setValue(DESTINATION_SETTING, destination)
            return "\n".join([_("Sent to {where}, for {patient}.").format(where=destination, patient=patient), *notes])

        self.runner.run(lambda: self._logic.send(case, destination, only=chosen), sent)
