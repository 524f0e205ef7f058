import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys
from concurrent.futures import ThreadPoolExecutor
from atlasfusion.runtime.process import keep_freed_memory

def new_pages(_):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"1" * 100_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

keep_freed_memory()
print(*ThreadPoolExecutor(1).map(new_pages, range(2)))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's allocator is set up.")
def test_a_thread_reuses_the_pages_of_a_large_array_that_was_freed():
    first, second = map(int, subprocess.check_output([sys.executable, "-c", PROGRAM]).split())
    assert second < first / 10
