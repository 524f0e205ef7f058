"""Keeps each result's statistics, labelmap and review marks up to date as it is edited."""

from __future__ import annotations

from collections.abc import Callable

import qt

from MultiAtlasFusionLib.Case import Case, Snapshot
from MultiAtlasFusionLib.Jobs.Task import State, Task
from MultiAtlasFusionLib.Record import RECORD_ATTRIBUTE
from MultiAtlasFusionLib.Scene.Nodes import nodesOfClass
from MultiAtlasFusionLib.Scene.Watching import stateOf

# Looking, unlike observing, also catches Undo and moved transforms, and waits for a brush stroke to end.
LOOK_EVERY_MS = 200


def casesInScene() -> list[Case]:
    return [Case(node) for node in nodesOfClass("vtkMRMLSegmentationNode") if node.GetAttribute(RECORD_ATTRIBUTE)]


class Follower:
    def __init__(self, onRefreshed: Callable[[], None]) -> None:
        self._onRefreshed = onRefreshed
        self._cases: list[Case] = []
        self._seen: dict[Case, object] = {}
        self._refreshes: dict[Case, tuple[object, Task[Snapshot]]] = {}
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self._look)

    def follow(self, cases: list[Case]) -> None:
        for case in set(self._refreshes) - set(cases):
            self._refreshes.pop(case)[1].cancel()
        self._cases = cases
        if not cases:
            self._seen = {}
            self._timer.stop()
        elif not self._timer.isActive():
            self._timer.start(LOOK_EVERY_MS)

    def refresh(self, case: Case, *, force: bool = False) -> Task[Snapshot]:
        """Return the refresh that covers the result as it is now, starting one if need be."""
        state = _stateOf(case)
        if case in self._refreshes:
            covered, task = self._refreshes[case]
            if covered == state and not force:
                return task
            task.cancel()
        task = Task(lambda _progress: case.refresh())
        task.onEnd.append(self._onRefreshed)
        self._refreshes[case] = state, task
        return task

    def _look(self) -> None:
        before, self._seen = self._seen, {case: _stateOf(case) for case in self._cases}
        for case, state in self._seen.items():
            # A job may be waiting for the refresh that is under way.
            underWay = case in self._refreshes and self._refreshes[case][1].state is State.RUNNING
            if state == before.get(case) and not underWay:
                self.refresh(case)


def _stateOf(case: Case) -> object:
    return stateOf(case.node), None if case.image is None else stateOf(case.image)
