import json

import numpy as np
import pytest

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.conventions import SOLID, Conventions
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.fusion.fuse import fuse_labels
from atlasfusion.library.conventions import observe_conventions
from atlasfusion.phantom.population import make_subject
from atlasfusion.settings import Settings
from fusion_cases import library, structures

SHAPE = (24, 12, 20)
K, J, I = np.indices(SHAPE)  # noqa: E741
COLUMN = (K >= 2) & (K < 22) & (J >= 2) & (J < 10) & (I >= 2) & (I < 18)


def stack(tilt, height=12):
    """A below; B and C side by side above it."""
    return COLUMN * np.where(height + tilt * (I - 9.5) > K + 0.5, 1, 2 + (I >= 10))


def conventions_of(labels, image=None, hounsfield=True):
    grid = Grid.axis_aligned(SHAPE)
    segmentation = Segmentation.from_labelmap(labels, grid, {each.value: each for each in structures(3)})
    image = np.zeros(SHAPE) if image is None else image
    seen = observe_conventions(Atlas("a", Volume(image.astype(np.int16), grid), segmentation), hounsfield)
    return Conventions.from_json(json.loads(json.dumps(seen.to_json())))


def fused(labelmaps, seen, target=None, **options):
    registered = library(labelmaps, None, target, conventions=seen)
    return fuse_labels(registered, Settings(method="mv", **options)).segmentation.labelmap()


def test_the_phantoms_stacked_levels_are_seen_to_be_flat_and_in_soft_tissue():
    seen = observe_conventions(make_subject(1, spacing_mm=3), True)
    left = {(lower[8:-2], upper[8:-2]) for lower, upper in seen.flat if lower.endswith("L")}
    assert left == {("IV", "III"), ("III", "IIA"), ("III", "IIB")}
    assert all(each.avoids == ("air", "bone") for each in seen.structures.values())


def test_borders_that_warping_tilted_are_flat_again_and_share_one_plane():
    tilted = [stack(0.3, 11), stack(0.4, 12), stack(0.3, 13)]
    np.testing.assert_array_equal(fused(tilted, conventions_of(stack(0))), stack(0))


@pytest.mark.parametrize(("drawn", "options"), [(0.3, {}), (0, {"smoothness": 0}), (0, {"habits": False})])
def test_a_border_stays_oblique_if_drawn_so_or_if_a_smoothness_is_given(drawn, options):
    np.testing.assert_array_equal(fused([stack(0.3)] * 3, conventions_of(stack(drawn)), **options), stack(0.3))


@pytest.mark.parametrize("hu", [-1000, 900])
def test_a_structure_stays_out_of_air_and_bone_only_if_the_atlases_own_do(hu):
    image = np.where(I < 5, hu, 40)
    np.testing.assert_array_equal(fused([COLUMN], conventions_of(COLUMN), image), COLUMN & (I >= 5))
    np.testing.assert_array_equal(fused([COLUMN], conventions_of(COLUMN, image), image), COLUMN)
    np.testing.assert_array_equal(fused([COLUMN], conventions_of(COLUMN, hounsfield=False), image), COLUMN)


def test_a_clip_or_a_vessel_with_contrast_leaves_no_hole():
    image = np.where((J == 5) & (I == 8), 2000, np.where(I > 14, 350, 40))
    np.testing.assert_array_equal(fused([COLUMN], conventions_of(COLUMN), image), COLUMN)


def test_a_structure_that_lies_mostly_in_a_tissue_it_avoids_is_kept_and_reported():
    registered = library([COLUMN], None, np.where(I < 14, 900, 40), conventions=conventions_of(COLUMN))
    result = fuse_labels(registered, Settings(method="mv"))
    np.testing.assert_array_equal(result.segmentation.labelmap(), COLUMN)
    assert len(result.notes) == 1 and "A" in result.notes[0] and "bone" in result.notes[0]


def test_a_structure_of_air_keeps_its_vessels_and_stays_out_of_a_solid_mass():
    vessel, mass = (J == 5) & (I == 4), (K >= 12) & (I >= 6)
    lung = np.where(vessel, 40, -800)
    seen = conventions_of(COLUMN, lung)
    assert SOLID in seen.structures["A"].avoids
    assert SOLID not in conventions_of(COLUMN, np.where(mass, 40, lung)).structures["A"].avoids
    np.testing.assert_array_equal(fused([COLUMN], seen, np.where(mass, 40, lung)), COLUMN & ~(mass & (I >= 7)))
