"""Each method against a slow, literal version of its formula."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from atlasfusion.core.atlas import NO_SCAN
from atlasfusion.core.intensity import normalise
from atlasfusion.fusion.methods import blend, jlf, non_local, sba
from atlasfusion.fusion.tiling import non_consensus
from fusion_cases import library, patch, probabilities_of, random_case, weighted_probabilities

FLOOR = 1e-6


@pytest.fixture(autouse=True)
def several_tiles(monkeypatch):
    monkeypatch.setattr(non_consensus, "MOST_TILE_VOXELS", 200)
    monkeypatch.setattr(non_consensus, "_FEWEST_TILE_VOXELS", 100)


def distance(ours, theirs, similarity):
    return np.mean((ours - theirs) ** 2) + FLOOR if similarity == "msd" else 1 - np.corrcoef(ours, theirs)[0, 1] + 1e-3


def searched(voxel, shape, reach, step=1):
    shifts = sorted(product(*[range(-r, r + 1, step) for r in reach]), key=lambda shift: np.dot(shift, shift))
    places = [tuple(np.add(voxel, shift)) for shift in shifts]
    return [place for place in places if min(place) >= 0 and np.less(place, shape).all()]


def test_majority_voting_counts_the_atlases_whose_scans_reach():
    labelmaps, images, target = random_case(0, short_scan=True)
    expected = weighted_probabilities(labelmaps, images != NO_SCAN)
    np.testing.assert_allclose(probabilities_of(library(labelmaps, images, target), method="mv"), expected, atol=1e-6)


@pytest.mark.parametrize(("similarity", "gain"), [("msd", 1), ("msd", 3), ("ncc", 1)])
def test_global_weights_are_the_inverse_distance_over_the_region(similarity, gain):
    labelmaps, images, target = random_case(1, short_scan=True)
    covered = images != NO_SCAN
    distances = [
        distance(normalise(target)[c], normalise(i)[c], similarity) for i, c in zip(images, covered, strict=True)
    ]
    expected = weighted_probabilities(labelmaps, covered / np.reshape(distances, (-1, 1, 1, 1)) ** gain)
    found = probabilities_of(library(labelmaps, images, target), method="gwv", similarity=similarity, gain=gain)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("spacing_mm", "radius_mm", "reach", "similarity"),
    [(1, 1, (1, 1, 1), "msd"), (1, 4, (4, 4, 4), "msd"), ((5, 2, 1), 2, (1, 1, 2), "msd"), (1, 1, (1, 1, 1), "ncc")],
)
def test_local_weights_are_the_inverse_distance_in_a_window(spacing_mm, radius_mm, reach, similarity):
    labelmaps, images, target = random_case(2, short_scan=True)
    weights = np.zeros(images.shape)
    for (atlas, image), voxel in product(enumerate(images), np.ndindex(target.shape)):
        if image[voxel] != NO_SCAN:
            covered = patch(image, voxel, reach) != NO_SCAN
            ours, theirs = (patch(normalise(each), voxel, reach)[covered] for each in (target, image))
            weights[atlas][voxel] = 1 / distance(ours, theirs, similarity)
    registered = library(labelmaps, images, target, spacing_mm=spacing_mm)
    found = probabilities_of(registered, method="lwv", radius_mm=radius_mm, similarity=similarity, gain=1)
    np.testing.assert_allclose(found, weighted_probabilities(labelmaps, weights), atol=1e-4)


@pytest.mark.parametrize("method", ["gwv", "lwv", "nonlocal"])
def test_an_atlas_that_matches_exactly_decides(method):
    labelmaps, images, _ = random_case(3)
    probabilities = probabilities_of(library(labelmaps, images, images[2]), method=method)
    assert np.isfinite(probabilities).all()
    np.testing.assert_array_equal(probabilities.argmax(axis=0), labelmaps[2])


@pytest.mark.parametrize(
    ("search", "step", "preselect", "kept_bytes"), [(1, 1, False, 10**9), (2, 2, False, 0), (1, 1, True, 10**9)]
)
def test_nonlocal_patches_vote_with_the_adaptive_decay(search, step, preselect, kept_bytes, monkeypatch):
    monkeypatch.setattr(non_local, "_KEPT_BYTES", kept_bytes)
    labelmaps, images, target = random_case(4, shape=(5, 6, 7), atlases=3, short_scan=True)
    patches = [
        {v: patch(normalise(image), v, (1, 1, 1)) for v in np.ndindex(target.shape)} for image in (*images, target)
    ]
    expected = np.zeros((3, *target.shape))
    for voxel, ours in patches[-1].items():
        places = searched(voxel, target.shape, (search,) * 3, step)
        places = [(atlas, place) for atlas in range(3) for place in places if images[atlas][place] != NO_SCAN]
        theirs = np.array([patches[atlas][place] for atlas, place in places])
        d = ((theirs - ours) ** 2).mean(axis=1)
        weights = np.exp(-d / (d.min() + FLOOR))
        if preselect:
            mx, my, sx, sy = ours.mean(), theirs.mean(axis=1), ours.std(), theirs.std(axis=1)
            weights *= (2 * mx * my / (mx**2 + my**2) * 2 * sx * sy / (sx**2 + sy**2) > 0.95) | (d == d.min())
        expected[:, *voxel] = np.bincount([labelmaps[a][place] for a, place in places], weights, 3) / weights.sum()
    options = {"radius_mm": 1, "search_mm": search, "search_step_mm": step, "gain": 1, "preselect": preselect}
    found = probabilities_of(library(labelmaps, images, target), method="nonlocal", **options)
    # A patch within rounding of the pre-selection's limit may fall on either side.
    assert np.mean(np.abs(found - expected) > 1e-4) <= (0.02 if preselect else 0)


@pytest.mark.parametrize(("search", "radius", "strided"), [(0, 1, False), (1, 1, False), (0, 2, True)])
def test_joint_label_fusion_solves_its_system_and_votes_over_the_patch(search, radius, strided, monkeypatch):
    monkeypatch.setattr(jlf, "vote", partial(jlf.joint_votes, strided=strided))
    labelmaps, images, target = random_case(5, shape=(5, 6, 7), short_scan=True)
    shape, reach = target.shape, (radius,) * 3

    def standardised(image):
        found = {voxel: patch(normalise(image), voxel, reach) for voxel in np.ndindex(shape)}
        return {voxel: (each - each.mean()) / np.sqrt(each.var(ddof=1) + FLOOR) for voxel, each in found.items()}

    patches = [standardised(image) for image in images]
    non_consensus = np.zeros(shape, bool)
    for voxel in np.ndindex(shape):
        non_consensus[voxel] = (
            len({each[place] for each in labelmaps for place in searched(voxel, shape, (search,) * 3)}) > 1
        )
    centres = non_consensus
    if strided:
        centres = ndimage.maximum_filter(non_consensus, 3) & (np.indices(shape) % 2 == 0).all(axis=0)
    votes = np.zeros((3, *shape))
    for voxel, ours in standardised(target).items():
        places = searched(voxel, shape, (search,) * 3)
        offered = {a: [place for place in places if images[a][place] != NO_SCAN] for a in range(len(images))}
        best = {a: max(own, key=lambda place, a=a: patches[a][place] @ ours) for a, own in offered.items() if own}
        residuals = np.array([np.abs(patches[atlas][place] - ours) for atlas, place in best.items()])
        system = (residuals @ residuals.T / (ours.size - 1)) ** 2 + 0.1 * np.eye(len(best))
        weights = np.maximum(np.linalg.solve(system, np.ones(len(best))), 0) * centres[voxel]
        for (atlas, place), weight in zip(best.items(), weights / max(weights.sum(), 1e-30), strict=True):
            for here in searched(voxel, shape, reach):
                there = tuple(np.add(place, here) - voxel)
                if searched(there, shape, (0, 0, 0)) and images[atlas][there] != NO_SCAN:
                    votes[labelmaps[atlas][there], *here] += weight
    found = probabilities_of(
        library(labelmaps, images, target), method="jlf", radius_mm=radius, search_mm=search, search_step_mm=0
    )
    np.testing.assert_allclose(
        found[:, non_consensus], votes[:, non_consensus] / votes[:, non_consensus].sum(axis=0), atol=2e-3
    )
    np.testing.assert_array_equal(found.argmax(axis=0)[~non_consensus], labelmaps[0][~non_consensus])


@pytest.mark.parametrize("seed", range(3))
def test_staple_gives_the_labels_of_simpleitk(seed):
    labelmaps = np.pad(random_case(seed, shape=(14, 15, 16), atlases=7, labels=3)[0], [(0, 0), *[(2, 2)] * 3])
    oracle = sitk.MultiLabelSTAPLE([sitk.GetImageFromArray(labels.astype(np.uint8)) for labels in labelmaps])
    found = probabilities_of(library(labelmaps), method="staple").argmax(axis=0)
    majority = probabilities_of(library(labelmaps), method="mv").argmax(axis=0)
    wrong = np.count_nonzero(found != sitk.GetArrayFromImage(oracle))
    assert wrong <= 0.002 * np.count_nonzero(found)
    assert wrong < 0.2 * np.count_nonzero(majority != sitk.GetArrayFromImage(oracle))


@pytest.mark.parametrize("spacing_mm", [1.0, (4.0, 3.0, 1.5)])
def test_shape_based_averaging_is_a_softmax_of_mean_signed_distances(spacing_mm):
    labelmaps, _, _ = random_case(6, shape=(10, 12, 14))

    def signed(mask):
        outside, inside = (ndimage.distance_transform_edt(each, spacing_mm) for each in (~mask, mask))
        return np.clip(outside - inside, -sba.FARTHEST_MM, sba.FARTHEST_MM)

    mean = np.array([np.mean([signed(labels == label) for labels in labelmaps], axis=0) for label in range(3)])
    expected = np.exp(-mean / sba.SCALE_MM) / np.exp(-mean / sba.SCALE_MM).sum(axis=0)
    found = probabilities_of(library(labelmaps, spacing_mm=spacing_mm), method="sba")
    non_consensus = (labelmaps != labelmaps[0]).any(axis=0)
    np.testing.assert_allclose(found[:, non_consensus], expected[:, non_consensus], atol=1e-5)
    np.testing.assert_array_equal(found.argmax(axis=0)[~non_consensus], expected.argmax(axis=0)[~non_consensus])


def test_the_blend_adds_the_targets_own_contrast_to_smoothed_joint_votes():
    along = np.indices((6, 6, 30))[2]
    labelmaps = np.array([along < border for border in (11, 13, 15, 17, 19)])
    bright = along < 13
    registered = library(labelmaps, None, np.where(bright, 60, -80), spacing_mm=4)
    probability = labelmaps.mean(axis=0)
    border = blend.Border.of(probability[..., :19].astype(np.float32), np.full(3, 4.0))
    sigma, weight = (border.width_mm * border.depth_mm) ** 0.5 / 4, min(0.9, 0.7 * border.width_mm)
    disputed = (probability > 0) & (probability < 1)
    blur = partial(ndimage.gaussian_filter, sigma=sigma, mode="nearest", radius=max(1, round(2.5 * sigma)))
    blurred = blur(probability) + blur(probability - blur(probability))
    smoothed = (1 - weight) * probability + weight * blurred.clip(0, 1)
    # The two intensities are far apart, so each keeps half of its smoothed histogram's weight in its own bin.
    inside, outside = (
        np.where(bright, weights[bright].sum(), weights[~bright].sum()) / weights.sum() / 2 + 1e-4
        for weights in (probability * disputed, (1 - probability) * disputed)
    )
    odds = np.log((smoothed + 0.02) / (1.02 - smoothed)) + 0.5 * np.log(inside / outside)
    expected = np.where(disputed, 1.04 / (1 + np.exp(-odds)) - 0.02, probability)
    found = probabilities_of(registered, method="blend")[1]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_array_equal((found > smoothed)[disputed], bright[disputed])


def test_the_blur_does_not_shrink_a_round_structure():
    radius = np.linalg.norm(np.indices((40, 40, 40)) - 19.5, axis=0)
    labelmaps = np.array([radius < each for each in np.linspace(5, 11, 9)])
    found = probabilities_of(library(labelmaps), method="blend")[1]
    assert np.count_nonzero(found > 0.5) == pytest.approx(labelmaps[4].sum(), rel=0.05)


def test_the_width_of_disagreement_is_that_of_a_scattered_border():
    """Borders that scatter evenly over 12 mm give 12 / 6."""
    radius = np.linalg.norm(np.indices((80, 80, 80)) - 39.5, axis=0)
    probability = np.clip((33 - radius) / 12, 0, 1).astype(np.float32)
    border = blend.Border.of(probability, np.ones(3))
    assert (border.width_mm, border.depth_mm) == pytest.approx((2, 27 / 3), rel=0.05)


@pytest.mark.parametrize(("apart", "follows_the_like_atlas"), [(0.6, True), (3, False)])
def test_where_atlases_scatter_widely_the_most_alike_has_no_more_say(apart, follows_the_like_atlas):
    random = np.random.default_rng(0)
    along = np.abs(np.indices((48, 48, 48)) - 23.5).max(axis=0)
    labelmaps = np.array([along < 8 + apart * step for step in range(5)])
    scans = random.integers(-100, 100, labelmaps.shape)
    registered = library(labelmaps, scans, scans[0] + random.integers(-100, 100, along.shape), spacing_mm=4)
    disputed = probabilities_of(registered, method="blend")[1][labelmaps[1] & ~labelmaps[0]]
    assert (disputed.mean() < 0.5) == follows_the_like_atlas


def test_subsets_count_by_their_members_whose_scans_reach(monkeypatch):
    monkeypatch.setattr(jlf, "LARGEST_SUBSET", 2)
    monkeypatch.setattr(jlf, "vote", partial(jlf.joint_votes, strided=True))
    labelmaps = random_case(0, atlases=5)[0]
    images = np.zeros(labelmaps.shape)
    images[3] = NO_SCAN
    found = probabilities_of(library(labelmaps, images), method="jlf", search_mm=0)
    np.testing.assert_allclose(found, weighted_probabilities(labelmaps, images != NO_SCAN), atol=1e-5)
