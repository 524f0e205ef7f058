"""Settings that hold for a whole process. Only our own programs make them; importing the package changes nothing."""

import ctypes
import gc
import os
import platform
import warnings

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def prepare_process() -> None:
    """Set up the command line or a worker, before NumPy is imported."""
    # We spread the work over the cores ourselves. OpenBLAS's own threads would only spin beside ours.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing numba makes many objects and no garbage.
    gc.set_threshold(50_000)
    # Once glibc has freed so large a block, it reuses the memory of smaller arrays, and does not map each afresh.
    bytes(30_000_000)
    # Exports break the standard's rules on values all the time; we check the values that we use.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\..*")


def keep_freed_memory() -> None:
    """For a process that ends with its one scan: have glibc reuse each atlas's memory for the next.

    It would otherwise return every large array to the system, and clearing fresh pages takes a tenth of a run.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        # The arenas of further threads cannot hold a scan.
        mallopt(_M_ARENA_MAX, 1)
