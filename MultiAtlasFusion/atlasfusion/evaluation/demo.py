"""A whole run on the phantom, which needs no data."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike

from atlasfusion import pipeline
from atlasfusion.core.intensity import standardise
from atlasfusion.formats.labels import read_labels
from atlasfusion.formats.writing.guard import result_folder
from atlasfusion.formats.writing.ownership import is_our_result
from atlasfusion.fusion.tuned import TUNED_FILE
from atlasfusion.library.manifest import MANIFEST
from atlasfusion.library.write import ATLAS_FILES, TABLE_FILE
from atlasfusion.measure.compare import Comparison, compare
from atlasfusion.phantom.population import DEMO_ATLASES, DEMO_SPACING_MM, write_phantom
from atlasfusion.reports.pictures import draw_slices, overview_slices
from atlasfusion.results.result import Result, companions
from atlasfusion.runtime.progress import SILENT, Progress

RESULT_FILE, PICTURE_FILE = "result.seg.nrrd", "overlay.png"


@dataclass(frozen=True, eq=False)
class Demo:
    """The first target's result, how it compares with that subject's own levels, and the picture of both."""

    result: Result
    comparison: dict[str, Comparison]
    picture: Path


def run_demo(
    folder: Path | str,
    *,
    atlases: int = DEMO_ATLASES,
    targets: int = 1,
    spacing_mm: ArrayLike = DEMO_SPACING_MM,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Demo:
    """Generate a phantom population in `folder`, and contour its first target with the default settings."""
    folder = Path(folder)
    with result_folder(folder, overwrite=overwrite, earlier=_files_written) as new:
        files = write_phantom(
            new, atlases=atlases, targets=targets, spacing_mm=spacing_mm, progress=progress.part(0, 0.25)
        )
        result = pipeline.segment(files.target, files.atlases, progress=progress.part(0.25, 0.95))
        progress(0.95, "Drawing the picture")
        result.save(new / RESULT_FILE)
        reference = read_labels(files.reference, image=result.target)
        cuts = overview_slices(result.segmentation)
        picture = draw_slices(standardise(result.target)[0], result.segmentation, cuts, reference=reference, inches=4)
        (new / PICTURE_FILE).write_bytes(picture)
    return Demo(result, compare(result.segmentation, reference), folder / PICTURE_FILE)


def _files_written(folder: Path) -> list[str]:
    """Return the files of an earlier demo, as patterns."""
    if not (folder / "atlases").is_dir():
        return []
    results = [str(name) for name in (Path(RESULT_FILE), *companions(RESULT_FILE)) if is_our_result(folder / name)]
    own = [MANIFEST, TABLE_FILE, TUNED_FILE, *(f"phantom_*/{name}" for name in ATLAS_FILES)]
    return [*results, PICTURE_FILE, *(f"{library}/{name}" for library in ("atlases", "targets") for name in own)]
