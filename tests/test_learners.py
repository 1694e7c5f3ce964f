"""The learners, as a notebook would use them."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor

from atmos_dagster.learn import networks, rbf, ridge
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.forest import Forest
from atmos_dagster.learn.jitter import group_jitter
from atmos_dagster.learn.linear import Logistic
from atmos_dagster.learn.mlp import MLP
from atmos_dagster.learn.neighbours import Neighbours
from atmos_dagster.learn.rbf import RBF

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((900, 3)).astype(np.float32)
Y = np.column_stack([X[:, 0] + X[:, 1] > 0.8, 50 + 10 * X[:, 2]])
XOR = (X[:, 0] * X[:, 1] > 0).astype(float)
FOLDS = Folds.in_blocks(np.arange(len(X)), 3, 10)
PAPER = {"activation": "tanh", "loss": "squared", "start": "gaussian", "optimiser": "line-search", "learning_rate": 0.1}
LEARNERS = [
    MLP([[16]], learning_rate=0.01, batch_size=32, epochs=20),
    MLP([[16]], batch_size=32, epochs=20, **PAPER),
    RBF(["gaussian"], sizes=[40]),
    RBF(["thin-plate"], centres=["values"], sizes=[40]),
    RBF(["gaussian"], ["max"], ["samples"], sizes=[20]),
    Forest(20, features=1.0),
    Forest(20, splits="best"),
    Neighbours(),
    Logistic(),
]


@pytest.mark.parametrize("learner", LEARNERS)
def test_learns_despite_unknown_targets_and_survives_saving(learner, tmp_path):
    gappy = np.where(np.random.default_rng(1).random(Y.shape) < 0.1, np.nan, Y)
    fitted = clone(learner).fit(X, gappy, FOLDS)
    for predicted in (fitted.validation_, fitted.predict(X)):
        assert (((predicted - Y) ** 2).mean(axis=0) < 0.45 * Y.var(axis=0)).all()
    fitted.save(tmp_path / "model")
    np.testing.assert_allclose(
        type(learner).load(tmp_path / "model").predict(X), fitted.predict(X), rtol=1e-6, atol=1e-6
    )
    np.testing.assert_array_equal(clone(learner).fit(X, gappy, FOLDS).predict(X), fitted.predict(X))
    with pytest.raises(ValueError, match="3 columns"):
        fitted.predict(X[:, :2])


@pytest.mark.parametrize("learner", LEARNERS)
def test_held_out_predictions_cannot_see_their_own_targets(learner):
    """The targets are noise on inputs that identify each row, so any skill would be memory."""
    random = np.random.default_rng(2)
    inputs, noise = random.standard_normal((300, 150)), random.integers(2, size=300).astype(float)
    held_out = clone(learner).fit(inputs, noise, Folds.in_blocks(np.arange(300), 3, 0)).validation_
    assert np.corrcoef(held_out, noise)[0, 1] < 0.2


@given(gaps=st.lists(st.integers(1, 9), min_size=20, max_size=80), count=st.integers(2, 6), gap=st.integers(0, 12))
def test_folds_are_blocks_with_a_gap(gaps, count, gap):
    times = np.cumsum(gaps)
    folds = Folds.in_blocks(times, count, gap)
    assert (folds.held_out.sum(axis=0) == 1).all()
    for train, own in folds:
        assert (np.diff(np.flatnonzero(own)) == 1).all()
        np.testing.assert_array_equal(train, np.abs(times[:, None] - times[own]).min(axis=1) > gap)


def test_the_search_prefers_a_structure_that_can_fit():
    fitted = MLP([[1], [12, 6, 6], [1, 1]], learning_rate=0.02, batch_size=32, epochs=25).fit(X, XOR, FOLDS)
    assert fitted.notes_["structure"] == [12, 6, 6]
    assert ((fitted.predict(X) > 0.5) == XOR).mean() > 0.93


def test_early_stopping_keeps_the_best_epoch():
    random = np.random.default_rng(3)
    inputs, noise = random.standard_normal((200, 50)), random.integers(2, size=200)
    fitted = MLP([[64]], learning_rate=0.02, batch_size=16, epochs=200, patience=4).fit(inputs, noise)
    curve, p, y = fitted.notes_["curves"]["validation_loss"], fitted.predict(inputs[160:]), noise[160:]
    assert len(curve) < 20 and curve[-1] > min(curve)
    assert -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)) == pytest.approx(min(curve), rel=1e-3)


def test_balanced_sampling_draws_both_classes_equally():
    rare = np.random.default_rng(4).random(len(X)) < 0.1
    means = [
        MLP([[2]], balanced=balanced, epochs=10, **PAPER).fit(X, rare).predict(X).mean() for balanced in (False, True)
    ]
    assert means == pytest.approx([0.1, 0.5], abs=0.1)


def test_line_search_recovers_from_a_wild_step_size():
    fitted = MLP([[8]], batch_size=32, epochs=20, **PAPER | {"learning_rate": 1e4}).fit(X, Y[:, 1])
    assert np.abs(fitted.predict(X) - Y[:, 1]).mean() < 1


def test_the_gaussian_start_has_variance_one_over_n():
    plan = networks.Plan(((50,),), (True,), "tanh", "squared", "adam", 0.1, 0, 0)
    weights = networks.initial_weights(plan, 400, 2, "gaussian", np.zeros(1), np.random.default_rng(0))
    assert weights.first.var() == pytest.approx(1 / 400, rel=0.03)


def test_rbf_formulas_have_their_known_values():
    squared = np.array([[0.0, 9.0], [16.0, 1.0], [4.0, 4.0]], np.float32)
    np.testing.assert_allclose(rbf.widths(squared, "mean"), [4, 4])
    np.testing.assert_allclose(rbf.widths(squared, "max"), [4 / 2, 3 / 2])  # m is the 2 centres, not the 3 samples
    ones = np.ones(2, np.float32)
    np.testing.assert_allclose(rbf.basis_values("gaussian", squared, 2 * ones), np.exp(-squared / 8), rtol=1e-5)
    np.testing.assert_allclose(
        rbf.basis_values("thin-plate", squared, ones)[:2], [[0, 9 * np.log(3)], [16 * np.log(4), 0]], rtol=1e-5
    )


def test_the_three_kinds_of_centre():
    samples, values, means = (rbf.choose_centres(X, rule, 30, 0) for rule in ("samples", "values", "k-means"))
    assert (cdist(samples, X).min(axis=1) == 0).all()
    assert np.isin(values, X).all() and (cdist(values, X).min(axis=1) > 0).all()
    assert cdist(X, means).min(axis=1).mean() < 0.95 * cdist(X, samples).min(axis=1).mean()


def test_the_solve_matches_the_pseudo_inverse_even_with_repeated_columns():
    hidden, folds = np.column_stack([X, X[:, 0]]), Folds.last_fifth(len(X))
    weights, bias, _ = ridge.cross_fit(hidden, Y, folds, [1e-8])
    design = np.column_stack([hidden, np.ones(len(X))])
    expected = design @ np.linalg.pinv(design[folds.train[0]]) @ Y[folds.train[0]]
    np.testing.assert_allclose(hidden @ weights + bias, expected, atol=1e-3)


def test_the_forests_arrays_predict_as_scikit_learn_does():
    target = Y[:, 1] / Y[:, 1].std()
    stock = RandomForestRegressor(15, min_samples_leaf=5, max_features="sqrt", random_state=0).fit(
        X[:720], target[:720]
    )
    np.testing.assert_allclose(Forest(15, splits="best").fit(X, target).predict(X), stock.predict(X), rtol=1e-5)


@pytest.mark.parametrize("learner", [LEARNERS[0], LEARNERS[2], Forest(5)])
def test_many_rows_in_jax_get_the_predictions_of_a_few_in_numpy(learner):
    fitted, many = clone(learner).fit(X, Y, FOLDS), np.tile(X, (10, 1))
    np.testing.assert_allclose(fitted.predict(many), np.tile(fitted.predict(X), (10, 1)), rtol=1e-3, atol=2e-3)


def test_a_padded_structure_predicts_as_it_did_in_its_stack():
    fitted = MLP([[1, 9], [8, 5], [9, 1]], learning_rate=0.02, batch_size=32, epochs=15).fit(X, XOR)
    assert fitted.notes_["structure"] == [8, 5]
    np.testing.assert_allclose(fitted.predict(X[720:]), fitted.validation_[720:], atol=1e-5)


def test_rounding_to_half_precision_is_to_the_nearest():
    np.testing.assert_array_equal(networks._bfloat16(X), X.astype(jnp.bfloat16))


def test_only_inputs_that_name_a_group_are_jittered():
    groups = np.arange(len(X)) % 6
    np.testing.assert_allclose(group_jitter(np.column_stack([X[:, 0], groups]), groups), [0, 4], atol=0.01)
