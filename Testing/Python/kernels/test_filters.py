import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from atlasfusion.kernels.filters import block_mean, box_mean, gaussian

shapes = st.tuples(*[st.integers(1, 11)] * 3)


def noise(shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@given(shapes, st.tuples(*[st.integers(0, 4)] * 3))
def test_the_box_mean_is_scipys(shape, radius):
    expected = ndimage.uniform_filter(noise(shape), 2 * np.array(radius) + 1, mode="nearest")
    np.testing.assert_allclose(box_mean(noise(shape), radius), expected, atol=1e-5)


@given(shapes, st.tuples(*[st.sampled_from([0, 0.4, 0.8, 2.0])] * 3))
def test_the_gaussian_is_scipys(shape, sigma):
    expected = ndimage.gaussian_filter(noise(shape), sigma, mode="nearest", truncate=2.5)
    np.testing.assert_allclose(gaussian(noise(shape), sigma), expected, atol=1e-5)


@given(shapes, st.tuples(*[st.integers(1, 4)] * 3))
def test_a_block_that_overhangs_repeats_the_edge(shape, block):
    padded = np.pad(noise(shape), [(0, -size % width) for size, width in zip(shape, block, strict=True)], "edge")
    split = padded.reshape([n for size, width in zip(padded.shape, block, strict=True) for n in (size // width, width)])
    np.testing.assert_allclose(block_mean(noise(shape), block), split.mean(axis=(1, 3, 5)), atol=1e-5)
