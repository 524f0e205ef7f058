"""A real Dask scheduler and workers on the loopback address, and functions that the workers can import."""

import os
import signal
from contextlib import contextmanager

import pytest

from atlasfusion.errors import InputError


@contextmanager
def local_cluster(folder, *, workers=2, retries=3):
    """Yield the scheduler's address. Each worker is a process of its own."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        # Even with no dashboard, the scheduler serves its health page; this keeps that on the loopback address.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": retries},
        local_directory=str(folder),
    ) as cluster:
        yield cluster.scheduler_address


def die_once(function, marker, *arguments, **options):
    """Call `function`; but the first worker to finish a call is killed before it can answer."""
    try:
        return function(*arguments, **options)
    finally:
        try:
            with marker.open("x") as file:
                file.write(str(os.getpid()))
        except FileExistsError:
            pass
        else:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))


def square_unless_unlucky(number):
    if number == 13:
        raise InputError("13 is unlucky.")
    if number == 0:
        raise ZeroDivisionError("no zeros")
    return number**2
