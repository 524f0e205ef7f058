"""Compares a folder of automatic contours with the folder of their approved versions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from atlasfusion.core.segmentation import Structure
from atlasfusion.errors import InputError
from atlasfusion.evaluation.edits.measuring import PairMetrics, measure_pair
from atlasfusion.evaluation.edits.pairing import FilePair, pair_up
from atlasfusion.evaluation.edits.report import summary_of, write_edits
from atlasfusion.evaluation.edits.trends import EditedCase
from atlasfusion.measure.compare import TOLERANCE_MM, check_tolerance
from atlasfusion.naming.names import is_known, same_structure_key
from atlasfusion.naming.roles import is_body_outline
from atlasfusion.runtime.executor import run_all
from atlasfusion.runtime.progress import Progress

# One patient seldom has more scans than this, so a name that more cases share is not one patient's.
MOST_SCANS_OF_A_PATIENT = 2


@dataclass(frozen=True)
class Edits:
    """How much each structure was edited in each case.

    Attributes:
        cases: The cases in order of approval. They are numbered from 1, and hold no name or path.
        files: Each case's automatic and approved file, in the same order.
        unpaired: Why each other set of contours was not compared. These name files, and are not in the report.
        withheld: How many structure names were left out because they might name a patient.
        tolerance_mm: How far a surface may be moved without counting as edited.
    """

    cases: tuple[EditedCase, ...]
    files: tuple[tuple[Path, Path], ...]
    unpaired: dict[Path, str]
    withheld: int
    tolerance_mm: float

    @property
    def summary(self) -> str:
        """The files of each case, what was not paired, and a table by structure, as plain text."""
        cases = (f"Case {number}: {first} and {second}" for number, (first, second) in enumerate(self.files, 1))
        unpaired = (f"Not compared: {path}. {reason}" for path, reason in self.unpaired.items())
        return "\n".join([*cases, *unpaired, summary_of(self)])

    def save(self, folder: Path | str, *, overwrite: bool = False) -> Path:
        """Write `edits.html` and `edits.csv` into a new folder, and return the page's path.

        Raises:
            InputError: The folder holds anything but an earlier report of edits, or does and `overwrite` is off.
        """
        return write_edits(Path(folder), self, overwrite=overwrite)


def compare_folders(
    automatic: Path | str,
    approved: Path | str,
    *,
    structures: Sequence[str] | None = None,
    tolerance_mm: float = TOLERANCE_MM,
    progress: Callable[[float, str], None] | None = None,
) -> Edits:
    """Measure how much each automatic contour was edited before it was approved. No scan is needed.

    RTSTRUCTs are paired by the scan that they refer to and by patient ID, whatever their files are called. Other label
    files are paired by their names, and must lie on the same voxels.

    Args:
        automatic: A folder of results as they were made, at any depth.
        approved: A folder of the same scans' contours as they were approved.
        structures: The structures to measure, in any known spelling. By default, all but the body outline.
        tolerance_mm: How far a surface may be moved without counting as edited.
        progress: A function of `(fraction, message)`. It may raise to stop the run.

    Returns:
        The metrics by case and structure, with `summary` and `save`.

    Raises:
        InputError: Either is no folder, both are the same, nothing could be paired, or no case has one of `structures`.

    Example:
        >>> edits = compare_folders("outbox", "approved")
        >>> edits.save("edits")
    """
    progress = Progress(progress)
    check_tolerance(tolerance_mm)
    automatic, approved = Path(automatic), Path(approved)
    if missing := next((folder for folder in (automatic, approved) if not folder.is_dir()), None):
        raise InputError(f"{missing} is not a folder. Give one folder of automatic contours and one of approved ones.")
    if automatic.samefile(approved):
        raise InputError(f"{automatic} is given twice. Keep the automatic and the approved contours in two folders.")
    typed = {same_structure_key(name): name for name in structures or ()}

    def wanted(structure: Structure) -> bool:
        return same_structure_key(structure.name) in typed if typed else not is_body_outline(structure)

    progress(0, "Pairing the files")
    pairing = pair_up(automatic, approved)
    pairs = sorted(pairing.pairs, key=lambda pair: (pair.approved_at or datetime.max, pair.automatic))
    measured: dict[FilePair, PairMetrics] = {}
    for outcome in run_all(
        lambda pair: measure_pair(pair, wanted, tolerance_mm), pairs, progress=progress.part(0.2, 1)
    ):
        if outcome.value is None:
            pairing.unpaired[outcome.item.automatic] = str(outcome.error)
        else:
            measured[outcome.item] = outcome.value
    if not measured:
        reasons = "".join(f"\n  {path}: {reason}" for path, reason in list(pairing.unpaired.items())[:5])
        raise InputError(
            f"No contours in {automatic} could be paired with any in {approved}. Both must hold RTSTRUCTs of the "
            f"same scans, or label files of the same names.{reasons}"
        )
    shown, withheld = _names_to_show(list(measured.values()), typed)
    cases = tuple(
        EditedCase(
            number,
            pair.approved_at.date() if pair.approved_at else None,
            {shown[name]: metrics for name, metrics in one.metrics.items() if name in shown},
            tuple(shown[name] for name in one.removed if name in shown),
        )
        for number, (pair, one) in enumerate(measured.items(), 1)
    )
    progress(1, "Done")
    return Edits(cases, tuple((p.automatic, p.approved) for p in measured), pairing.unpaired, withheld, tolerance_mm)


def _names_to_show(cases: Sequence[PairMetrics], typed: dict[str, str]) -> tuple[dict[str, str], int]:
    """Return the one spelling that stands for each name in the report, and how many structures are withheld.

    A result can carry a patient's own structures, whose names anyone may have typed. So a name is shown only if the
    user asked for it, it is a standard one or a label value, or several patients have it.
    """
    keys = {name: same_structure_key(name) for case in cases for name in (*case.metrics, *case.removed)}
    counts = Counter(key for case in cases for key in {keys[name] for name in (*case.metrics, *case.removed)})
    if absent := next((name for key, name in typed.items() if key not in counts), None):
        raise InputError(f'No case has an automatic structure called "{absent}". Check its spelling and its side.')
    spelling = {
        key: name
        for name, key in keys.items()
        if typed or is_known(name) or name.isdecimal() or counts[key] > MOST_SCANS_OF_A_PATIENT
    }
    return {name: spelling[key] for name, key in keys.items() if key in spelling}, len(counts) - len(spelling)
