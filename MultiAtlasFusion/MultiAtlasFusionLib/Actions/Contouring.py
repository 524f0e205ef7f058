"""Running the engine on a scan. The worker keeps its registration, so fusing again copies nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from atlasfusion.core.atlas import Atlas, Fit
from atlasfusion.core.grid import Grid
from atlasfusion.core.patient import PatientInputs
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.library.open import files_signature
from atlasfusion.results.result import Result
from atlasfusion.runtime.progress import SILENT, Progress
from atlasfusion.worker.protocol import Fuse, Hold, Register, WarpedImage
from MultiAtlasFusionLib.Actions.Following import follow, itemsIn
from MultiAtlasFusionLib.Actions.Phantom import PHANTOM_ATTRIBUTE
from MultiAtlasFusionLib.Inputs import Inputs, PatientChoices, modalityOf
from MultiAtlasFusionLib.Jobs.Packages import startWorker
from MultiAtlasFusionLib.Jobs.Task import Steps, background
from MultiAtlasFusionLib.Jobs.Worker import Worker
from MultiAtlasFusionLib.Results.Carrying import carried, workIn
from MultiAtlasFusionLib.Results.Case import Case, caseOf, casesInScene
from MultiAtlasFusionLib.Results.Loading import Item, itemsOf, loadCase, loadWarpedImage
from MultiAtlasFusionLib.Results.Record import digestOf
from MultiAtlasFusionLib.Results.Watcher import Watcher
from MultiAtlasFusionLib.Scene.Geometry import rigidToWorld
from MultiAtlasFusionLib.Scene.Hardening import volumeInWorld
from MultiAtlasFusionLib.Scene.Identity import checkSamePatient
from MultiAtlasFusionLib.Scene.Nodes import fileBeside, inScene, setReference, stateOf
from MultiAtlasFusionLib.Scene.Segmentations import checkDrawnOn, readLabels, readSegments
from MultiAtlasFusionLib.Scene.Volumes import DICOM_UIDS, ORIGINAL_ROLE, addVolume, copyWindow, originalOf, readVolume


@dataclass(frozen=True)
class _Kept:
    """The registration in the worker: what it was made from, the node whose voxels it is on, and where they lie."""

    keys: list[object]
    mirrored: bool
    target: slicer.vtkMRMLScalarVolumeNode
    image: slicer.vtkMRMLScalarVolumeNode
    world: Grid
    own: Grid

    def serves(self, key: object, mirrored: bool) -> bool:
        return key in self.keys and (self.mirrored or not mirrored) and inScene(self.image)


class Contouring:
    def __init__(self, watcher: Watcher) -> None:
        self.worker: Worker | None = None
        self._watcher = watcher
        self._kept: _Kept | None = None

    def holds(self, node: slicer.vtkMRMLNode | None) -> bool:
        """Return whether the worker has a copy of this scan."""
        held = self.worker and self.worker.holding
        scans = (self._kept.target, self._kept.image) if self._kept else (held[0],) if held else ()
        return node is not None and node in scans

    def running(self) -> Worker:
        """Return the worker, started if need be."""
        if self.worker is None or not self.worker.alive:
            self.forget()
            self.worker = startWorker()
        return self.worker

    def forget(self) -> None:
        """End the worker, and with it every copy of the patient's scan."""
        if self.worker is not None:
            self.worker.stop()
        self.worker = self._kept = None

    def contour(self, inputs: Inputs, progress: Progress) -> Steps[Case]:
        before = self._kept
        _checkCarriable(caseOf(inputs.target))
        worker, kept = yield from self._registered(inputs, progress.part(0, 0.8))
        rest = progress.part(0 if kept is before else 0.8, 1)
        job = Fuse(inputs.settings, inputs.exclude, inputs.patient.absent, inputs.protocol)
        result, fits = yield from worker.run(job, rest.part(0, 0.9))
        if not inScene(kept.image) or not readVolume(kept.image).grid.matches(kept.own):
            raise InputError(_("The scan was changed while it was being contoured. Press Apply again."))
        rest(0.9, _("Loading the result"))
        return (yield from self._loaded(result, fits, replace(inputs, target=kept.image), worker))

    def warpedImage(self, case: Case, atlas: str, progress: Progress) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
        worker, kept = yield from self._registered(case.inputs, progress)
        warped = yield from worker.run(WarpedImage(atlas))
        return loadWarpedImage(warped, _("{atlas} warped").format(atlas=atlas), case, kept.world)

    def _loaded(self, result: Result, fits: tuple[Fit, ...], inputs: Inputs, worker: Worker) -> Steps[Case]:
        """Load a result with the work from the scan's earlier one, which the user may be editing all the while."""
        fresh = yield from background(itemsOf, result)
        while (earlier := caseOf(inputs.target)) is not None and not earlier.whyNotUsable():
            contours = yield from self._watcher.current(earlier)
            record = earlier.record
            items = yield from _withWork(fresh, earlier, contours, result, inputs.target, worker)
            case = yield from loadCase(result, items, fits, inputs, lastExport=record.lastExport)
            unchanged = self._watcher.isCurrent(earlier, contours) and earlier.record.entries == record.entries
            if unchanged or not inScene(earlier.node):
                return case
            case.remove()
        _checkCarriable(earlier)
        return (yield from loadCase(result, fresh, fits, inputs))

    def _registered(self, inputs: Inputs, progress: Progress) -> Steps[tuple[Worker, _Kept]]:
        target = inputs.target
        assert target is not None
        progress(0, _("Starting"))
        key = yield from _keyOf(inputs)
        worker, kept, mirrored = self.worker, self._kept, inputs.settings.may_mirror
        if worker is not None and worker.alive and kept is not None and kept.serves(key, mirrored):
            return worker, kept
        self.forget()
        own, rigid = readVolume(target).grid, rigidToWorld(target) is not None
        # Started first, so that it loads its libraries while the scan is copied.
        worker = self.running()
        try:
            image = yield from scanInWorld(target, progress.part(0, 0.1))
            patient = yield from _patientInputs(inputs.patient, target, image.grid)
            atlases = yield from _atlasesOf(inputs, progress.part(0.1, 0.2))
            job = Register(image, atlases, inputs.settings, patient, inputs.protocol)
            yield from worker.run(job, progress.part(0.2, 1))
        except BaseException:
            self.forget()
            raise
        imageNode = target if rigid else _addResampled(image, target)
        keys: list[object] = [key, (stateOf(imageNode), *key[1:])]
        self._kept = _Kept(keys, mirrored, target, imageNode, image.grid, own if rigid else image.grid)
        return worker, self._kept


def scanInWorld(node: slicer.vtkMRMLScalarVolumeNode, progress: Progress = SILENT) -> Steps[Volume]:
    return replace((yield from volumeInWorld(node, progress)), modality=modalityOf(node))


def sceneAtlas(
    name: str, imageNode: slicer.vtkMRMLScalarVolumeNode, labelsNode: slicer.vtkMRMLNode, progress: Progress = SILENT
) -> Steps[Atlas]:
    """Return a scan and its labels as they lie in the world."""
    checkDrawnOn(labelsNode, imageNode)
    image = yield from scanInWorld(imageNode, progress)
    return Atlas(name, image, (yield from readLabels(labelsNode, image.grid)))


def _checkCarriable(earlier: Case | None) -> None:
    if earlier is not None and (reason := earlier.whyNotUsable()) and workIn(earlier):
        text = _('The edits and marks in "{name}" cannot be taken over. {reason}')
        raise InputError(text.format(name=earlier.node.GetName(), reason=reason))


def _withWork(
    fresh: dict[str, Item],
    earlier: Case,
    contours: Atlas,
    result: Result,
    imageNode: slicer.vtkMRMLScalarVolumeNode,
    worker: Worker,
) -> Steps[dict[str, Item]]:
    """Return a run's structures with the earlier work in their place. Their new neighbours give way to it."""
    old, work, grid = itemsIn(earlier, contours), workIn(earlier), result.segmentation.grid
    if earlier.image is not imageNode:
        moved = yield from readSegments(earlier.node, readVolume(imageNode).grid, imageNode.GetParentTransformNode())
        old = {key: replace(item, segment=moved.get(key)) for key, item in old.items()}
    items = yield from background(carried, fresh, old, work, grid, result.run.absent)
    kept = [key for key in work if key in items and items[key].segment is not None and items[key].entry.drafted]
    if not kept:
        return items
    worker.holding = None
    yield from worker.run(Hold(None, (yield from background(result.draft.to_text))))
    followed, _advice = yield from follow(worker, items, grid, work, SILENT)
    digests = yield from background(
        lambda: {key: digestOf(one.segment) for key, one in followed.items() if one.segment}
    )
    # Giving way is no edit. Their own digests stay the run's, so the next refresh measures them.
    return items | {
        key: replace(item, entry=replace(item.entry, automaticDigest=digests[key])) for key, item in followed.items()
    }


def _addResampled(image: Volume, target: slicer.vtkMRMLScalarVolumeNode) -> slicer.vtkMRMLScalarVolumeNode:
    node = addVolume(image, _("{scan} resampled").format(scan=target.GetName()))
    for attribute in (DICOM_UIDS, PHANTOM_ATTRIBUTE):
        node.SetAttribute(attribute, target.GetAttribute(attribute))
    setReference(node, ORIGINAL_ROLE, originalOf(target))
    copyWindow(target, node)
    fileBeside(node, target)
    return node


def _patientInputs(patient: PatientChoices, scan: slicer.vtkMRMLScalarVolumeNode, grid: Grid) -> Steps[PatientInputs]:
    existing = prior = None
    if patient.existing is not None:
        checkDrawnOn(patient.existing, scan)
        existing = yield from readLabels(patient.existing, grid)
        if not existing.box.voxels:
            text = _('"{name}" has no contours on this scan. Choose this patient\'s own, or none.')
            raise InputError(text.format(name=patient.existing.GetName()))
    if patient.prior is not None:
        checkSamePatient(patient.prior[0], scan)
        prior = yield from sceneAtlas("earlier scan", *patient.prior)
        prior = replace(prior, labels=prior.labels.only(set(prior.labels.by_name) - _absentEarlier(patient)))
    return PatientInputs(existing=existing, prior=prior, absent=patient.absent)


def _absentEarlier(patient: PatientChoices) -> set[str]:
    """Return what was absent or not treated on the earlier scan, and so is not carried over."""
    return {name for case in casesInScene() if patient.prior and case.node is patient.prior[1] for name in case.absent}


def _atlasesOf(inputs: Inputs, progress: Progress) -> Steps[Path | tuple[Atlas, ...] | None]:
    if not inputs.fromScene:
        return inputs.library
    atlases = []
    for index, (imageNode, labelsNode) in enumerate(inputs.pairs):
        progress(index / len(inputs.pairs), _("Copying the atlases"))
        # Numbered, since a volume is often named after its patient, and this name goes into another patient's report.
        atlases.append((yield from sceneAtlas(f"atlas_{index + 1}", imageNode, labelsNode)))
    return tuple(atlases) or None


def _keyOf(inputs: Inputs) -> Steps[tuple[object, ...]]:
    """Return something that is equal for two runs exactly when they can share a registration."""
    files = inputs.library and (yield from background(files_signature, inputs.library))
    choices = inputs.settings.registration, inputs.patient.modality, _absentEarlier(inputs.patient)
    return stateOf(inputs.target), choices, files, [stateOf(node) for node in inputs.nodes[1:]]
