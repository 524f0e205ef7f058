"""Commissions a library: leave-one-out or against separate targets, with tuning if asked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasfusion.errors import InputError
from atlasfusion.evaluation.acceptance import Verdict
from atlasfusion.evaluation.cohort import Cohort, chosen_structures, open_cases, without_outlines
from atlasfusion.evaluation.columns import ALL_METHODS, DEFAULT_COLUMN, Column, method_columns, paper_columns
from atlasfusion.evaluation.findings import Findings
from atlasfusion.evaluation.plan import EvaluationPlan
from atlasfusion.evaluation.report import summary_of, write_report
from atlasfusion.evaluation.runner import CaseRunner
from atlasfusion.evaluation.tolerances import read_tolerances
from atlasfusion.evaluation.tuning import FOLDS, check_enough
from atlasfusion.evaluation.workspace import REPORT_FILE, Workspace, stored_plan
from atlasfusion.formats.atomic import check_new_file, one_writer
from atlasfusion.fusion.tuned import TUNED_FILE, current_tuned, write_tuned
from atlasfusion.library.open import Library, open_library
from atlasfusion.measure.compare import TOLERANCE_MM, check_tolerance
from atlasfusion.runtime.progress import Progress
from atlasfusion.settings import METHODS, Settings
from atlasfusion.version import __version__


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        report: The report's file. Its tables lie beside it, as CSV.
        summary: Its gist, as plain text.
        failures: The reason for each scan that could not be used. These may name files, and are not in the report.
        verdicts: By structure, "Pass", "Fail", or why there is neither.
    """

    report: Path
    summary: str
    failures: dict[str, str]
    verdicts: dict[str, Verdict]


def evaluate(
    atlases: Path | str,
    folder: Path | str,
    *,
    targets: Path | str | None = None,
    tolerances: Path | str | None = None,
    tune: bool = False,
    paper: bool = False,
    methods: Sequence[str] | None = None,
    structures: Sequence[str] | None = None,
    cases: int | None = None,
    registration: str = "deformable",
    tolerance_mm: float = TOLERANCE_MM,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Callable[[float, str], None] | None = None,
) -> Evaluation:
    """Measure how well a library contours patients, and write a report to sign.

    Called again with the same folder, it does only what is not finished. Other `tolerances` need no new contours.

    Args:
        atlases: The library's folder.
        folder: A new folder for the report and its tables, or that of an evaluation to resume.
        targets: A library of contoured patients to test on. By default, each atlas is contoured from the others.
        tolerances: A CSV file of the department's limits. Without it, no structure passes or fails.
        tune: Choose the best settings on the atlases, and store them in the library. The targets have no say.
        paper: Compare the paper's nine columns, instead of the default and `methods`.
        methods: The methods to set beside the default, or `["all"]`. By default all, or none when tuning.
        structures: The structures to score, in any known spelling. By default, all.
        cases: Contour, and tune on, only this many patients, evenly spread. Every atlas still votes.
        registration: "deformable" or "affine".
        tolerance_mm: How far off a surface may be for surface Dice and added path length.
        scheduler: The address of a Dask scheduler, to run the cases on its cluster.
        overwrite: Start again, replacing the evaluation that is in `folder`.
        progress: A function of `(fraction, message)`. It may raise to stop the run.

    Returns:
        The report's path, its gist, each structure's verdict, and the scans that could not be used.

    Raises:
        InputError: The options do not fit together, a library or the tolerances cannot be read, `folder` holds
            something else, or no case could be contoured.

    Example:
        >>> evaluation = evaluate("neck-library", "report", tolerances="tolerances.csv")
        >>> print(evaluation.verdicts["Parotid_L"], evaluation.report)
    """
    progress = Progress(progress)
    check_tolerance(tolerance_mm)
    asked = Settings(registration=registration, structures=None if structures is None else tuple(structures))
    if paper and (tune or methods or tolerances):
        raise InputError(
            "The paper's experiment has its own nine columns. Leave out --methods, --tolerances and --tune."
        )
    folder = Path(folder).absolute()
    if methods is None:
        methods = _usual_methods(None if overwrite else stored_plan(folder), tune=tune)
    columns = paper_columns() if paper else method_columns(methods)
    library = open_library(atlases)
    others = None if targets is None else open_cases(targets, library)
    _check_request(library, others, folder, tune=tune, registration=registration, cases=cases)
    limits = {} if tolerances is None else read_tolerances(tolerances, library.structures)
    plan = EvaluationPlan(
        atlases=library.fingerprint(),
        targets=others.fingerprint() if others else None,
        structures=chosen_structures(library, asked.structures),
        registration=registration,
        tolerance_mm=tolerance_mm,
        tune=tune,
        columns=tuple(column.label for column in columns),
        cases=cases,
    )
    if not without_outlines(plan.structures, library):
        raise InputError("A body outline is not scored, and there is no other structure. Choose some.")
    tuned, notes = (None, ()) if tune or paper else current_tuned(library.folder, plan.atlases)
    workspace = Workspace(folder, plan, overwrite=overwrite)
    cohort = Cohort.read(library, progress.part(0, 0.02))
    run = CaseRunner(workspace, plan, cohort, scheduler)

    tuning = None
    tuning_ends = 0.02 if not tune else 0.7 if others else 0.97
    if tune:
        own_columns = (DEFAULT_COLUMN,) if others else columns
        tuned, tuning = run.tune(own_columns, progress.part(0.02, tuning_ends))
        with one_writer(library.folder):
            write_tuned(library.folder, tuned)
    if others and tuned:
        columns = (Column("Tuned", Settings(), tuned=tuned), *columns)

    rest = progress.part(tuning_ends, 0.97)
    subjects = Cohort.read(others, rest.part(0, 0.02)) if others else cohort
    headline = columns[-1] if paper else columns[0]
    todo = [run.case(subjects, name, columns, headline) for name in run.chosen(subjects)]
    # Tuning has just tried each leave-one-out case; one that failed there would only fail again.
    scores = run.score([case for case in todo if others or case.name not in run.failures], rest.part(0.02, 1))
    unreadable = cohort.unreadable | subjects.unreadable
    failures = unreadable | run.failures
    if not scores:
        raise InputError("No case could be evaluated. " + " ".join(f"{n}: {e}" for n, e in list(failures.items())[:3]))

    progress(0.97, "Writing the report")
    findings = Findings(
        plan=plan,
        atlases=library,
        targets=others,
        columns=columns,
        headline=headline,
        scores=scores,
        unreadable=tuple(unreadable),
        failed=tuple(run.failures),
        patient_of=subjects.patient_of(),
        tolerances=limits,
        notes=notes,
        tuned=tuned,
        tuning=tuning,
    )
    write_report(folder, findings)
    progress(1, "Done")
    verdicts = {one.structure: one.verdict for one in findings.acceptance}
    return Evaluation(folder / REPORT_FILE, summary_of(findings, failures), failures, verdicts)


def _usual_methods(stored: EvaluationPlan | None, *, tune: bool) -> Sequence[str]:
    """Return the methods to compare if none is named. What another version began goes on with the methods it chose."""
    if stored and stored.begun_by != __version__:
        return [label for label in stored.columns if label in METHODS]
    return () if tune else (ALL_METHODS,)


def _check_request(
    library: Library, others: Library | None, folder: Path, *, tune: bool, registration: str, cases: int | None
) -> None:
    if cases is not None and cases < (fewest := FOLDS if tune else 1):
        raise InputError(f"{cases} cases are too few. Ask for at least {fewest}, or leave out --cases.")
    if others is None and len(library.names) < 2:
        raise InputError(f"{library.folder} has one atlas, so none can be left out. Add atlases, or give --targets.")
    for used in filter(None, (library, others)):
        if folder.resolve().is_relative_to(used.folder.resolve()):
            raise InputError(f"{folder} lies in the library {used.folder}. Name a folder outside it.")
    if tune:
        if registration != DEFAULT_COLUMN.settings.registration:
            raise InputError("Tuned settings are for the default registration. Leave out --registration or --tune.")
        check_enough(len(library.names))
        check_new_file(library.folder / TUNED_FILE, overwrite=True)
