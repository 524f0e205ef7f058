"""How hot loops are compiled and cached.

numba notices an edit to a kernel's own file, but not to a callee in another. So callees shared between files live in
this package, and each cache folder is named by a hash of the kernel's file and of this package.
"""

import hashlib
import inspect
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs

CACHE_VARIABLE = "ATLASFUSION_CACHE"
# No "nnan" or "ninf": kernels may start a minimum from infinity.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp", "afn"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use: serial, without the GIL, cached on disk."""
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder(Path(inspect.getfile(function))))
    try:
        return numba.njit(function, nogil=True, cache=True, fastmath=_FAST_MATH, error_model="numpy")
    finally:
        numba.config.CACHE_DIR = usual


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a small helper of kernels into each of its callers."""
    return numba.njit(function, nogil=True, forceinline=True, fastmath=_FAST_MATH, error_model="numpy")


@cache
def _cache_folder(source: Path) -> Path:
    digest = hashlib.sha256()
    for path in [source, *sorted(Path(__file__).parent.glob("*.py"))]:
        digest.update(path.read_bytes())
    root = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("atlasfusion", appauthor=False))
    return root / "kernels" / f"{source.stem}-{digest.hexdigest()[:16]}"
