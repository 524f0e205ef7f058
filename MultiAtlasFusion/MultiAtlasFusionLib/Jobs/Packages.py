"""The worker's private packages. Slicer's own are never changed."""

from __future__ import annotations

import hashlib
import shutil
import sysconfig
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from atlasfusion.errors import InputError
from atlasfusion.formats.atomic import tidy
from atlasfusion.runtime.progress import Progress
from atlasfusion.worker.protocol import CheckPackages, Install
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Jobs.Task import Steps, background
from MultiAtlasFusionLib.Jobs.Worker import Worker, waitUntilStopped
from MultiAtlasFusionLib.ResourceFiles import resourcePath

REQUIREMENTS = resourcePath("worker-requirements.txt")


def packagesFolder() -> Path:
    """Return the folder for these requirements on this Python. It exists only once it is complete."""
    digest = hashlib.sha256(REQUIREMENTS.read_text(encoding="utf-8").encode()).hexdigest()[:8]
    return Desktop.dataFolder() / f"packages-{sysconfig.get_python_version()}-{sysconfig.get_platform()}-{digest}"


def packagesInstalled() -> bool:
    return packagesFolder().is_dir()


def bundledWheels() -> Path | None:
    """Return the folder of wheels that came with the extension, if it was built to install without a network."""
    folder = resourcePath("wheels")
    return folder if folder.is_dir() else None


def startWorker() -> Worker:
    if not packagesInstalled():
        raise InputError(_("The worker's packages are not installed. Call installPackages() first."))
    return Worker(packagesFolder())


def runOnce(job: object, progress: Progress, *, writesIn: Sequence[Path] = (), deep: bool = False) -> Steps[Any]:
    """Run a job in a worker of its own. What it has half written in the folders `writesIn` goes when it does.

    With `deep`, so does what it has left in the folders within those.
    """
    worker = startWorker()
    try:
        return (yield from worker.run(job, progress))
    finally:
        worker.stop()
        for folder in writesIn:
            worker.whenGone(partial(_tidy, folder, deep=deep))


def _tidy(folder: Path, *, deep: bool) -> None:
    for one in (folder, *(folder.glob("**/") if deep else ())):
        tidy(one)


def install(progress: Progress, wheels: Path | None) -> Steps[None]:
    """Install beside the final folder, check that the packages import, and only then rename.

    They come from `wheels`, or else from the wheels that came with the extension, or else from the network.
    """
    final = packagesFolder()
    if final.is_dir():
        return
    final.parent.mkdir(parents=True, exist_ok=True)
    draft = final.with_name(f"draft-{uuid.uuid4().hex[:8]}")
    progress(0, _("Starting the installation"))
    # Left by an installation during which Slicer itself was killed.
    for stale in final.parent.glob("draft-*"):
        yield from background(shutil.rmtree, stale, ignore_errors=True)
    for job in (Install(REQUIREMENTS, draft, wheels or bundledWheels()), CheckPackages()):
        # A fresh process each, since the first has already imported Slicer's NumPy.
        worker = Worker(draft)
        try:
            yield from worker.run(job, progress.part(0, 0.9))
        except BaseException:
            worker.whenGone(partial(shutil.rmtree, draft, ignore_errors=True))
            raise
        worker.stop()
        progress(0.9, _("Checking the packages"))
    # Windows cannot rename a folder whose libraries are loaded.
    waitUntilStopped()
    draft.rename(final)
