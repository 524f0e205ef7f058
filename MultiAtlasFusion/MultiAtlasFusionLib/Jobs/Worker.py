"""The panel's end of a worker process."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from atlasfusion.runtime.progress import SILENT, Progress
from atlasfusion.worker import bootstrap
from atlasfusion.worker.encoding import decode, encode
from atlasfusion.worker.protocol import JOB_FILE, Failed, Finished, Progressed, Started
from MultiAtlasFusionLib import Desktop
from MultiAtlasFusionLib.Jobs.Task import Steps, Task, TaskFailed, background

FOLDER_PREFIX = "MultiAtlasFusion-"
_LOG_FILE = "log.txt"
_CRASH = re.compile("Fatal Python error|Windows fatal exception|Traceback")

_stopping: set[Task[None]] = set()


class Worker:
    """A child process, and a private temporary folder that lives exactly as long."""

    def __init__(self, packages: Path) -> None:
        # -P keeps the script's own folder off the path, where its modules could shadow others.
        command = [Desktop.interpreter(), "-P", bootstrap.__file__, str(packages)]
        self.folder = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX))
        self.pid: int | None = None
        # The scan that the process has been given to follow corrections on, then whatever tells its draft apart.
        self.holding: tuple[object, ...] | None = None
        self._stopped = False
        self._inUse = threading.Lock()
        with (self.folder / _LOG_FILE).open("wb") as log:
            self._launcher = subprocess.Popen(
                [*command, str(self.folder)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        assert self._launcher.stdout is not None
        self._events = self._launcher.stdout

    @property
    def alive(self) -> bool:
        return not self._stopped and self._launcher.poll() is None

    def run(self, job: object, progress: Progress = SILENT) -> Steps[Any]:
        """Return the job's value. Cancelling stops the worker, and so does any failure but bad input."""
        outcome = None
        try:
            outcome = yield from background(self._exchange, job, progress)
        finally:
            if outcome is None or (isinstance(outcome, Failed) and outcome.cause != "input"):
                self.stop()
        if isinstance(outcome, Failed):
            raise TaskFailed(outcome)
        return outcome.value

    def stop(self) -> None:
        """Kill the process now. Its folder goes as soon as nothing can write there any more."""
        if self._stopped:
            return
        if self.alive and self.pid is not None:
            with suppress(OSError):  # It has just ended by itself.
                os.kill(self.pid, signal.SIGTERM)
        self._stopped = True
        self.whenGone(partial(shutil.rmtree, self.folder, ignore_errors=True))

    def whenGone(self, action: Callable[[], None]) -> None:
        """Clear up, in the background, once this stopped worker can write nothing more."""
        task = Task(lambda _progress: background(self._afterExit, action))
        _stopping.add(task)
        task.onEnd.append(lambda: _stopping.discard(task))

    def _exchange(self, job: object, progress: Progress) -> Finished | Failed:
        with self._inUse:
            draft = self.folder / f"{JOB_FILE}.draft"
            draft.write_text(encode(job, self.folder), encoding="ascii")
            draft.replace(self.folder / JOB_FILE)
            while not self._stopped and (line := self._events.readline()).endswith(b"\n"):
                # Anything else is the heartbeat, or the launcher talking.
                match decode(line.decode("ascii"), self.folder) if line.startswith(b'["') else None:
                    case Started(pid):
                        self.pid = pid
                    case Progressed(fraction, message):
                        progress(fraction, message)
                    case Finished() | Failed() as outcome:
                        return outcome
            log = (self.folder / _LOG_FILE).read_text(encoding="utf-8", errors="replace")
            return Failed("crashed" if _CRASH.search(log) else "killed", details=log)

    def _afterExit(self, action: Callable[[], None]) -> None:
        with self._inUse:
            # A worker that had not yet told us its id ends when it finds that nobody listens.
            self._events.close()
            self._launcher.wait()
            action()


def waitUntilStopped() -> None:
    """Block until every stopped worker is gone, and its folder too."""
    for task in list(_stopping):
        task.wait()
