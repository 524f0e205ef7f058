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
    adaptive_threshold,
    reweighed,
)
from atlasfusion.settings import Settings
from fusion_cases import library, structures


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


@pytest.mark.filterwarnings("error")
def test_a_vanishing_vote_is_reweighed_without_overflow():
    grid = Grid.axis_aligned((1, 1, 2), 1)
    votes = Votes(grid, structures(1), (ProbabilityMap(grid.box, np.array([[[1e-42, 0.5]]], np.float32)),))
    assert reweighed(votes, 0.5).probabilities[0].array.ravel() == pytest.approx([0, 2 / 3])
