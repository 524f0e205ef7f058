"""The images that came by C-STORE, and the transfers that have not ended well. These are the only images we delete."""

from __future__ import annotations

import errno
import hashlib
import os
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from atlasfusion.formats.atomic import new_file
from atlasfusion.formats.dicom.header import stamp_of
from atlasfusion.formats.versioned import read_versioned, versioned_text
from atlasfusion.service.arrivals import Stamp, key_of_file

RECEIVED_FOLDER = ".received"
VERSION = 1
# About 200 usual planning CTs.
MOST_FILES, MOST_BYTES = 40_000, 20 * 10**9
# What is left free for results, without which the queue could never drain.
SPARE_BYTES = 10**9


@dataclass(eq=False)
class Transfer:
    """One association. `under_way` are the series that it may not have finished, and `brought` has all, with times."""

    name: str = field(default_factory=lambda: secrets.token_hex(8))
    is_open: Callable[[], bool] = lambda: False
    under_way: frozenset[str] = frozenset()
    brought: dict[str, float] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)


class Received:
    """A folder of CT images, each named after its digest. Safe from any thread.

    Raises:
        InputError: The record of a transfer is damaged.
    """

    def __init__(self, folder: Path, *, quiet_seconds: float) -> None:
        self.folder, self._quiet_seconds = folder, quiet_seconds
        self._lock = threading.Lock()
        self._incoming, self._records = folder / ".incoming", folder / ".transfers"
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._sizes = {file.name: file.stat().st_size for file in folder.glob("*.dcm")}
        self._bytes = sum(self._sizes.values())
        self._transfers = set(map(_read_transfer, self._records.glob("*.json")))

    def store(self, data: bytes, transfer: Transfer) -> bool:
        """Put a file on disk for good, and return True; or return False if it is no CT image.

        Raises:
            OSError: The queue or the disk is full.
        """
        file = self.folder / f"{hashlib.sha256(data).hexdigest()[:32]}.dcm"
        incoming = self._incoming / f"{transfer.name}-{file.name}"
        if not self._incoming.is_dir():
            self.folder.mkdir(0o700, exist_ok=True)
            self._incoming.mkdir(exist_ok=True)
        if shutil.disk_usage(self.folder).free < SPARE_BYTES + len(data):
            raise OSError(errno.ENOSPC, "The disk is nearly full")
        try:
            # Not `new_file`: nothing looks in this folder, and staging would cost more than the image.
            with incoming.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            if not (key := key_of_file(incoming)):
                return False
            with self._lock:
                self._enter(key, transfer)
                self._keep(incoming, file, len(data))
            _flush_names(self.folder)
            return True
        finally:
            incoming.unlink(missing_ok=True)

    def finish(self, transfer: Transfer) -> None:
        """Note that a transfer ended well. It mends any that broke off and that it has taken up again."""
        with self._lock:
            for one in list(self._transfers):
                # A sender may call again well before we notice that its last connection is dead.
                is_over = not one.is_open() or max(one.brought.values()) < transfer.began
                if one is transfer or (is_over and one.under_way & transfer.brought.keys()):
                    self._set_under_way(one, frozenset())

    def unfinished(self) -> tuple[set[str], set[str]]:
        """Return the keys of the series that are still coming in, and of those whose transfer broke off."""
        coming: set[str] = set()
        broken: set[str] = set()
        with self._lock:
            for transfer in self._transfers:
                (coming if transfer.is_open() else broken).update(transfer.under_way)
        return coming, broken

    def holds(self, file: Path) -> bool:
        return file.parent == self.folder and file.name in self._sizes

    def discard(self, key: str, files: Mapping[Path, Stamp]) -> None:
        """Delete those of a series' files that we received, unless it has come again since they were stamped."""
        with self._lock:
            ours = [file for file in files if self.holds(file)]
            if any(key in one.under_way and one.is_open() for one in self._transfers):
                return
            with suppress(FileNotFoundError):
                if all(stamp_of(file) == files[file] for file in ours):
                    for file in ours:
                        file.unlink()
                        self._bytes -= self._sizes.pop(file.name)
                    for transfer in list(self._transfers):
                        self._set_under_way(transfer, transfer.under_way - {key})

    def _enter(self, key: str, transfer: Transfer) -> None:
        # A sender that has gone on with other series for a whole quiet period is done with this one.
        now = transfer.brought[key] = time.monotonic()
        recent = (one for one in transfer.under_way | {key} if now - transfer.brought[one] <= self._quiet_seconds)
        self._set_under_way(transfer, frozenset(recent))

    def _keep(self, incoming: Path, file: Path, size: int) -> None:
        if file.name in self._sizes and file.exists():
            file.touch()
            return
        if len(self._sizes) >= MOST_FILES or self._bytes + size > MOST_BYTES:
            raise OSError(errno.ENOSPC, "The queue is full")
        incoming.replace(file)
        self._bytes += size - self._sizes.get(file.name, 0)
        self._sizes[file.name] = size

    def _set_under_way(self, transfer: Transfer, keys: frozenset[str]) -> None:
        if keys == transfer.under_way:
            return
        record = self._records / f"{transfer.name}.json"
        if keys:
            with new_file(record) as draft:
                draft.write_text(versioned_text(VERSION, {"series": sorted(keys)}), encoding="utf-8")
            _flush_names(self._records)
            self._transfers.add(transfer)
        else:
            record.unlink(missing_ok=True)
            self._transfers.discard(transfer)
        transfer.under_way = keys


def _read_transfer(record: Path) -> Transfer:
    keys = read_versioned(record, VERSION, lambda data: frozenset(data["series"]), fix="Delete it.")
    return Transfer(record.stem, under_way=keys)


def _flush_names(folder: Path) -> None:
    """Make a new name last through a power cut. Windows cannot open a folder, and some shares cannot flush one."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(OSError):
            os.fsync(descriptor)
        os.close(descriptor)
