"""Accuracy on the head-and-neck targets: by method, after tuning on the 12 atlases alone, and with 42 atlases."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from atlasfusion import pipeline
from atlasfusion.evaluation.evaluate import evaluate
from atlasfusion.fusion.tuned import read_tuned
from atlasfusion.library.open import open_library
from atlasfusion.settings import AUTO, METHODS, Settings
from scoring import Scores, argument_parser


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--more-atlases", action="store_true", help="also add the 30 tuning cases to the library")
    arguments = parser.parse_args()
    data = arguments.data / "headneck"
    targets, scores, folded = open_library(data / "targets"), Scores(), []
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch) / "library"
        shutil.copytree(data / "atlases", library, copy_function=shutil.copyfile)
        library.chmod(0o700)
        print(evaluate(library, Path(scratch) / "report", tune=True).summary)
        tuned = read_tuned(library)
        for name in targets.names:
            case = targets.load(name)
            registration = pipeline.register(case.image, data / "atlases")
            folded += [atlas.fit.folded for atlas in registration.registered.atlases]
            runs = {method: (registration, Settings(method=method)) for method in METHODS}
            runs["auto, no mirror images"] = registration, Settings(mirror=False)
            runs["auto, tuned"] = replace(registration, tuned=tuned), Settings()
            for title, (source, settings) in runs.items():
                scores.add(title, pipeline.fuse(source, settings).segmentation, case.labels)
        if arguments.more_atlases:
            shutil.copytree(data / "tuning", library, copy_function=shutil.copyfile, dirs_exist_ok=True)
            for case in map(targets.load, targets.names):
                registration = pipeline.register(case.image, library, use_tuned=False)
                scores.add(f"{AUTO}, 42 atlases", pipeline.fuse(registration).segmentation, case.labels)
    scores.show("dice", 4)
    scores.show("hd95_mm", 2)
    scores.show("regions", 2)
    print(f"\nThe most that any registration folds: {max(folded):.3%} of the body's voxels around the labels")


if __name__ == "__main__":
    main()
