"""The paper's experiment (12 atlases, 8 targets, nine columns), on the real scans and on the 1 mm phantom."""

import argparse
import csv
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from atlasfusion.evaluation.evaluate import evaluate
from atlasfusion.evaluation.findings import p_of_gain
from atlasfusion.phantom.population import write_phantom

# Dice in percent, and regions per label: Tables 1 and 2 of Gorthi et al.
PAPER = {
    "STAPLE": (58.9, np.nan),
    "MV": (63.3, 16.89),
    "MV +MRF": (64.0, 1.06),
    "GWV": (64.4, 21.38),
    "GWV +MRF": (65.3, 1.01),
    "LWV1": (65.5, 46.71),
    "LWV1 +MRF": (66.8, 1.05),
    "LWV2": (66.7, 24.66),
    "LWV2 +MRF": (67.6, 1.00),
}
# The five organs that every real case has.
ORGANS = ("Brainstem", "SpinalCord", "LeftParotid", "RightParotid", "Mandible")


def experiment(title, libraries, folder, structures=None):
    started = time.perf_counter()
    done = evaluate(libraries / "atlases", folder, targets=libraries / "targets", paper=True, structures=structures)
    figures = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader((folder / "scores.csv").read_text(encoding="utf-8-sig").splitlines()):
        figures[row["method"]][row["case"]].append((100 * float(row["dice"]), int(row["regions"]) or np.nan))
    means = {method: np.array([np.nanmean(case, axis=0) for case in of.values()]) for method, of in figures.items()}
    print(f"\n{title}: {time.perf_counter() - started:.0f} s, {len(done.failures)} cases failed")
    print(f"{'':12}{'Dice %':>8}{'paper':>8}{'Regions':>9}{'paper':>8}{'p of MRF gain':>15}")
    for method, (paper_dice, paper_regions) in PAPER.items():
        dice, regions = means[method].mean(axis=0)
        plain = method.removesuffix(" +MRF")
        p = "" if plain == method else f"{p_of_gain(means[method][:, 0] - means[plain][:, 0]):.3f}"
        print(f"{method:12}{dice:8.1f}{paper_dice:8.1f}{regions:9.2f}{paper_regions:8.2f}{p:>15}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=("real", "phantom"), default=("real", "phantom"))
    parser.add_argument("--spacing", type=float, default=1.0, help="the phantom's, in mm")
    parser.add_argument("-o", "--output", type=Path, help="a new folder to keep the reports in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        output = arguments.output or Path(scratch)
        if "real" in arguments.sets:
            experiment("Real scans, five organs", arguments.data / "headneck", output / "real", ORGANS)
        if "phantom" in arguments.sets:
            population = Path(scratch) / "population"
            write_phantom(population, atlases=12, targets=8, spacing_mm=arguments.spacing)
            experiment(f"Phantom at {arguments.spacing:g} mm, ten levels", population, output / "phantom")


if __name__ == "__main__":
    main()
