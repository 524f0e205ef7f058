"""What each job does. The engine is imported late, since installing must work without it."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atlasfusion.core.atlas import Atlas, Fit
from atlasfusion.core.box import EMPTY_BOX
from atlasfusion.core.notes import Note
from atlasfusion.core.segmentation import Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.runtime.progress import Progress
from atlasfusion.worker import packages
from atlasfusion.worker import protocol as jobs

if TYPE_CHECKING:
    from atlasfusion.fusion.corrections.draft import Draft
    from atlasfusion.patient.protocol import Protocol
    from atlasfusion.results.result import Result
    from atlasfusion.results.warped_library import Registration


class JobRunner:
    """Runs jobs, and keeps the last registration, and the last draft with its scan, between them."""

    _registration: Registration
    _held: tuple[Volume, Draft]

    def run(self, job: object, progress: Progress) -> Any:
        match job:
            case jobs.Install():
                return packages.install(job, progress)
            case jobs.CheckPackages():
                return packages.check()
            case jobs.MakePhantom():
                return _make_phantom(job, progress)
            case jobs.Register():
                return self._register(job, progress)
            case jobs.Fuse():
                return self._fuse(job, progress)
            case jobs.Hold():
                return self._hold(job)
            case jobs.Follow():
                return self._follow(job, progress)
            case jobs.WarpedImage():
                return self._warped_image(job)
            case jobs.WriteLabels():
                return _write_labels(job)
            case jobs.SendLabels():
                return _send_labels(job)
            case jobs.WriteCaseReport():
                from atlasfusion.reports.case_report import write_case_report

                write_case_report(**vars(job))
                return ()
            case jobs.TendLibrary():
                from atlasfusion.worker.libraries import tend

                return tend(job, progress)
            case jobs.LoadAtlas():
                from atlasfusion.library.open import open_library

                return open_library(job.library).load(job.name)
            case jobs.Commission():
                return _commission(job, progress)
        raise TypeError(f"{type(job).__name__} is not a job.")

    def _register(self, job: jobs.Register, progress: Progress) -> None:
        from atlasfusion.library.in_memory import LibraryInMemory
        from atlasfusion.pipeline import register

        atlases = LibraryInMemory(job.atlases) if isinstance(job.atlases, tuple) else job.atlases
        self._registration = register(
            job.target, atlases, job.settings, inputs=job.inputs, protocol=_protocol(job.protocol), progress=progress
        )

    def _fuse(self, job: jobs.Fuse, progress: Progress) -> tuple[Result, tuple[Fit, ...]]:
        from atlasfusion.pipeline import fuse

        inputs, protocol = replace(self._registration.inputs, absent=job.absent), _protocol(job.protocol)
        result = fuse(
            self._registration, job.settings, inputs=inputs, protocol=protocol, exclude=job.exclude, progress=progress
        )
        registered = self._registration.registered
        fits = (*(atlas.fit for atlas in registered.atlases if not atlas.fit.mirrored), *registered.left_out)
        return replace(result, target=result.target.cropped(EMPTY_BOX)), fits

    def _hold(self, job: jobs.Hold) -> None:
        from atlasfusion.fusion.corrections.draft import Draft

        self._held = job.scan or self._registration.scan, Draft.from_text(job.draft)

    def _follow(self, job: jobs.Follow, progress: Progress) -> tuple[Segmentation, dict[str, int]]:
        from atlasfusion.fusion.corrections.follow import follow
        from atlasfusion.runtime.compiling import announcing_compilation

        with announcing_compilation(progress):
            followed = follow(*self._held, job.contours, job.corrections)
        return followed.contours, followed.next_slices

    def _warped_image(self, job: jobs.WarpedImage) -> Volume:
        registered = self._registration.registered
        for atlas in registered.atlases:
            if atlas.name == job.atlas:
                return Volume(atlas.image.read(), registered.target.grid.cropped(atlas.image.box))
        raise InputError(
            f'Atlas "{job.atlas}" is no longer in use: the library has changed. Press Apply to start afresh.'
        )


def _make_phantom(job: jobs.MakePhantom, progress: Progress) -> Atlas:
    from atlasfusion.library.write import write_library
    from atlasfusion.phantom import population
    from atlasfusion.runtime.threads import map_threads

    def subject(seed: int) -> Atlas:
        progress(min(seed / (population.DEMO_ATLASES + 1), 1), "Generating the phantom")
        return population.make_subject(seed, spacing_mm=population.DEMO_SPACING_MM)

    if not job.library.is_dir():
        atlases = map_threads(subject, range(1, population.DEMO_ATLASES + 1))
        write_library(job.library, atlases, population.STRUCTURES, compress=False)
    return population.make_subject(
        population.FIRST_TARGET_SEED, spacing_mm=population.DEMO_SPACING_MM, involved_node=True
    )


def _protocol(path: Path | None) -> Protocol | None:
    from atlasfusion.patient.protocol import read_protocol

    return None if path is None else read_protocol(path)


def _write_labels(job: jobs.WriteLabels) -> tuple[str, ...]:
    from atlasfusion.formats.target import read_target
    from atlasfusion.formats.volumes import read_dicom_files
    from atlasfusion.formats.writing.labels import write_labels
    from atlasfusion.worker.series import check_in_place

    notes: list[Note] = []
    if job.image is not None:
        check_in_place(job.image, read_target(read_dicom_files(job.image.dicom_files)).volume)
    files = write_labels(
        job.segmentation,
        job.path,
        image=job.image,
        overwrite=job.overwrite,
        names_table=True,
        provenance=job.provenance,
        note=notes.append,
    )
    beside = [f"Beside it: {', '.join(file.name for file in files[1:])}."] if files[1:] else []
    return *map(str, notes), *beside


def _send_labels(job: jobs.SendLabels) -> tuple[str, ...]:
    from atlasfusion.service.sending import send

    said: list[Note] = []
    # In the worker's private folder, which goes even if the worker is killed.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "contours.dcm"
        notes = _write_labels(jobs.WriteLabels(path, job.segmentation, job.image, job.provenance, overwrite=False))
        send(path, job.destination, note=said.append)
    return *notes, *map(str, said)


def _commission(job: jobs.Commission, progress: Progress) -> tuple[object, str]:
    from atlasfusion.evaluation.evaluate import evaluate

    evaluation = evaluate(job.library, job.folder, tune=job.tune, tolerances=job.tolerances, progress=progress)
    return evaluation.report, evaluation.summary
