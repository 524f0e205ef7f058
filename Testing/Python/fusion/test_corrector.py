import json
from dataclasses import replace

import numpy as np
import pytest

from atlasfusion.core.segmentation import Segmentation, Structure, dice
from atlasfusion.errors import InputError
from atlasfusion.fusion.corrector.features import FEATURE_COUNT, describe
from atlasfusion.fusion.corrector.training import FEWEST_CASES, collect_samples, train_corrector
from atlasfusion.fusion.fuse import fuse_labels
from atlasfusion.fusion.layers import split_layers
from atlasfusion.fusion.resolution import CANDIDATES, DEFAULT, resolve
from atlasfusion.fusion.tuned import TUNED_FILE, Tuned, current_tuned, read_tuned, write_tuned
from atlasfusion.settings import Settings
from fusion_cases import library, structures, votes_from

SHAPE = (16, 16, 16)


VOTING = resolve(Settings(), None)


def ball(centre):
    return np.linalg.norm(np.indices(SHAPE).T - centre, axis=-1).T < 4


def case(seed, error):
    """Return atlases that scatter around a ball, and a reference that is `error` voxels higher."""
    random = np.random.default_rng(seed)
    registered = library([ball(7.5 + random.normal(0, 0.7, 3)) for _ in range(6)], spacing_mm=2)
    truth = ball(np.add(7.5, (error, 0, 0)))
    return registered, Segmentation.from_labelmap(truth, registered.target.grid, {1: structures(1)[0]})


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    samples = []
    for seed in range(FEWEST_CASES):
        path = tmp_path_factory.mktemp("samples") / "case.npz"
        np.savez(path, **collect_samples(*case(seed, 1.5), VOTING))
        samples.append(dict(np.load(path)))
    return train_corrector(samples)


@pytest.fixture
def tuned(training):
    return Tuned(DEFAULT, "abc", training.corrector)


def test_a_systematic_error_is_learned_stored_and_corrected_on_a_new_case(training, tuned, tmp_path):
    without, with_it = training.scores["A"]
    assert with_it > without + 0.05
    write_tuned(tmp_path, tuned)
    registered, reference = case(99, 1.5)
    before, after, stored = (fuse_labels(registered, Settings(), tuned=t) for t in (None, tuned, read_tuned(tmp_path)))
    (truth,) = reference.segments
    assert dice(after.segmentation.segments[0], truth) > dice(before.segmentation.segments[0], truth) + 0.05
    assert (before.corrected, after.corrected) == ((), ("A",))
    np.testing.assert_array_equal(stored.segmentation.labelmap(), after.segmentation.labelmap())


def test_errors_that_differ_from_patient_to_patient_give_no_corrector():
    result = train_corrector([collect_samples(*case(seed, 2 * (-1) ** seed), VOTING) for seed in range(FEWEST_CASES)])
    assert result.corrector is None
    assert result.scores["A"][1] < result.scores["A"][0]


def test_too_few_patients_give_no_corrector():
    result = train_corrector([collect_samples(*case(seed, 1.5), VOTING) for seed in range(FEWEST_CASES - 1)])
    assert (result.corrector, result.scores) == (None, {})


@pytest.mark.parametrize(
    ("settings", "notes"), [(Settings("blend"), 0), (Settings(radius_mm=8), 1), (Settings(registration="affine"), 1)]
)
def test_the_corrector_is_used_only_on_the_votes_it_was_trained_on(tuned, settings, notes):
    fused = fuse_labels(case(99, 0)[0], settings, tuned=tuned)
    assert (fused.corrected, len(fused.notes)) == ((), notes)


def test_a_right_sided_structure_looks_like_its_mirror_image_on_the_left():
    probability = np.mean([ball((7, 7, 6)), ball((8, 6, 8)), ball((7, 8, 9))], axis=0)
    image = np.random.default_rng(0).integers(-100, 100, SHAPE)
    found = []
    for name, flip in (("Parotid_L", np.s_[:]), ("Parotid_R", np.s_[..., ::-1])):
        (layer,) = split_layers(library([probability[flip] > 0], [image[flip] // 2], image[flip], spacing_mm=2))
        votes = replace(
            votes_from(np.array([1 - probability, probability])[:, *np.index_exp[flip]], 2),
            structures=(Structure(name, 1),),
        )
        found.append(np.sort(describe(layer, votes, 0).values, axis=0))
    assert found[0].shape[1] == FEATURE_COUNT
    np.testing.assert_allclose(*found, atol=1e-3)


def test_what_the_user_gives_wins_over_tuning_and_that_over_the_defaults():
    tuned = Tuned(Settings(method="nonlocal", gain=3, radius_mm=5), "abc")
    found = resolve(Settings(radius_mm=1, similarity="ncc"), tuned)
    assert (found.method, found.gain, found.radius_mm, found.search_mm, found.similarity) == ("nonlocal", 3, 1, 2, None)
    assert resolve(Settings(method="lwv"), tuned).gain == 1
    assert resolve(Settings(), None) == resolve(CANDIDATES[0], None)


def test_tuning_is_set_aside_with_a_message_when_the_library_has_changed(tuned, tmp_path):
    assert current_tuned(tmp_path, "abc") == (None, ())
    write_tuned(tmp_path, tuned)
    assert current_tuned(tmp_path, "abc")[0].settings == DEFAULT
    found, (message,) = current_tuned(tmp_path, "def")
    assert found is None and "has changed" in message


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data.update(version=2), "newer"),
        (lambda data: data.pop("settings"), "damaged"),
        (lambda data: data["settings"].update(method="os.system"), "must be one of"),
        (lambda data: data["corrector"]["A"]["hidden"].pop(), "do not fit"),
        (lambda data: data["corrector"]["A"]["bias"].__setitem__(0, float("nan")), "not a number"),
    ],
)
def test_a_spoilt_file_is_refused_by_name(tuned, tmp_path, spoil, cause):
    write_tuned(tmp_path, tuned)
    data = json.loads((tmp_path / TUNED_FILE).read_text())
    spoil(data)
    (tmp_path / TUNED_FILE).write_text(json.dumps(data))
    with pytest.raises(InputError, match=f"{TUNED_FILE}.*{cause}"):
        read_tuned(tmp_path)
