"""Reading a 512 x 512 x 160 CT in each format, against SimpleITK in the same run; then labelmaps at the limits.

Times are the best of three, with the file in the system's cache and imports done.
"""

import argparse
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import dcmread, uid

from atlasfusion.core.grid import Grid
from atlasfusion.core.volume import Volume
from atlasfusion.formats.volumes import read_volume, to_sitk

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "Python"))
from dicom_series import write_dicom_series

CONVERT = sys.executable, "-m", "atlasfusion", "convert"


def generated_ct(slices):
    """An elliptical body with a scanner's noise, in air."""
    j, i = np.mgrid[-256:256, -256:256]
    body = np.where(np.hypot(j / 130, i / 190) < 1, 40, -1000).astype(np.int16)
    noise = np.random.default_rng(0).integers(-20, 20, (slices, 512, 512), np.int16)
    return Volume(body + noise, Grid.axis_aligned(noise.shape, (2, 0.9765625, 0.9765625)))


def best_seconds(read, path):
    def once():
        # A file that has not changed would have its header remembered.
        for file in path.iterdir() if path.is_dir() else ():
            file.touch()
        start = time.perf_counter()
        read(path)
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def with_simpleitk(path):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)


def scans(folder, volume, compressed):
    """Yield a title and a path for each format."""
    files = write_dicom_series(volume, folder / "plain")
    yield "DICOM, uncompressed", folder / "plain"
    for ending in (".nrrd", ".mha", ".nii.gz"):
        sitk.WriteImage(to_sitk(volume), folder / f"ct{ending}", useCompression=True, compressionLevel=2)
        yield f"{ending}, compressed", folder / f"ct{ending}"
    for syntax in (uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless) * compressed:
        if syntax == uid.JPEGLosslessSV1 and not shutil.which("dcmcjpeg"):
            continue
        (folder / syntax).mkdir()
        for file in files:
            if syntax == uid.JPEGLosslessSV1:
                subprocess.run(["dcmcjpeg", file, folder / syntax / file.name], check=True)
            else:
                dataset = dcmread(file)
                dataset.compress(syntax)
                dataset.save_as(folder / syntax / file.name)
        yield f"DICOM, {syntax.name.partition(',')[0]}", folder / syntax


def write_labelmap(path, shape, plane_of):
    """Write an NRRD file plane by plane, so that this process stays small."""
    sizes, dtype = " ".join(map(str, shape[::-1])), plane_of(0).dtype.name
    fields = [f"type: {dtype}", "dimension: 3", f"sizes: {sizes}", "endian: little", "encoding: gzip", "space: LPS"]
    with path.open("wb") as file:
        file.write("\n".join(["NRRD0004", *fields, "space directions: (1,0,0) (0,1,0) (0,0,1)", "", ""]).encode())
        with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=1) as stream:
            for k in range(shape[0]):
                stream.write(plane_of(k).tobytes())
    return path


def corners(k):
    plane = np.zeros((1000, 1000), np.uint8)
    plane[:5, :5], plane[-5:, -5:] = k < 5, k >= 895
    return plane


def specks(count):
    def plane_of(k):
        plane = np.zeros((512, 512), np.uint16)
        values = np.arange(k + 1, count + 1, 160)
        plane.flat[values * 7919 % plane.size] = values
        return plane

    return plane_of


def timed(*command):
    """Run a command. Return its exit status, its seconds, and its peak GB, which is at least this process's own."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return status, time.perf_counter() - start, usage.ru_maxrss / 2**20


def report_conversion(title, path):
    status, seconds, peak_gb = timed(*CONVERT, path, "-o", path.with_suffix(".seg.nrrd"))
    print(f"{title}: {'refused' if status else 'converted'} in {seconds:.1f} s and {peak_gb:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=160)
    parser.add_argument("--compressed", action="store_true", help="also time compressed DICOM, which is slow to make")
    parser.add_argument("--scan", type=Path, help="a CT to read in place of the generated one")
    parser.add_argument("--limits", action="store_true", help="convert labelmaps at the limits instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.limits:
            path = write_labelmap(folder / "corners.nrrd", (900, 1000, 1000), corners)
            report_conversion("900 million voxels, one label in two opposite corners", path)
            for count in (100, 1000, 1001, 5000):
                path = write_labelmap(folder / f"{count}.nrrd", (160, 512, 512), specks(count))
                report_conversion(f"{count} structures of one voxel", path)
            return
        volume = read_volume(arguments.scan) if arguments.scan else generated_ct(arguments.slices)
        for title, path in scans(folder, volume, arguments.compressed):
            assert np.array_equal(read_volume(path).array, volume.array)
            ours, theirs = best_seconds(read_volume, path), best_seconds(with_simpleitk, path)
            print(f"{title}: {ours:.2f} s; SimpleITK {theirs:.2f} s; ratio {ours / theirs:.2f}", flush=True)


if __name__ == "__main__":
    main()
