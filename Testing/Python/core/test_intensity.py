from dataclasses import replace

import numpy as np
import pytest

from atlasfusion.core.grid import Grid
from atlasfusion.core.intensity import check_registrable, missing_intercept, normalise, standardise
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.volumes import read_volume
from atlasfusion.library.open import open_library
from atlasfusion.phantom.population import make_subject

CT = make_subject(1, spacing_mm=5).image


def is_hounsfield(volume):
    return standardise(volume)[1]


def test_the_intensity_curve_passes_through_its_points():
    assert normalise(np.array([-32768, -900, -200, 150, 1000, 30000], np.int16)) == pytest.approx(
        [0, 0, 0.3, 0.7, 1, 1]
    )


def test_padding_and_nan_become_air_and_metal_is_capped():
    array = CT.array.astype(np.float32)
    array[0, 0, :5] = -3024, np.nan, -np.inf, 30000, np.inf
    standard, hounsfield = standardise(Volume(array, CT.grid))
    assert hounsfield
    assert standard.array[0, 0, :5].tolist() == [-1000, -1000, -1000, 3071, 3071]


def test_a_missing_intercept_is_restored():
    standard, hounsfield = standardise(Volume((CT.array + 1024).clip(0).astype(np.uint16), CT.grid))
    assert hounsfield
    assert (standard.array == standardise(CT)[0].array).all()


def test_the_scale_of_a_scan_without_units_does_not_matter():
    array = np.random.default_rng(0).gamma(4, size=(20, 20, 20))
    (small, first), (large, second) = (standardise(Volume(k * array, Grid.axis_aligned(20))) for k in (0.01, 3000))
    assert not first
    assert not second
    assert np.abs(small.array - large.array).max() <= 1


def test_no_real_mri_is_taken_for_a_ct_nor_the_reverse(shared_data):
    for name, expected in (("hippocampus", False), ("headneck", True)):
        files = list((shared_data / name).glob("[at][tu]*/*/image.nrrd"))
        assert files
        for file in files:
            assert standardise(read_volume(file))[1] == expected, file


def test_a_ct_cropped_to_the_brainstem_is_a_ct(shared_data):
    library = open_library(shared_data / "headneck" / "atlases")
    for atlas in map(library.load, library.names):
        for margin_mm in (5, 15):
            box = atlas.labels.by_name["Brainstem"].box.grown(atlas.image.grid.voxels_in(margin_mm))
            assert is_hounsfield(atlas.image.cropped(box & atlas.image.grid.box)), atlas.name


@pytest.mark.parametrize("deviation", [1, 30, 100, 400])
def test_an_mri_that_is_centred_on_zero_is_no_ct(shared_data, deviation):
    files = [*(shared_data / "hippocampus").glob("atlases/*/image.nrrd"), *(shared_data / "brain").glob("a*/100?/i*")]
    assert files
    for image in map(read_volume, files):
        centred = (image.array - image.array.mean()) / image.array.std() * deviation
        assert not is_hounsfield(Volume(centred, image.grid))


def test_a_stated_modality_outranks_the_histogram():
    assert not is_hounsfield(replace(CT, modality="MR"))
    water = Volume(np.random.default_rng(0).normal(0, 100, (9, 9, 9)), Grid.axis_aligned(9))
    assert not is_hounsfield(water)
    assert is_hounsfield(replace(water, modality="CT"))
    assert missing_intercept(Volume(np.full((9, 9, 9), 1064), water.grid, modality="CT")) == 1024


@pytest.mark.parametrize(
    ("volume", "cause"),
    [
        (Volume(CT.array[:2], Grid.axis_aligned(CT.array[:2].shape)), "at least 4 slices"),
        (Volume(np.full((5, 5, 5), np.nan), Grid.axis_aligned(5)), "blank"),
        (Volume(CT.array, Grid.axis_aligned(CT.grid.shape, 0.005)), "in millimetres"),
        (Volume(CT.array, Grid.axis_aligned(CT.grid.shape, 5000)), "in millimetres"),
    ],
)
def test_a_scan_that_cannot_be_registered_is_refused_with_the_cause(volume, cause):
    with pytest.raises(InputError, match=cause):
        check_registrable(volume, "The scan")
