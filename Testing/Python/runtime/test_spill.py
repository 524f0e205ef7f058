import numpy as np
import psutil
import pytest

from atlasfusion.core import spill
from atlasfusion.core.box import Box
from atlasfusion.core.spill import Spilled
from atlasfusion.runtime.threads import map_threads

BOX, PART = Box.at(5, (4, 5, 6)), Box.at((6, 7, 8), 2)


def array_number(number):
    return np.arange(number, number + BOX.voxels, dtype=np.int16).reshape(BOX.shape).copy()


@pytest.fixture(autouse=True)
def empty_store(monkeypatch):
    monkeypatch.setattr(spill, "_STORE", spill._Store())


@pytest.mark.parametrize("memory_bytes", [0, 10**6])
def test_an_array_comes_back_from_memory_and_from_disk(monkeypatch, memory_bytes):
    monkeypatch.setattr(spill, "MEMORY_BYTES", memory_bytes)
    kept = Spilled(array_number(3)[:, ::-1], BOX)
    kept.read()[:] = 0
    for part in (kept.read(PART), kept.view(PART)):
        assert (part == array_number(3)[:, ::-1][1:3, 2:4, 3:5]).all()
    assert not kept.view().flags.writeable


def test_memory_holds_arrays_up_to_its_limit_and_is_free_again_when_they_go(monkeypatch):
    arrays = [array_number(number) for number in range(4)]
    monkeypatch.setattr(spill, "MEMORY_BYTES", 2 * arrays[0].nbytes)
    kept = [Spilled(array, BOX) for array in arrays[:3]]
    assert [np.shares_memory(one.view(), array) for one, array in zip(kept, arrays, strict=False)] == [1, 1, 0]
    del kept[0]
    assert np.shares_memory(Spilled(arrays[3], BOX).view(), arrays[3])


@pytest.mark.skipif(not psutil.POSIX, reason="counts file descriptors")
def test_a_thousand_arrays_on_disk_keep_few_files_open(monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 0)
    monkeypatch.setenv("ATLASFUSION_THREADS", "4")
    before = psutil.Process().num_fds()
    kept = list(map_threads(lambda number: Spilled(array_number(number), BOX), range(1000)))
    assert psutil.Process().num_fds() - before <= 1000 // 32 + 4
    assert all(map_threads(lambda number: (kept[number].read() == array_number(number)).all(), range(1000)))
    kept.clear()
    assert psutil.Process().num_fds() <= before
