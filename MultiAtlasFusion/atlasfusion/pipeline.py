"""The whole job: read, plan, register, fuse, assemble. Every front calls this."""

from __future__ import annotations

import platform
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numba
import numpy as np
import SimpleITK as sitk

from atlasfusion.core.atlas import Registered
from atlasfusion.core.intensity import check_registrable, standardise
from atlasfusion.core.patient import NO_INPUTS, PatientInputs
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.target import TargetLike, read_target
from atlasfusion.fusion.fuse import fuse_labels
from atlasfusion.fusion.resolution import resolve
from atlasfusion.library.open import open_library
from atlasfusion.patient.assembly import assemble
from atlasfusion.patient.atlases import Atlases, AtlasSupply, for_plan, tumours_on, without_outlines
from atlasfusion.patient.checks import check_excluded, check_method_options, check_registration_options
from atlasfusion.patient.plan import make_plan
from atlasfusion.patient.prior import Carried, carry_prior
from atlasfusion.patient.protocol import Protocol
from atlasfusion.registration.aligned import place_all
from atlasfusion.registration.batch import register_all
from atlasfusion.registration.pairwise import PLANS
from atlasfusion.results.record import RunRecord
from atlasfusion.results.result import Result, notes_on
from atlasfusion.results.warped_library import RECORD_FILE, Registration, read_warped
from atlasfusion.runtime.compiling import announcing_compilation
from atlasfusion.runtime.progress import SILENT, Progress
from atlasfusion.settings import Settings
from atlasfusion.version import __version__

DEFAULTS = Settings()
# The share of a default run that goes to registration.
REGISTERING = 0.8


def segment(
    target: TargetLike,
    atlases: Atlases | None,
    settings: Settings = DEFAULTS,
    *,
    inputs: PatientInputs = NO_INPUTS,
    protocol: Protocol | None = None,
    exclude: Collection[str] = (),
    progress: Progress = SILENT,
) -> Result:
    """Contour a scan from a library, from the patient's earlier scan, or from both."""
    registering, fusing = progress.part(0, REGISTERING), progress.part(REGISTERING, 1)
    registration = register(
        target, atlases, settings, inputs=inputs, protocol=protocol, exclude=exclude, progress=registering, once=True
    )
    return fuse(registration, settings, protocol=protocol, progress=fusing)


def register(
    target: TargetLike,
    atlases: Atlases | None,
    settings: Settings = DEFAULTS,
    *,
    inputs: PatientInputs = NO_INPUTS,
    protocol: Protocol | None = None,
    exclude: Collection[str] = (),
    initial_transforms: Mapping[str, sitk.Transform] | None = None,
    progress: Progress = SILENT,
    once: bool = False,
    use_tuned: bool = True,
) -> Registration:
    """Register a library to a scan, ready for any method; or, if it will be fused only `once`, for `settings` alone.

    Whatever `fuse` would refuse of the same arguments is refused here, before the work.
    """
    started = time.perf_counter()
    progress(0, "Reading the scan")
    if atlases is None and inputs.prior is None:
        raise InputError("There is nothing to contour from. Give a library of atlases, or the patient's earlier scan.")
    supply = AtlasSupply(atlases, use_tuned=use_tuned)
    library, tuned = supply.library, supply.tuned
    exclude = [library.named(typed) for typed in exclude]
    check_excluded(library.names, exclude)
    starts = {library.named(typed): transform for typed, transform in (initial_transforms or {}).items()}
    plan = make_plan(library.structures, settings, inputs, protocol, supply.former_names)
    resolved = resolve(settings, tuned)
    check_method_options(settings, resolved)
    scan = read_target(target)
    check_registrable(scan.volume, scan.title)
    standard, hounsfield = standardise(scan.volume)

    names = [name for name in library.names if name not in exclude]
    mirror = bool(resolved.mirror) if once else settings.may_mirror
    registration = Registration(
        scan.volume,
        Registered(standard, hounsfield, library.structures, ()),
        settings.registration,
        tuned,
        inputs=inputs,
        fingerprint=supply.fingerprint,
        former_names=supply.former_names,
        excluded=tuple(exclude),
        mirrors_tried=mirror and bool(names),
    )
    check_registration_options(settings, registration)
    names = names if plan.of("atlases") or not once else []
    prior_share = 1 / (1 + len(names)) if inputs.prior else 0
    with announcing_compilation(progress) as progress:
        registration = replace(registration, carried=_carry(scan.volume, inputs, progress.part(0, prior_share)))
        if names:
            registered, sources = register_all(
                standard,
                names,
                partial(supply.load, scan=standard, hounsfield=hounsfield),
                library.structures,
                hounsfield=hounsfield,
                plan=PLANS[settings.registration],
                mirror=mirror,
                tumours=tumours_on(standard.grid, inputs),
                initial_transforms=starts,
                progress=progress.part(prior_share, 1),
            )
            registration = replace(registration, registered=registered, sources=sources)
    notes = (*map(str, scan.notes), *sorted(supply.notes))
    return replace(registration, notes=notes, seconds=time.perf_counter() - started)


def open_registration(target: TargetLike, folder: Path | str, *, progress: Progress = SILENT) -> Registration:
    """Open a saved registration, or a plain library that is already aligned with the scan."""
    progress(0, "Reading the aligned atlases")
    library, scan = open_library(folder), read_target(target)
    standard, hounsfield = standardise(scan.volume)
    if (library.folder / RECORD_FILE).is_file():
        return read_warped(library, scan.volume, standard, hounsfield)
    supply = AtlasSupply(library)
    load = partial(supply.load, scan=standard, hounsfield=hounsfield)
    with announcing_compilation(progress):
        registered = place_all(standard, library.names, load, library.structures, hounsfield=hounsfield)
    notes = (*map(str, scan.notes), *sorted(supply.notes))
    return Registration(
        scan.volume,
        registered,
        "given",
        supply.tuned,
        notes,
        fingerprint=supply.fingerprint,
        former_names=supply.former_names,
    )


def fuse(
    registration: Registration,
    settings: Settings = DEFAULTS,
    *,
    inputs: PatientInputs | None = None,
    protocol: Protocol | None = None,
    exclude: Collection[str] = (),
    progress: Progress = SILENT,
) -> Result:
    """Fuse registered atlases, less those in `exclude`. Without `inputs`, those of the registration are used."""
    started = time.perf_counter()
    scan, inputs = registration.scan, inputs or registration.inputs
    check_excluded(registration.names, exclude)
    check_method_options(settings, resolve(settings, registration.tuned))
    check_registration_options(settings, registration)
    plan = make_plan(registration.registered.structures, settings, inputs, protocol, registration.former_names)
    voters = for_plan(registration.voters(settings, exclude=exclude), plan, inputs)
    named = {one.source: one.name for one in plan.of("atlases")}
    used = replace(
        settings,
        structures=tuple(named) if len(named) < len(voters.structures) else None,
        # The corrector must know how the atlases were really registered.
        registration=registration.kind if registration.kind in PLANS else settings.registration,
    )
    with announcing_compilation(progress) as progress:
        same_prior = inputs.prior is registration.inputs.prior
        carried = registration.carried if same_prior else _carry(scan, inputs, progress.part(0, 0))
        fused = fuse_labels(voters, used, tuned=registration.tuned, progress=progress.part(0, 0.8))
        fusing = time.perf_counter() - started
        progress(0.8, "Measuring the contours")
        made = assemble(plan, scan, voters, fused, carried, inputs.existing)

    fits = tuple(atlas.fit for atlas in voters.atlases)
    notes = (*registration.notes, *notes_on((*fits, *voters.left_out)), *inputs.notes, *fused.notes)
    notes += (*(carried.notes if carried else ()), *made.notes, *plan.notes)
    seconds = {"register": registration.seconds, "fuse": fusing, "measure": time.perf_counter() - started - fusing}
    run = RunRecord(
        versions=_versions(),
        size=scan.grid.shape[::-1],
        spacing_mm=tuple(scan.grid.spacing_mm[::-1].round(4).tolist()),
        registration=registration.kind if fits else "none",
        settings_asked=settings,
        settings=replace(fused.settings, mirror=any(fit.mirrored for fit in fits)),
        smoothness={named[name]: evidence.smoothness for name, evidence in fused.evidence.items()},
        corrected=tuple(sorted(named[name] for name in fused.corrected)),
        atlases_used=fits,
        atlases_dropped=voters.left_out,
        atlases_excluded=tuple(sorted({*registration.excluded, *exclude})),
        structures=made.assessments,
        notes=notes,
        seconds={step: round(time_taken, 3) for step, time_taken in seconds.items()},
        library=registration.fingerprint,
        protocol=protocol.name or None if protocol else None,
        derived=plan.derived,
        absent=plan.absent,
        not_exported=tuple(one.name for one in plan.structures if not one.export),
        corrected_slices=plan.corrected_slices,
        prior_fit=carried.fit if carried else None,
    )
    progress(1, "Done")
    return Result(scan, made.segmentation, fused.agreement.reoriented(scan.grid), run, made.draft)


def _carry(scan: Volume, inputs: PatientInputs, progress: Progress) -> Carried | None:
    if (prior := inputs.prior) is None:
        return None
    return carry_prior(scan, replace(prior, labels=without_outlines(prior.labels)), progress)


def _versions() -> dict[str, str]:
    packages = {"numpy": np.__version__, "numba": numba.__version__, "SimpleITK": sitk.__version__}
    return {"atlasfusion": __version__, "python": platform.python_version(), **packages}
