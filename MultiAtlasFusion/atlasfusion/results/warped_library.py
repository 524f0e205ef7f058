"""Registrations that are kept: in memory, or as a library on the target's grid."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from atlasfusion.core.atlas import NO_SCAN, Fit, Registered, WarpedAtlas, fusion_region
from atlasfusion.core.box import EMPTY_BOX, Box
from atlasfusion.core.conventions import Conventions
from atlasfusion.core.patient import NO_INPUTS, PatientInputs
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.core.spill import Spilled
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.label_tables import write_label_table
from atlasfusion.formats.labels import read_labels
from atlasfusion.formats.versioned import read_versioned, versioned_text
from atlasfusion.formats.volumes import read_volume
from atlasfusion.formats.writing.guard import InputPaths, check_result_folder, result_folder
from atlasfusion.formats.writing.labels import write_labels
from atlasfusion.formats.writing.volumes import write_volume
from atlasfusion.fusion.resolution import resolve
from atlasfusion.fusion.tuned import TUNED_FILE, Tuned, read_tuned, write_tuned
from atlasfusion.library.identity import image_digest
from atlasfusion.library.manifest import MANIFEST, write_manifest
from atlasfusion.library.open import Library
from atlasfusion.library.write import IMAGE_FILE, LABELS_FILE, TABLE_FILE
from atlasfusion.naming.typed import choices_for
from atlasfusion.registration.resampling import MovingImage
from atlasfusion.runtime.progress import SILENT, Progress
from atlasfusion.runtime.threads import map_threads
from atlasfusion.settings import Settings

if TYPE_CHECKING:
    from atlasfusion.patient.prior import Carried

RECORD_FILE = "registration.json"
RECORD_VERSION = 1
# Hidden, so that the folder read as a plain library holds each patient once.
_MIRRORED_FOLDER = ".mirrored"
_LABELMAP_FILE = "labels.nrrd"
# Stands for NO_SCAN in files: below all standard units, yet air to any viewer.
_NO_SCAN_IN_FILES = -1024


@dataclass(frozen=True, eq=False)
class Registration:
    """A library registered to `scan`, which is as it was given. It can be fused any number of times.

    `kind` is "deformable", "affine", or "given" for atlases that were aligned elsewhere.
    `fingerprint` is the library's, `excluded` names its atlases that were not registered, and `mirrors_tried` says
    whether mirror images were, even if none was then found fit to vote. `carried` holds the contours of `inputs.prior`.
    `former_names` has the known name of each structure that the library has renamed to an unknown one.
    """

    scan: Volume
    registered: Registered
    kind: str
    tuned: Tuned | None = None
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    sources: Mapping[str, MovingImage] = field(default_factory=dict)
    inputs: PatientInputs = NO_INPUTS
    fingerprint: str | None = None
    excluded: tuple[str, ...] = ()
    mirrors_tried: bool = False
    carried: Carried | None = None
    former_names: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The atlases and mirror images that were registered, with those that were then left out."""
        return [*(atlas.name for atlas in self.registered.atlases), *(fit.name for fit in self.registered.left_out)]

    def transform(self, name: str) -> sitk.Transform:
        """Return the transform from the scan's points to an atlas's, as `SimpleITK.Resample` takes it.

        Args:
            name: The atlas, or its mirror image, as its `Fit` names it.

        Raises:
            InputError: There is no such atlas among those that vote, or the registration was read from a folder.

        Example:
            >>> warped = SimpleITK.Resample(atlas_image, scan_image, registration.transform("atlas_1"))
        """
        if not self.sources:
            raise InputError("Only what `register` returns has transforms. A folder holds the warped atlases alone.")
        if name not in self.sources:
            raise InputError(f'There is no transform for "{name}". {choices_for(name, list(self.sources))}')
        return self.sources[name].to_sitk(self.scan.grid)

    def voters(self, settings: Settings, *, exclude: Collection[str] = ()) -> Registered:
        """Return the atlases that vote under `settings`. Excluding an atlas excludes its mirror image too."""
        mirrored = resolve(settings, self.tuned).mirror
        atlases = tuple(
            atlas
            for atlas in self.registered.atlases
            if not {atlas.name, atlas.fit.atlas} & set(exclude) and (mirrored or not atlas.fit.mirrored)
        )
        if self.registered.atlases and not atlases:
            raise InputError("Every atlas is excluded. Keep at least one.")
        return replace(self.registered, atlases=atlases)

    def save(
        self, folder: Path | str, *, overwrite: bool = False, inputs: InputPaths = (), progress: Progress = SILENT
    ) -> None:
        """Write the warped atlases as a library on the scan's grid, from which `fuse` gives the same result.

        The patient's own inputs are not stored: give them to `fuse` again.

        Args:
            folder: A new or empty folder.
            overwrite: Whether an earlier registration may be replaced. No other file ever is.
            inputs: Files and folders that must not be replaced even so.
            progress: Is told of each atlas.

        Raises:
            InputError: The folder may not be written, or no atlas was registered.
        """
        atlases = self.registered.atlases
        if not atlases:
            raise InputError("No library was registered, so there are no warped atlases to save.")
        with result_folder(folder, overwrite=overwrite, earlier=_files_written, inputs=inputs) as temporary:
            write_manifest(temporary)
            write_label_table(temporary / TABLE_FILE, self.registered.structures)
            if self.tuned:
                write_tuned(temporary, self.tuned)
            (temporary / RECORD_FILE).write_text(versioned_text(RECORD_VERSION, self._record()), encoding="utf-8")
            for done, _ in enumerate(map_threads(lambda atlas: self._write(atlas, temporary), atlases), 1):
                progress(done / len(atlases), "Writing the warped atlases")

    def _record(self) -> dict[str, Any]:
        atlases = [
            {
                "fit": atlas.fit.to_json(),
                "structures": list(atlas.labels.by_name),
                "habits": atlas.conventions.to_json(),
            }
            for atlas in self.registered.atlases
        ]
        return {
            "target": image_digest(self.scan),
            "registration": self.kind,
            "atlases": atlases,
            "left_out": [fit.to_json() for fit in self.registered.left_out],
            "notes": self.notes,
            "library": self.fingerprint,
            "excluded": self.excluded,
            "mirrors_tried": self.mirrors_tried,
            "former_names": self.former_names,
        }

    def _write(self, atlas: WarpedAtlas, root: Path) -> None:
        grid, folder = self.registered.target.grid, _folder_of(atlas.fit, root)
        folder.mkdir(parents=True)
        image = Volume(atlas.image.read(), grid.cropped(atlas.image.box))
        # Without its source, an atlas is known only around the labels, and only that much is stored.
        if source := self.sources.get(atlas.name):
            whole = source.warped(grid)
            whole[atlas.image.box.slices] = image.array
            image = Volume(whole, grid)
        image = Volume(np.maximum(image.array, _NO_SCAN_IN_FILES), image.grid).reoriented(self.scan.grid)
        write_volume(image, folder / IMAGE_FILE)
        name = _LABELMAP_FILE if len(atlas.labels.layers()) == 1 else LABELS_FILE
        write_labels(atlas.labels.on(image.grid), folder / name, image=None)


def check_warped_output(folder: Path, *, overwrite: bool, inputs: InputPaths = ()) -> None:
    """Refuse, before any work is done, a folder that `Registration.save` would refuse."""
    check_result_folder(folder, overwrite=overwrite, earlier=_files_written, inputs=inputs)


def _files_written(root: Path) -> Iterator[str]:
    """Yield the files that `Registration.save` wrote in a folder, as its record tells."""
    if (root / RECORD_FILE).is_file():
        _, entries, _, _ = read_versioned(root / RECORD_FILE, RECORD_VERSION, _parse, fix="Name a new folder.")
        yield from (RECORD_FILE, MANIFEST, TABLE_FILE, TUNED_FILE)
        for fit, _, _ in entries:
            yield from (str(_folder_of(fit, Path()) / name) for name in (IMAGE_FILE, LABELS_FILE, _LABELMAP_FILE))


def read_warped(library: Library, target: Volume, standard: Volume, hounsfield: bool) -> Registration:
    """Open what `Registration.save` wrote. An atlas whose folder was removed is no longer used."""
    root = library.folder
    digest, entries, left_out, about = read_versioned(
        root / RECORD_FILE, RECORD_VERSION, _parse, fix="Run `atlasfusion register` again."
    )
    if digest != image_digest(target):
        raise InputError(f"{root} was registered to another scan. Run `atlasfusion register` on this one.")
    if unknown := sorted(set(library.names) - {fit.name for fit, _, _ in entries}):
        raise InputError(f'{root} holds "{unknown[0]}", which was not registered with it. Remove it.')
    entries = [entry for entry in entries if entry[0].atlas in library.names]
    grid = standard.grid

    def labels_of(fit: Fit, contoured: set[str]) -> Segmentation:
        folder = _folder_of(fit, root)
        file = folder / LABELS_FILE if (folder / LABELS_FILE).exists() else folder / _LABELMAP_FILE
        found = read_labels(file, structures=library.table).on(grid).by_name
        segments = (
            replace(found[s.name], structure=s) if s.name in found else Segment.empty(s)
            for s in library.structures
            if s.name in contoured
        )
        return Segmentation(grid, tuple(segments))

    labels = list(map_threads(lambda entry: labels_of(entry[0], entry[1]), entries))
    region = fusion_region(grid, Box.around(one.box for one in labels))

    def atlas_at(index: int) -> WarpedAtlas:
        fit, _, conventions = entries[index]
        file = _folder_of(fit, root) / IMAGE_FILE
        stored = read_volume(file)
        array, box = stored.grid.rearrange(stored.array, grid) or (stored.array, EMPTY_BOX)
        if box & region != region or box & grid.box != box:
            raise InputError(f"{file} is not on the scan's grid. Run `atlasfusion register` again.")
        image = array[region.slices_in(box)].astype(np.int16)
        image[image == _NO_SCAN_IN_FILES] = NO_SCAN
        return WarpedAtlas(fit, labels[index], Spilled(image, region), conventions)

    atlases = tuple(map_threads(atlas_at, range(len(entries))))
    registered = Registered(standard, hounsfield, library.structures, atlases, left_out)
    return Registration(target, registered, tuned=read_tuned(root), **about)


def _parse(
    record: dict[str, Any],
) -> tuple[str, list[tuple[Fit, set[str], Conventions]], tuple[Fit, ...], dict[str, Any]]:
    entries = [
        (Fit.from_json(entry["fit"]), set(entry["structures"]), Conventions.from_json(entry["habits"]))
        for entry in record["atlases"]
    ]
    left_out = tuple(map(Fit.from_json, record["left_out"]))
    about = {
        "kind": record["registration"],
        "notes": tuple(record["notes"]),
        # Earlier releases did not store the rest.
        "fingerprint": record.get("library"),
        "excluded": tuple(record.get("excluded", ())),
        "mirrors_tried": record.get("mirrors_tried", any(fit.mirrored for fit, _, _ in entries)),
        "former_names": record.get("former_names", {}),
    }
    return record["target"], entries, left_out, about


def _folder_of(fit: Fit, root: Path) -> Path:
    return (root / _MIRRORED_FOLDER if fit.mirrored else root) / fit.atlas
