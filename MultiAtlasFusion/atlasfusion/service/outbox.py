"""The folder that results go to, and the service's own files inside it.

A result is written in `ready`, entered in the ledger, and only then moved out. So after a kill, whatever is in `ready`
is either in the ledger and is moved out, or is not and is made again: no result appears twice, or in part.
"""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from atlasfusion.formats.atomic import new_file, tidy
from atlasfusion.formats.writing.ownership import is_our_result
from atlasfusion.results.result import companions
from atlasfusion.service.ledger import Ledger

STATE_FOLDER = ".service"
_RESULT = re.compile(r"RS_(?P<key>[0-9a-f]+)_v(?P<number>\d+)\.dcm")


class Outbox:
    """`unsent` holds a copy of each RTSTRUCT until it is sent, since whoever reads the outbox may empty it."""

    def __init__(self, folder: Path, *, sends: bool) -> None:
        self.folder, self._sends = folder, sends
        self.state = folder / STATE_FOLDER
        self.ledger = Ledger(self.state / "series")
        self.ready, self.unsent = self.state / "ready", self.state / "unsent"

    def free_number(self, key: str, after: int) -> int:
        """Return the number for a series' next result, under which no file is in the way."""
        number = after + 1
        while any(file.exists() for file in _with_companions(self.folder / result_name(key, number))):
            number += 1
        return number

    def publish(self) -> None:
        """Move out the results that are in the ledger, and drop any other."""
        self.ready.mkdir(parents=True, exist_ok=True)
        tidy(self.ready)
        for file in self.ready.glob("*.dcm"):
            found = _RESULT.fullmatch(file.name)
            if found and (result := self.ledger.read(found["key"]).result) and result.number == int(found["number"]):
                self._move_out(file, found["key"], result.number)
        for file in self.ready.glob("RS_*"):
            file.unlink()

    def write_notice(self, key: str, text: str) -> None:
        """Tell whoever waits for a result why there is none."""
        with new_file(self.notice(key)) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")

    def notice(self, key: str) -> Path:
        return self.folder / f"NOT_CONTOURED_{key}.txt"

    def _move_out(self, file: Path, key: str, number: int) -> None:
        for earlier in (result_name(key, one) for one in range(1, number)):
            with suppress(OSError):  # On Windows, it may be open.
                (self.unsent / earlier).unlink(missing_ok=True)
                if is_our_result(self.folder / earlier):
                    for stale in filter(is_our_result, _with_companions(self.folder / earlier)):
                        stale.unlink()
        self.notice(key).unlink(missing_ok=True)
        if self._sends:
            self.unsent.mkdir(exist_ok=True)
            with new_file(self.unsent / file.name) as draft:
                shutil.copyfile(file, draft)
        for part in filter(Path.exists, _with_companions(file)):
            part.replace(self.folder / part.name)


def result_name(key: str, number: int) -> str:
    return f"RS_{key}_v{number}.dcm"


def _with_companions(rtstruct: Path) -> list[Path]:
    """The RTSTRUCT comes last, so that a program that waits for it finds the others there."""
    return [*companions(rtstruct), rtstruct]
