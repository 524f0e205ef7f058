"""`serve` between DCMTK's storescu and storescp: how soon a result leaves, and whether memory stays flat.

The yardstick is a warm run of `segment` and `save` on the same series. Memory is that of both of the service's
processes after each patient. The scans are the phantom's, unless --scan and --library name others.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import atlasfusion
from atlasfusion.formats.volumes import read_volume
from atlasfusion.phantom.population import make_subject, write_phantom

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "Python"))
from dicom_network import Service, StoreScp, acknowledged, storescu
from dicom_series import write_dicom_series

WARM_RUNS = 3


def warm_run_seconds(scan, atlases, folder):
    seconds = []
    for number in range(1 + WARM_RUNS):
        write_dicom_series(scan, folder / f"warm{number}")
        began = time.perf_counter()
        atlasfusion.segment(folder / f"warm{number}", atlases).save(folder / f"warm{number}.dcm")
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds[1:]))


def one_patient(service, planning, files):
    """Return the seconds of the transfer, those from then until the destination has the result, and the MB in use."""
    before, called = len(planning.files()), time.perf_counter()
    assert acknowledged(storescu(service.port, files)) == len(files)
    began = time.perf_counter()
    service.wait_for(lambda: len(planning.files()) > before)
    seconds = time.perf_counter() - began
    memory = sum(process.memory_info().rss for process in (service.process, service.contourer())) / 1e6
    return began - called, seconds, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=20)
    parser.add_argument("--atlases", type=int, default=3)
    parser.add_argument("--spacing", type=float, default=4, metavar="MM")
    parser.add_argument("--quiet", type=float, default=0.5, metavar="SECONDS")
    parser.add_argument("--scan", type=Path, help="a CT that stands for every patient")
    parser.add_argument("--library", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, StoreScp(Path(name, "planning")) as planning:
        folder = Path(name)
        if arguments.scan:
            scan, atlases = read_volume(arguments.scan), arguments.library
        else:
            atlases = write_phantom(folder / "phantom", atlases=arguments.atlases, spacing_mm=arguments.spacing).atlases
            scan = make_subject(1001, spacing_mm=arguments.spacing).image
        warm = warm_run_seconds(scan, atlases, folder)
        options = "--listen", 0, "--quiet", arguments.quiet, "--late", 0, "--send", planning.address
        with Service(folder, atlases, *options) as service:
            patients = (
                write_dicom_series(scan, folder / str(number), PatientID=str(number))
                for number in range(arguments.patients)
            )
            transfers, seconds, memory = np.transpose([one_patient(service, planning, files) for files in patients])
    later, allowed = seconds[1:], arguments.quiet + warm
    print(f"Scan {scan.grid.shape[::-1]}; quiet period {arguments.quiet:g} s; a warm run {warm:.2f} s")
    print(
        f"First result after {seconds[0]:.2f} s; the others: median {np.median(later):.2f} s, most {later.max():.2f} s"
    )
    print(f"A transfer takes {np.median(transfers):.2f} s")
    print(f"Median over the quiet period plus a warm run: {np.median(later) / allowed:.2f}")
    print("MB after each patient:", *memory.round().astype(int))
    half = len(memory) // 2
    print(f"Growth in the second half: {np.polyfit(range(len(memory) - half), memory[half:], 1)[0]:.2f} MB a patient")


if __name__ == "__main__":
    main()
