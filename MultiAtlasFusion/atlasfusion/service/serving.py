"""The unattended service: its options, its parts, and its loop."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from atlasfusion.errors import InputError
from atlasfusion.formats.atomic import check_new_folder
from atlasfusion.formats.writing.guard import is_input
from atlasfusion.patient.protocol import Protocol, read_protocol
from atlasfusion.pipeline import DEFAULTS
from atlasfusion.runtime.locks import locked
from atlasfusion.service.arrivals import Arrivals
from atlasfusion.service.contouring import Recipe
from atlasfusion.service.delivery import Delivery
from atlasfusion.service.isolation import Contourer
from atlasfusion.service.nodes import OUR_TITLE, Destination, Listening, check_network_extra, host_and_port
from atlasfusion.service.outbox import Outbox
from atlasfusion.service.received import RECEIVED_FOLDER, Received
from atlasfusion.service.scheduling import Scheduler, StopRequested, Waits
from atlasfusion.settings import Settings

log = logging.getLogger(__name__)

QUIET_SECONDS = 30.0
LATE_QUIET_PERIODS = 20


@dataclass(frozen=True)
class Tally:
    """How often a series ended in each way while the service ran, and how many results still wait to be sent."""

    contoured: int
    passed_over: int
    incomplete: int
    failed: int
    unsent: int


def serve(
    atlases: Path | str,
    inbox: Path | str,
    outbox: Path | str,
    *,
    protocol: Protocol | Path | str | None = None,
    settings: Settings = DEFAULTS,
    once: bool = False,
    listen: int | str | None = None,
    allow: Collection[str] = (),
    send: str | None = None,
    quiet_seconds: float = QUIET_SECONDS,
    late_seconds: float | None = None,
    stop: threading.Event | None = None,
) -> Tally:
    """Contour each complete CT series that arrives, once, into an unapproved RTSTRUCT.

    It logs to `atlasfusion.service`. It starts a second process, so a script must call it under
    `if __name__ == "__main__":`.

    Args:
        atlases: The library's folder.
        inbox: The folder to watch, with its subfolders. Its files are only read.
        outbox: The folder for results, which also keeps the record of what is done.
        protocol: What to contour, what to call it and what to derive, or the TOML file that says so.
        settings: Every further option of `segment`.
        once: Return when what is in the inbox has been dealt with.
        listen: `PORT` or `HOST:PORT`, to receive by C-STORE too. The default host is loopback.
        allow: Who may send, each as `AE` or `AE@HOST`. It is needed unless we listen on loopback.
        send: `AE@HOST:PORT`, to send each RTSTRUCT there too.
        quiet_seconds: How long a series must stay unchanged before its result is given out.
        late_seconds: How long received images are then kept, for late slices. The default is 20 quiet periods.
        stop: Set it, from another thread, to end the service.

    Returns:
        What was done.

    Raises:
        InputError: An option, the library or a folder cannot be used, or another service is using the folder.

    Example:
        >>> atlasfusion.serve("neck-library", "inbox", "outbox", once=True).contoured
    """
    listening = _listening(listen, [allow] if isinstance(allow, str) else allow, once)
    destination = None if send is None else Destination.from_text(send)
    if listening or destination:
        check_network_extra()
    waits, stop = _waits(quiet_seconds, late_seconds), stop or threading.Event()
    protocol = read_protocol(protocol) if isinstance(protocol, Path | str) else protocol
    recipe = Recipe(Path(atlases).absolute(), settings, protocol)
    recipe.check()
    inbox, results = Path(inbox).absolute(), Outbox(Path(outbox).absolute(), sends=destination is not None)
    _check_folders(inbox, results.folder, recipe.atlases, listens=listening is not None)

    with ExitStack() as stack:
        _take(results.state, stack)
        if listening or (inbox / RECEIVED_FOLDER).is_dir():
            inbox.mkdir(parents=True, exist_ok=True)
            (inbox / RECEIVED_FOLDER).mkdir(0o700, exist_ok=True)
            _take(inbox / RECEIVED_FOLDER, stack)
        received = Received(inbox / RECEIVED_FOLDER, quiet_seconds=waits.quiet_seconds)
        contourer, delivery = Contourer(recipe), Delivery(results.unsent, destination) if destination else None
        stack.callback(contourer.close)
        if listening:
            from atlasfusion.service.listening import listen as listen_on  # It imports pynetdicom.

            port = stack.enter_context(listen_on(listening, received))
            log.info("Listening as %s@%s.", OUR_TITLE, host_and_port(listening.host, port))
        scheduler = Scheduler(recipe, contourer, Arrivals(inbox, received.folder), received, results, waits, stop)
        with suppress(StopRequested):
            if once:
                _until_idle(scheduler, delivery, stop)
            else:
                contourer.start()
                if delivery:
                    _in_background(delivery, stack)
                log.info("Watching the inbox. A result leaves once its series has been quiet for %g s.", quiet_seconds)
                _until_stopped(scheduler, waits, stop)
    tally, unsent = scheduler.tally, len(delivery.unsent()) if delivery else 0
    return Tally(tally["contoured"], tally["passed over"], tally["incomplete"], tally["failed"], unsent)


def _until_idle(scheduler: Scheduler, delivery: Delivery | None, stop: threading.Event) -> None:
    is_busy = True
    while is_busy and not stop.is_set():
        is_busy = scheduler.step()
        if delivery:
            delivery.send_due(stop)


def _until_stopped(scheduler: Scheduler, waits: Waits, stop: threading.Event) -> None:
    """A share that drops out or a disk that fills is waited for. No series is given up meanwhile."""
    trouble = None
    while not stop.is_set():
        try:
            scheduler.step()
            trouble = None
        except (InputError, OSError) as error:
            # The name of the file may be a patient's.
            text = f"A file cannot be used ({error.strerror})." if isinstance(error, OSError) else str(error)
            if text != trouble:
                log.error("%s The service goes on as soon as that is put right.", text)
            trouble = text
            stop.wait(max(waits.quiet_seconds, 1))


def _in_background(delivery: Delivery, stack: ExitStack) -> None:
    """A destination that is slow to answer must not hold up the contouring."""
    done = threading.Event()
    thread = threading.Thread(target=delivery.run, args=(done,), name="atlasfusion delivery", daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(done.set)


def _listening(listen: int | str | None, allow: Collection[str], once: bool) -> Listening | None:
    if listen is None:
        if allow:
            raise InputError("--allow names who may send over the network. Add --listen PORT, or leave it out.")
        return None
    if once:
        raise InputError("--once ends when the inbox is done, so nobody could send. Leave out --once or --listen.")
    return Listening.from_text(str(listen), allow)


def _waits(quiet_seconds: float, late_seconds: float | None) -> Waits:
    waits = Waits(quiet_seconds, LATE_QUIET_PERIODS * quiet_seconds if late_seconds is None else late_seconds)
    if not all(0 <= seconds < math.inf for seconds in (waits.quiet_seconds, waits.late_seconds)):
        raise InputError("--quiet and --late are times in seconds. Give numbers from 0 up.")
    return waits


def _check_folders(inbox: Path, outbox: Path, atlases: Path, *, listens: bool) -> None:
    if not inbox.is_dir() and (inbox.exists() or not listens):
        raise InputError(f"The inbox {inbox} is not a folder. Make it, or check its name.")
    if is_input(atlases, [inbox]):
        raise InputError(f"The library lies in the inbox {inbox}, so its atlases would be contoured. Keep them apart.")
    if is_input(next(one for one in (outbox, *outbox.parents) if one.exists()), [atlases]):
        raise InputError(f"The outbox {outbox} lies in the library, where it would pass for an atlas. Keep them apart.")
    check_new_folder(outbox, overwrite=True)


def _take(folder: Path, stack: ExitStack) -> None:
    def refuse() -> None:
        raise InputError(f"Another service is using {folder.parent}. Stop that one, or choose another folder.")

    folder.mkdir(parents=True, exist_ok=True)
    if not stack.enter_context(locked(folder / ".lock", waiting=refuse)):
        log.warning("%s has no file locks. Make sure that only one service uses it.", folder.parent)
