"""Takes each series that has gone quiet, has it contoured, and enters what came of it.

A run starts halfway through the quiet period, and its verdict is held until the end. So the wait hides the run, and a
slice that comes meanwhile costs only that run.
"""

from __future__ import annotations

import logging
import re
import shutil
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from atlasfusion.errors import InputError
from atlasfusion.formats.atomic import check_writable
from atlasfusion.formats.dicom.header import read_header
from atlasfusion.service.arrivals import Arrival, Arrivals
from atlasfusion.service.contouring import Attempt, Job, Recipe
from atlasfusion.service.isolation import Contourer
from atlasfusion.service.ledger import SeriesEntry, State
from atlasfusion.service.outbox import Outbox, result_name
from atlasfusion.service.received import Received

log = logging.getLogger(__name__)

# A crash may be another program's doing. A start without an end may be a power cut, or a series that kills us too.
MOST_CRASHES, MOST_STARTS = 3, 10
KEEP_INCOMPLETE_SECONDS = 24 * 3600
# Far above any result.
_ROOM_FOR_A_RESULT_BYTES = 10**8
# Looking at a large inbox takes at most this share of the time.
_LOOKING_SHARE = 0.1
_UID = re.compile(r"[0-9.]{1,64}")


class StopRequested(Exception):
    """The caller has asked the service to end."""


@dataclass(frozen=True)
class Waits:
    """How long a series must stay unchanged, and for how long after that late slices may come."""

    quiet_seconds: float
    late_seconds: float

    @property
    def start_seconds(self) -> float:
        """How long a series must stay unchanged before its run may start."""
        return self.quiet_seconds / 2


class Scheduler:
    """`tally` counts what was decided. Any `InputError` or `OSError` from here is the service's, and no patient's."""

    def __init__(
        self,
        recipe: Recipe,
        contourer: Contourer,
        arrivals: Arrivals,
        received: Received,
        outbox: Outbox,
        waits: Waits,
        stop: threading.Event,
    ) -> None:
        self.tally: Counter[State] = Counter()
        self._recipe, self._contourer, self._waits, self._stop = recipe, contourer, waits, stop
        self._arrivals, self._received, self._outbox = arrivals, received, outbox
        self._entries: dict[str, SeriesEntry] = {}
        self._coming: set[str] = set()
        self._broken: set[str] = set()
        self._next_look = 0.0

    def step(self) -> bool:
        """Deal with the next series that is ready, or else wait a little. Return whether any work was in sight."""
        self._outbox.publish()
        self._look()
        self._discard_images()
        now = time.time()
        pending = [one for one in self._arrivals.series.values() if _is_due(self._entry(one), now)]
        ready = [one for one in pending if self._may_start(one)]
        if ready:
            # One that has been tried before goes behind the others.
            self._handle(min(ready, key=lambda one: (self._entry(one).starts + self._entry(one).crashes, one.since)))
        else:
            ends = (one.since + self._waits.start_seconds for one in pending if one.key not in self._coming)
            self._stop.wait(min([self._next_look, *ends]) - time.monotonic())
        return bool(pending)

    def _look(self) -> None:
        began = time.monotonic()
        self._coming, self._broken = self._received.unfinished()
        self._arrivals.look()
        self._entries = {key: self._entries.get(key) or self._outbox.ledger.read(key) for key in self._arrivals.series}
        quiet, spent = self._waits.quiet_seconds, time.monotonic() - began
        self._next_look = time.monotonic() + min(max(quiet / 60, spent / _LOOKING_SHARE, 0.05), max(quiet / 4, 0.05))

    def _keep_looking(self) -> None:
        if self._stop.is_set():
            raise StopRequested
        if time.monotonic() > self._next_look:
            self._look()

    def _may_start(self, arrival: Arrival) -> bool:
        return arrival.key not in self._coming and self._arrivals.quiet_seconds(arrival) >= self._waits.start_seconds

    def _stays_unchanged(self, arrival: Arrival) -> bool:
        """Wait for the end of a series' quiet period. Return False as soon as its files are others."""
        while True:
            self._look()
            now = self._arrivals.series.get(arrival.key)
            if now is None or now.files != arrival.files:
                return False
            if self._arrivals.quiet_seconds(now) >= self._waits.quiet_seconds:
                return True
            if self._stop.wait(min(self._next_look, now.since + self._waits.quiet_seconds) - time.monotonic()):
                raise StopRequested

    def _entry(self, arrival: Arrival) -> SeriesEntry:
        entry, signature = self._entries[arrival.key], arrival.signature + "-broken" * (arrival.key in self._broken)
        return entry if entry.signature == signature else SeriesEntry(signature, result=entry.result)

    def _write(self, key: str, entry: SeriesEntry) -> None:
        self._outbox.ledger.write(key, entry)
        self._entries[key] = entry

    def _handle(self, arrival: Arrival) -> None:
        key, entry = arrival.key, self._entry(arrival)
        if entry.starts >= MOST_STARTS:
            verdict = Attempt("failed", f"The service was killed {MOST_STARTS} times while it contoured this series.")
        else:
            verdict = self._run(arrival, entry)
        if not self._stays_unchanged(arrival) or (key in self._coming and verdict.state != "contoured"):
            log.info("%s changed while it was being contoured.", key)
        else:
            if verdict.state in ("failed", "crashed"):
                self._check_own_means()
            self._conclude(arrival, entry, verdict)
        self._outbox.publish()

    def _run(self, arrival: Arrival, entry: SeriesEntry) -> Attempt:
        key = arrival.key
        number = self._outbox.free_number(key, entry.result.number if entry.result else 0)
        job = Job(
            tuple(arrival.files),
            self._outbox.ready / result_name(key, number),
            number,
            entry.result,
            broke_off=key in self._broken,
            waited=entry.state == "incomplete" or not self._waits.late_seconds,
        )
        self._write(key, replace(entry, starts=entry.starts + 1))
        try:
            return self._contourer.run(job, self._keep_looking)
        finally:
            # Only a kill leaves the start counted.
            self._write(key, entry)

    def _check_own_means(self) -> None:
        """A failure is not held against a series if any other would have failed too."""
        check_writable(self._outbox.notice(""))
        if shutil.disk_usage(self._outbox.folder).free < _ROOM_FOR_A_RESULT_BYTES:
            raise InputError(f"The disk of {self._outbox.folder} is full.")
        try:
            self._recipe.check()
        except (InputError, OSError):  # Its message may name an atlas, and so a patient.
            raise InputError(
                "The library can no longer be opened, or no longer suits the protocol. Run `atlasfusion library check`."
            ) from None

    def _conclude(self, arrival: Arrival, entry: SeriesEntry, verdict: Attempt) -> None:
        key, now, reason = arrival.key, time.time(), verdict.reason
        entry = replace(entry, time=now, retry_at=None, result=verdict.result or entry.result)
        state: State
        if verdict.state == "crashed":
            state, entry = "failed", replace(entry, crashes=entry.crashes + 1)
            if entry.crashes < MOST_CRASHES:
                entry = replace(entry, retry_at=now + entry.crashes * self._waits.quiet_seconds)
                reason += " It will be tried again."
        elif verdict.state == "doubtful":
            state, entry = "incomplete", replace(entry, retry_at=now + self._waits.late_seconds)
            reason += f" If no more come in {self._waits.late_seconds:g} seconds, it is contoured as it is."
        else:
            state = "passed over" if verdict.state == "repeated" else verdict.state
        series = f"{key} (series {_uid_of(arrival)})"
        if is_missed := state in ("failed", "incomplete"):
            advice = "To have it tried again, send or copy the whole series again."
            lines = f"{series} was not contoured.", reason, verdict.details, advice
            self._outbox.write_notice(key, "".join(f"{line}\n" for line in lines if line))
            reason += f" See {self._outbox.notice(key).name}."
        elif verdict.result:
            reason += f" The result is {result_name(key, verdict.result.number)}."
        else:
            self._outbox.notice(key).unlink(missing_ok=True)
        self._write(key, replace(entry, state=state))
        self.tally[state] += 1
        log.log(logging.WARNING if is_missed else logging.INFO, "%s: %s. %s", series, state, reason)

    def _discard_images(self) -> None:
        for arrival in self._arrivals.series.values():
            entry = self._entry(arrival)
            keep = self._waits.late_seconds
            keep = max(keep, KEEP_INCOMPLETE_SECONDS) if entry.state == "incomplete" else keep
            if entry.retry_at is None and time.time() >= entry.time + keep:
                self._received.discard(arrival.key, arrival.files)


def _is_due(entry: SeriesEntry, now: float) -> bool:
    return entry.retry_at is not None and entry.retry_at <= now


def _uid_of(arrival: Arrival) -> str:
    """Anonymisers write all sorts of things into UIDs, so only a proper one is shown."""
    for file in arrival.files:
        with suppress(InputError, OSError):
            if (header := read_header(file)) and _UID.fullmatch(header.series_uid):
                return header.series_uid
    return "without a proper UID"
