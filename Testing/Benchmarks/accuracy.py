"""Dice and volume ratio on each data set: the default, the default less each step, and the other methods."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from atlasfusion import pipeline
from atlasfusion.fusion.fuse import fuse_labels
from atlasfusion.fusion.tuned import read_tuned
from atlasfusion.library.in_memory import LibraryInMemory
from atlasfusion.phantom.population import DEMO_ATLASES, DEMO_SPACING_MM, FIRST_TARGET_SEED, make_subject
from atlasfusion.registration.pairwise import PLANS
from atlasfusion.settings import AUTO, METHODS, Settings
from scoring import DATA_SETS, argument_parser, cases_of, overlaps, paired

DEEP_BRAIN_BELOW = 100
# Each is the settings, and the names in the fusion package that are replaced, to leave one step out.
FUSION_STEPS = {
    "mirror images": (Settings(mirror=False), {}),
    "matching the brightness": (Settings(), {"fuse.with_matched_brightness": lambda registered: registered}),
    "the patch search": (Settings(search_mm=0), {}),
    "the second count": (Settings(), {"methods.trust.LEAST_CONFUSION": 1}),
    "the majority": (Settings(), {"methods.blend.MAJORITY_WIDTHS_MM": (1000, 2000)}),
    "the blur": (Settings(), {"methods.blend.MOST_BLUR_WEIGHT": 0}),
    "the scan's own contrast": (Settings(), {"methods.blend.LIKELIHOOD_WEIGHT": 0}),
    "the threshold": (Settings(background_weight=1), {}),
    "the conventions": (Settings(habits=False), {}),
    "the MRF": (Settings(smoothness=0), {}),
}


def registration_steps(plan):
    def unsearched(steps):
        return tuple(replace(step, search=None) for step in steps)

    return {
        "the posture": replace(plan, posture=False),
        "block matching": replace(plan, coarse=unsearched(plan.coarse), fine=unsearched(plan.fine)),
        "the fine levels": replace(plan, fine=(plan.fine[0], *(replace(s, ascent=None) for s in plan.fine[1:]))),
    }


def phantom_cases(count):
    library = LibraryInMemory(make_subject(seed + 1, spacing_mm=DEMO_SPACING_MM) for seed in range(DEMO_ATLASES))
    for seed in range(count or 6):
        yield make_subject(FIRST_TARGET_SEED + seed, spacing_mm=DEMO_SPACING_MM), None, library, []


def fused(registration, settings, tuned=None):
    return fuse_labels(registration.voters(settings), settings, tuned=tuned).segmentation


def results(case, library, exclude, arguments, number):
    """Yield the title and the contours of each run on one case."""
    registration = pipeline.register(case.image, library, exclude=exclude, use_tuned=False)
    yield "default", fused(registration, Settings())
    for folder in arguments.tuned:
        yield f"tuned, {folder.name}", fused(registration, Settings(), read_tuned(folder))
    if number < arguments.steps:
        for step, (settings, replaced) in FUSION_STEPS.items():
            with ExitStack() as patches:
                for name, value in replaced.items():
                    patches.enter_context(mock.patch(f"atlasfusion.fusion.{name}", value))
                yield f"without {step}", fused(registration, settings)
    if number < arguments.methods:
        for method in METHODS.keys() - {AUTO, "blend"}:
            yield method, fused(registration, Settings(method=method))
            if any(atlas.fit.mirrored for atlas in registration.registered.atlases):
                yield f"{method}, mirror images", fused(registration, Settings(method=method, mirror=True))
        yield "jlf, as published", fused(registration, Settings.plain("jlf"))
    if number < arguments.stages:
        for step, plan in registration_steps(PLANS["deformable"]).items():
            with mock.patch.dict(PLANS, deformable=plan):
                yield f"without {step}", fused(pipeline.register(case.image, library, exclude=exclude), Settings())


def report(name, arguments):
    found, cases = defaultdict(dict), cases_of(arguments.data, name, arguments.cases, arguments.on)
    for number, (case, _, library, exclude) in enumerate(
        phantom_cases(arguments.cases) if name == "phantom" else cases
    ):
        for title, contours in results(case, library, exclude, arguments, number):
            found[title][number] = overlaps(contours, case.labels)
    print(f"{name}: cases, Dice, volume ratio, and Dice less the default's on the same cases")
    for title, rows in sorted(found.items()):
        dice, ratio = np.mean([pair for row in rows.values() for pair in row.values()], axis=0)
        gains = [np.mean([row[n][0] - found["default"][case][n][0] for n in row]) for case, row in rows.items()]
        print(f"  {title:34} {len(rows):3} {dice:.4f} {ratio:.3f}  {paired(gains)}")
    for title in [title for title in found if title.startswith(("default", "tuned"))]:
        groups = {s.name: [s.name] for s in library.structures}
        if name == "brain":
            groups = {"deep structures": [s.name for s in library.structures if s.value < DEEP_BRAIN_BELOW]}
        scores = {
            group: [row[n][0] for row in found[title].values() for n in names if n in row]
            for group, names in groups.items()
        }
        print(f"  {title}:", *(f"{group} {np.mean(dice):.4f};" for group, dice in scores.items() if dice), flush=True)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("sets", nargs="*", default=[*DATA_SETS, "phantom"])
    parser.add_argument(
        "--on", default="targets", choices=("targets", "tuning", "atlases"), help="choose not on targets"
    )
    parser.add_argument("--cases", type=int, help="use only the first few")
    parser.add_argument("--steps", type=int, default=0, help="on this many, leave out each step of fusion")
    parser.add_argument("--stages", type=int, default=0, help="on this many, leave out each stage of registration")
    parser.add_argument("--methods", type=int, default=0, help="on this many, run the other methods")
    parser.add_argument("--tuned", type=Path, action="append", default=[], help="a tuned copy of the library")
    arguments = parser.parse_args()
    for name in arguments.sets:
        report(name, arguments)


if __name__ == "__main__":
    main()
