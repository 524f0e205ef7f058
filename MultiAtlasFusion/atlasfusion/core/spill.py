"""Arrays that wait on disk once there are many, so that memory stops growing with the number of atlases."""

from __future__ import annotations

import mmap
import tempfile
import threading
import weakref

import numpy as np

from atlasfusion.core.box import Box

# What all live arrays together may hold in memory. A small library fits, and then nothing is written.
MEMORY_BYTES = 150_000_000
# Arrays share files, since macOS lets a program keep only 256 open. A file goes with the last of its arrays.
_ARRAYS_PER_FILE = 32


class Spilled:
    """A 3D array that covers `box`. The caller gives it up: if it stays in memory, it may be kept without a copy."""

    def __init__(self, array: np.ndarray, box: Box) -> None:
        self.box = box
        self._dtype, self._bytes = array.dtype, array.nbytes
        self._array: np.ndarray | None = None
        if _STORE.reserve(array.nbytes):
            weakref.finalize(self, _STORE.released.append, array.nbytes)
            # A view would keep the whole of a larger array alive.
            self._array = np.require(array, requirements=["C", "O"]).view()
            self._array.flags.writeable = False
        else:
            self._file, self._offset = _STORE.write(np.ascontiguousarray(array))

    def read(self, box: Box | None = None) -> np.ndarray:
        """Return a copy of the part `box`, which lies within `self.box`; or of the whole. Safe from any thread."""
        return np.array(self._part(box), order="C")

    def view(self, box: Box | None = None) -> np.ndarray:
        """Return the same as `read`, but read-only, perhaps not contiguous, and with no copy if it is in memory."""
        if self._array is not None:
            return self._part(box)
        part = self.read(box)
        part.flags.writeable = False
        return part

    def _part(self, box: Box | None) -> np.ndarray:
        whole = self._array
        if whole is None:
            mapped = mmap.mmap(self._file.stream.fileno(), self._bytes, access=mmap.ACCESS_READ, offset=self._offset)
            whole = np.frombuffer(mapped, self._dtype).reshape(self.box.shape)
        return whole[(self.box if box is None else box).slices_in(self.box)]


class _File:
    """A file with no name, so that nothing is left behind even if the process is killed."""

    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.arrays = 0
        weakref.finalize(self, self.stream.close)

    def append(self, array: np.ndarray) -> int:
        """Write an array where it can be mapped from, and return that offset."""
        end = self.stream.seek(0, 2)
        offset = self.stream.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
        rest = array.data.cast("B")
        while rest:
            rest = rest[self.stream.write(rest) :]
        self.arrays += 1
        return offset


class _Store:
    def __init__(self) -> None:
        # Finalizers can run while the lock is held, so they only leave word here.
        self.released: list[int] = []
        self._held_bytes = 0
        self._lock = threading.Lock()
        # The files that have room, and that no thread is writing to.
        self._idle: weakref.WeakSet[_File] = weakref.WeakSet()

    def reserve(self, size: int) -> bool:
        """Return whether `size` more bytes may stay in memory, and if so count them."""
        with self._lock:
            while self.released:
                self._held_bytes -= self.released.pop()
            fits = not size or self._held_bytes + size <= MEMORY_BYTES
            self._held_bytes += size * fits
            return fits

    def write(self, array: np.ndarray) -> tuple[_File, int]:
        """Threads write to files of their own, since the system would make them take turns at one."""
        with self._lock:
            file = next(iter(self._idle), None) or _File()
            self._idle.discard(file)
        try:
            offset = file.append(array)
        except OSError as error:
            where = f"the temporary folder {tempfile.gettempdir()}. Make room there, or set TMPDIR to another"
            raise OSError(error.errno, f"{error.strerror}, in {where}") from error
        with self._lock:
            if file.arrays < _ARRAYS_PER_FILE:
                self._idle.add(file)
        return file, offset


_STORE = _Store()
