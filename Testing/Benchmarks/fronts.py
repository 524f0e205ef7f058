"""The same jobs through the panel, the command line and the Python API, from small inputs to ten times the usual.

Outside the panel, corrections come with a fusion, and on the command line so do volumes: set them beside "fuse".
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from panel import HEADER, User, open_host, scenes, slicer, timed

# isort: split
import numpy as np

import atlasfusion
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.formats.volumes import read_volume
from atlasfusion.formats.writing.labels import write_labels
from atlasfusion.library.write import write_atlas, write_library
from atlasfusion.patient.prior import read_prior
from atlasfusion.phantom.population import DEMO_SPACING_MM, make_subject
from atlasfusion.phantom.rescan import rescanned
from dicom_series import write_dicom_series
from scale import CLINICAL, resampled
from scoring import argument_parser

INPUTS = ("small", "clinical", "134-labels", "0.5-mm", "120-atlases")
JOBS = ("start", "contour", "corrections", "volumes", "seg", "replan", "tune")
# The usual number of corrected slices, or of derived volumes, and ten times that.
COUNTS = (3, 30)
MARGIN_MM, TUNING_CASES = 5, 4
OPEN_PANEL = """
import pathlib, sys, time, slicer_host.application, qt
host, window = slicer_host.application.Host(pathlib.Path(sys.argv[1])), qt.QWidget()
qt.QVBoxLayout(window)
started = time.perf_counter()
import MultiAtlasFusion
MultiAtlasFusion.MultiAtlasFusionWidget(window).setup()
print(time.perf_counter() - started)
"""


def write_input(name, data, folder):
    """Write a scan as DICOM, its true contours, an earlier scan of that patient, and a library."""
    if name == "134-labels":
        library, targets = (atlasfusion.open_library(data / "brain" / part) for part in ("atlases", "targets"))
        case, earlier, atlases = targets.load("1023"), targets.load("1003"), map(library.load, library.names[:4])
    else:
        atlases = (make_subject(seed, spacing_mm=DEMO_SPACING_MM) for seed in range(120 if "120" in name else 4))
        case = make_subject(1001, spacing_mm=DEMO_SPACING_MM)
        earlier = rescanned(case, 0)
    if name in ("clinical", "0.5-mm"):
        grid = case.image.grid
        shape = CLINICAL if name == "clinical" else tuple(np.rint(grid.spacing_mm * grid.shape / 0.5).astype(int))
        case, earlier, *atlases = (resampled(one, shape) for one in (case, earlier, *atlases))
    write_dicom_series(case.image, folder / "scan", Modality="MR" if name == "134-labels" else "CT")
    write_labels(case.labels, folder / "true.seg.nrrd", image=None)
    write_atlas(folder / "earlier", earlier, compress=False)
    write_library(folder / "library", atlases, case.labels.structures, compress=False)


class Front:
    """Each method is one of `JOBS`. Those from `corrections` to `seg` work on what `contour` gave."""

    def __init__(self, title, folder, out, host):
        self.title, self.out, self.host = title, out, host
        self.scan, self.earlier, self.library = (folder / name for name in ("scan", "earlier", "library"))
        self.true = atlasfusion.read_labels(folder / "true.seg.nrrd")
        self.largest = sorted(self.true.segments, key=lambda segment: -segment.voxels)[:10]

    def timed(self, job):
        return timed(f"{self.title}: {job}", freezes=isinstance(self, Panel))

    def corrected(self, count):
        """Return three true slices of each of the largest structures."""
        segments = []
        for segment in self.largest[: count // 3]:
            kept = np.isin(np.arange(len(segment.mask)), len(segment.mask) * np.array([1, 2, 3]) // 4)
            segments.append(Segment.from_mask(segment.structure, segment.mask & kept[:, None, None], segment.box))
        return Segmentation(self.true.grid, tuple(segments))

    def rules(self, count):
        names = [segment.name for segment in self.largest]
        return [atlasfusion.DerivedVolume(f"CTV{count}_{n}", names[n % 8 :][:3], MARGIN_MM) for n in range(count)]

    def untuned(self):
        return shutil.copytree(self.library, self.out / "library")


class Api(Front):
    def start(self):
        with self.timed("start"):
            subprocess.run([sys.executable, "-c", "import atlasfusion.pipeline"], check=True)

    def contour(self):
        with self.timed("contour"):
            self.registration = atlasfusion.register(self.scan, self.library)
            self.result = atlasfusion.fuse(self.registration)
        with self.timed("fuse"):
            atlasfusion.fuse(self.registration)

    def corrections(self):
        for count in COUNTS:
            with self.timed(f"fuse with {count} corrections"):
                atlasfusion.fuse(self.registration, corrections=self.corrected(count))

    def volumes(self):
        for count in COUNTS:
            with self.timed(f"{count} volumes"):
                result = self.result
                for rule in self.rules(count):
                    result = result.derived(rule)

    def seg(self):
        with self.timed("SEG"):
            self.result.save(self.out / "result.seg.dcm")

    def replan(self):
        with self.timed("replan"):
            atlasfusion.segment(self.scan, prior=self.earlier)

    def tune(self):
        library = self.untuned()
        with self.timed("tune"):
            atlasfusion.evaluate(library, self.out / "report", tune=True, cases=TUNING_CASES)


class Command(Front):
    def run(self, job, *words):
        with self.timed(job):
            subprocess.run([sys.executable, "-m", "atlasfusion", *map(str, words)], check=True, capture_output=True)

    def fuse(self, job, *words):
        self.run(job, "fuse", self.scan, "--atlases", self.out / "warped", "-o", self.out / f"{job}.seg.nrrd", *words)

    def start(self):
        self.run("start", "segment", "--help")

    def contour(self):
        self.run("contour", "segment", self.scan, "--atlases", self.library, "-o", self.out / "result.seg.nrrd")
        self.run("register and save", "register", self.scan, "--atlases", self.library, "-o", self.out / "warped")
        self.fuse("fuse")

    def corrections(self):
        for count in COUNTS:
            write_labels(self.corrected(count), drawn := self.out / f"{count}.seg.nrrd", image=None)
            self.fuse(f"fuse with {count} corrections", "--corrections", drawn)

    def volumes(self):
        for count in COUNTS:
            merges = (f"--merge={rule.name}={','.join(rule.union)}" for rule in self.rules(count))
            self.fuse(f"fuse with {count} volumes", *merges, "--margin", MARGIN_MM)

    def seg(self):
        self.run("SEG", "convert", self.out / "result.seg.nrrd", "--image", self.scan, "-o", self.out / "r.seg.dcm")

    def replan(self):
        self.run("replan", "segment", self.scan, "--prior", self.earlier, "-o", self.out / "replanned.seg.nrrd")

    def tune(self):
        options = "--tune", "--cases", TUNING_CASES
        self.run("tune", "evaluate", "--atlases", self.untuned(), "-o", self.out / "report", *options)


class Panel(Front):
    """The panel is on screen, and redraws as it does for a user. Its scans are in the scene before the clock starts."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.user = User(self.host)
        self.logic = self.user.logic
        scan = read_volume(self.scan)
        self.node = scenes.add_dicom_scan(self.host, scan, self.out / "dicom", Modality=scan.modality)
        self.logic.setInputs(target=self.node, library=self.library)
        self.user.breathe()

    def finish(self, task):
        self.user.settle()
        return task.wait()

    def start(self):
        command = [sys.executable, "-c", OPEN_PANEL, self.out]
        seconds = subprocess.check_output(command, cwd=Path(scenes.__file__).parents[1], text=True)
        print(f"{self.title + ': start':52}{float(seconds):8.2f}", flush=True)

    def contour(self):
        for job in ("contour", "fuse"):
            with self.timed(job):
                self.case = self.finish(self.logic.contour(self.logic.inputs))

    def corrections(self):
        for count in COUNTS:
            for segment in self.corrected(count).segments:
                stroke = self.host.editor_logic(), self.case.node, segment.name, self.node
                for k in np.flatnonzero(segment.mask.any(axis=(1, 2))):
                    scenes.paint(*stroke, scenes.slab(segment, k), mask=segment.mask[k])
            self.user.settle()
            with self.timed(f"{count} corrections"):
                assert self.finish(self.logic.spread(self.case))

    def volumes(self):
        for count in COUNTS:
            with self.timed(f"{count} volumes"):
                made = [self.finish(self.logic.derive(self.case, rule)) for rule in self.rules(count)]
            for segment_id in made:
                self.case.node.RemoveSegment(segment_id)
            self.user.settle()

    def seg(self):
        with self.timed("SEG"):
            self.finish(self.logic.export(self.case, self.out / "result.seg.dcm"))

    def replan(self):
        for case in self.logic.cases:
            case.remove()
        earlier = read_prior(self.earlier, read_volume(self.scan))
        node = scenes.add_scan(earlier.image, "Earlier")
        self.logic.setPatient(self.node, prior=(node, scenes.add_contours(earlier.labels, node)), priorOnly=True)
        self.user.breathe()
        with self.timed("replan"):
            self.finish(self.logic.contour(self.logic.inputs))

    def tune(self):
        library = self.untuned()
        # The panel has no `--cases`, so it would contour every one of 120 atlases.
        if len(atlasfusion.open_library(library).names) == TUNING_CASES:
            with self.timed("tune"):
                self.finish(self.logic.commission(library, self.out / "report", tune=True))


def main():
    fronts = {"panel": Panel, "command": Command, "api": Api}
    parser = argument_parser(__doc__)
    for option, choices in (("--inputs", INPUTS), ("--fronts", list(fronts)), ("--jobs", JOBS)):
        parser.add_argument(option, nargs="+", choices=choices, default=choices)
    parser.add_argument("--keep", type=Path, help="where to keep the inputs between runs")
    arguments = parser.parse_args()
    jobs = {*arguments.jobs, *(["contour"] if {"corrections", "volumes", "seg"} & {*arguments.jobs} else [])}
    with tempfile.TemporaryDirectory() as scratch:
        host = open_host(Path(scratch))
        print(HEADER)
        for name in arguments.inputs:
            if not (folder := (arguments.keep or Path(scratch)) / name).exists():
                write_input(name, arguments.data, folder)
            for title in arguments.fronts:
                with tempfile.TemporaryDirectory() as out:
                    front = fronts[title](f"{name}, {title}", folder, Path(out), host)
                    for job in sorted(jobs, key=JOBS.index):
                        getattr(front, job)()
                    if isinstance(front, Panel):
                        front.user.leave()
                        slicer.mrmlScene.Clear()


if __name__ == "__main__":
    main()
