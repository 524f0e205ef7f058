"""Settings that hold for a whole process. Only our own programs make them; importing the package changes nothing."""

import gc
import os
import warnings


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
