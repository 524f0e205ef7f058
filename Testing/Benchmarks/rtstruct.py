"""Import and export of 50 generated structures on a 512 x 512 x 200 series, against a peer in the same run.

RTSTRUCT is timed against Plastimatch as whole commands, start-up and reading the CT included. With --seg, DICOM SEG is
timed against highdicom within this program, between a file and masks in memory.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import highdicom
import numpy as np
from pydicom import dcmread
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from atlasfusion.core.box import Box
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Segmentation, Structure, dice
from atlasfusion.core.volume import Volume
from atlasfusion.formats.labels import read_labels
from atlasfusion.formats.volumes import read_volume
from atlasfusion.formats.writing.labels import write_labels
from atlasfusion.formats.writing.outlines import outline
from reading import CONVERT, timed

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "Python"))
from dicom_series import write_dicom_series

TISSUE = Code("85756007", "SCT", "Tissue")
PLASTIMATCH = "plastimatch", "convert"


def blob(value, centre, radii, grid, rng):
    """A lumpy ellipsoid; every fifth is hollow."""
    box = Box.at(np.subtract(centre, radii), 2 * np.array(radii) + 1).grown(8) & grid.box
    k, j, i = (
        ((axis - c) / r).astype(np.float32) for axis, c, r in zip(np.ogrid[box.slices], centre, radii, strict=True)
    )
    lumps = 0.1 * np.sin(4 * k + rng.random()) * np.sin(5 * j + rng.random()) * np.sin(6 * i + rng.random())
    level = k**2 + j**2 + i**2 + lumps
    mask = (level < 1) & (level > (0.2 if value % 5 == 0 else -1))
    return Segment.from_mask(Structure(f"Structure{value:02}", value), mask, box)


def structures(count, slices):
    """A body outline, and organs from 2 to 10 cm across that overlap freely, on a scan that is 40 cm long."""
    grid = Grid.axis_aligned((slices, 512, 512), (400 / slices, 0.9765625, 0.9765625), (-249.51, -249.51, -200))
    rng, shapes = np.random.default_rng(0), [((100, 256, 256), (130, 130, 190))]
    shapes += [
        (rng.integers((40, 170, 130), (160, 340, 380)), rng.integers((6, 10, 10), (36, 50, 50)))
        for _ in range(1, count)
    ]
    scaled = np.ceil(np.multiply(shapes, (slices / 200, 1, 1))).astype(int)
    return Segmentation(grid, tuple(blob(value, *shape, grid, rng) for value, shape in enumerate(scaled, 1)))


def command(*words):
    """Return the seconds and the peak GB of a command that must succeed."""
    status, *cost = timed(*words)
    if status:
        raise SystemExit(f"Failed: {words}")
    return cost


def call(function, *arguments, **options):
    """Return the seconds that a call took, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def lowest_dice(labels, reference):
    return min(dice(labels.by_name[segment.name], segment) for segment in reference.segments)


def area_error(segment):
    """Return the largest relative difference, over the slices, between the outlines' area and the voxels'."""
    areas, voxels = np.zeros(len(segment.mask)), segment.mask.sum(axis=(1, 2))
    for k, points in outline(segment.mask):
        j, i = points.astype(float).T
        areas[k] += abs(j @ np.roll(i, 1) - i @ np.roll(j, 1)) / 2
    return (np.abs(areas - voxels) / np.maximum(voxels, 1)).max()


def against_plastimatch(labels, ct, folder):
    source, exported, back = folder / "labels.seg.nrrd", folder / "ours.dcm", folder / "back.seg.nrrd"
    write_labels(labels, source, image=None)
    ours = {"export": command(*CONVERT, source, "--image", ct, "-o", exported)}
    ours["import"] = command(*CONVERT, exported, "--image", ct, "-o", back)
    # Plastimatch's own form of overlapping structures, which is its quickest.
    packed, names, peer = folder / "packed.nrrd", folder / "names.txt", (*PLASTIMATCH, "--referenced-ct", ct)
    theirs = {"import": command(*peer, "--input", exported, "--output-ss-img", packed, "--output-ss-list", names)}
    theirs["export"] = command(
        *peer, "--input-ss-img", packed, "--input-ss-list", names, "--output-dicom", folder / "theirs"
    )
    for job, (seconds, peak_gb) in ours.items():
        peer_seconds, peer_gb = theirs[job]
        print(
            f"{job}: {seconds:.2f} s and {peak_gb:.2f} GB; Plastimatch {peer_seconds:.2f} s and {peer_gb:.2f} GB; "
            f"{peer_seconds / seconds:.1f} times as fast"
        )
    print(f"largest error in a slice's area: {max(map(area_error, labels.segments)):.2%}")
    print(f"lowest Dice, our round trip: {lowest_dice(read_labels(back), labels):.4f}")
    through = read_labels(folder / "theirs", image=ct)
    print(f"lowest Dice, ours to Plastimatch and back to us: {lowest_dice(through, labels):.4f}")


def write_with_highdicom(array, names, files, path):
    described = [highdicom.seg.SegmentDescription(n, name, TISSUE, TISSUE, "MANUAL") for n, name in enumerate(names, 1)]
    equipment = ("manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number")
    sources = [dcmread(file, stop_before_pixels=True) for file in files]
    uids = generate_uid(), 2, generate_uid(), 1
    highdicom.seg.Segmentation(sources, array, "BINARY", described, *uids, **dict.fromkeys(equipment, "x")).save_as(
        path
    )


def read_with_highdicom(path):
    """Frame by frame, which is quicker than `get_volume` and leaves the frames to be put together."""
    seg = highdicom.seg.segread(path)
    return sum(np.count_nonzero(seg.get_stored_frame(number)) for number in range(1, seg.number_of_frames + 1))


def against_highdicom(labels, ct, folder):
    image, path, peers_path = read_volume(ct), folder / "ours.seg.dcm", folder / "theirs.dcm"
    # highdicom needs overlapping structures as one array. To make it is not timed.
    array = np.zeros((len(labels.segments), *labels.grid.shape), np.uint8)
    for segment, whole in zip(labels.segments, array, strict=True):
        segment.paint(whole, labels.grid.box, 1)
    ours, theirs = {}, {}
    ours["export"], _ = call(write_labels, labels, path, image=image)
    theirs["export"], _ = call(
        write_with_highdicom, np.moveaxis(array, 0, 3), labels.by_name, image.dicom_files, peers_path
    )
    ours["import"], back = call(read_labels, peers_path, image=image)
    theirs["import"], voxels = call(read_with_highdicom, path)
    for job, seconds in ours.items():
        print(f"{job}: {seconds:.2f} s; highdicom {theirs[job]:.2f} s; {theirs[job] / seconds:.1f} times as fast")
    print(f"lowest Dice, highdicom's file read by us: {lowest_dice(back, labels):.4f}")
    print(f"voxels that highdicom finds in our file: {voxels / sum(one.voxels for one in labels.segments):.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--structures", type=int, default=50)
    parser.add_argument("--slices", type=int, default=200)
    parser.add_argument("--seg", action="store_true", help="time DICOM SEG instead")
    arguments = parser.parse_args()
    labels = structures(arguments.structures, arguments.slices)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_dicom_series(Volume(np.broadcast_to(np.int16(0), labels.grid.shape), labels.grid), folder / "ct")
        (against_highdicom if arguments.seg else against_plastimatch)(labels, folder / "ct", folder)


if __name__ == "__main__":
    main()
