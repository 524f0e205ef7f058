"""Every encoding gives the values of its uncompressed twin."""

import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate

from atlasfusion.core.grid import Grid
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.volumes import read_volume
from dicom_series import write_dicom_series
from small_scans import edit

# JPEG 2000's encoder takes nothing smaller.
GRID = Grid.axis_aligned((2, 32, 33))
BLANK = Volume(np.zeros(GRID.shape, np.int16), GRID)


def written(folder, stored, *, bits=16, **attributes):
    header = {"BitsStored": bits, "HighBit": bits - 1, "PixelRepresentation": int(stored.dtype.kind == "i")}
    files = write_dicom_series(BLANK, folder, **header, **attributes)
    for file, plane in zip(files, stored, strict=True):
        edit(file, PixelData=plane.tobytes())
    return files


def noise(seed, bits, signed):
    """Smooth enough that no encoder makes it larger, and over the whole range."""
    values = np.sort(np.random.default_rng(seed).integers(0, 2**bits, GRID.shape)) - signed * 2 ** (bits - 1)
    return values.astype("<i2" if signed else "<u2")


@given(
    seed=st.integers(0, 1000),
    syntax=st.sampled_from([uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless]),
    bits=st.sampled_from([12, 16]),
    signed=st.booleans(),
    slopes=st.sampled_from([(1, 1), (1, 0.25), (2, 3)]),
)
def test_what_pydicom_compresses(tmp_path_factory, seed, syntax, bits, signed, slopes):
    folder, stored = tmp_path_factory.mktemp("ct"), noise(seed, bits, signed)
    for file, slope in zip(written(folder, stored, bits=bits, SpacingBetweenSlices=0), slopes, strict=True):
        dataset = dcmread(file)
        dataset.RescaleSlope = slope
        dataset.compress(syntax)
        dataset.save_as(file)
    assert np.array_equal(read_volume(folder).array, stored * np.reshape(slopes, (2, 1, 1)) - 1024)


@pytest.mark.parametrize(("bits", "signed"), [(12, False), (12, True), (16, False), (16, True)])
@pytest.mark.parametrize("command", ["dcmcjpeg +e1", "dcmcjpeg +el +fs 1 -ot", "dcmcjpls", "dcmcrle", "dcmconv +tb"])
def test_what_dcmtk_compresses(tmp_path, command, bits, signed):
    if shutil.which(command.split()[0]) is None:
        pytest.skip("DCMTK is not installed")
    stored = noise(0, bits, signed)
    for file in written(tmp_path, stored, bits=bits):
        subprocess.run([*command.split(), file, file], check=True, capture_output=True)
    assert dcmread(file).file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian
    assert np.array_equal(read_volume(tmp_path).array, stored.astype(int) - 1024)


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_a_compressed_image_of_another_shape_than_its_header_states_is_refused(tmp_path, syntax):
    for file in written(tmp_path, noise(0, 12, False), bits=12):
        dataset = dcmread(file)
        dataset.compress(syntax)
        dataset.Rows, dataset.Columns = dataset.Columns, dataset.Rows
        dataset.save_as(file)
    with pytest.raises(InputError, match="damaged"):
        read_volume(tmp_path)


def test_rle_runs_that_overflow_the_image_are_refused(tmp_path):
    file = written(tmp_path, noise(0, 12, False), bits=12)[1]
    dataset = dcmread(file)
    dataset.compress(uid.RLELossless)
    # Two segments, each nine runs of 128 bytes, for 32 x 33 pixels.
    dataset.PixelData = encapsulate([np.array([2, 64, 82, *[0] * 13], "<u4").tobytes() + b"\x81\x07" * 18])
    dataset.save_as(file)
    with pytest.raises(InputError, match="damaged"):
        read_volume(tmp_path)


def test_compressed_pixels_that_end_early_or_have_no_decoder_are_refused(tmp_path):
    file = written(tmp_path, noise(0, 12, False), bits=12)[1]
    dataset = dcmread(file)
    dataset.compress(uid.JPEGLSLossless)
    dataset.save_as(file)
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut short"):
        read_volume(tmp_path)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    dataset.save_as(file)
    with pytest.raises(InputError, match=r"MPEG2.*Export it uncompressed"):
        read_volume(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "bits", "corner", "stated", "intercept"),
    [
        ("<u2", 16, 63536, [("US", 63536)], -1024),
        ("<u2", 16, 63536, [("SS", -2000)], -1024),
        ("<u2", 12, 63536, [("US", 63536)], -1024),
        ("<i2", 16, 32000, [("SS", 32767), ("SS", 31000)], 0),
        ("<i2", 16, 0, [("SS", 0)], 0),
    ],
)
def test_padding_is_air_and_tissue_of_the_same_value_is_not(tmp_path, dtype, bits, corner, stated, intercept):
    hu = np.full(GRID.shape, 40)
    hu[:, 10, 10:12] = 0, 1500
    stored = (hu - intercept).astype(dtype)
    stored[:, :3, :3] = stored[:, -3:, -3:] = corner
    hu[:, :3, :3] = hu[:, -3:, -3:] = -1000
    for file in written(tmp_path, stored, bits=bits, RescaleIntercept=intercept):
        dataset = dcmread(file)
        for keyword, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), stated, strict=False):
            dataset.add_new(keyword, *value)
        dataset.save_as(file)
    volume = read_volume(tmp_path)
    assert np.array_equal(volume.array, hu) and volume.array.dtype == np.int16
