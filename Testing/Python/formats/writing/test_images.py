from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from atlasfusion.core.segmentation import Segmentation, Structure
from atlasfusion.formats import itk
from atlasfusion.formats.labels import read_labels
from atlasfusion.formats.volumes import from_sitk, read_volume
from atlasfusion.formats.writing import seg_nrrd
from atlasfusion.formats.writing.labels import write_labels
from atlasfusion.formats.writing.volumes import WRITTEN_ENDINGS, write_volume
from small_scans import GRIDS, awkward_labels, blocks, scan


@pytest.mark.parametrize("ending", WRITTEN_ENDINGS)
@pytest.mark.parametrize("compress", [True, False])
def test_a_file_that_itk_cut_off_in_silence_is_never_kept(tmp_path, monkeypatch, ending, compress):
    path, write = tmp_path / f"a{ending}", itk.write_image
    write_volume(scan(), path, compress=compress)
    earlier = path.read_bytes()
    for kept in (0, 5, 100, 400, 4096, -9, -4, -1):

        def cut_off(image, file, kept=kept, **options):
            write(image, file, **options)
            file.write_bytes(file.read_bytes()[:kept])

        monkeypatch.setattr(itk, "write_image", cut_off)
        with pytest.raises(OSError, match="cut short"):
            write_volume(scan(seed=1), path, compress=compress)
        assert path.read_bytes() == earlier


@pytest.mark.parametrize("ending", WRITTEN_ENDINGS)
@pytest.mark.parametrize("dtype", ["u1", "i4", "i8", "f4", "f8"])
def test_whole_files_of_any_voxel_type_pass(tmp_path, ending, dtype):
    volume = replace(scan(), array=scan().array.astype(dtype))
    write_volume(volume, tmp_path / f"a{ending}")
    assert np.array_equal(read_volume(tmp_path / f"a{ending}").array, volume.array)


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_a_scans_modality_is_kept(tmp_path, ending):
    write_volume(replace(scan(), modality="MR"), tmp_path / f"a{ending}")
    assert read_volume(tmp_path / f"a{ending}").modality == "MR"


def test_a_structures_stated_type_is_kept(tmp_path):
    labels = blocks("A", "B")
    typed = replace(labels.segments[0], structure=Structure("Boost", 1, roi_type="AVOIDANCE"))
    (path,) = write_labels(Segmentation(labels.grid, (typed, labels.segments[1])), tmp_path / "a.seg.nrrd", image=None)
    assert [structure.roi_type for structure in read_labels(path).structures] == ["AVOIDANCE", None]


@pytest.mark.parametrize("geometry", GRIDS)
def test_itk_finds_each_layer_of_a_seg_nrrd_in_its_place(tmp_path, monkeypatch, geometry):
    monkeypatch.setattr(seg_nrrd, "_SLAB_VOXELS", 3000)
    labels = awkward_labels(GRIDS[geometry])
    (path,) = write_labels(labels, tmp_path / "a.seg.nrrd", image=None)
    image = sitk.ReadImage(path)
    for number, layer in enumerate(labels.layers()):
        found = from_sitk(sitk.VectorIndexSelectionCast(image, number))
        assert np.array_equal(found.array, layer.labelmap())
        assert found.grid.affine == pytest.approx(labels.grid.affine, abs=1e-9)


def test_a_name_stays_text_in_the_header_of_a_seg_nrrd(tmp_path):
    (path,) = write_labels(blocks("é\\n:=\n\nsizes: 1\r"), tmp_path / "a.seg.nrrd", image=None)
    assert sitk.ReadImage(path).GetMetaData("Segment0_Name") == "é\\n:=\n\nsizes: 1 "
