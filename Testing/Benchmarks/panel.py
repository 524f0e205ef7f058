"""The panel at clinical size, through real clicks: how long each step takes, and how long Slicer stops answering."""

# ruff: noqa: E402
import argparse
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[2] / part) for part in ("MultiAtlasFusion", "Testing/Python")]

import slicer_host  # noqa: F401  It provides the modules that the rest import.

# isort: split
import numpy as np
import psutil
import qt
import slicer

from atlasfusion.core.box import Box
from atlasfusion.library.open import open_library
from atlasfusion.library.write import write_library
from MultiAtlasFusionLib.Jobs.Packages import packagesFolder
from scale import CLINICAL, resampled
from slicer_host import scenes
from slicer_host.application import Host
from slicer_host.user import PARTS, User

ATLASES = "Atlas", "Fit"
HEADER = f"{'':52}{'seconds':>8}{'processor':>10}{'GB more':>9}{'longest freeze, ms':>20}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--library", type=Path, help="where to keep the enlarged atlases between runs")
    arguments = parser.parse_args()
    data = arguments.data / "headneck"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        library = arguments.library or folder / "library"
        if not library.exists():
            small = open_library(data / "atlases")
            atlases = (resampled(small.load(name), CLINICAL) for name in small.names)
            write_library(library, atlases, small.structures, compress=False)
        host, targets = open_host(folder), open_library(data / "targets")
        target = resampled(targets.load(targets.names[0]), CLINICAL).image
        scan = scenes.add_dicom_scan(host, target, folder / "dicom")
        user = User(host)
        user.run("Choose...", path=library)
        print(HEADER)
        run_and_fuse_again(user)
        correct(user, host)
        with timed("Apply, keeping the edits and marks"):
            user.run("Apply")
        show_and_export(user, folder)
        cancel(user)
        slicers_own_import(user.logic.case)
        for case in user.logic.cases:
            case.remove()
        corners = target.grid.corners_mm() * (-1, -1, 1)
        scan.SetAndObserveTransformNodeID(scenes.bend(corners, np.random.default_rng(0).uniform(-5, 5, (8, 3))).GetID())
        with timed("Apply, under a non-linear transform"):
            user.run("Apply")
        user.leave()


def open_host(folder):
    host = Host(folder)
    sys.excepthook = sys.__excepthook__
    packagesFolder().mkdir(parents=True)
    return host


def run_and_fuse_again(user):
    with timed("Apply, from the click to the loaded result"):
        user.run("Apply")
    assert user.logic.case is not None, user.text
    worker = psutil.Process(user.logic.contouring.worker.pid)
    print(f"{'  the idle worker holds, MB':52}{worker.memory_info().rss / 1e6:8.0f}")
    user.unfold("Atlases", "Settings")
    user.click_row(ATLASES, list(user.rows(*ATLASES))[-1], tick=True)
    for method in ("Majority voting", "Global weighted voting", "Local weighted voting", "Automatic"):
        user.choose("votes are weighed", method)
        with timed(f"Fuse again: {method}"):
            user.run("Fuse again")
    user.click_row(ATLASES, next(iter(user.rows(*ATLASES))))
    with timed("Overlay a warped atlas"):
        user.run("Overlay")


def correct(user, host):
    case = user.logic.case
    contours = user.logic.current(case).labels
    name, other = [one.name for one in sorted(contours.segments, key=lambda one: -one.voxels)][:2]
    segment = contours.by_name[name]
    user.type("Who is reviewing", "Reviewer")
    with timed("Click a structure"):
        user.select(name)
    user.click("Edit")

    def stroke(quarter):
        """Paint a patch of about a centimetre on the structure's front edge."""
        index = quarter * len(segment.mask) // 4
        edge = np.add(segment.box.start, (index, *np.argwhere(segment.mask[index])[0]))
        scenes.paint(host.editor_logic(), case.node, name, case.image, Box.at(edge, 1).grown((0, 6, 6)))

    for quarter, when in ((1, "the first time"), (2, "again")):
        stroke(quarter)
        with timed("Statistics and checks after an edit"):
            user.settle()
        with timed(f"Spread corrections, {when}"):
            user.run("Spread corrections")
        assert "Changed" in host.status, host.status
    with timed("Undo"):
        user.click("Undo")
        user.settle()
    with timed("Next slice to check"):
        user.run("Next slice to check")
    with timed("This slice is right"):
        user.click("This slice is right")
    scenes.scroll_to(host, contours.grid, segment.box.stop[0] - 4)
    with timed("Upper border here"):
        user.run("Upper border here")
    user.unfold("Target volumes")
    user.choose("Which levels", "All levels")
    for part in (name, other):
        user.click_row(PARTS, part, tick="Merge")
    user.type("Grows the merged", "5")
    with timed("Make a volume with a margin"):
        user.run("Make volume")
    stroke(3)
    with timed("The volume follows an edit"):
        user.settle()
    with timed("Spread corrections, with that volume"):
        user.run("Spread corrections")
    user.select(other)
    with timed("Mark and next"):
        user.click("Mark and next")
    user.logic.contouring.forget()
    with timed("Spread corrections, with a new worker"):
        user.run("Spread corrections")


def show_and_export(user, folder):
    with timed("3D surfaces"):
        user.click("Show in 3D")
        user.wait()
    user.click("Show in 3D")
    with timed("Export an RTSTRUCT"):
        user.run("Export...", answer="Export anyway", path=folder / "plan.dcm")
    assert (folder / "plan.dcm").exists(), user.text
    user.choose("What to write", "Case report, one page")
    with timed("Export the case report"):
        user.run("Export...", path=folder / "case.html")
    assert (folder / "case.html").exists(), user.text


def cancel(user):
    user.logic.contouring.forget()
    user.click("Apply")
    user.until(lambda: user.logic.task.fraction > 0.4)
    worker = user.logic.contouring.worker
    with timed("Cancel, until worker and files are gone"):
        user.click("Cancel")
        user.until(lambda: not worker.folder.exists() and not psutil.pid_exists(worker.pid))


def slicers_own_import(case):
    """The peer: the usual way to load a result, which a module calls on the main thread."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    with timed("Peer: Slicer's own import of that labelmap"):
        slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(case.labelmaps[0], node)


@contextmanager
def timed(what, *, freezes=True):
    """Print a line under `HEADER`. A freeze is a gap between the beats of a timer on the main thread."""
    before, samples, ended = usage(), [], threading.Event()

    def sample():
        while not ended.wait(0.2):
            samples.append(usage())

    threading.Thread(target=sample, daemon=True).start()
    beats, timer = [time.perf_counter()], qt.QTimer()
    timer.connect("timeout()", lambda: beats.append(time.perf_counter()))
    timer.start(1)
    yield
    timer.stop()
    beats.append(time.perf_counter())
    ended.set()
    processor, memory = np.max([*samples, usage()], axis=0) - before
    freeze = f"{1000 * np.diff(beats).max():20.0f}" if freezes else ""
    print(f"{what:52}{beats[-1] - beats[0]:8.2f}{processor:10.2f}{max(memory, 0):9.2f}{freeze}", flush=True)


def usage():
    """Return the processor seconds and the resident GB of this process and all its children."""
    total = np.zeros(2)
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4]), process.memory_info().rss / 1e9
    return total


if __name__ == "__main__":
    main()
