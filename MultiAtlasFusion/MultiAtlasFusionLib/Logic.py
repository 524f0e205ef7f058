"""All that the module does, without the panel.

A method that takes time returns a `Task` at once. A script calls its `wait()`; the panel watches it instead.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import qt
import slicer
import vtk
from slicer.i18n import tr as _

from atlasfusion.core.atlas import Atlas
from atlasfusion.errors import InputError
from atlasfusion.measure.compare import Comparison
from atlasfusion.review.derived.rule import DerivedVolume
from atlasfusion.runtime.progress import Progress
from atlasfusion.worker.protocol import Commission, LibraryState, TendLibrary
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Actions import Comparing, Deriving, Exports, Following, Libraries, Phantom
from MultiAtlasFusionLib.Actions.Contouring import Contouring
from MultiAtlasFusionLib.Actions.Readiness import whyNotRunnable
from MultiAtlasFusionLib.Focus import Focus
from MultiAtlasFusionLib.Inputs import Inputs, Pair, PatientChoices
from MultiAtlasFusionLib.Jobs import Packages
from MultiAtlasFusionLib.Jobs.Task import State, Steps, Task
from MultiAtlasFusionLib.Jobs.Worker import waitUntilStopped
from MultiAtlasFusionLib.Results.Case import Case, caseOf, casesInScene, choose
from MultiAtlasFusionLib.Results.Watcher import Watcher
from MultiAtlasFusionLib.Scene import Editor, Views
from MultiAtlasFusionLib.Scene.Volumes import sameScan, scansInScene

T = TypeVar("T")

LIBRARY_SETTING = "MultiAtlasFusion/Library"
PROTOCOL_SETTING = "MultiAtlasFusion/Protocol"


class Logic:
    """Runs one job at a time. `onChange` is called, from the event loop, after anything that a panel shows changes.

    The chosen scan is the only state that says which patient is under review. Everything else is looked up from it.
    """

    def __init__(self, parameterNode: Callable[[], slicer.vtkMRMLScriptedModuleNode]) -> None:
        self.onChange: list[Callable[[], None]] = []
        self.task: Task[Any] | None = None
        self.watcher = Watcher(self._look, self.notify)
        self.contouring = Contouring(self.watcher)
        self._parameterNode = parameterNode
        self._needed: Sequence[slicer.vtkMRMLNode] = ()
        self._focus = Focus()
        self._seen: object = None
        self._beforeImport: tuple[Inputs, list[Case]] | None = None
        self._notifier = qt.QTimer()
        self._notifier.setSingleShot(True)
        self._notifier.connect("timeout()", self._onNotified)
        scene = slicer.mrmlScene
        self._observers = [
            scene.AddObserver(scene.StartCloseEvent, self._onClose),
            scene.AddObserver(scene.StartImportEvent, self._onImport),
            scene.AddObserver(scene.NodeRemovedEvent, self._onNodeRemoved),
            *(scene.AddObserver(event, self.notify) for event in (scene.NodeAddedEvent, scene.EndBatchProcessEvent)),
        ]
        Desktop.onQuit(self.close)
        self.notify()

    def close(self) -> None:
        """Stop all work, remove the temporary files, and let go of the scene."""
        while self._observers:
            slicer.mrmlScene.RemoveObserver(self._observers.pop())
        self._onClose()
        self._notifier.stop()
        waitUntilStopped()

    @property
    def busy(self) -> bool:
        return self.task is not None and self.task.state is State.RUNNING

    @property
    def whyBusy(self) -> str | None:
        return _("Another job is running. Wait for it, or cancel it.") if self.busy else None

    @property
    def inputs(self) -> Inputs:
        """The panel's inputs. A new scene starts with the library and the protocol that were last chosen."""
        if (inputs := Inputs.of(self._parameterNode())) is not None:
            return inputs
        library, protocol = (qt.QSettings().value(key) for key in (LIBRARY_SETTING, PROTOCOL_SETTING))
        return Inputs(library=Path(library) if library else None, protocol=Path(protocol) if protocol else None)

    def setInputs(self, **changes: Any) -> None:
        if changes.get("library") not in (None, Phantom.phantomLibrary()):
            qt.QSettings().setValue(LIBRARY_SETTING, str(changes["library"]))
        inputs = replace(self.inputs, **changes)
        if "protocol" in changes and inputs.library != Phantom.phantomLibrary():
            qt.QSettings().setValue(PROTOCOL_SETTING, str(inputs.protocol or ""))
        inputs.saveIn(self._parameterNode())
        if "target" in changes and not self.busy and not self.contouring.holds(inputs.target):
            self.contouring.forget()
        self.notify()

    def setPatient(self, scan: slicer.vtkMRMLScalarVolumeNode, **changes: Any) -> None:
        """Change the fields of a scan's `PatientChoices`, which its next run uses."""
        replace(PatientChoices.of(scan), **changes).saveIn(scan)
        self.notify()

    @property
    def cases(self) -> list[Case]:
        """The results of every scan in the scene."""
        return casesInScene()

    @property
    def case(self) -> Case | None:
        """The result under review, which is always one of the chosen scan's."""
        return caseOf(self.inputs.target)

    def choose(self, case: Case) -> None:
        """Put a result under review, and make its scan the chosen one."""
        choose(case, self._parameterNode())
        if not sameScan(self.inputs.target, case.image):
            self.setInputs(target=case.image)
        self.notify()

    def current(self, case: Case, *, force: bool = False) -> Atlas:
        """Bring a result's derived volumes, statistics and marks up to date at once. Return its scan and contours."""
        return Task(lambda _progress: self.watcher.current(case, force=force)).wait()

    def setReviewer(self, case: Case, segmentId: str, who: str | None) -> None:
        self.current(case)
        case.setReviewer(segmentId, who)
        self.notify()

    def setAbsent(self, case: Case, segmentId: str, absent: bool) -> None:
        """Say whether a structure is absent or not treated. If it is, it is hidden, and neither merged nor exported."""
        case.setEntry(segmentId, absent=absent)
        if segmentId in case.entries:
            case.node.GetDisplayNode().SetSegmentVisibility(segmentId, not absent)
        self.notify()

    def sliceInView(self, case: Case, segmentId: str) -> int:
        """Return the slice, counted from the feet, at which the axial view cuts a structure."""
        grid = self.current(case).image.grid
        middle = case.entries[segmentId].now.statistics.centroid_mm or grid.corners_mm().mean(axis=0)
        if (point := Views.onAxialView(middle, case.image)) is None:
            raise InputError(_("No axial view shows this scan. Click the structure in the table to bring it back."))
        return Following.sliceThrough(case, grid, point)

    def confirmSlice(self, case: Case, segmentId: str, index: int) -> None:
        """Say that a slice of a structure is right as it is, so that it is kept, and the others follow it."""
        Following.confirm(case, self.current(case), segmentId, index)
        self.notify()

    def spread(self, case: Case, border: Following.NewBorder | None = None) -> Task[list[str]]:
        """Let the other slices follow those that were edited or confirmed, and a new border if one is given."""
        return self.start(
            lambda progress: Following.spread(case, self.contouring.running(), self.watcher, progress, border),
            needs=[case.node, case.image],
        )

    def nextSlice(self, case: Case, segmentId: str) -> Task[np.ndarray | None]:
        return self.start(
            lambda progress: Following.nextSlice(case, self.contouring.running(), self.watcher, segmentId, progress),
            needs=[case.node, case.image],
        )

    def installPackages(self, wheels: Path | None = None) -> Task[None]:
        return self.start(lambda progress: Packages.install(progress, wheels))

    def loadPhantom(self) -> Task[Pair]:
        """Load a phantom scan and its true levels, and make it and the phantom library the inputs."""

        def steps(progress: Progress) -> Steps[Pair]:
            scan, truth = yield from Phantom.loadPhantom(progress)
            self.contouring.forget()
            self.setInputs(target=scan, library=Phantom.phantomLibrary(), fromScene=False, protocol=None)
            return scan, truth

        return self.start(steps)

    def contour(self, inputs: Inputs) -> Task[Case]:
        """Add a new result, with the edits and marks of the scan's last one. It registers only if it must."""
        if reason := whyNotRunnable(inputs):
            raise InputError(reason)
        inputs = inputs.asUsed

        def steps(progress: Progress) -> Steps[Case]:
            case = yield from self.contouring.contour(inputs, progress)
            # The user may have gone on to another patient, and then stays there.
            choose(case, self._parameterNode())
            if self.inputs.target is None:
                self.setInputs(target=inputs.target)
            self._focus.expect(case)
            self._focus.update(self.inputs.target)
            yield from self.watcher.current(case)
            return case

        return self.start(steps, needs=inputs.nodes)

    def warpedImage(self, case: Case, atlas: str) -> Task[slicer.vtkMRMLScalarVolumeNode]:
        if reason := whyNotRunnable(case.inputs):
            raise InputError(reason)
        needs = [case.node, *case.inputs.nodes]
        return self.start(lambda progress: self.contouring.warpedImage(case, atlas, progress), needs=needs)

    def derive(self, case: Case, rule: DerivedVolume) -> Task[str]:
        """Add a volume that follows a rule, or replace the rule of the one of that name. The value is its id."""
        return self.start(lambda progress: Deriving.setRule(case, rule, self.watcher, progress), needs=[case.node])

    def compare(self, case: Case, reference: slicer.vtkMRMLNode) -> Task[dict[str, Comparison]]:
        return self.startOn(
            case, lambda now, progress: Comparing.compareWith(case, now, reference, progress), reference
        )

    def export(
        self, case: Case, path: Path, *, only: Collection[str] | None = None, overwrite: bool = False
    ) -> Task[tuple[str, ...]]:
        """Write `.dcm` (RTSTRUCT), `.seg.dcm`, `.seg.nrrd`, a labelmap, `.csv` (statistics) or `.html` (a report).

        `only` limits the contours to some segment ids.
        """
        return self.startOn(
            case, lambda now, progress: Exports.export(case, now, path, progress, only=only, overwrite=overwrite)
        )

    def send(self, case: Case, destination: str, *, only: Collection[str] | None = None) -> Task[tuple[str, ...]]:
        """Send reviewed contours as an RTSTRUCT to `AE@HOST:PORT`."""
        return self.startOn(case, lambda now, progress: Exports.send(case, now, destination, progress, only=only))

    def tendLibrary(self, job: TendLibrary) -> Task[LibraryState]:
        """Create, add to, answer questions about, rename in, remove from or check a library."""
        return self.start(lambda progress: Libraries.tend(job, progress))

    def addToLibrary(self, library: Path, pair: Pair) -> Task[LibraryState]:
        return self.start(lambda progress: Libraries.addPair(library, pair, progress), needs=pair)

    def addCaseToLibrary(self, library: Path, case: Case) -> Task[LibraryState]:
        """Add a result's scan, with only the structures that are marked as reviewed."""
        return self.startOn(case, lambda _now, progress: Libraries.addCase(library, case, progress))

    def loadAtlas(self, library: Path, name: str) -> Task[Pair]:
        return self.start(lambda progress: Libraries.loadAtlas(library, name, progress))

    def commission(
        self, library: Path, folder: Path, *, tune: bool = False, tolerances: Path | None = None
    ) -> Task[tuple[Path, str]]:
        """Evaluate a library on itself. The value is the report's path and a summary."""
        job = Commission(library, folder, tune, tolerances)
        return self.start(lambda progress: Packages.runOnce(job, progress, writesIn=[folder, library], deep=True))

    def start(self, steps: Callable[[Progress], Steps[T]], *, needs: Sequence[slicer.vtkMRMLNode] = ()) -> Task[T]:
        """Start a job, which is cancelled if the scene closes or one of the nodes that it `needs` is deleted."""
        if reason := self.whyBusy:
            raise InputError(reason)
        task = self.task = Task(steps)
        self._needed = needs
        task.onEnd.append(self.notify)
        self.notify()
        return task

    def startOn(self, case: Case, steps: Callable[[Atlas, Progress], Steps[T]], *needs: slicer.vtkMRMLNode) -> Task[T]:
        """Start a job on a result's contours, read afresh from the scene."""

        def afresh(progress: Progress) -> Steps[T]:
            now = yield from self.watcher.current(case, force=True)
            return (yield from steps(now, progress))

        return self.start(afresh, needs=[node for node in (case.node, case.image, *needs) if node is not None])

    def _onClose(self, *_event: object) -> None:
        if self.task is not None:
            self.task.cancel()
        self.task, self._needed = None, ()
        self.contouring.forget()
        self.watcher.watch([])
        self._focus, self._beforeImport = Focus(), None

    def _onImport(self, *_event: object) -> None:
        # A scene that is added to this one brings its own choice of scan, and its own views.
        if chosen := [case for case in self.cases if caseOf(case.image) == case]:
            self._beforeImport = self.inputs, chosen

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _onNodeRemoved(self, _scene: object, _event: str, node: slicer.vtkMRMLNode) -> None:
        if self.task is not None and node in self._needed:
            self.task.cancel()
        if not self.busy and self.contouring.holds(node):
            self.contouring.forget()
        if node.IsA("vtkMRMLSegmentationNode") and not slicer.mrmlScene.IsClosing():
            self.watcher.watch(self.cases)
        self.notify()

    def notify(self, *_event: object) -> None:
        """Have `onChange` called soon."""
        if self._observers:
            self._notifier.start(0)

    def _onNotified(self) -> None:
        # Loading a scene processes events. Its end notifies again.
        if slicer.mrmlScene.IsBatchProcessing():
            return
        # A scene from a later release is left as it is, and the panel says so.
        with suppress(InputError):
            self._comeBack()
            self._rejoin()
            self.watcher.watch(self.cases)
            self._focus.update(self.inputs.target)
        for callback in self.onChange:
            callback()

    def _look(self) -> None:
        """Notice what no event of the scene tells of."""
        edited = Editor.editedNode()
        seen = Views.background(), Views.labelLayer(), edited, edited and Editor.selectedIn(edited)
        if seen != self._seen:
            self._seen = seen
            self.notify()

    def _comeBack(self) -> None:
        if self._beforeImport is not None:
            (inputs, chosen), self._beforeImport = self._beforeImport, None
            inputs.saveIn(self._parameterNode())
            for case in chosen:
                choose(case, self._parameterNode())
            if self.case is not None:
                Desktop.showInSliceViews(self.case.image, fit=False)

    def _rejoin(self) -> None:
        for case in self.cases:
            if case.image is None and any(map(case.rejoin, scansInScene())) and self.inputs.target is None:
                self.setInputs(target=case.image)
