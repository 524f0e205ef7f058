"""Following corrections, against no following and against Slicer's Fill between slices (needs the `test` extra).

Corrected slices are taken from the reference. Dice is of the other slices, unless the row says "whole".
"""

import tempfile
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from atlasfusion import pipeline
from atlasfusion.core.box import Box
from atlasfusion.core.segmentation import Segment, Segmentation, dice
from atlasfusion.fusion.corrections.follow import follow
from atlasfusion.fusion.corrections.marks import Border, Corrections
from atlasfusion.library.open import open_library
from atlasfusion.phantom.population import write_phantom
from scoring import ORGANS, argument_parser

SETS = ("headneck", "neck-targets", "phantom", "thorax")
PHANTOM_TARGETS = 5
GOAL = 0.92
SMALL_PIXELS = 60


def cases(data, name, scratch):
    """Yield each patient's scan, draft and reference, on the canonical grid."""
    folder = write_phantom(scratch, targets=PHANTOM_TARGETS).atlases.parent if name == "phantom" else data / name
    library = open_library(folder / "atlases")
    targets = library if name == "thorax" else open_library(folder / "targets")
    for case in map(targets.load, targets.names):
        draft = pipeline.segment(case.image, library, exclude={case.name} & set(library.names)).draft
        grid = draft.contours.grid
        reference = case.labels.only(ORGANS if name == "headneck" else draft.contours.by_name)
        yield case.image.reoriented(grid), draft, reference.on(grid)


def slices_with(segment):
    return segment.box.start[0] + np.flatnonzero(segment.mask.any(axis=(1, 2)))


def on_slices(segment, chosen):
    """Return the part of a segment on the slices for which `chosen` is true."""
    indices = np.arange(segment.box.start[0], segment.box.stop[0])
    return Segment.from_mask(segment.structure, segment.mask & chosen(indices)[:, None, None], segment.box)


def at_quartiles(reference):
    return Corrections(
        {s.name: tuple(np.quantile(slices_with(s), (0.25, 0.5, 0.75), method="nearest")) for s in reference}
    )


def at_ends(reference):
    """Correct the first and the last slice, and set the borders there."""
    ends = {s.name: (s.box.start[0], s.box.stop[0] - 1) for s in reference}
    return Corrections(
        ends, tuple(Border(n, pair[upper], upper) for n, pair in ends.items() for upper in (False, True))
    )


def at_every_fifth(reference):
    corrections = at_ends(reference)
    for segment in reference:
        corrections = corrections.with_slices(segment.name, slices_with(segment)[::5])
    return corrections


def not_following(drafted, right, corrections):
    """Return the draft with the corrected slices replaced, and cut off at the borders."""
    box = Box.around([drafted.box, right.box])
    borders = [border for border in corrections.borders if border.name == right.name]
    known = [k in corrections.slices[right.name] or any(b.excludes(k) for b in borders) for k in range(box.stop[0])]
    known = np.array(known)[box.start[0] :, None, None]
    return Segment.from_mask(right.structure, np.where(known, right.mask_in(box), drafted.mask_in(box)), box)


def fill_between_slices(right, corrections):
    """Return what Segment Editor's effect makes of the corrected slices, at its best.

    It overlooks a slice that is thin or next to another, so each gap is filled on its own, and small structures are
    given finer pixels. Its other options did no better.
    """
    box, kept = right.box.grown((0, 1, 1)), np.subtract(corrections.slices[right.name], right.box.start[0])
    mask, filled = right.mask_in(box), np.zeros(box.shape, bool)
    filled[kept] = mask[kept]
    finer = 3 if max(box.shape[1:]) < SMALL_PIXELS else 1
    for low, high in pairwise(kept):
        if high > low + 1:
            gap = np.zeros((high - low + 1, *box.shape[1:]), np.int16)
            gap[[0, -1]] = mask[[low, high]]
            between = interpolated(gap.repeat(finer, 1).repeat(finer, 2).tobytes(), len(gap), finer * box.shape[1])
            filled[low + 1 : high] = (
                between.reshape(-1, box.shape[1], finer, box.shape[2], finer).mean(axis=(2, 4)) > 0.5
            )
    return Segment.from_mask(right.structure, filled, box)


@lru_cache(maxsize=200)
def interpolated(voxels, slices, rows):
    """Return the slices between the first and the last of an int16 array, from the filter that the effect runs."""
    import vtk
    from slicer_core import vtkITK
    from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

    array = np.pad(np.frombuffer(voxels, np.int16).reshape(slices, rows, -1), ((1, 1), (0, 0), (0, 0)))
    image = vtk.vtkImageData()
    image.SetDimensions(array.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(array.ravel(), deep=True))
    interpolator = vtkITK.vtkITKMorphologicalContourInterpolator()
    interpolator.SetAxis(2)
    interpolator.SetInputData(image)
    interpolator.Update()
    return vtk_to_numpy(interpolator.GetOutput().GetPointData().GetScalars()).reshape(array.shape)[2:-2] > 0


def score(figures, scan, draft, reference):
    contours = Segmentation(scan.grid, tuple(reference.by_name.get(s.name, s) for s in draft.contours.segments))
    for title, choose in (("Three slices", at_quartiles), ("Every fifth, both ends", at_every_fifth)):
        corrections = choose(reference.segments)
        followed = follow(scan, draft, contours, corrections).contours.by_name
        for right in reference.segments:
            results = {
                "no following": not_following(draft.contours.by_name[right.name], right, corrections),
                "Fill between slices": fill_between_slices(right, corrections),
                "following": followed[right.name],
            }

            def others(indices, kept=corrections.slices[right.name]):
                return ~np.isin(indices, kept)

            for method, result in results.items():
                figures[title][method].append(dice(on_slices(result, others), on_slices(right, others)))
                figures[f"{title}: whole"][method].append(dice(result, right))


def slices_to_goal(right, attempt):
    """Return how many slices a user corrects to reach the goal: both ends first, then one slice at a time.

    `attempt` gives a contour, and the slice that it advises. Without advice, the user takes the worst slice.
    """
    corrections = at_ends([right])
    while True:
        result, advised = attempt(corrections)
        kept = corrections.slices[right.name]
        errors = np.count_nonzero(result.mask_in(right.box) != right.mask, axis=(1, 2))
        errors[np.subtract(kept, right.box.start[0])] = 0
        if dice(result, right) >= GOAL or not errors.any():
            return len(kept)
        worst = right.box.start[0] + int(errors.argmax())
        corrections = corrections.with_slices(right.name, [worst if advised is None else advised])


def simulate_user(figures, scan, draft, right):
    drafted = draft.contours.by_name[right.name]
    if dice(drafted, right) >= GOAL:
        return

    def following(corrections):
        followed = follow(scan, draft, Segmentation(scan.grid, (right,)), corrections)
        return followed.contours.segments[0], followed.next_slices.get(right.name)

    attempts = {
        "no following": lambda corrections: (not_following(drafted, right, corrections), None),
        "Fill between slices": lambda corrections: (fill_between_slices(right, corrections), None),
        "following": lambda corrections: (following(corrections)[0], None),
        "following, as advised": following,
    }
    for method, attempt in attempts.items():
        figures[f"Slices to reach {GOAL}"][method].append(slices_to_goal(right, attempt))


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    arguments = parser.parse_args()
    for name in arguments.sets:
        figures = defaultdict(lambda: defaultdict(list))
        with tempfile.TemporaryDirectory() as scratch:
            for scan, draft, reference in cases(arguments.data, name, Path(scratch)):
                score(figures, scan, draft, reference)
                for right in reference.segments:
                    simulate_user(figures, scan, draft, right)
        print(f"\n{name}")
        for title, methods in figures.items():
            means = (f"{method} {np.mean(values):.3f}" for method, values in methods.items())
            print(f"  {title} ({len(methods['following'])} contours): {'; '.join(means)}", flush=True)


if __name__ == "__main__":
    main()
