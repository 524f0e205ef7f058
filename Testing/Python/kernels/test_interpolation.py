import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.interpolate import RegularGridInterpolator

from atlasfusion.grid import Grid
from atlasfusion.kernels.interpolation import resample, sample
from atlasfusion.volume import Volume


@given(st.tuples(*[st.integers(1, 7)] * 3), st.tuples(*[st.integers(1, 3)] * 3), st.integers(0, 99))
def test_sampling_is_two_linear_interpolations(image_shape, block, seed):
    rng = np.random.default_rng(seed)
    image, nodes = rng.normal(size=image_shape), rng.uniform(-1, 7, (3, 3, 4, 2))
    shape = 3 * block[0], 3 * block[1] + 1, 2 * block[2]
    centres = [np.arange(count) * width + (width - 1) / 2 for count, width in zip(nodes.shape[1:], block, strict=True)]
    field = RegularGridInterpolator(centres, np.moveaxis(nodes, 0, -1), bounds_error=False, fill_value=None)
    positions = field(np.moveaxis(np.indices(shape), 0, -1))

    values, inside = sample(image, nodes, shape, block)

    expected = ndimage.map_coordinates(image, np.moveaxis(positions, -1, 0), order=1, mode="nearest")
    np.testing.assert_allclose(values, expected, atol=1e-4)
    assert (inside == ((positions >= -0.5) & (positions <= np.array(image_shape) - 0.5)).all(axis=-1)).all()


def test_resampling_keeps_a_ramp_in_its_place():
    source, onto = Grid.upright((9, 10, 11), (3, 2, 1)), Grid.upright((4, 1, 6), (1.3, 2.1, 0.7), (2, 3, 4))

    def ramp(grid):
        return grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1)) @ (1, -2, 3)

    values, inside = resample(Volume(ramp(source), source), onto)
    assert inside.all()
    np.testing.assert_allclose(values, ramp(onto), atol=1e-4)
