"""Correct a lead's forecasts by how they have fared on GFS input, which no training on analyses can show."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from atmos_dagster.learn import calibration
from atmos_dagster.precip.amounts import RESOLUTION_MM, Distribution

VERIFIED_FROM_WINDOWS, RECALIBRATED_FROM_WINDOWS, FEWEST_OF_EACH_KIND = 50, 100, 10
# A fit on few cases is noisy, so the model as trained keeps the weight of this many cases, or wet cases.
PRIOR_CASES, PRIOR_WET_CASES = 50, 30


def has_enough(record: pd.DataFrame, windows: int) -> bool:
    wet = int(record["observed_wet"].sum())
    return len(record) >= windows and min(wet, len(record) - wet) >= FEWEST_OF_EACH_KIND


def recalibrate(forecast: Distribution, record: pd.DataFrame) -> Distribution:
    """`record` holds the lead's verified forecasts, as they were before any recalibration."""

    def shrunk(fitted: np.ndarray, cases: int, prior: int, values: np.ndarray) -> np.ndarray:
        return calibration.linear((cases * fitted + prior * np.array([1, 0])) / (cases + prior), values[:, None])

    wet = record["observed_wet"].to_numpy(bool)
    odds = calibration.fit_probability(calibration.log_odds(record[["raw_probability"]].to_numpy(float)), wet)
    excess_mm = np.maximum(record["observed_mm"].to_numpy(float)[wet] - forecast.threshold_mm, RESOLUTION_MM / 4)
    size = calibration.fit_positive_mean(np.log(record[["raw_excess_mm"]].to_numpy(float)[wet]), excess_mm)
    return replace(
        forecast,
        probability=expit(shrunk(odds, len(wet), PRIOR_CASES, calibration.log_odds(forecast.probability))),
        excess_mm=np.exp(shrunk(size, len(excess_mm), PRIOR_WET_CASES, np.log(forecast.excess_mm))),
    )
