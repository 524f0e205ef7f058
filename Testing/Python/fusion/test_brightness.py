from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from atlasfusion.core.atlas import NO_SCAN
from atlasfusion.core.intensity import denormalise, normalise
from atlasfusion.fusion import brightness
from atlasfusion.fusion.brightness import with_matched_brightness
from atlasfusion.fusion.fuse import fuse_labels
from atlasfusion.settings import Settings
from fusion_cases import library, random_case


def mri(labelmaps, images, target, **options):
    return replace(library(labelmaps, images, target, **options), hounsfield=False)


def test_the_scan_gets_the_mean_and_variance_of_the_atlases_that_reach_each_window(monkeypatch):
    monkeypatch.setattr(brightness, "WINDOW_MM", 8.0)
    labelmaps, images, target = random_case(0, short_scan=True)
    target = target // 2 + 100
    own, theirs, reaches = normalise(target).astype(float), normalise(images).astype(float), images != NO_SCAN

    def moments(values):
        count, total, squares = (
            ndimage.gaussian_filter((reaches * values**power).sum(axis=0), 2, mode="constant", radius=5)
            for power in range(3)
        )
        return total / count, np.sqrt(squares / count - (total / count) ** 2 + 1e-3)

    (own_mean, own_deviation), (mean, deviation) = moments(own), moments(theirs)
    found = with_matched_brightness(mri(labelmaps, images, target, spacing_mm=4)).target.array
    np.testing.assert_allclose(normalise(found), mean + (own - own_mean) * deviation / own_deviation, atol=1e-3)


def test_a_ct_keeps_its_hounsfield_units():
    labelmaps, images, target = random_case(0)
    registered = library(labelmaps, images, target + 100)
    assert with_matched_brightness(registered) is registered


@pytest.mark.parametrize("method", ["auto", "jlf", "lwv", "nonlocal"])
@pytest.mark.parametrize(("gain", "offset"), [(0.7, 0.3), (1.2, -0.2)])
def test_a_brighter_or_darker_scan_gives_the_same_contour(method, gain, offset):
    distance = np.linalg.norm(np.indices((32, 32, 32)) - 15.5, axis=0)
    balls = np.array([distance < radius for radius in (8.5, 9, 10, 11, 11.5)])
    scans = 0.2 + 0.5 * ndimage.gaussian_filter(balls.astype(float), (0, 1.5, 1.5, 1.5))
    usual, other = (
        fuse_labels(mri(balls, denormalise(scans), denormalise(scan)), Settings(method)).segmentation.segments[0].voxels
        for scan in (scans[2], gain * scans[2] + offset)
    )
    assert other == pytest.approx(usual, rel=0.02)
    assert usual == pytest.approx(balls[2].sum(), rel=0.05)
