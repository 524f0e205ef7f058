import numpy as np
from scipy import ndimage

from atlasfusion.core.box import Box
from atlasfusion.fusion.layers import split_layers
from atlasfusion.fusion.methods import mv, trust
from atlasfusion.fusion.methods.trust import trust_in_atlases
from atlasfusion.runtime.progress import SILENT
from atlasfusion.settings import Settings
from fusion_cases import library, probabilities_of

SHAPE = (8, 8, 48)


def stripes(shift, width=6):
    """Return structures side by side, as gyri are."""
    return np.clip((np.indices(SHAPE)[2] + shift) // width, 0, SHAPE[2] // width - 1) + 1


def trust_of(labelmaps, **options):
    (layer,) = split_layers(library(labelmaps, **options))
    own = [atlas.name for atlas in layer.atlases]
    found = trust_in_atlases(layer, mv.vote(layer, Settings("mv"), SILENT))
    return found and found.at(layer.grid.box, np.arange(layer.grid.box.voxels)).T[np.argsort(own)].reshape(-1, *SHAPE)


def test_trust_falls_with_the_share_of_voxels_that_an_atlas_gives_to_another_structure():
    labelmaps = np.array([stripes(shift) for shift in (0, 0, 0, 2, -4)])
    confusion = ndimage.gaussian_filter(1.0 * (labelmaps != stripes(0)), (0, 2, 2, 2), mode="nearest", radius=5)
    expected = (confusion / 1.001 + trust.FLOOR) ** trust.POWER
    np.testing.assert_allclose(trust_of(labelmaps, spacing_mm=4), expected, rtol=1e-3)


def test_an_atlas_is_not_judged_on_a_structure_that_it_lacks():
    labelmaps = np.array([stripes(shift) for shift in (0, 0, 0, 3, -3)])
    labelmaps[0][labelmaps[0] == 4] = 5
    lacking, whole, *_ = trust_of(labelmaps, spacing_mm=4, lacking={0: [4]})
    np.testing.assert_array_equal(lacking, whole)


def test_neighbours_that_are_seldom_confused_are_counted_once():
    assert trust_of(np.array([stripes(shift, width=24) for shift in (0, 1, 2, -2)])) is None
    assert trust_of(np.array([stripes(shift) == 3 for shift in (0, 2, 4, -3)])) is None


def test_trust_is_looked_up_by_block_and_repeats_beyond_its_box():
    found = trust.Trust(Box.at(10, (1, 1, 4)), (1, 1, 2), np.array([[[[1.0, 2.0]]]]))
    assert found.at(Box.at((9, 10, 9), (1, 1, 6)), np.arange(6)).ravel().tolist() == [1, 1, 1, 2, 2, 2]


def test_atlases_that_slipped_by_a_whole_structure_lose_their_say(monkeypatch):
    registered = library([stripes(shift) for shift in (0, 0, 0, 6, -6)], spacing_mm=4)
    trusted = probabilities_of(registered, method="blend")[4, ..., 20:22]
    monkeypatch.setattr(trust, "LEAST_CONFUSION", 1)
    assert trusted.min() > 0.95 > 0.7 > probabilities_of(registered, method="blend")[4, ..., 20:22].max()
