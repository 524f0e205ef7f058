import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from atlasfusion.formats import polygons

seeds = st.integers(0, 10**6)


def filled(contours, shape):
    mask, box = polygons.fill(contours, [0] * len(contours), shape)
    whole = np.zeros((1, *shape), bool)
    whole[box.slices] = mask
    return whole[0]


def slowly_filled(contours, shape):
    mask = np.zeros(shape, bool)
    for j, i in np.ndindex(shape):
        for contour in contours:
            for (j0, i0), (j1, i1) in zip(contour, np.roll(contour, -1, axis=0), strict=True):
                mask[j, i] ^= (j0 <= j) != (j1 <= j) and i0 + (j - j0) * (i1 - i0) / (j1 - j0) <= i
    return mask


@given(seeds, st.booleans())
def test_filling_agrees_with_counting_crossings(seed, on_centres):
    rng = np.random.default_rng(seed)
    contours = [rng.uniform(-4, 14, (rng.integers(3, 9), 2)).round(0 if on_centres else 4) for _ in range(3)]
    assert np.array_equal(filled(contours, (9, 11)), slowly_filled(contours, (9, 11)))


@settings(max_examples=150)
@given(seeds, st.floats(0.3, 0.95))
def test_outlines_hold_exactly_the_voxels_and_none_lies_in_another(seed, density):
    mask = np.random.default_rng(seed).random((2, 11, 13)) < density
    points, sizes = polygons.outline(mask)
    covered, area = np.zeros(mask.shape, int), 0
    for contour in np.split(points, sizes.cumsum()[:-1]):
        k, j, i = contour.T
        covered[int(k[0])] += filled([contour[:, 1:]], mask.shape[1:])
        area += abs(j @ np.roll(i, 1) - i @ np.roll(j, 1)) / 2
        assert len(contour) >= 4 and np.ptp(k) == 0
    assert np.array_equal(covered, mask)
    assert area == mask.sum()


def test_a_block_has_only_its_four_corners():
    points, _ = polygons.outline(np.ones((1, 30, 40), bool))
    assert points.tolist() == [[0, -0.5, -0.5], [0, -0.5, 39.5], [0, 29.5, 39.5], [0, 29.5, -0.5]]


def test_a_zigzag_past_the_limit_is_refused_before_it_takes_memory():
    with pytest.raises(polygons.TooIntricateError):
        polygons.fill([np.tile([[0.0, 0.0], [10_000, 1]], (2000, 1))], [0], (10_000, 2))
