"""What a large library would lose if only its best-fitting atlases voted, even with every fit known beforehand.

The library is the 12 atlases and the 30 tuning cases, and each tuning case is contoured from the other 41.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from atlasfusion import pipeline
from atlasfusion.fusion.fuse import fuse_labels
from atlasfusion.library.open import open_library
from atlasfusion.settings import Settings
from scoring import Scores, argument_parser

VOTERS = (82, 64, 48, 32, 24)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--cases", type=int, default=15)
    arguments = parser.parse_args()
    data, scores = arguments.data / "headneck", Scores()
    cases = open_library(data / "tuning")
    with tempfile.TemporaryDirectory() as scratch:
        for part in "atlases", "tuning":
            shutil.copytree(data / part, scratch, copy_function=shutil.copyfile, dirs_exist_ok=True)
            Path(scratch).chmod(0o700)
        for case in map(cases.load, cases.names[: arguments.cases]):
            registered = pipeline.register(case.image, scratch, exclude=[case.name]).registered
            ranked = sorted(registered.atlases, key=lambda atlas: -atlas.fit.quality)
            choices = {f"the best {count} voters": ranked[:count] for count in VOTERS}
            choices["the 12 usual atlases"] = [a for a in ranked if a.name.split()[0] not in cases.names]
            for title, atlases in choices.items():
                fused = fuse_labels(replace(registered, atlases=tuple(atlases)), Settings())
                scores.add(title, fused.segmentation.on(case.image.grid), case.labels)
    scores.show("dice", 4)


if __name__ == "__main__":
    main()
