"""Installing the worker's private packages."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from zipfile import ZipFile

from atlasfusion.errors import InputError
from atlasfusion.runtime.progress import Progress
from atlasfusion.worker.protocol import Install

ENGINE_NEEDS = (
    "numba",
    "maxflow",
    "platformdirs",
    "jinja2",
    "matplotlib.figure",
    "SimpleITK",
    "pydicom",
    "highdicom",
    "imagecodecs",
    "rle",
    "pynetdicom",
)
# Of the whole installation; unpacking takes the rest.
_FETCHING_SHARE = 0.6


def install(job: Install, progress: Progress) -> None:
    """Install exactly the listed wheels, and never run a package's own build script.

    pip only fetches them. They are unpacked in this process, so that nothing writes in the folder after Cancel.

    Raises:
        InputError: A wheel could not be fetched.
    """
    with tempfile.TemporaryDirectory() as fetched:
        progress(0, "Fetching the packages")
        _fetch(job, Path(fetched))
        wheels = sorted(Path(fetched).glob("*.whl"))
        unpacking = progress.part(_FETCHING_SHARE, 1)
        for done, wheel in enumerate(wheels):
            unpacking(done / len(wheels), "Unpacking the packages")
            with ZipFile(wheel) as archive:
                archive.extractall(job.folder)


def check() -> None:
    for name in ENGINE_NEEDS:
        import_module(name)


def _fetch(job: Install, folder: Path) -> None:
    command = [sys.executable, "-m", "pip", "download", "--requirement", str(job.requirements), "--dest", "."]
    command += ["--no-deps", "--only-binary", ":all:", "--no-input", "--disable-pip-version-check"]
    if job.wheels is None:
        fix = "Check the network and the free disk space, or install from a folder of wheels."
    else:
        fix = f"Check that {job.wheels} holds a wheel for this system for each line of {job.requirements}."
        # Isolated from pip's own configuration, which may name other places to look.
        command += ["--isolated", "--no-index", "--find-links", str(job.wheels.absolute())]
    # If this process is killed, pip stops at its next line of output, because its pipe is then closed.
    pip = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if pip.returncode:
        last_line = pip.stderr.strip().rpartition("\n")[2]
        raise InputError(f"The packages could not be installed. {last_line}\n{fix}")
