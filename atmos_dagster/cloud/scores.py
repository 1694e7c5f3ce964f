"""Errors of a retrieval, with 95% intervals from resampling whole groups."""

import numpy as np
import pandas as pd

from atmos_dagster.learn.bootstrap import interval, resampled_totals

FEWEST_GROUPS_TO_RESAMPLE, STAND_IN_BLOCKS, MOST_BLOCKS = 10, 20, 1000


def blocks_of(groups: pd.Series) -> np.ndarray:
    """The groups or, if there are few, equal stretches of their rows."""
    numbered = pd.factorize(groups)[0]
    if numbered.max() + 1 >= FEWEST_GROUPS_TO_RESAMPLE:
        return numbered % MOST_BLOCKS
    return np.argsort(np.argsort(numbered, kind="stable")) * STAND_IN_BLOCKS // len(numbered)


def error_scores(error: np.ndarray, blocks: np.ndarray, unit: str) -> dict[str, float | None]:
    """MAE, RMSE, bias and median of retrieved minus observed, each with `_low` and `_high`. NaN errors are left out."""
    error, blocks = error[~np.isnan(error)].astype(float), blocks[~np.isnan(error)]
    names = [f"{score}_{unit}" for score in ("mae", "rmse", "bias", "median_error")]
    if not len(error):
        return {name + end: None for name in names for end in ("", "_low", "_high")}
    # A resample's median is the first of these values that half of its errors do not exceed.
    ladder = np.quantile(error, np.linspace(0.1, 0.9, 81))
    count, absolute, squared, signed, *below = resampled_totals(
        [np.ones(len(error)), np.abs(error), error**2, error, *(error <= each for each in ladder)], blocks
    )
    medians = ladder[np.minimum((2 * np.array(below) < count).sum(axis=0), len(ladder) - 1)]
    values = (np.abs(error).mean(), np.sqrt(np.mean(error**2)), error.mean(), np.median(error))
    scores: dict[str, float | None] = {}
    for name, value, resampled in zip(
        names, values, (absolute / count, np.sqrt(squared / count), signed / count, medians), strict=True
    ):
        scores[name], (scores[f"{name}_low"], scores[f"{name}_high"]) = float(value), interval(resampled)
    return scores
