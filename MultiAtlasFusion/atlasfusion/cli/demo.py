"""`atlasfusion demo`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from atlasfusion.cli.comparison_table import comparison_table
from atlasfusion.cli.terminal import progress_bar
from atlasfusion.evaluation.demo import PICTURE_FILE, RESULT_FILE, run_demo
from atlasfusion.phantom.population import DEMO_ATLASES, DEMO_SPACING_MM


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, default="atlasfusion-demo", metavar="DIR", help="default: %(default)s")
    add("--overwrite", action="store_true", help="replace an earlier demo")
    add("--atlas-count", type=int, default=DEMO_ATLASES, metavar="N", help="atlases to generate (default: %(default)s)")
    add("--target-count", type=int, default=1, metavar="N", help="targets to generate; the first is contoured")
    add("--spacing", type=float, default=DEMO_SPACING_MM, metavar="MM", help="default: 1.5 mm pixels, 2.5 mm slices")


def run(arguments: Namespace) -> None:
    with progress_bar() as progress:
        demo = run_demo(
            arguments.output,
            atlases=arguments.atlas_count,
            targets=arguments.target_count,
            spacing_mm=arguments.spacing,
            overwrite=arguments.overwrite,
            progress=progress,
        )
    print("The contours against the phantom's own levels. These figures say nothing about patients.")
    print(comparison_table(demo.comparison))
    for note in demo.result.notes:
        print(note)
    print(f"\nIn {arguments.output}:")
    print(f"  {PICTURE_FILE}       the result in colour, the reference dashed")
    print(f"  {RESULT_FILE}   the contours, with their statistics (.csv) and run record (.json)")
    print("  atlases, targets  libraries to try the other commands on")
