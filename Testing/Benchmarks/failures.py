"""How often a failed contour is flagged, and how often an ordinary one is.

A contour has failed if its Dice is 0.25 or more below that structure's mean on unchanged scans. It is flagged if it has
one of `FAILURE_KINDS`, or if the run was refused. The rule was chosen with `--on tuning`, which uses no target.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count

import numpy as np
from scipy.spatial.transform import Rotation

from atlasfusion import pipeline
from atlasfusion.core.atlas import Atlas
from atlasfusion.core.box import Box
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Segmentation, dice
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.library.in_memory import LibraryInMemory
from atlasfusion.library.open import open_library
from atlasfusion.review.flags import FAILURE_KINDS
from lesions import FAT_HU, TUMOUR_HU, add_metal, add_tumour
from postures import BEND, TILT, TURN, posed
from scoring import argument_parser

FALL = 0.25
UNCHANGED = "unchanged"


def with_array(case, array):
    return replace(case, image=Volume(array.astype(np.float32), case.image.grid, modality=case.image.modality))


def with_segments(case, segments):
    return replace(case, labels=Segmentation(case.image.grid, tuple(segments)))


def transformed(case, matrix):
    """Rotate or scale the patient, by changing only the header."""
    frame = np.eye(4)
    frame[:3, :3] = matrix
    grid = Grid(case.image.grid.shape, frame @ case.image.grid.affine)
    return Atlas(case.name, replace(case.image, grid=grid), Segmentation(grid, case.labels.segments))


def rotated(case, axis, degrees):
    return transformed(case, Rotation.from_euler(axis, degrees, degrees=True).as_matrix())


def noisy(case, deviations):
    """Add noise of so many times the scan's own standard deviation around its structures."""
    array = case.image.array
    return with_array(
        case, array + np.random.default_rng(0).normal(0, deviations * array[case.labels.box.slices].std(), array.shape)
    )


def part_of(case, axis, start, stop):
    """Return the box that spans the scan, but along `axis` only from one share of the structures' extent to another."""
    first, last, labelled = [0, 0, 0], list(case.image.grid.shape), case.labels.box
    first[axis], last[axis] = (labelled.start[axis] + round(share * labelled.shape[axis]) for share in (start, stop))
    return Box(tuple(first), tuple(last)) & case.image.grid.box


def cropped(case, axis, start, stop):
    image = case.image.cropped(part_of(case, axis, start, stop))
    return Atlas(case.name, image, case.labels.on(image.grid))


def blanked(case, axis, start, stop):
    array = case.image.array.copy()
    array[part_of(case, axis, start, stop).slices] = array.min()
    return with_array(case, array)


def replaced(case, mask, value, deviation=15):
    """Put other tissue in `mask`. No structure lies there any more."""
    array, box = case.image.array.astype(np.float32), case.image.grid.box
    array[mask] = np.random.default_rng(0).normal(value, deviation, mask.sum())
    left = (Segment.from_mask(s.structure, s.mask & ~mask[s.box.slices], s.box & box) for s in case.labels.segments)
    return with_segments(with_array(case, array), left)


def ball(case, name, radius_mm, quantile):
    """Return a ball around a voxel of a structure, which lies at `quantile` of its voxels from the bottom."""
    segment, grid = case.labels.by_name[name], case.image.grid
    voxels = np.argwhere(segment.mask)
    centre = voxels[voxels[:, 0] == int(np.quantile(voxels[:, 0], quantile))]
    centre = centre[len(centre) // 2] + segment.box.start
    along = zip(np.indices(grid.shape, sparse=True), centre, grid.spacing_mm, strict=True)
    return sum(((index - middle) * mm) ** 2 for index, middle, mm in along) < radius_mm**2


def mass(case, name, radius_mm, value=TUMOUR_HU):
    return replaced(case, ball(case, name, radius_mm, 0.4), value)


def cavity(case, name, radius_mm):
    """Fill a ball with the darkest of the scan's tissues: on a T1 image, fluid."""
    dark = np.quantile(case.image.array, 0.03)
    return replaced(case, ball(case, name, radius_mm, 0.4), dark, dark / 10)


def resected(case, name, value):
    return replaced(case, case.labels.by_name[name].mask_in(case.image.grid.box), value)


def pushed_by_tumour(case, name):
    segment, grid = case.labels.by_name[name], case.image.grid
    moved = add_tumour(Volume(1000.0 * segment.mask_in(grid.box), grid), segment).array > 500
    segments = (Segment.from_mask(s.structure, moved) if s is segment else s for s in case.labels.segments)
    return with_segments(with_array(case, add_tumour(case.image, segment).array), segments)


def with_metal(case, name):
    return with_array(case, add_metal(case.image, case.labels.by_name[name]).array)


def shifted(atlases, first, axis, shift_mm):
    """Move the labels of the `first` so many atlases off their scans."""

    def shift(atlas):
        grid = atlas.image.grid
        voxels = np.rint(np.eye(3)[axis] * shift_mm / grid.spacing_mm).astype(int)
        masks = ((s, s.mask_in(grid.box.shifted(-voxels))) for s in atlas.labels.segments)
        return with_segments(atlas, (Segment.from_mask(s.structure, mask) for s, mask in masks))

    return [*map(shift, atlases[:first]), *atlases[first:]]


def exchanged(atlases):
    """Give each atlas the next one's labels, voxel for voxel."""
    return [
        with_segments(atlas, (Segment.from_mask(s.structure, s.mask_in(atlas.image.grid.box)) for s in other.segments))
        for atlas, other in zip(atlases, (one.labels for one in [*atlases[1:], atlases[0]]), strict=True)
    ]


def misnamed(atlases, first, names):
    """Swap two names in the `first` so many atlases."""

    def swap(atlas):
        named = atlas.labels.by_name
        other = {one: named[two].structure for one, two in (names, names[::-1])}
        return with_segments(atlas, (replace(s, structure=other.get(s.name, s.structure)) for s in named.values()))

    return [*map(swap, atlases[:first]), *atlases[first:]]


SCANS = {
    "headneck": {
        "head turned 70 degrees": partial(posed, axes=TURN, degrees=70),
        "head bent 60 degrees": partial(posed, axes=BEND, degrees=-60, over_mm=120),
        "head tilted 60 degrees": partial(posed, axes=TILT, degrees=60, over_mm=120),
        "rolled 60 degrees": partial(rotated, axis="z", degrees=60),
        "voxels 1.6 times too large": partial(transformed, matrix=1.6 * np.eye(3)),
        "noise": partial(noisy, deviations=0.4),
        "a slab at the jaw": partial(cropped, axis=0, start=0.55, stop=0.75),
        "the neck alone": partial(cropped, axis=0, start=-1, stop=0.55),
        "one side alone": partial(cropped, axis=2, start=0.45, stop=9),
        "blank slices": partial(blanked, axis=0, start=0.65, stop=0.78),
        "metal in the mandible": partial(with_metal, name="Mandible"),
        "4 cm tumour that pushes a parotid": partial(pushed_by_tumour, name="RightParotid"),
        "6 cm mass in a parotid": partial(mass, name="LeftParotid", radius_mm=30),
        "7 cm mass in the mandible": partial(mass, name="Mandible", radius_mm=35),
        "parotid resected": partial(resected, name="LeftParotid", value=FAT_HU),
        "mandible resected": partial(resected, name="Mandible", value=TUMOUR_HU),
    },
    "hippocampus": {
        "pitched 60 degrees": partial(rotated, axis="x", degrees=60),
        "turned 60 degrees": partial(rotated, axis="z", degrees=60),
        "noise": partial(noisy, deviations=2.5),
        "the front alone": partial(cropped, axis=1, start=-1, stop=0.4),
        "blank slices": partial(blanked, axis=1, start=0.2, stop=0.45),
        "2 cm cavity": partial(cavity, name="Anterior", radius_mm=10),
    },
    "thorax": {
        "lung collapsed": partial(resected, name="Lung-Right", value=TUMOUR_HU),
        "rolled 60 degrees": partial(rotated, axis="z", degrees=60),
    },
}
LIBRARIES = {
    "headneck": {
        "3 of 4 atlases shifted 19 mm sideways": lambda atlases: shifted(atlases[:4], 3, 2, 19),
        "3 of 4 atlases shifted 19 mm back": lambda atlases: shifted(atlases[:4], 3, 1, 19),
        "all 4 atlases shifted 12 mm forward": lambda atlases: shifted(atlases[:4], 4, 1, -12),
        "another patient's labels": lambda atlases: exchanged(atlases[:5]),
        "names swapped in 3 of 5": lambda atlases: misnamed(atlases[:5], 3, ("Brainstem", "SpinalCord")),
        "one atlas": lambda atlases: atlases[:1],
    },
    "hippocampus": {
        "3 of 4 atlases shifted 6 mm": lambda atlases: shifted(atlases[:4], 3, 0, 6),
        "another patient's labels": lambda atlases: exchanged(atlases[:5]),
        "names swapped in 3 of 5": lambda atlases: misnamed(atlases[:5], 3, ("Anterior", "Posterior")),
        "one atlas": lambda atlases: atlases[:1],
    },
}
# For each data set: how many scans are contoured unchanged, and on how many each change is tried.
COUNTS = {"hippocampus": (10, 3), "headneck": (8, 4), "thorax": (4, 1), "neck-targets": (10, 0), "brain": (2, 0)}


def patients(data, name, on):
    """Return the library that holds the cases, and their names. `thorax` has no targets, so it is halved."""
    folder = data / name / on
    library = open_library(folder if folder.is_dir() else data / name / "atlases")
    return library, library.names[int(on == "targets") :: 2] if name == "thorax" else library.names


def cases(data, name, on):
    """Yield the title of each case, and a function that returns its scan with the reference, and its library."""
    (source, names), library = patients(data, name, on), open_library(data / name / "atlases")
    load, (unchanged, repeats) = cache(library.load), COUNTS[name]

    def made(patient, turn, change_scan=lambda case: case, change_library=list):
        others = [one for one in np.roll(library.names, turn).tolist() if one != patient]
        return change_scan(source.load(patient)), LibraryInMemory(change_library([load(one) for one in others]))

    for patient in names[:unchanged]:
        yield UNCHANGED, partial(made, patient, 0)
    # The other half also takes other atlases first.
    turns = count(1 + 5 * (on == "targets"))
    for repeat in range(repeats):
        for changes, argument in ((SCANS, "change_scan"), (LIBRARIES, "change_library")):
            for title, change in changes.get(name, {}).items():
                turn = next(turns)
                patient = names[(turn + repeat) % len(names)]
                yield title, partial(made, patient, turn, **{argument: change})


@dataclass(frozen=True)
class Contour:
    title: str
    structure: str
    dice: float
    kinds: frozenset[str] = frozenset()
    refused: bool = False

    @property
    def flagged(self):
        return self.refused or bool(self.kinds)


def contours(title, case, library):
    """Return each structure that the reference has. One that is rightly empty is no contour."""
    try:
        result = pipeline.segment(case.image, library)
    except InputError:
        return [Contour(title, truth.name, 0, refused=True) for truth in case.labels.segments if truth.voxels]
    found = result.segmentation.on(case.labels.grid).by_name
    kinds = {one.name: FAILURE_KINDS & {flag.kind for flag in one.flags} for one in result.assessments}
    return [
        Contour(title, truth.name, dice(found[truth.name], truth), kinds[truth.name])
        for truth in case.labels.segments
        if truth.name in found and (truth.voxels or found[truth.name].voxels)
    ]


def grouped(found):
    """Sort one data set's contours into the groups that are reported."""
    ordinary, groups = defaultdict(list), defaultdict(list)
    for one in found:
        if one.title == UNCHANGED:
            ordinary[one.structure].append(one.dice)
            groups["ordinary"].append(one)
    for one in found:
        if one.title != UNCHANGED and one.structure in ordinary:
            failed = one.dice <= np.mean(ordinary[one.structure]) - FALL
            groups["failed, refused" if one.refused else "failed" if failed else "changed, not failed"].append(one)
    return groups


def rate(found):
    flagged = sum(one.flagged for one in found)
    kinds = Counter(kind for one in found for kind in one.kinds)
    return f"{flagged:4} of {len(found):4} flagged {flagged / len(found):7.1%}  {dict(kinds.most_common())}"


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--on", default="targets", choices=("targets", "tuning"), help="choose only on tuning")
    parser.add_argument("--sets", nargs="+", default=list(COUNTS), choices=COUNTS)
    arguments = parser.parse_args()
    together = defaultdict(list)
    for name in arguments.sets:
        found = [one for title, make in cases(arguments.data, name, arguments.on) for one in contours(title, *make())]
        groups = grouped(found)
        print(f"\n{name}")
        for group, members in groups.items():
            together[group] += members
            print(f"{group:44}{rate(members)}")
        failed = groups["failed"] + groups["failed, refused"]
        for title in dict.fromkeys(one.title for one in failed):
            print(f"  {title:42}{rate([one for one in failed if one.title == title])}", flush=True)
    print("\nTogether")
    for group, members in together.items():
        print(f"{group:44}{rate(members)}")


if __name__ == "__main__":
    main()
