import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atlasfusion.core.grid import Grid
from atlasfusion.core.votes import ProbabilityMap, Votes
from atlasfusion.fusion.fuse import fuse_labels
from atlasfusion.fusion.priors.threshold import (
    LEAST_THRESHOLD,
    LEAST_VOLUME_KEPT,
    USUAL_THRESHOLD,
    VOLUME_POWER,
    adaptive_threshold,
    reweighed,
)
from atlasfusion.settings import Settings
from fusion_cases import library, structures, votes_from


@given(st.lists(st.integers(1, 12), min_size=1, max_size=40))
def test_the_threshold_is_the_highest_that_keeps_most_of_the_expected_volume(twelfths):
    probabilities = np.array(twelfths) / 12
    highest = max(
        one for one in probabilities if np.sum(probabilities >= one) >= LEAST_VOLUME_KEPT * probabilities.sum()
    )
    expected = np.clip(highest, LEAST_THRESHOLD, USUAL_THRESHOLD)
    assert adaptive_threshold(probabilities) == pytest.approx(expected, abs=1e-3)
    assert highest < LEAST_THRESHOLD or adaptive_threshold(probabilities) <= highest


def test_a_thin_structure_that_no_majority_agrees_on_is_still_contoured():
    labelmaps = np.zeros((5, 12, 8, 14), int)
    for labels, first in zip(labelmaps, (1, 3, 5, 7, 9), strict=True):
        labels[1:11, 2:6, first : first + 4] = 1
    registered = library(labelmaps)
    assert not fuse_labels(registered, Settings.plain("mv")).segmentation.labelmap().any()
    found = fuse_labels(registered, Settings(method="mv")).segmentation.labelmap()
    assert found[2:10, 3:5, 4:10].all() and not found[labelmaps.sum(axis=0) < 2].any()


def test_a_doubtful_structure_gains_from_background_but_not_from_its_neighbour():
    sure, doubtful = np.array([[1, 1, 0.55, 0, 0, 0], [0, 0, 0.45, 0.3, 0.3, 0.3]], np.float32)[:, None, None]
    grid = Grid.axis_aligned(sure.shape, 1)
    votes = Votes(grid, structures(2), (ProbabilityMap(grid.box, sure), ProbabilityMap(grid.box, doubtful)))
    assert reweighed(votes, 0.25).probabilities[1].array.ravel() == pytest.approx([0, 0, 0.45] + [1.2 / 1.9] * 3)
    assert reweighed(votes, None).rank(grid.box)[0].ravel().tolist() == [1, 1, 1, 2, 2, 2]


def test_a_close_vote_between_neighbours_goes_to_the_smaller():
    large = np.array([[[1] * 1000 + [0.6, 0.53, 0]]])
    votes = votes_from(np.array([0 * large, large, 1 - large]))
    assert reweighed(votes, None).rank(votes.box)[0].ravel()[-3:].tolist() == [1, 2, 2]
    assert reweighed(votes, 0.8).rank(votes.box)[0].ravel()[-3:].tolist() == [1, 1, 2]


@given(st.integers(0, 1000))
def test_reweighing_the_divided_voxels_alone_is_as_reweighing_all(seed):
    counts = np.random.default_rng(seed).multinomial(3, (0.5, 0.4, 0.08, 0.02), (3, 4, 5))
    votes = votes_from(np.moveaxis(counts, -1, 0) / 3)
    before = np.array([one.over(votes.grid.box) for one in votes.probabilities], float)
    gained = sum((1 / adaptive_threshold(one) - 1) * one for one in before)
    claims = np.array([(1 + one.sum()) ** VOLUME_POWER * one for one in before])
    expected = claims / np.maximum(claims.sum(axis=0), 1e-9) * gained / (gained + 1 - before.sum(axis=0))
    found = [one.over(votes.grid.box) for one in reweighed(votes, None).probabilities]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_vanishing_vote_is_reweighed_without_overflow():
    grid = Grid.axis_aligned((1, 1, 2), 1)
    votes = Votes(grid, structures(1), (ProbabilityMap(grid.box, np.array([[[1e-42, 0.5]]], np.float32)),))
    assert reweighed(votes, 0.5).probabilities[0].array.ravel() == pytest.approx([0, 2 / 3])
