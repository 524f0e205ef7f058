"""`atlasfusion segment`: one scan, or a cohort."""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from atlasfusion import pipeline
from atlasfusion.cli.options import Request, add_inputs, add_patient, add_settings, add_structures
from atlasfusion.cli.outcome import OUTPUT_HELP, Finish, add_report
from atlasfusion.cli.statuses import BAD_INPUT, FAILED
from atlasfusion.cli.terminal import progress_bar
from atlasfusion.core.patient import NO_INPUTS
from atlasfusion.errors import InputError
from atlasfusion.formats.filenames import SEGMENTATION_ENDING, split_ending
from atlasfusion.formats.labelmaps import further_layers
from atlasfusion.formats.writing.labels import OUTPUT_ENDINGS
from atlasfusion.library.open import open_library
from atlasfusion.patient.plan import make_plan
from atlasfusion.results.result import companions
from atlasfusion.runtime.executor import run_all
from atlasfusion.runtime.process import keep_freed_memory
from atlasfusion.runtime.progress import SILENT, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="+", type=Path, metavar="TARGET", help="a scan: a file, or a DICOM folder")
    atlases, output = "the library's folder; optional with --prior", f"{OUTPUT_HELP}. For several targets, a folder"
    add_inputs(parser, atlases=atlases, output=output, required=False)
    add_report(parser)
    add_settings(parser)
    add_patient(parser, "existing", "corrections", "prior", "absent")
    add_structures(parser)
    cohort = parser.add_argument_group("several targets")
    cohort.add_argument("--format", choices=OUTPUT_ENDINGS, help="write into the folder OUT, with this ending")
    cohort.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")


@dataclass(frozen=True)
class _Job:
    request: Request
    finish: Finish
    # Outputs that were free when a cluster's run began: what is there now was left by a worker that died.
    ours: frozenset[Path] = frozenset()

    def __call__(self, case: tuple[Path, Path], progress: Progress = SILENT) -> str:
        (target, output), request = case, self.request
        finish = replace(self.finish, overwrite=True) if output in self.ours else self.finish
        scan, inputs = request.read(target)
        finish.check(output, target, scan.volume)
        result = pipeline.segment(
            scan,
            request.atlases,
            request.settings,
            inputs=inputs,
            protocol=request.protocol,
            exclude=request.exclude,
            progress=progress,
        )
        return finish(result, output, target)

    def summary_or_refusal(self, case: tuple[Path, Path]) -> str | InputError:
        """Return bad input as a value, so that a cohort can tell it from a failure of the machine."""
        try:
            return self(case)
        except InputError as error:
            # Without the traceback, which holds the scan.
            return InputError(str(error))


def run(arguments: argparse.Namespace) -> int:
    if not arguments.atlases and not arguments.prior:
        raise InputError("Give --atlases LIBRARY, or --prior FOLDER with the patient's earlier scan.")
    job = _Job(Request.from_arguments(arguments), Finish.from_arguments(arguments))
    if len(arguments.targets) == 1 and not (arguments.format or arguments.scheduler):
        keep_freed_memory()
        with progress_bar() as progress:
            summary = job((arguments.targets[0], arguments.output), progress)
        print(summary)
        return 0

    _check_cohort(job, arguments)
    cases = _cases(arguments.targets, arguments.output, arguments.format)
    if arguments.scheduler:
        job = replace(job, ours=frozenset(output for _, output in cases if _is_free(output, job.finish)))
    with progress_bar() as progress:
        outcomes = list(run_all(job.summary_or_refusal, cases, scheduler=arguments.scheduler, progress=progress))
    failed = [outcome for outcome in outcomes if not isinstance(outcome.value, str)]
    for outcome in outcomes:
        stream = sys.stderr if outcome in failed else sys.stdout
        print(f"{outcome.item[0]}\n{outcome.error or outcome.value}\n", file=stream)
    if not failed:
        return 0
    print(f"{len(failed)} of {len(cases)} targets failed, as listed above. The others were written.", file=sys.stderr)
    return FAILED if any(outcome.error for outcome in failed) else BAD_INPUT


def _check_cohort(job: _Job, arguments: argparse.Namespace) -> None:
    """Refuse what belongs to one patient. A bad library or name is one error, not one for each target."""
    request = job.request
    if len(arguments.targets) > 1 or arguments.scheduler:
        if request.patient:
            option = next(iter(request.patient))
            raise InputError(f"--{option} belongs to one patient. Give one scan at a time, without --scheduler.")
        if isinstance(job.finish.report, Path):
            raise InputError("Each target needs its own report. Give --report without a file name.")
    if not request.patient:
        make_plan(open_library(arguments.atlases).structures, request.settings, NO_INPUTS, request.protocol)


def _is_free(output: Path, finish: Finish) -> bool:
    files = output, *companions(output), *further_layers(output), finish.report_of(output)
    return not any(file and file.exists() for file in files)


def _cases(targets: list[Path], output: Path, ending: str | None) -> list[tuple[Path, Path]]:
    """Pair each target with its result, named after its file or, where files share a name, after their folders."""
    targets, output = [target.resolve() for target in targets], output.absolute()
    if split_ending(output)[1] in OUTPUT_ENDINGS and not output.is_dir():
        if len(targets) == 1 and ending is None:
            return [(targets[0], output)]
        raise InputError(f"{output} names a file, but each target needs its own. Give a folder, and --format.")
    paths = [
        (*target.parent.parts[1:], target.name if target.is_dir() else split_ending(target)[0]) for target in targets
    ]
    for depth in range(1, max(map(len, paths)) + 1):
        stems = ["_".join(parts[-depth:]) for parts in paths]
        if max(Counter(stem.casefold() for stem in stems).values()) == 1:
            results = [output / (stem + (ending or SEGMENTATION_ENDING)) for stem in stems]
            return list(zip(targets, results, strict=True))
    raise InputError("Two targets have the same name and folder, so their results would collide. Give each once.")
