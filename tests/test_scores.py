"""Scores, calibration and the forecast distribution, against known answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics

from atmos_dagster.learn.calibration import best_cutoff
from atmos_dagster.learn.folds import Folds
from atmos_dagster.precip import scores
from atmos_dagster.precip.amounts import Calibration, Distribution, is_wet
from atmos_dagster.precip.physics import Mesh, relative_humidity
from atmos_dagster.sources.quantities import recognise

CASES = st.lists(st.tuples(st.sampled_from([0.0, 0.1, 0.3, 0.8, 1.0]), st.booleans()), min_size=4, max_size=60).filter(
    lambda cases: len({wet for _, wet in cases}) == 2
)


def test_yes_no_scores():
    says_wet, wet = np.repeat([[1, 0, 1, 0], [1, 1, 0, 0]], [3, 1, 2, 14], axis=1).astype(bool)
    assert scores.yes_no_scores(says_wet, wet) == {
        "error_wet": 1 / 4,
        "error_dry": 2 / 16,
        "error_all": 3 / 20,
        "threat_score": 3 / 6,
        "false_alarm_ratio": 2 / 5,
    }
    assert set(scores.yes_no_scores(says_wet[:0], wet[:0]).values()) == {None}


@given(CASES)
def test_auc_pinball_and_cutoff_match_their_definitions(cases):
    probability, wet = map(np.array, zip(*cases, strict=True))
    assert scores.area_under_roc(probability, wet) == pytest.approx(metrics.roc_auc_score(wet, probability))
    assert scores.pinball_loss(probability, wet * 2.0, 0.9).mean() == pytest.approx(
        metrics.mean_pinball_loss(wet * 2.0, probability, alpha=0.9)
    )
    threat = {cutoff: scores.yes_no_scores(probability >= cutoff, wet)["threat_score"] for cutoff in set(probability)}
    assert threat[best_cutoff(probability, wet)] == max(threat.values())


def test_the_interval_widens_when_cases_come_in_spells():
    times, random = pd.Series(pd.date_range("2020-01-01", periods=1400)), np.random.default_rng(0)
    in_spells = np.repeat(random.random(100), 14)
    spells, shuffled = (
        scores.skill_interval(loss, np.ones(1400), times) for loss in (in_spells, random.permutation(in_spells))
    )
    assert spells[0] < scores.skill(in_spells, np.ones(1400)) < spells[1]
    assert np.ptp(spells) == pytest.approx(2 * 1.96 * in_spells.std() / 10, rel=0.15)
    assert np.ptp(spells) > 2.5 * np.ptp(shuffled)


def test_wet_is_decided_at_a_tenth_of_a_millimetre():
    assert is_wet(np.array([2.44, 2.45, 2.5, 2.54]), 2.54).tolist() == [False, True, True, True]
    assert is_wet(np.array([0.1 + 0.7]), 0.8).all()


@given(probability=st.floats(0, 1), drizzle=st.floats(0, 1), excess_mm=st.floats(0.1, 30), shape=st.floats(0.4, 5))
def test_mean_quantiles_and_odds_describe_one_distribution(probability, drizzle, excess_mm, shape):
    forecast = Distribution(1.0, np.array([probability]), np.array([drizzle]), 0.9, np.array([excess_mm]), shape)
    quantiles = forecast.quantile_mm((np.arange(20_000) + 0.5) / 20_000)
    assert (np.diff(quantiles, prepend=0) >= 0).all()
    assert quantiles.mean() == pytest.approx(forecast.mean_mm[0], rel=0.01, abs=0.005)
    assert forecast.exceeds(1.0) == pytest.approx(probability)
    for amount_mm in (1.0, 10.0):
        assert (quantiles >= amount_mm).mean() == pytest.approx(forecast.exceeds(amount_mm)[0], abs=1e-3)


def test_calibration_recovers_true_odds_from_inflated_scores():
    random = np.random.default_rng(0)
    signal = random.standard_normal(20_000)
    chance = expit(signal - 2)
    observed_mm = (random.random(len(signal)) < chance) * (1 + random.gamma(0.8, 5 / 0.8, len(signal)))
    raw = np.column_stack([expit(signal + 0.5), -np.ones(len(signal))])[:, None]
    forecast = Calibration(1.0).fit(raw, observed_mm, Folds.in_blocks(np.arange(len(raw)), 3, 0)).predict(raw)
    assert np.abs(forecast.probability - chance).mean() < 0.01
    assert np.abs(forecast.mean_mm - 6 * chance).mean() < 0.08
    assert forecast.exceeds(10).mean() == pytest.approx((observed_mm >= 10).mean(), rel=0.1)


def test_derived_fields():
    assert relative_humidity(np.array(0.01468), np.array(293.15), 1000) == pytest.approx(100, abs=0.5)
    latitude, longitude = (each.ravel() for each in np.meshgrid(np.arange(-2.0, 3), [178, 179, 180, -179, -178]))
    east, north = Mesh(latitude, longitude).slopes((2 * latitude)[None])
    assert np.abs(east).max() < 0.05 and north[0, 12] == pytest.approx(2, rel=0.01)
    assert recognise("z850", "m**2 s**-2").standard(np.array(14709.975)) == pytest.approx(1500)
    assert [recognise(*each).level_hpa for each in (("u10", "m s-1"), ("shum_700", "kg/kg"), ("t2m", "K"))] == [
        0,
        700,
        0,
    ]
    assert recognise("pressure_tendency_3h", "Pa") is None


def test_the_range_narrows_in_proportion_as_the_rain_gets_heavier():
    random = np.random.default_rng(0)
    score = random.uniform(0, 3, 20_000)
    shape, wet = np.exp(score / 2) / 2, random.random(len(score)) < 0.5
    observed_mm = wet * (1 + random.gamma(shape, np.exp(score) / shape))
    raw = np.column_stack([np.full(len(score), 0.5), score])[:, None]
    forecast = Calibration(1.0).fit(raw, observed_mm, Folds.in_blocks(np.arange(len(raw)), 3, 0)).predict(raw)
    below = observed_mm < forecast.quantile_mm(0.625)  # the lowest quarter of the wet half
    for own in (score < 1, score > 2):
        assert below[own].mean() == pytest.approx(0.625, abs=0.02)
