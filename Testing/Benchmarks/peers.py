"""Our default run beside greedy with joint label fusion, in one run on the same cores (needs the `benchmark` extra).

Times are processor seconds. greedy's leave out reading, resampling, warping and fusion; ours is the whole command, from
start to exit. Its failed registrations are screened out by the rule that screens ours.
"""

import io
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from atlasfusion import pipeline
from atlasfusion.core.atlas import Atlas
from atlasfusion.core.intensity import standardise
from atlasfusion.core.segmentation import Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.formats.labels import read_labels
from atlasfusion.formats.volumes import to_sitk
from atlasfusion.fusion.fuse import fuse_labels
from atlasfusion.registration.aligned import place_all
from atlasfusion.registration.screening import screen
from atlasfusion.runtime.threads import thread_count
from atlasfusion.settings import Settings
from scoring import argument_parser, cases_of, measure_atlasfusion, overlaps, paired

# Voxel size, then affine and deformable iterations: the fastest that stay within a Dice point of greedy's best.
GREEDY = {
    "headneck": (4.0, "50x20x0", "100x30x10"),
    "neck-targets": (4.0, "50x20x0", "100x30x10"),
    "thorax": (3.0, "100x20x0", "100x50x5"),
    "hippocampus": (1.0, "100x50x0", "100x50x10"),
    "brain": (1.0, "100x50x0", "100x50x10"),
}
# The peer is given the better of these on each data set.
FUSIONS = {"jlf": Settings.plain("jlf"), "jlf, no search": replace(Settings.plain("jlf"), search_mm=0)}


def greedy(target, atlas, spacing_mm, affine_iterations, deformable_iterations):
    """Return the atlas on the target's grid, and the processor seconds that registration took."""
    from picsl_greedy import Greedy3D

    ct = standardise(target)[1]

    def isotropic(volume):
        image = sitk.Cast(to_sitk(volume), sitk.sitkFloat32)
        image = sitk.Clamp(image, lowerBound=-1000, upperBound=1500) + 1000 if ct else sitk.RescaleIntensity(image)
        size = np.rint(np.multiply(image.GetSize(), image.GetSpacing()) / spacing_mm).astype(int).tolist()
        placed = {"outputOrigin": image.GetOrigin(), "outputDirection": image.GetDirection()}
        return sitk.Resample(image, size, outputSpacing=[spacing_mm] * 3, **placed)

    tool, common = Greedy3D(), f"-V 0 -threads {thread_count()} -float -m NCC 2x2x2 -i fixed moving"
    inputs = {"fixed": isotropic(target), "moving": isotropic(atlas.image)}
    started = time.process_time()
    tool.execute(
        f"{common} -a -ia-image-centers -n {affine_iterations} -o affine", affine=None, out=io.StringIO(), **inputs
    )
    tool.execute(
        f"{common} -it affine -n {deformable_iterations} -s 2.0vox 0.5vox -o field", field=None, out=io.StringIO()
    )
    seconds = time.process_time() - started
    # greedy's matrix is in RAS, and its field in LPS.
    matrix = np.diag([-1, -1, 1, 1]) @ tool["affine"] @ np.diag([-1, -1, 1, 1])
    affine = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
    warp = sitk.CompositeTransform(
        [affine, sitk.DisplacementFieldTransform(sitk.Cast(tool["field"], sitk.sitkVectorFloat64))]
    )
    grid, outside = to_sitk(target), float(atlas.image.array.min())
    image = sitk.Resample(to_sitk(atlas.image), grid, warp, sitk.sitkLinear, outside, sitk.sitkFloat32)
    labels = sitk.Resample(
        to_sitk(Volume(atlas.labels.labelmap(), atlas.labels.grid)), grid, warp, sitk.sitkLabelLinear
    )
    table = {structure.value: structure for structure in atlas.labels.structures}
    contours = Segmentation.from_labelmap(sitk.GetArrayFromImage(labels), target.grid, table)
    return Atlas(atlas.name, replace(target, array=sitk.GetArrayFromImage(image)), contours), seconds


def screened(case, warped, structures):
    standard, hounsfield = standardise(case.image)
    placed = place_all(standard, list(warped), warped.get, structures, hounsfield=hounsfield)
    fits = screen([one.fit for one in placed.atlases], [one.labels for one in placed.atlases], least_quality=0)
    return replace(
        placed, atlases=tuple(one for one, fit in zip(placed.atlases, fits, strict=True) if not fit.left_out)
    )


def mean_dice(result, case, names=None):
    return np.mean(
        [dice for name, (dice, _) in overlaps(result, case.labels).items() if names is None or name in names]
    )


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", choices=GREEDY)
    parser.add_argument("--cases", type=int, help="use only the first few targets")
    parser.add_argument("--atlases", type=int, help="use only the first few atlases, and compare one at a time")
    arguments = parser.parse_args()
    ours, theirs, singles, times = [], {title: [] for title in FUSIONS}, [], []
    for case, scan, library, exclude in cases_of(arguments.data, arguments.set, arguments.cases):
        names = [name for name in library.names if name not in exclude][: arguments.atlases]
        exclude = sorted(set(library.names) - set(names))
        if not times:
            pipeline.segment(case.image, library, exclude=set(library.names) - set(names[:2]))  # Compile.
        started = time.process_time()
        alone = pipeline.register(case.image, library, Settings(mirror=False), exclude=exclude).registered
        registering = time.process_time() - started
        warped, seconds = zip(
            *(greedy(case.image, library.load(n), *GREEDY[arguments.set]) for n in names), strict=True
        )
        own = {atlas.name: atlas.labels for atlas in alone.atlases}
        for atlas in warped:
            has = library.load(atlas.name).labels.by_name
            singles.append(
                [mean_dice(own[atlas.name], case, has) if atlas.name in own else 0, mean_dice(atlas.labels, case, has)]
            )
        whole = np.nan
        if not arguments.atlases:
            with tempfile.TemporaryDirectory() as folder:
                output, excluding = Path(folder) / "result.seg.nrrd", ["--exclude", ",".join(exclude)] * bool(exclude)
                whole = measure_atlasfusion("segment", scan, "--atlases", library.folder, "-o", output, *excluding)[2]
                ours.append(mean_dice(read_labels(output), case))
            voters = screened(case, {atlas.name: atlas for atlas in warped}, library.structures)
            for title, settings in FUSIONS.items():
                theirs[title].append(mean_dice(fuse_labels(voters, settings).segmentation, case))
        times.append((whole, registering, sum(seconds)))
        print(
            case.name,
            *np.round([*ours[-1:], *(d for dice in theirs.values() for d in dice[-1:]), *times[-1]], 3),
            flush=True,
        )

    if ours:
        title = max(theirs, key=lambda title: np.mean(theirs[title]))
        gain = paired(np.subtract(ours, theirs[title]))
        print(f"Dice of {len(ours)}: ours {np.mean(ours):.4f}, greedy and {title} {np.mean(theirs[title]):.4f}, {gain}")
    print("One atlas at a time, ours and greedy's: Dice", np.mean(singles, axis=0).round(4), end="; ")
    print(f"of {len(singles)} pairs, under 0.5:", np.less(singles, 0.5).sum(axis=0))
    whole, registering, peer = np.mean(times, axis=0)
    print(f"greedy's registrations {peer:.1f} s; ours {registering:.2f} s, {peer / registering:.1f} times faster")
    if ours:
        print(f"Our whole run {whole:.2f} s, {peer / whole:.1f} times faster")


if __name__ == "__main__":
    main()
