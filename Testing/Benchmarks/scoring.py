"""What the benchmarks of whole runs share: running the command, and scoring its results."""

import argparse
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from atlasfusion.measure.compare import compare

# The five organs that every real case has.
ORGANS = ("Brainstem", "SpinalCord", "LeftParotid", "RightParotid", "Mandible")


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds headneck/ and hippocampus/")
    return parser


def run_atlasfusion(*words, **environment):
    """Run the command in a new process, and return its seconds from start to exit and its peak memory in GB (Linux)."""
    # A forked child would inherit this process's own peak; one forked from a small launcher does not.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", launcher, sys.executable, "-m", "atlasfusion", *map(str, words)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, int(done.stdout) / 1e6


class Scores:
    """Each pipeline's figures for each structure and case."""

    def __init__(self, averaged=ORGANS):
        self.averaged = averaged
        self.found = defaultdict(lambda: defaultdict(list))

    def add(self, pipeline, result, reference):
        for name, one in compare(result, reference).items():
            if one.reference_cc:
                self.found[pipeline][name].append(one)

    def mean(self, pipeline, figure, names=None):
        values = [getattr(one, figure) for name in names or self.averaged for one in self.found[pipeline][name]]
        return np.mean([np.nan if value is None else value for value in values])

    def show(self, figure, digits):
        names = list(dict.fromkeys(name for found in self.found.values() for name in found))
        print(f"\n{figure:32}", *(f"{name[:12]:>12}" for name in ["Mean", *names]))
        for pipeline, found in self.found.items():
            each = (self.mean(pipeline, figure, [name]) if name in found else np.nan for name in names)
            print(f"{pipeline:32}", *(f"{value:12.{digits}f}" for value in (self.mean(pipeline, figure), *each)))
