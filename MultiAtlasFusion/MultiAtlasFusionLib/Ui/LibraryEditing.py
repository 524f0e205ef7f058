"""Renaming, merging and removing a library's structures, and viewing and removing its atlases."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import qt
from slicer.i18n import tr as _

from atlasfusion.worker.protocol import LibraryState
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Actions.Libraries import whyNotAddable
from MultiAtlasFusionLib.Inputs import Pair
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Scene import Views
from MultiAtlasFusionLib.Scene.Nodes import inScene, removeNodes
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Widgets import Button, Choice, column, form, row, withTip


class LibraryEditing:
    """`tend` starts a `TendLibrary` job with the fields that it is given."""

    def __init__(self, logic: Logic, tend: Callable[..., None]) -> None:
        self._logic, self._tend = logic, tend
        self._library: Path | None = None
        self._structures: tuple[str, ...] = ()
        self._structure: str | None = None
        self._viewed: Pair | None = None
        self._rename = Button(
            _("Rename or merge..."), _("Give the selected structure another name in every atlas."), self._onRename
        )
        self._drop = Button(_("Remove structure..."), _("Stop contouring the selected structure."), self._onDrop)
        self._atlas = Choice(_("One of the library's atlases."), lambda _name: None)
        self._view = Button(_("View"), _("Look at this atlas and its contours in the slice views."), self._onView)
        self._remove = Button(_("Remove..."), _("Take this atlas out of the library."), self._onRemove)
        self._runner = Runner(logic)
        self.widget = column(
            row(self._rename.widget, self._drop.widget),
            row(self._atlas.widget, self._view.widget, self._remove.widget, stretch=0),
            self._runner.widget,
        )

    def update(self, library: Path | None, state: LibraryState | None, structure: str | None) -> None:
        self._library, self._structure = library, structure
        self.widget.setVisible(bool(state and state.coverage))
        if self._viewed is not None and Views.background() is not self._viewed[0]:
            self._dropView()
        if state is None or not state.coverage:
            return
        self._structures = state.structures
        self._atlas.offer([(name, name) for name in state.coverage])
        unwritten = self._logic.whyBusy or whyNotAddable(library)
        for button in (self._rename, self._drop):
            button.block(unwritten or (None if structure else _("Select a structure in the table.")))
        self._view.widget.setText(_("Close") if self._viewed else _("View"))
        self._view.block(self._logic.whyBusy)
        self._remove.block(unwritten)

    def _onRename(self) -> None:
        old = self._structure
        name = withTip(qt.QLineEdit(), _("The structure's new name."))
        others = [(_("No other structure"), None), *((one, one) for one in self._structures if one != old)]
        into = Choice(_("The structure that it is really the same as."), lambda one: name.setText(one or ""), others)
        fields = form((_("New name:"), name), (_("Or merge into:"), into.widget))
        text = _('Rename "{name}" in every atlas. If another structure has the new name, the two become one.')
        if Dialogs.ask(self.widget, text.format(name=old), [_("Rename")], fields) is not None:
            self._tend(rename=(old, name.text))

    def _onDrop(self) -> None:
        name = self._structure
        text = _('Stop contouring "{name}"? The atlases\' own files keep it.').format(name=name)
        if Dialogs.confirm(self.widget, text, _("Remove")):
            self._tend(remove_structures=(name,))

    def _onRemove(self) -> None:
        name = self._atlas.value
        text = _("Remove {name} from the library? If the library made its own copy of that patient, it is deleted.")
        if Dialogs.confirm(self.widget, text.format(name=name), _("Remove")):
            self._tend(remove_atlas=name)

    def _onView(self) -> None:
        library, name = self._library, self._atlas.value
        assert library is not None

        def show(pair: Pair) -> None:
            Desktop.showInSliceViews(pair[0])
            pair[1].SetDisplayVisibility(True)
            self._viewed = pair

        if self._viewed is None:
            self._runner.run(lambda: self._logic.loadAtlas(library, name), show)
            return
        self._dropView()
        if inScene(scan := self._logic.case.image if self._logic.case else self._logic.inputs.target):
            Desktop.showInSliceViews(scan)

    def _dropView(self) -> None:
        viewed, self._viewed = self._viewed, None
        removeNodes(reversed(viewed or ()))
