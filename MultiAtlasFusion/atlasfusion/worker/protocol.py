"""Everything that passes between the panel and the worker.

The panel puts one job at a time into the worker's private folder. The worker answers on standard output, an event a
line: `Started` once, then for each job any number of `Progressed`, and `Finished` or `Failed`. Blank lines are its
heartbeat. `encoding.py` turns each into text.
"""

from __future__ import annotations

import errno
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from atlasfusion.core.patient import NO_INPUTS, PatientInputs
from atlasfusion.errors import InputError

# The worker imports this module before its packages are installed.
if TYPE_CHECKING:
    from atlasfusion.core.atlas import Atlas
    from atlasfusion.core.segmentation import Segmentation
    from atlasfusion.core.volume import Volume
    from atlasfusion.formats.writing.provenance import Provenance
    from atlasfusion.fusion.corrections.marks import Corrections
    from atlasfusion.naming.matching import Alias, Question
    from atlasfusion.results.record import RunRecord
    from atlasfusion.review.assessment import Assessment
    from atlasfusion.settings import Settings

JOB_FILE = "job.json"

Cause = Literal["input", "memory", "disk", "file", "fault", "killed", "crashed"]


@dataclass(frozen=True)
class Started:
    """The worker's own process id. That of the launcher in between is of no use for stopping it."""

    pid: int


@dataclass(frozen=True)
class Progressed:
    fraction: float
    message: str


@dataclass(frozen=True)
class Finished:
    value: Any


@dataclass(frozen=True)
class Failed:
    """`details` is a traceback, for the log."""

    cause: Cause
    message: str = ""
    details: str = ""

    @classmethod
    def of(cls, error: Exception) -> Failed:
        details = "".join(traceback.format_exception(error))
        match error:
            case InputError():
                return cls("input", str(error))
            case MemoryError():
                return cls("memory", details=details)
            case OSError(errno=errno.ENOSPC | errno.EDQUOT):
                return cls("disk", details=details)
            case OSError():
                return cls("file", str(error), details)
        return cls("fault", f"{type(error).__name__}: {error}", details)


@dataclass(frozen=True)
class Install:
    """Install the pinned packages into `folder`; from `wheels` alone, if given."""

    requirements: Path
    folder: Path
    wheels: Path | None


@dataclass(frozen=True)
class CheckPackages:
    """Import every installed package that the engine uses."""


@dataclass(frozen=True)
class MakePhantom:
    """Write a phantom library, unless it is there. Gives another subject, as an `Atlas`."""

    library: Path


@dataclass(frozen=True)
class Register:
    """Register a library's folder, or atlases from the scene, and keep the registration for the jobs that follow."""

    target: Volume
    atlases: Path | tuple[Atlas, ...] | None
    settings: Settings
    inputs: PatientInputs = NO_INPUTS
    protocol: Path | None = None


@dataclass(frozen=True)
class Fuse:
    """Fuse the kept registration, without the atlases `exclude`, and without the structures `absent`.

    Gives the `Result`, whose scan has no voxels since the panel has them, and the `Fit` of every atlas, used or not.
    """

    settings: Settings
    exclude: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    protocol: Path | None = None


@dataclass(frozen=True)
class Hold:
    """Keep a scan and the text of its `Draft`, for `Follow`. Without a scan, that of the registration is meant."""

    scan: Volume | None
    draft: str


@dataclass(frozen=True)
class Follow:
    """Let contours follow their corrections. Gives the new contours, and each structure's next slice to correct."""

    contours: Segmentation
    corrections: Corrections


@dataclass(frozen=True)
class WarpedImage:
    """Gives one atlas's image from the kept registration, as a `Volume`."""

    atlas: str


@dataclass(frozen=True)
class WriteLabels:
    """Write the format that `path` ends in; an RTSTRUCT, on the image's `dicom_files`. Gives notes for the user."""

    path: Path
    segmentation: Segmentation
    image: Volume | None
    provenance: Provenance
    overwrite: bool


@dataclass(frozen=True)
class SendLabels:
    """Send an RTSTRUCT on the image's `dicom_files` to `AE@HOST:PORT`. Gives notes for the user."""

    destination: str
    segmentation: Segmentation
    image: Volume
    provenance: Provenance


@dataclass(frozen=True)
class WriteCaseReport:
    """The arguments of `write_case_report`."""

    path: Path
    segmentation: Segmentation
    image: Volume
    assessments: tuple[Assessment, ...]
    title: str
    run: RunRecord
    reviews: dict[str, str]
    notes: tuple[str, ...]
    overwrite: bool


@dataclass(frozen=True)
class TendLibrary:
    """Do whichever of these are given to a library, and give its `LibraryState` afterwards.

    `rename` is a structure's old and new name. If the library has the new one already, the two are merged.
    """

    library: Path
    create: bool = False
    add_atlas: Atlas | None = None
    add_folder: Path | None = None
    aliases: tuple[Alias, ...] = ()
    rename: tuple[str, str] | None = None
    remove_structures: tuple[str, ...] = ()
    remove_atlas: str | None = None
    check: bool = False

    @property
    def changes(self) -> bool:
        return self != TendLibrary(self.library, check=self.check)


@dataclass(frozen=True)
class LoadAtlas:
    """Gives one of a library's atlases, as an `Atlas`."""

    library: Path
    name: str


@dataclass(frozen=True)
class LibraryState:
    """`coverage` has each atlas's structures. `findings` are `(atlas, text)`, or None if no check was asked for."""

    structures: tuple[str, ...]
    coverage: dict[str, tuple[str, ...]]
    questions: tuple[Question, ...]
    findings: tuple[tuple[str, str], ...] | None
    messages: tuple[str, ...]


@dataclass(frozen=True)
class Commission:
    """Evaluate a library on itself, into `folder`. Gives the report's path and a summary."""

    library: Path
    folder: Path
    tune: bool
    tolerances: Path | None = None
