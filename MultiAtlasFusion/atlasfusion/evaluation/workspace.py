"""An evaluation's folder, which keeps what is finished so that an interrupted run goes on where it stopped."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from atlasfusion.errors import InputError
from atlasfusion.evaluation.plan import EvaluationPlan
from atlasfusion.formats.atomic import check_new_file, new_file
from atlasfusion.formats.versioned import read_versioned, versioned_text

Stored = TypeVar("Stored")

WORKSPACE_VERSION = 2
PLAN_FILE, REPORT_FILE = "evaluation.json", "report.html"
ACCEPTANCE_FILE, SCORES_FILE, ATLASES_FILE = "acceptance.csv", "scores.csv", "atlases.csv"


def stored_plan(folder: Path) -> EvaluationPlan | None:
    """Return the plan of the evaluation in a folder; None if it holds none.

    Raises:
        InputError: The plan is damaged, or is from a later release.
    """
    if not (folder / PLAN_FILE).is_file():
        return None
    return read_versioned(folder / PLAN_FILE, WORKSPACE_VERSION, EvaluationPlan.from_json, fix="Name a new folder.")


class Workspace:
    """Opens `folder` for the evaluation that `plan` describes. Only its own files are ever removed."""

    def __init__(self, folder: Path, plan: EvaluationPlan, *, overwrite: bool) -> None:
        self.folder = folder
        self.finished = folder / "finished"
        self._kept = folder / "warped-for-tuning"
        check_new_file(folder / PLAN_FILE, overwrite=True)
        stored = stored_plan(folder)
        if stored is None:
            if folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
                raise InputError(f"{folder} is not empty, and holds no evaluation. Name a new folder.")
        elif overwrite:
            self._clear()
        elif stored != plan:
            raise InputError(
                f"{folder} holds an evaluation of other scans, settings or structures. "
                "Name a new folder, or use --overwrite."
            )
        if stored is None or overwrite:
            with new_file(folder / PLAN_FILE) as path:
                path.write_text(versioned_text(WORKSPACE_VERSION, plan.to_json()), encoding="utf-8")

    def recall(self, key: object, parse: Callable[[Any], Stored]) -> Stored | None:
        """Return what was stored under `key`; None if nothing was, or it is damaged, and so must be made again."""
        try:
            return parse(json.loads(self._file(key).read_bytes()))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def store(self, key: object, data: Mapping[str, Any]) -> None:
        with new_file(self._file(key)) as path:
            path.write_text(json.dumps(data), encoding="utf-8")

    def kept_for(self, case: str) -> Path:
        return self._kept / _name_of(case)

    def discard_kept(self) -> None:
        """Remove the warped atlases, which are patients' images."""
        if self._kept.exists():
            shutil.rmtree(self._kept)

    def _file(self, key: object) -> Path:
        return self.finished / f"{_name_of(key)}.json"

    def _clear(self) -> None:
        """Forget what is finished. The earlier report, which names what it measured, stays until it is replaced."""
        self.discard_kept()
        for file in self.finished.glob("*.json"):
            file.unlink(missing_ok=True)


def _name_of(key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:20]
