"""Refreshes each result whenever it has been edited."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import qt

from atlasfusion.core.atlas import Atlas
from atlasfusion.errors import InputError
from MultiAtlasFusionLib.Jobs.Task import State, Steps, Task
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Results.Refresh import Refresher

# Looking, unlike observing, also catches Undo and moved transforms, and waits for a brush stroke to end.
LOOK_EVERY_MS = 200


class Watcher:
    """`onLook` is called several times a second while there is a result, and `onRefreshed` after each refresh."""

    def __init__(self, onLook: Callable[[], None], onRefreshed: Callable[[], None]) -> None:
        self._onLook, self._onRefreshed = onLook, onRefreshed
        self._refreshers: dict[Case, Refresher] = {}
        self._tasks: dict[Case, Task[Atlas]] = {}
        self._seen: dict[Case, object] = {}
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self._look)

    def watch(self, cases: list[Case]) -> None:
        self._refreshers = {case: self._refreshers.get(case) or Refresher(case) for case in cases}
        for case in set(self._tasks) - set(cases):
            self._tasks.pop(case).cancel()
        if not cases:
            self._seen = {}
            self._timer.stop()
        elif not self._timer.isActive():
            self._timer.start(LOOK_EVERY_MS)

    def current(self, case: Case, *, force: bool = False) -> Steps[Atlas]:
        """Return a result as it is at the moment of returning. With `force`, it is read afresh in any event."""
        while True:
            if case in self._tasks and self._tasks[case].state is State.RUNNING:
                yield None
            elif force or not self.isCurrent(case):
                if force and case in self._refreshers:
                    self._refreshers[case].forget()
                force = False
                self._start(case)
            else:
                return self._tasks[case].wait()

    def isCurrent(self, case: Case, contours: Atlas | None = None) -> bool:
        """Return whether the last refresh still holds; and, if `contours` are given, whether it gave those."""
        task, refresher = self._tasks.get(case), self._refreshers.get(case)
        if task is None or refresher is None or task.state not in (State.DONE, State.FAILED):
            return False
        gave = contours is None or (task.state is State.DONE and task.value is contours)
        return gave and refresher.covered == refresher.state()

    def failure(self, case: Case) -> str | None:
        task = self._tasks.get(case)
        return str(task.error) if task is not None and task.state is State.FAILED else None

    def _start(self, case: Case) -> None:
        refresher = self._refreshers.setdefault(case, Refresher(case))
        self._tasks[case] = Task(lambda _progress: refresher.refresh())
        self._tasks[case].onEnd.append(self._onRefreshed)

    def _look(self) -> None:
        before, self._seen = self._seen, {}
        for case, refresher in self._refreshers.items():
            # A result from a later release is left as it is, and the panel says so.
            with suppress(InputError):
                state = self._seen[case] = refresher.state()
                task = self._tasks.get(case)
                stale = task is None or (task.state is not State.RUNNING and state != refresher.covered)
                if stale and state == before.get(case):
                    self._start(case)
        self._onLook()
