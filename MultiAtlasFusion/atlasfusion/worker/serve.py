"""The worker's life: it runs jobs until it is killed, or until nobody listens any more."""

from __future__ import annotations

import faulthandler
import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

from atlasfusion.progress import Progress
from atlasfusion.worker.jobs import Session
from atlasfusion.worker.protocol import JOB_FILE, Failed, Finished, Progressed, Started, decode, encode

HEARTBEAT_S = 0.25
POLL_S = 0.02


def serve(folder: Path) -> None:
    """Run each job that appears in `folder`. Standard input is never read: watching it hangs imports on Windows."""
    faulthandler.enable()
    # Whatever the libraries leave behind then goes when the folder does.
    tempfile.tempdir = str(folder)
    events = _Events(folder)
    events.send(Started(os.getpid()))
    threading.Thread(target=events.beat, daemon=True).start()
    session = Session()
    while True:
        if (folder / JOB_FILE).exists():
            _run_next(session, folder, events)
        time.sleep(POLL_S)


def _run_next(session: Session, folder: Path, events: _Events) -> None:
    try:
        line = (folder / JOB_FILE).read_text(encoding="ascii")
        (folder / JOB_FILE).unlink()
        progress = Progress(lambda fraction, message: events.send(Progressed(fraction, message)))
        events.send(Finished(session.run(decode(line, folder), progress)))
    except Exception as error:
        events.send(Failed.of(error))


class _Events:
    """Takes standard output for itself. What libraries print goes to standard error."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(self, event: Started | Progressed | Finished | Failed) -> None:
        self._write(encode(event, self._folder))

    def beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_S)
            self._write("")

    def _write(self, line: str) -> None:
        with self._lock:
            try:
                self._pipe.write(line.encode("ascii") + b"\n")
                self._pipe.flush()
            except OSError:
                # Slicer is gone, so nobody else will remove the patient's images.
                shutil.rmtree(self._folder, ignore_errors=True)
                os._exit(0)
