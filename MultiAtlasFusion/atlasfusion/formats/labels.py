"""Labels in any format: the one way in."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from atlasfusion.core.grid import Grid
from atlasfusion.core.notes import Note, Notify, ignore
from atlasfusion.core.segmentation import Segmentation, Structure
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats import labelmaps, nifti, seg_nrrd, skipping, volumes
from atlasfusion.formats.checks import NO_POSITION
from atlasfusion.formats.filenames import is_volume_file
from atlasfusion.formats.label_tables import read_label_table, table_beside


def read_labels(
    path: Path | str,
    *,
    image: Path | str | sitk.Image | Volume | None = None,
    structures: Mapping[int, Structure] | None = None,
    ignore_ids: bool = False,
    note: Notify = ignore,
) -> Segmentation:
    """Read labels in any format, as the commands do.

    Args:
        path: A labelmap, a `.seg.nrrd`, a folder of masks, an RTSTRUCT or a DICOM SEG.
        image: The scan, whose grid the labels are put on. An RTSTRUCT needs it, or its series in the same folder.
        structures: The structure of each value of a plain labelmap. By default, they come from the table beside it or
            from its own header. The other formats name their own.
        ignore_ids: Whether to place DICOM labels on a DICOM scan whose UIDs and patient are not theirs.
        note: Told of whatever is skipped or resampled.

    Returns:
        The structures, on the scan's grid if there is one.

    Raises:
        InputError: A file is missing or damaged, holds no labels, or belongs to another scan.

    Example:
        >>> reference = read_labels("RS.dcm", image="ct")
    """
    path = Path(path)
    volumes.check_is_unpacked(path)
    if isinstance(image, Path | str):
        image = volumes.read_volume(image, contoured_by=path, note=note)
    elif isinstance(image, sitk.Image):
        image = volumes.from_sitk(image)
    notes: list[Note] = []
    labels = _read(path, image, structures, notes.append, ignore_ids=ignore_ids)
    if image is not None and NO_POSITION in notes and not labels.grid.matches(image.grid):
        raise InputError(
            f"{path} states no position or orientation, so it cannot be placed on the scan. "
            "Save it with the geometry of the scan that it was drawn on."
        )
    for one in notes:
        note(one)
    return labels if image is None else placed_on(labels, image.grid, path, note)


def _read(
    path: Path, image: Volume | None, structures: Mapping[int, Structure] | None, note: Notify, *, ignore_ids: bool
) -> Segmentation:
    if path.is_dir() and (masks := labelmaps.mask_files(path)):
        return labelmaps.read_masks(masks, note)
    if not is_volume_file(path):
        from atlasfusion.formats.dicom.labels import read_dicom_labels  # pydicom is slow to import.

        return read_dicom_labels(path, image, note, ignore_ids=ignore_ids)
    if seg_nrrd.has_segments(path):
        return seg_nrrd.read_seg_nrrd(path, note)
    if structures is None and (table := table_beside(path)):
        structures = read_label_table(table)
    return labelmaps.read_labelmap(path, structures or nifti.structures_in(path), note)


def labels_from_sitk(image: sitk.Image, structures: Mapping[int, Structure] | None, what: str) -> Segmentation:
    """Return the labels of a labelmap in memory, or of a `.seg.nrrd` that SimpleITK has read."""
    if seg_nrrd.lists_segments(image):
        return seg_nrrd.segmentation_in(sitk.Image(image), what)
    labels = volumes.from_sitk(image, what=what)
    return labelmaps.split_labelmap(labels.array, labels.grid, structures, what)


def is_labelmap(path: Path) -> bool:
    """Return whether a file is a plain labelmap, whose values need a table to name them."""
    if not (path.is_file() and is_volume_file(path)) or seg_nrrd.has_segments(path):
        return False
    return not nifti.structures_in(path) or table_beside(path) is not None


def named_structures(path: Path) -> tuple[Structure, ...] | None:
    """Return the structures that labels name, mostly without reading their voxels; None for a plain labelmap."""
    if path.is_dir():
        return tuple(Structure(name, value) for value, name in enumerate(labelmaps.mask_files(path), 1))
    if not is_volume_file(path):
        from atlasfusion.formats.dicom.labels import dicom_structures

        return dicom_structures(path)
    if seg_nrrd.has_segments(path):
        return seg_nrrd.seg_nrrd_structures(path)
    # A table in a NIfTI header also names values that no voxel has.
    return None if is_labelmap(path) else read_labels(path).structures


def placed_on(labels: Segmentation, grid: Grid, what: object, note: Notify = ignore) -> Segmentation:
    """Return labels on an image's grid; refuse those that lie beside it."""
    placed = labels.on(grid)
    if labels.grid.matches(grid):
        return placed
    if labels.box.voxels and not placed.box.voxels:
        centres = labels.grid.cropped(labels.box).corners_mm().mean(axis=0), grid.corners_mm().mean(axis=0)
        raise InputError(
            f"{what} lies {np.linalg.norm(centres[0] - centres[1]):.0f} mm from the middle of the image, so they do "
            "not overlap. Check that both come from the same scan."
        )
    for before, after in zip(labels.segments, placed.segments, strict=True):
        reach = grid.box_around(labels.grid.cropped(before.box).corners_mm())
        if before.box.voxels and not after.box.voxels:
            note(skipping.outside(before.name))
        elif before.box.voxels and reach & grid.box != reach:
            share = after.voxels * grid.voxel_cc / (before.voxels * labels.grid.voxel_cc)
            if share < 0.95:
                note(
                    Note(
                        f'"{before.name}" reaches beyond the image: {1 - share:.0%} of it was cut off.', (before.name,)
                    )
                )
    return placed
