"""Starts the panel's jobs, and shows their progress and outcome beneath the button that was pressed."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import qt
from slicer.i18n import tr as _

from atlasfusion.errors import InputError
from MultiAtlasFusionLib.Jobs.Packages import bundledWheels, packagesFolder, packagesInstalled
from MultiAtlasFusionLib.Jobs.Task import State, Task
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.Widgets import Button, NoteLabel, column, row, withTip

T = TypeVar("T")

_STEPS = 1000
# Any sooner, an estimate of the time left is noise.
_ESTIMATE_AFTER_S, _ESTIMATE_AFTER_FRACTION = 5.0, 0.05


class Runner:
    """One for each place in the panel that starts jobs."""

    def __init__(self, logic: Logic, echo: Callable[[str], None] = lambda _text: None) -> None:
        """`echo` is told each outcome too, for a user who is in another module."""
        self._logic, self._echo = logic, echo
        self._task: Task[Any] | None = None
        self._bar = withTip(qt.QProgressBar(), _("How far the job has come."))
        self._bar.setRange(0, _STEPS)
        self._cancel = Button(_("Cancel"), _("Stop the job. Nothing that is in the scene changes."), self._onCancel)
        self._running = row(self._bar, self._cancel.widget, stretch=0)
        self._running.hide()
        self._note = NoteLabel()
        self.widget = column(self._running, self._note.widget)
        self.widget.hide()

    def run(self, start: Callable[[], Task[T]], then: Callable[[T], str | None], *, needsPackages: bool = True) -> None:
        """Start a job, installing first if need be. `then` gets its value, and returns what to tell the user."""
        if needsPackages and not packagesInstalled():
            self._install(lambda _nothing: self.run(start, then))
            return
        try:
            task = self._task = start()
        except InputError as error:
            self.tell(str(error), warning=True)
            return
        task.onChange.append(lambda: self._showProgress(task))
        task.onEnd.append(lambda: self._showOutcome(task, then))
        self._running.show()
        self._showProgress(task)

    def tell(self, text: str | None, *, warning: bool = False) -> None:
        self._note.show(text, warning=warning)
        self.widget.setVisible(bool(text) or self._task is not None)
        if text and self._task is None:
            self._echo(text)

    def clear(self) -> None:
        """Take down the last outcome, which no longer applies."""
        if self._task is None:
            self.tell(None)

    def _install(self, then: Callable[[None], None]) -> None:
        agreed, wheels = askToInstall(self.widget)
        if agreed:
            self.run(lambda: self._logic.installPackages(wheels), then, needsPackages=False)

    def _onCancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _showProgress(self, task: Task[Any]) -> None:
        self._bar.setValue(round(task.fraction * _STEPS))
        text = task.message
        if task.elapsedSeconds > _ESTIMATE_AFTER_S and task.fraction > _ESTIMATE_AFTER_FRACTION:
            left = task.elapsedSeconds * (1 - task.fraction) / task.fraction
            template = _("{step}; about {count} min left") if left > 90 else _("{step}; about {count} s left")
            text = template.format(step=text, count=round(left / 60) if left > 90 else 5 * max(1, round(left / 5)))
        self.tell(text)

    def _showOutcome(self, task: Task[T], then: Callable[[T], str | None]) -> None:
        self._task = None
        self._running.hide()
        if task.state is State.FAILED:
            self.tell(str(task.error), warning=True)
        elif task.state is State.CANCELLED:
            self.tell(_("Cancelled."))
        else:
            self.tell(None)
            if text := then(task.value):
                self.tell(text)


def askToInstall(parent: qt.QWidget | None) -> tuple[bool, Path | None]:
    """Return whether the user agrees to install the worker's packages, and the folder that they chose, if any."""
    text = _(
        "MultiAtlasFusion needs a few Python packages, among them numba, PyMaxflow (GPL) and Matplotlib. Slicer's own "
        "packages stay as they are; these go to\n\n{folder}"
    ).format(folder=packagesFolder())
    if bundledWheels() is not None:
        return Dialogs.confirm(parent, text, _("Install")), None
    text += "\n\n" + _("They are a download of about 100 MB.")
    answer = Dialogs.ask(parent, text, [_("Download"), _("From a folder...")])
    wheels = Dialogs.chooseFolder(parent, _("Folder of packages")) if answer == 1 else None
    return answer == 0 or wheels is not None, wheels
