"""DICOM Segmentations, with highdicom as their writer."""

import highdicom
import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.sr.coding import Code

from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segmentation
from atlasfusion.errors import InputError
from atlasfusion.formats.labels import named_structures, read_labels
from atlasfusion.formats.volumes import read_volume
from atlasfusion.formats.writing.labels import write_labels
from dicom_series import write_dicom_series
from small_scans import AXIS_ALIGNED, GRIDS, awkward_labels, block, edit, masks, scan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TISSUE, TUMOUR = Code("85756007", "SCT", "Tissue"), Code("372087000", "SCT", "Neoplasm, Primary")


def two_parts_and_a_tumour(grid):
    labels = np.zeros(grid.shape, np.uint8)
    labels[[0, 1, 3, 6], 2:5, 1:4], labels[2:4, 5:7, 3:7] = 1, 2
    return labels


def write_seg(path, array, files, kind="BINARY", **options):
    def described(number, name, code):
        colour = highdicom.color.CIELabColor.from_rgb(200, 30, 100)
        return highdicom.seg.SegmentDescription(number, name, TISSUE, code, "MANUAL", display_color=colour)

    segments = [described(1, "Nodes", TISSUE), described(2, "Tumour", TUMOUR), described(3, "Unused", TISSUE)]
    equipment = dict.fromkeys(
        ("manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"), "x"
    )
    sources = list(map(dcmread, files))
    uids = uid.generate_uid(), 2, uid.generate_uid(), 1
    highdicom.seg.Segmentation(sources, array, kind, segments, *uids, **equipment, **options).save_as(path)
    return path


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("geometry", ["non-square", "feet first", "oblique", "tilted", "frames that end within a byte"])
def test_a_seg_lies_on_its_scan_with_or_without_it(tmp_path, geometry, kind):
    grid = GRIDS.get(geometry) or Grid.axis_aligned((8, 7, 9), 2)
    files, array = write_dicom_series(scan(grid), tmp_path / "ct"), two_parts_and_a_tumour(grid)
    path = write_seg(tmp_path / "seg.dcm", array, files, kind)
    notes = []
    for image in (None, tmp_path / "ct", scan(grid), scan(grid.canonical())):
        labels = read_labels(path, image=image, note=notes.append)
        assert np.array_equal(labels.on(grid).labelmap(), array)
    assert [(one.name, one.roi_type) for one in labels.structures] == [("Nodes", None), ("Tumour", "GTV")]
    assert labels.structures[0].color == pytest.approx((200, 30, 100), abs=1)
    assert {note.names for note in notes} == {("Unused",)}
    assert named_structures(path)[:2] == labels.structures


def test_a_fractional_segment_is_inside_from_one_half(tmp_path):
    files, array = write_dicom_series(scan(), tmp_path), np.zeros((*AXIS_ALIGNED.shape, 3), np.float32)
    array[2, 3, :4, 0] = 0.1, 0.49, 0.51, 1
    write_seg(tmp_path / "seg.dcm", array, files, "FRACTIONAL", transfer_syntax_uid=uid.RLELossless)
    assert masks(read_labels(tmp_path, image=tmp_path)) == {"Nodes": [[2, 3, 2], [2, 3, 3]]}


@pytest.mark.parametrize(("kind", "syntax"), [("BINARY", uid.JPEG2000Lossless), ("LABELMAP", uid.JPEGLSLossless)])
def test_a_compressed_seg_is_its_uncompressed_twin(tmp_path, kind, syntax):
    grid = Grid.axis_aligned((8, 33, 35))
    files, array = write_dicom_series(scan(grid), tmp_path / "ct"), two_parts_and_a_tumour(grid)
    path = write_seg(tmp_path / "seg.dcm", array, files, kind, transfer_syntax_uid=syntax)
    assert np.array_equal(read_labels(path, image=scan(grid)).labelmap(), array)


def test_frames_beyond_the_scan_are_reported(tmp_path):
    path = write_seg(tmp_path / "seg.dcm", two_parts_and_a_tumour(AXIS_ALIGNED), write_dicom_series(scan(), tmp_path))
    notes = []
    read_labels(path, image=scan(Grid.axis_aligned((5, 20, 24), (2, 1, 1))), note=notes.append)
    assert notes[-1].text == '"Nodes": skipped 1 of 4 frames, which lie beyond the first or last slice.'


def test_a_seg_of_a_coarser_series_is_not_striped(tmp_path):
    coarse = Grid.axis_aligned((8, 10, 12), (4, 2, 2), (0.5, 0.5, 0))
    files = write_dicom_series(scan(coarse), tmp_path / "pet")
    path = write_seg(tmp_path / "seg.dcm", two_parts_and_a_tumour(coarse), files)
    tumour = read_labels(path, image=scan(Grid.axis_aligned((16, 20, 24), (2, 1, 1)))).by_name["Tumour"]
    assert (tumour.box.start, tumour.box.stop) == ((4, 10, 6), (8, 14, 14)) and tumour.mask.all()


@pytest.mark.parametrize("slices", [None, [0, 2, 4, 6, 9, 12, 15, 18], [0, 2, 4, 8, 10, 12, 14]])
def test_our_own_seg_comes_back_on_even_uneven_and_missing_slices(tmp_path, slices):
    write_dicom_series(scan(Grid.axis_aligned((19, 20, 24))), tmp_path / "ct", slices=slices)
    image = read_volume(tmp_path / "ct")
    labels = Segmentation(image.grid, (block("A", 1, (2, 7), (3, 7), (3, 7), grid=image.grid),))
    path = write_labels(labels, tmp_path / "a.seg.dcm", image=image)[0]
    assert masks(read_labels(path, image=image)) == masks(labels)


def test_a_seg_of_another_patient_or_cut_short_is_refused(tmp_path):
    write_dicom_series(scan(), tmp_path / "a")
    write_dicom_series(scan(), tmp_path / "b", PatientID="B")
    path = write_labels(awkward_labels(), tmp_path / "a.seg.dcm", image=read_volume(tmp_path / "a"))[0]
    with pytest.raises(InputError, match="drawn on another scan"):
        read_labels(path, image=tmp_path / "b")
    whole = path.read_bytes()
    for length in range(200, len(whole), 499):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError):
            read_labels(path)
    path.write_bytes(whole)
    edit(path, PixelData=bytes(len(dcmread(path).PixelData)))
    with pytest.raises(InputError, match="no usable contours"):
        read_labels(path)
