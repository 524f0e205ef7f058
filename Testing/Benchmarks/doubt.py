"""Does doubt rank structures by their actual error, and does it rise where a scan is abnormal?

Doubt was designed on `tuning`; `targets` had no part in it.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from atlasfusion import pipeline
from atlasfusion.box import Box
from atlasfusion.library.open import open_library
from atlasfusion.measure.compare import dice
from atlasfusion.segmentation import Segment
from lesions import add_metal, add_tumour, remove_gland

LESIONS = (remove_gland, "LeftParotid"), (add_tumour, "RightParotid"), (add_metal, "Mandible")
FEWEST_CASES = 4


def error_on_shared_slices(result, reference):
    """Return the error without that at the upper and lower ends, where whoever drew the reference chose to stop."""
    box, both = Box.around([result.box, reference.box]), result.box & reference.box
    slab = Box((both.start[0], *box.start[1:]), (both.stop[0], *box.stop[1:]))
    return 1 - (dice(*(Segment.from_mask(s.structure, s.mask_in(slab), slab) for s in (result, reference))) or 0)


def rank(atlases, cases):
    rows, by_case = defaultdict(list), []
    for name in cases.names:
        case = cases.load(name)
        result = pipeline.segment(case.image, atlases)
        doubts = {one.name: one.doubt for one in result.assessments}
        own = []
        for truth in case.labels.segments:
            found = result.segmentation.by_name[truth.name]
            own.append((doubts[truth.name], 1 - dice(found, truth), error_on_shared_slices(found, truth)))
            rows[truth.name].append(own[-1])
        if len(own) >= FEWEST_CASES:
            by_case.append(spearmanr(*np.array(own).T[:2]).statistic)
    print(f"{'Spearman of doubt with':24}{'cases':>6}{'1 - Dice':>10}{'on shared slices':>18}")
    within = []
    for structure, values in rows.items():
        if len(values) >= FEWEST_CASES:
            within.append(spearmanr(values).statistic[0, 1:])
            print(f"{structure:24}{len(values):6}{within[-1][0]:10.2f}{within[-1][1]:18.2f}")
    pooled = spearmanr(np.concatenate(list(rows.values()))).statistic[0, 1:]
    for label, (whole, shared) in (("Mean within a structure", np.mean(within, axis=0)), ("All together", pooled)):
        print(f"{label:30}{whole:10.2f}{shared:18.2f}")
    if by_case:
        print(f"{'Mean within a case':30}{np.mean(by_case):10.2f}")


def plant(atlases, cases, count):
    for name in cases.names[:count]:
        case = cases.load(name)
        before = {one.name: one for one in pipeline.segment(case.image, atlases).assessments}
        for lesion, structure in LESIONS:
            result = pipeline.segment(lesion(case.image, case.labels.by_name[structure]), atlases)
            (after,) = (one for one in result.assessments if one.name == structure)
            new = {flag.kind for flag in after.flags} - {flag.kind for flag in before[structure].flags}
            change = f"doubt {before[structure].doubt:.3f} -> {after.doubt:.3f}"
            print(f"{name:8}{lesion.__name__:14}{structure:14}{change}  new flags: {', '.join(sorted(new)) or 'none'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=["headneck", "hippocampus"])
    parser.add_argument("--cases", nargs="*", default=["tuning", "targets"])
    parser.add_argument("--lesions", type=int, default=3, help="the number of targets to plant lesions in")
    arguments = parser.parse_args()
    for data in arguments.sets:
        atlases = open_library(arguments.data / data / "atlases")
        for cases in arguments.cases:
            print(f"\n{data}/{cases}")
            rank(atlases, open_library(arguments.data / data / cases))
        if data == "headneck":
            print()
            plant(atlases, open_library(arguments.data / data / "targets"), arguments.lesions)


if __name__ == "__main__":
    main()
