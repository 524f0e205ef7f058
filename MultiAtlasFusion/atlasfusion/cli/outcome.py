"""What `segment` and `fuse` do with a result: check where it goes, save it, and sum it up."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path

from atlasfusion.cli.options import files_read, merges_from
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.writing.guard import check_result_file
from atlasfusion.formats.writing.labels import OUTPUT_ENDINGS, beside, check_output
from atlasfusion.reports.text import text_table
from atlasfusion.results.result import COMPANION_ENDINGS, Result
from atlasfusion.review.assessment import Assessment

OUTPUT_HELP = f"the result; its ending picks the format: {', '.join(OUTPUT_ENDINGS)} (.dcm is an RTSTRUCT)"


def add_report(parser: argparse.ArgumentParser) -> None:
    text = "also write the case report, a web page: to this file, or else beside the result"
    parser.add_argument("--report", nargs="?", const=True, default=False, type=Path, metavar="FILE.html", help=text)


@dataclass(frozen=True)
class Finish:
    """`merged` names the volumes of `--merge`, which must be whole. `report` is True for a report beside the result."""

    merged: tuple[str, ...]
    report: Path | bool
    overwrite: bool
    inputs: tuple[Path, ...]

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Finish:
        merged = tuple(rule.name for rule in merges_from(arguments))
        return cls(merged, arguments.report, arguments.overwrite, files_read(arguments))

    def report_of(self, output: Path) -> Path | None:
        return beside(output, ".html") if self.report is True else self.report or None

    def check(self, output: Path, target: Path, scan: Volume) -> None:
        """Refuse, before any work is done, what could not be written."""
        check_output(output, scan, overwrite=self.overwrite, inputs=self._inputs(target), companions=COMPANION_ENDINGS)
        if report := self.report_of(output):
            from atlasfusion.reports.case_report import check_case_report  # Plotting is slow to import.

            check_case_report(report, overwrite=self.overwrite)
            check_result_file(report, overwrite=self.overwrite, inputs=self._inputs(target))

    def __call__(self, result: Result, output: Path, target: Path) -> str:
        """Save a result, and return its summary."""
        for one in result.assessments:
            if one.name in self.merged and (lacking := [flag for flag in one.flags if flag.kind == "missing_part"]):
                raise InputError(f"{one.name}: {lacking[0].text} Leave it out of --merge, or name it in --absent.")
        notes = list(result.notes)
        files = result.save(
            output, overwrite=self.overwrite, inputs=self._inputs(target), note=lambda note: notes.append(note.text)
        )
        if report := self.report_of(output):
            from atlasfusion.reports.case_report import write_report

            write_report(result, report, overwrite=self.overwrite)
            files.append(report)
        lines = _table(result.exported_assessments)
        return "\n".join([*lines, *notes, f"Wrote {', '.join(map(str, files))}. Review every contour before use."])

    def _inputs(self, target: Path) -> tuple[Path, ...]:
        # Not a scan's DICOM folder, in which an earlier RTSTRUCT of ours may be replaced. Its slices are never ours.
        return (*self.inputs, target) if target.is_file() else self.inputs


def _table(assessments: tuple[Assessment, ...]) -> list[str]:
    columns = {
        "Structure": [one.name for one in assessments],
        "Volume cc": [f"{one.statistics.volume_cc:.1f}" for one in assessments],
    }
    if any(one.prior_volume_cc for one in assessments):
        columns["Earlier cc"] = [f"{one.prior_volume_cc:.1f}" if one.prior_volume_cc else "" for one in assessments]
        columns["Change"] = ["" if one.volume_change is None else f"{one.volume_change:+.0%}" for one in assessments]
    figures = len(columns)
    if any(one.origin != "atlases" for one in assessments):
        columns["From"] = [one.origin for one in assessments]
    columns["Check"] = [" ".join(flag.text for flag in one.flags) for one in assessments]
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return text_table(rows, left=(0, *range(figures, len(columns))))
