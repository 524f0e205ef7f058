"""Labels in any format, with the files that belong to them: the one way out."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from atlasfusion.core.notes import Notify, ignore
from atlasfusion.core.segmentation import Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats import labelmaps
from atlasfusion.formats.atomic import new_files
from atlasfusion.formats.filenames import DICOM_SEG_ENDING, SEGMENTATION_ENDING, split_ending
from atlasfusion.formats.label_tables import read_label_table, table_beside, table_in, write_label_table
from atlasfusion.formats.volumes import to_sitk
from atlasfusion.formats.writing import seal, seg_nrrd, volumes
from atlasfusion.formats.writing.guard import InputPaths, check_result_file, is_input
from atlasfusion.formats.writing.ownership import NAMES_ENDING, RECORD_ENDING, STATISTICS_ENDING, is_our_result
from atlasfusion.formats.writing.provenance import AUTOMATIC, Provenance

RTSTRUCT_ENDING = ".dcm"
DICOM_ENDINGS = (RTSTRUCT_ENDING, DICOM_SEG_ENDING)
OUTPUT_ENDINGS = (SEGMENTATION_ENDING, *volumes.WRITTEN_ENDINGS, *DICOM_ENDINGS)


def check_output(
    path: Path | str,
    image: Volume | None,
    *,
    overwrite: bool,
    inputs: InputPaths = (),
    companions: Collection[str] = (),
) -> list[Path]:
    """Refuse, before any work is done, an output that `write_labels` would refuse. Return the files that would go."""
    path = Path(path)
    stem, ending = split_ending(path)
    if ending not in OUTPUT_ENDINGS:
        raise InputError(f"{path} has an ending that cannot be written. Use one of {', '.join(OUTPUT_ENDINGS)}.")
    if ending in DICOM_ENDINGS and (image is None or not image.dicom_files):
        raise InputError(
            f"{path} cannot be written: a DICOM export refers to the slices of a series, and this scan did not "
            "come from DICOM. Give the scan as its DICOM folder, or write a .seg.nrrd."
        )
    files = [path, *(beside(path, companion) for companion in companions)]
    if ending in volumes.WRITTEN_ENDINGS:
        if image is not None:
            volumes.check_holds_grid(path, image.grid)
        # Whoever reads the labelmap reads these with it.
        files += labelmaps.further_layers(path)
        names = table_in(path.parent, f"{stem}.labels") if path.parent.is_dir() else None
        files += [names] if names and not is_input(names, inputs) else []
    for file in files:
        check_result_file(file, overwrite=overwrite, inputs=inputs)
    # Statistics and a record describe the earlier labels, so they go with the last file that holds those.
    earlier = [beside(path, STATISTICS_ENDING), beside(path, RECORD_ENDING)]
    if path.exists() and not _namesakes(path, OUTPUT_ENDINGS) and all(map(is_our_result, earlier)):
        files += [file for file in earlier if not is_input(file, inputs)]
    return [file for file in dict.fromkeys(files) if file.exists()]


def write_labels(
    segmentation: Segmentation,
    path: Path | str,
    *,
    image: Volume | None,
    overwrite: bool = False,
    inputs: InputPaths = (),
    names_table: bool = False,
    companions: Mapping[str, Callable[[Path], object]] | None = None,
    provenance: Provenance = AUTOMATIC,
    note: Notify = ignore,
) -> list[Path]:
    """Write labels in the format of the path's ending. All the files appear together, and an earlier result's go.

    Args:
        segmentation: The labels. DICOM exports lie on the slices of `image`; the other formats keep the labels' grid.
        path: The file. A plain labelmap takes one more for each further layer.
        image: The scan, which only DICOM exports need.
        overwrite: Whether an earlier result of ours may be replaced.
        inputs: The files that this run reads, which are never replaced.
        names_table: Whether a plain labelmap, which has nowhere to keep names, gets `NAME.labels.csv` beside it.
        companions: Further files of the same name: for each ending, the function that writes it.
        provenance: What the file says about how its contours were made, where its format has room for that.
        note: Told of whatever could not be written as it is.

    Returns:
        The files that were written, `path` first.

    Raises:
        InputError: The format cannot hold these labels, or a file is in the way.
        OSError: The disk failed. The earlier files are intact.
    """
    path, writers = Path(path), dict(companions or {})
    stem, ending = split_ending(path)

    def replaced() -> list[Path]:
        going = check_output(path, image, overwrite=overwrite, inputs=inputs, companions=writers)
        _check_names_hold(segmentation, path, going, adds_table=NAMES_ENDING in writers)
        return going

    if names_table and ending in volumes.WRITTEN_ENDINGS:
        table = table_in(path.parent, f"{stem}.labels") if path.parent.is_dir() else None
        if not (table and is_input(table, inputs)):
            writers[NAMES_ENDING] = lambda file: write_label_table(file, segmentation.structures)
    replaced()
    with new_files(path.parent, replaced) as draft:
        files = _write(segmentation, draft / path.name, image, provenance, note)
        for file in files:
            seal.seal(file)
        for companion, write in writers.items():
            files.append(beside(files[0], companion))
            write(files[-1])
    return [path.with_name(file.name) for file in files]


def beside(path: Path, ending: str) -> Path:
    """Return the file of the same name with another ending."""
    return path.with_name(split_ending(path)[0] + ending)


def _write(labels: Segmentation, path: Path, image: Volume | None, provenance: Provenance, note: Notify) -> list[Path]:
    ending = split_ending(path)[1]
    if ending in volumes.WRITTEN_ENDINGS:
        return _write_labelmaps(labels, path)
    if ending == SEGMENTATION_ENDING:
        seg_nrrd.write_seg_nrrd(labels, path, description=provenance.description, sealed=True)
        return [path]
    assert image is not None
    # pydicom and highdicom are slow to import.
    if ending == DICOM_SEG_ENDING:
        from atlasfusion.formats.writing.dicom_seg import write_dicom_seg

        write_dicom_seg(labels, path, image.dicom_files, provenance, note)
    else:
        from atlasfusion.formats.writing.rtstruct import write_rtstruct

        write_rtstruct(labels, path, image.dicom_files, provenance, note)
    return [path]


def _write_labelmaps(segmentation: Segmentation, path: Path) -> list[Path]:
    volumes.check_holds_grid(Path(path.name), segmentation.grid)
    layers = segmentation.layers()
    files = [path, *(labelmaps.layer_file(path, number) for number in range(2, len(layers) + 1))]
    key = {".nii": "ITK_FileNotes", ".nii.gz": None}.get(split_ending(path)[1], "MultiAtlasFusion")
    for layer, file in zip(layers, files, strict=True):
        image = to_sitk(Volume(layer.labelmap(), layer.grid))
        if key:
            image.SetMetaData(key, seal.BLANK)
        volumes.write_image(image, file, compress=True)
    return files


def _namesakes(path: Path, endings: Collection[str]) -> list[Path]:
    """Return our other label files of the same name, which share its tables."""
    others = (beside(path, ending) for ending in endings if ending != split_ending(path)[1])
    return list(filter(is_our_result, others))


def _check_names_hold(segmentation: Segmentation, path: Path, going: list[Path], *, adds_table: bool) -> None:
    """Refuse to leave a plain labelmap with a table that gives its values other names."""
    names = {structure.value: structure.name for structure in segmentation.structures}
    for other in _namesakes(path, volumes.WRITTEN_ENDINGS):
        table = table_beside(other)
        if table is None or not (adds_table or any(map(table.samefile, going))):
            continue
        if any(names.get(value) != one.name for value, one in read_label_table(table).items()):
            raise InputError(
                f"{path} would change the table that names the structures in {other.name}. "
                f"Choose another name, or move {other.name} away."
            )
