"""`atlasfusion serve`: contours whatever arrives, unattended."""

import argparse
import logging
import sys
from pathlib import Path

from atlasfusion.cli.options import add_protocol, add_settings, settings_from
from atlasfusion.errors import InputError
from atlasfusion.service.serving import LATE_QUIET_PERIODS, QUIET_SECONDS, serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--atlases", required=True, type=Path, metavar="LIBRARY", help="the library's folder")
    parser.add_argument("--inbox", required=True, type=Path, metavar="DIR", help="the folder to watch for CT series")
    parser.add_argument("--outbox", required=True, type=Path, metavar="DIR", help="the folder for the RTSTRUCTs")
    add_protocol(parser)
    parser.add_argument("--once", action="store_true", help="deal with what is in the inbox, and end")
    text = f"how long a series must stay unchanged before its result is given out (default: {QUIET_SECONDS:g})"
    parser.add_argument("--quiet", type=float, default=QUIET_SECONDS, metavar="SECONDS", help=text)
    text = f"how long received images are then kept, for late slices (default: {LATE_QUIET_PERIODS} quiet periods)"
    parser.add_argument("--late", type=float, metavar="SECONDS", help=text)
    network = parser.add_argument_group("DICOM network")
    text = "also receive by C-STORE; on loopback unless a host is named"
    network.add_argument("--listen", metavar="[HOST:]PORT", help=text)
    text = "a sender to accept; repeat it for each. Needed unless listening on loopback"
    network.add_argument("--allow", action="append", default=[], metavar="AE[@HOST]", help=text)
    network.add_argument("--send", action="append", default=[], metavar="AE@HOST:PORT", help="also send each result")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    if len(arguments.send) > 1:
        raise InputError("--send can be given only once. Let the destination pass the results on.")
    # Only our own messages are shown, since those of the DICOM libraries quote headers.
    log, handler = logging.getLogger("atlasfusion.service"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        tally = serve(
            arguments.atlases,
            arguments.inbox,
            arguments.outbox,
            protocol=arguments.protocol,
            settings=settings_from(arguments),
            once=arguments.once,
            listen=arguments.listen,
            allow=arguments.allow,
            send=next(iter(arguments.send), None),
            quiet_seconds=arguments.quiet,
            late_seconds=arguments.late,
        )
    finally:
        log.removeHandler(handler)
    print(
        f"{tally.contoured} contoured, {tally.passed_over} passed over, {tally.incomplete} incomplete, "
        f"{tally.failed} failed" + f", {tally.unsent} not sent" * bool(arguments.send) + "."
    )
    return 1 if tally.failed or tally.unsent else 0
