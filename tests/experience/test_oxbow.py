from pathlib import Path

import numpy as np
import pytest

import ubercrunch as uc
from ubercrunch.experience import Oxbow, States

KEPT_PATH = Path(__file__).parent / "kept" / "1" / "oxbow.json"


def make_movements(seed, count, channels=2, noise=0.05, warp=0.0):
    """Return `count` randomly stretched, scaled and warped samples of four curves, and labels."""
    rng = np.random.default_rng(seed)
    shapes, movements = rng.normal(size=(4, 6, channels)), []
    for index in range(count):
        times = np.linspace(0, 1, rng.integers(25, 150)) ** np.exp(rng.normal(0, warp))
        curve = np.cos(np.pi * times[:, None] * np.arange(6)) @ shapes[index % 4] * rng.uniform(0.8, 1.2)
        movements.append(curve + rng.normal(0, noise, curve.shape))
    return movements, [index % 4 for index in range(count)]


def test_states_are_at_zero_crossings_of_velocity():
    states = Oxbow.parse(np.sin(np.linspace(0, 2 * np.pi, 101)))
    assert states.times.tolist() == [0, 25, 75, 100]
    assert states.positions == pytest.approx([0, 1, -1, 0], abs=1e-9)
    assert states.velocities[1:3] == pytest.approx([0, 0], abs=1e-9)


def test_monotonic_curve_has_a_state_at_its_inflection_point():
    times = np.linspace(-1, 1, 101)
    assert 50 in Oxbow.parse(np.arctan(5 * times)).times


@pytest.mark.parametrize("seed", range(4))
def test_few_states_reconstruct_the_denoised_movement(seed):
    times = np.linspace(0, 1, 300)
    rng = np.random.default_rng(seed)
    clean = np.cos(np.pi * times[:, None] * np.arange(8)) @ rng.normal(size=(8, 3))
    states = Oxbow.parse(clean + rng.normal(0, 0.2, clean.shape))
    assert len(states) < clean.size / 10
    assert np.sqrt(((states.drawn(300) - clean) ** 2).mean()) < 0.15


def test_long_oscillation_has_a_state_at_each_extremum():
    times = np.arange(4001)
    states = Oxbow.parse(np.cos(times * np.pi / 10) * (1 + times / 4000))
    assert set(range(0, 4001, 10)) <= set(states.times.tolist())
    assert len(states) < 405


@pytest.mark.parametrize(("channels", "noise", "warp"), [(1, 0.05, 0.2), (3, 0.5, 0.4), (12, 0.0, 0.4)])
def test_classifies_across_lengths_and_time_warps(channels, noise, warp):
    movements, labels = make_movements(1, 64, channels, noise, warp)
    predictions = Oxbow().learn(movements[:24], labels[:24]).classify(movements[24:])
    assert np.mean(np.equal(predictions, labels[24:])) >= 0.95


def test_separates_frequencies_regardless_of_phase():
    rng, rates = np.random.default_rng(0), [0.3, 0.6, 1.2] * 16
    movements = [np.sin(rate * np.arange(120) + rng.uniform(0, 7)) for rate in rates]
    assert Oxbow().learn(movements[:24], rates[:24]).classify(movements[24:]) == rates[24:]


def test_units_and_a_constant_channel_have_no_effect():
    movements, labels = make_movements(2, 32)
    changed = [
        np.column_stack([movement * [2.0**20, 2.0**-20], np.full(len(movement), 0.3)])
        for movement in movements
    ]
    original, rescaled = (Oxbow().learn(data[:20], labels[:20]) for data in (movements, changed))
    assert rescaled.classify(changed[20:]) == original.classify(movements[20:]) == labels[20:]
    first, second = original.complete(movements[21][:15], 60), rescaled.complete(changed[21][:15], 60)
    assert second.samples[:, 0] / 2.0**20 == pytest.approx(first.samples[:, 0], abs=0.05)
    assert second.samples[:, 2] == pytest.approx(0.3)


def test_forms_categories_without_labels_one_movement_at_a_time():
    movements, labels = make_movements(3, 28)
    oxbow = Oxbow()
    for movement in movements[:24]:
        oxbow.learn([movement])
    for leaf, label in zip(oxbow.categorize(movements[24:]), labels[24:], strict=True):
        assert {labels[member] for member in leaf.parent.members} == {label}
    with pytest.raises(ValueError, match="no labels were learned"):
        oxbow.classify(movements[:1])


def test_a_prototype_is_the_mean_of_aligned_movements():
    oxbow = Oxbow().learn([np.linspace(0, 2, 10), np.linspace(0, 4, 40)])
    assert oxbow.prototype(oxbow.hierarchy.category(), 4).ravel() == pytest.approx([0, 1, 2, 3])


@pytest.mark.parametrize("visible_range", [(0, 0.5), (0.3, 0.7), (0.5, 1)])
def test_completion_improves_with_experience(visible_range):
    movements, labels = make_movements(4, 60)
    errors = []
    for count in (2, 48):
        oxbow, residuals = Oxbow().learn(movements[:count], labels[:count]), []
        for movement in movements[48:]:
            start, end = (int(fraction * len(movement)) for fraction in visible_range)
            completed = oxbow.complete(movement[start:end], len(movement), start).samples
            assert (completed[start:end] == movement[start:end]).all()
            residuals.append(np.abs(completed - movement).mean())
        errors.append(np.mean(residuals))
    assert errors[1] < 0.08 < 0.3 < errors[0]


def test_infers_the_length_and_label_of_an_unfinished_movement():
    movements, labels = make_movements(5, 48)
    oxbow = Oxbow().learn(movements[:40], labels[:40])
    for movement, label in zip(movements[40:], labels[40:], strict=True):
        completed, predicted_label = oxbow.complete(movement[: len(movement) // 2])
        assert predicted_label == label
        assert len(completed) == pytest.approx(len(movement), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_loaded_oxbow_predicts_the_same_and_continues_learning(seed, tmp_path):
    movements, labels = make_movements(seed, 24, channels=seed + 1)
    labels = [("kind", label) if label else None for label in labels]
    oxbow = Oxbow().learn(movements[:16], labels[:16])
    oxbow.save(tmp_path / "oxbow.json")
    loaded = Oxbow.load(tmp_path / "oxbow.json")
    assert loaded.classify(movements) == oxbow.classify(movements)
    assert loaded.complete(movements[20][:12]).samples == pytest.approx(
        oxbow.complete(movements[20][:12]).samples
    )
    assert loaded.learn(movements[16:], labels[16:]).classify(movements[17:20]) == labels[17:20]


def test_a_file_of_version_1_opens():
    oxbow = Oxbow.load(KEPT_PATH)
    assert oxbow.classify([[0, 2, 3], [3, 2, 1, 0]]) == ["rise", "fall"]
    assert oxbow.complete([0, 1], 4).samples.ravel() == pytest.approx([0, 1, 2, 3], abs=1e-6)


@pytest.mark.parametrize("times", [[0, 0], [1, 2], [0, 3, 2]])
def test_states_out_of_order_are_rejected(times):
    zeros = np.zeros(len(times))
    with pytest.raises(ValueError, match="out of order"):
        States(zeros.astype(np.int32), np.array(times), zeros, zeros, np.zeros(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Oxbow().classify([[1, 2]]), "no movements have been learned"),
        (lambda _: Oxbow().complete([1, 2]), "no movements have been learned"),
        (lambda oxbow: oxbow.learn([]), "must not be empty"),
        (lambda oxbow: oxbow.learn([np.ones((5, 2)), np.ones((5, 3))]), r"movement 1 .* \(time, 2\)"),
        (lambda oxbow: oxbow.learn([[[1, 2], [3]]]), "must be real numbers"),
        (lambda oxbow: oxbow.learn([[[1, 2], [3, np.nan]]]), r"nan at \[1, 1\]"),
        (lambda oxbow: oxbow.learn([[[1, 2], [3, 1e200]]]), "must be within"),
        (lambda oxbow: oxbow.learn([[[1, 2]]]), "two samples or more"),
        (lambda oxbow: oxbow.learn([np.ones((5, 2))], ["a", "b"]), "1 movements but 2 labels"),
        (lambda oxbow: oxbow.complete(np.ones((5, 2)), 6, start=2), "length must be an integer >= 7"),
        (lambda oxbow: oxbow.complete(np.ones((5, 2)), 10**10), "which is the limit"),
        (lambda oxbow: oxbow.complete(np.ones((5, 2)), start=10**30), "which is the limit"),
    ],
)
def test_invalid_input_is_rejected_and_nothing_is_learned(call, message):
    oxbow = Oxbow().learn([np.eye(2)], ["a"])
    with pytest.raises(uc.UbercrunchError, match=message):
        call(oxbow)
    assert len(oxbow.movements) == oxbow.hierarchy.category().count == 1
