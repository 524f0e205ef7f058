"""The time of margins and of the body's outline on the phantom; or, with --data, a parotid beside a tumour."""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from atlasfusion import Structure, open_library, pipeline
from atlasfusion.core.grid import SAME_PLACE_MM
from atlasfusion.core.intensity import standardise
from atlasfusion.core.margins import ball, dilated, reach_of
from atlasfusion.core.outline import body_outline
from atlasfusion.core.patient import PatientInputs
from atlasfusion.core.segmentation import Segment, Segmentation, dice
from atlasfusion.core.volume import Volume
from atlasfusion.phantom.population import make_subject
from lesions import add_tumour
from scale import CLINICAL, resampled


def best_of_three(function, *arguments):
    """Return a function's result, and its least time in seconds."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - started)
    return result, min(times)


def by_simpleitk(mask, grid, margin_mm):
    image = sitk.GetImageFromArray(mask.view(np.uint8))
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    distance = sitk.SignedMaurerDistanceMap(image, squaredDistance=False, useImageSpacing=True)
    return sitk.GetArrayViewFromImage(distance) <= margin_mm + SAME_PLACE_MM


def by_scipy(mask, grid, margin_mm):
    return ndimage.distance_transform_edt(~mask, grid.spacing_mm) <= margin_mm + SAME_PLACE_MM


def by_us(mask, grid, margin_mm):
    return dilated(mask, ball(grid, margin_mm))


def compare_margins(levels):
    """Each works on the same crop, and must give the same voxels."""
    grid = levels.grid
    for margin_mm in (3, 10, 30):
        mask = levels.labelmap(levels.box.grown(reach_of(ball(grid, margin_mm))) & grid.box) > 0
        ours, seconds = best_of_three(by_us, mask, grid, margin_mm)
        line = f"  margin of {margin_mm} mm: {seconds:.3f} s"
        for name, peer in (("SimpleITK", by_simpleitk), ("SciPy", by_scipy)):
            theirs, peers_seconds = best_of_three(peer, mask, grid, margin_mm)
            line += (
                f"; {name} takes {peers_seconds / seconds:.1f} times as long ({(ours ^ theirs).sum()} voxels differ)"
            )
        print(line)


def beside_a_tumour(data, cases, *, unknown):
    """Plant a 4 cm mass at the right parotid of eight patients. It pushes the gland aside, or replaces part of it.

    What is left of a gland is smaller or thinner, and so harder to overlap. "As if clean" shows that share of the
    loss: it is the clean scan's contour, changed by the mass exactly as the reference is.
    """
    library, patients, scores = open_library(data / "atlases"), open_library(data / cases), defaultdict(list)
    for case in map(patients.load, patients.names[:8]):
        grid, gland = case.image.grid, case.labels.by_name["RightParotid"]
        clean = pipeline.segment(case.image, library).segmentation.by_name[gland.name]
        scores["clean"].append(dice(clean, gland))
        for place, below_mm in (("beside", 20), ("inside", 0)):
            site = replace(
                gland, box=gland.box.shifted(np.rint(grid.to_index((0, 0, -below_mm)) - grid.to_index((0, 0, 0))))
            )
            mass, pushed = add_tumour(Volume(np.zeros(grid.shape), grid), site).array != 0, add_tumour(case.image, site)
            gtv = Segmentation(grid, (Segment.from_mask(Structure("GTV", 1), mass),))
            for effect, image in (
                ("pushing", pushed.array),
                ("replacing", np.where(mass, pushed.array, case.image.array)),
            ):
                masks = (segment.mask_in(grid.box) for segment in (gland, clean))
                masks = (add_tumour(Volume(m, grid), site).array >= 0.5 if effect == "pushing" else m for m in masks)
                reference, as_if_clean = (Segment.from_mask(gland.structure, mask & ~mass) for mask in masks)
                scores[f"{place}, {effect}, as if clean"].append(dice(as_if_clean, reference))
                for title, existing in {"known": gtv, **({"unknown": None} if unknown else {})}.items():
                    result = pipeline.segment(Volume(image, grid), library, inputs=PatientInputs(existing))
                    scores[f"{place}, {effect}, {title}"].append(
                        dice(result.segmentation.by_name[gland.name], reference)
                    )
    for title, values in scores.items():
        print(f"{title}: mean Dice {np.mean(values):.3f}, least {min(values):.3f}")


def times():
    small = make_subject(1001, spacing_mm=2, involved_node=True)
    for case in (small, resampled(small, CLINICAL)):
        print(" x ".join(map(str, case.image.grid.shape[::-1])))
        left = [name for name in case.labels.by_name if name.endswith("_L")]
        compare_margins(case.labels.only(left))
        standard, _ = standardise(case.image)
        print(f"  the body's outline: {best_of_three(body_outline, standard, Structure('External', 1))[1]:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds headneck/")
    parser.add_argument("--cases", choices=("tuning", "targets"), default="targets")
    parser.add_argument("--unknown", action="store_true", help="also contour without being told of the tumour")
    arguments = parser.parse_args()
    if arguments.data:
        beside_a_tumour(arguments.data / "headneck", arguments.cases, unknown=arguments.unknown)
    else:
        times()
