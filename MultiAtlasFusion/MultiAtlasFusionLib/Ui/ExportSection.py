"""Writing a result to files."""

from __future__ import annotations

from pathlib import Path

from slicer.i18n import tr as _

from atlasfusion.formats.filenames import safe_filename
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Case import Case
from MultiAtlasFusionLib.Exports import whyNoRtstruct
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Widgets import Button, Choice, Note, Section, row

# These carry the review marks themselves, so they need no warning.
_DOCUMENTS = ".csv", ".html"


class ExportSection:
    def __init__(self, logic: Logic) -> None:
        self._logic = logic
        self._case: Case | None = None
        self._folder = Path.home()
        self._formats = {
            ".dcm": _("RTSTRUCT, for the planning system"),
            ".seg.nrrd": _("Segmentation, .seg.nrrd"),
            ".nrrd": _("Labelmap, .nrrd"),
            ".nii.gz": _("Labelmap, .nii.gz"),
            ".csv": _("Statistics, .csv"),
            ".html": _("Case report, one page"),
        }
        options = [(text, ending) for ending, text in self._formats.items()]
        self._format = Choice(_("What to write."), lambda _ending: self.update(self._case), options)
        self._export = Button(_("Export..."), _("Write the contours as they are now, with your edits."), self._onExport)
        self._hint = Note()
        self.runner = Runner(logic)
        self.section = Section(
            _("Export"),
            _("Send the contours to the planning system, or save them as files."),
            row(self._format.widget, self._export.widget, stretch=0),
            self._hint.widget,
            self.runner.widget,
        )
        self.widget = self.section.widget

    def update(self, case: Case | None) -> None:
        if case != self._case and case is not None:
            self._format.select(".seg.nrrd" if whyNoRtstruct(case) else ".dcm")
            self.runner.clear()
        self._case = case
        self.widget.setVisible(case is not None and not case.whyNotUsable())
        reason = whyNoRtstruct(case) if case is not None and self._format.value == ".dcm" else None
        self._hint.show(reason)
        self._export.block(self.runner.whyNot or reason)

    def _onExport(self) -> None:
        case, ending = self._case, self._format.value
        assert case is not None
        self._logic.current(case)
        caveats = "" if ending in _DOCUMENTS else _caveats(case)
        if caveats and not Dialogs.confirm(self.widget, caveats, _("Export anyway")):
            return
        suggestion = self._folder / (safe_filename(case.node.GetName()) + ending)
        path = Dialogs.chooseNewFile(self.widget, self._formats[ending], suggestion, ending)
        if path is None:
            return
        self._folder, replacing = path.parent, path.exists()

        def written(notes: tuple[str, ...]) -> str:
            if ending == ".html":
                Desktop.openInBrowser(path)
            return "\n".join([_("Saved {name} in {folder}").format(name=path.name, folder=path.parent), *notes])

        self.runner.run(
            lambda: self._logic.export(case, path, overwrite=replacing), written, needsPackages=ending != ".csv"
        )


def _caveats(case: Case) -> str:
    entries = case.entries
    kinds = {
        _("Not reviewed: {names}."): [entry for entry in entries.values() if entry.review is None],
        _("Merged before a level changed: {names}."): [entries[segmentId] for segmentId in case.outdatedMerges()],
        _("Empty: {names}."): [entry for entry in entries.values() if not entry.now.statistics.voxels],
    }
    named = ((text, ", ".join(entry.now.name for entry in found)) for text, found in kinds.items() if found)
    return "\n\n".join(text.format(names=names) for text, names in named)
