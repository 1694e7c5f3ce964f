"""The block bootstrap. A score that is a function of sums needs only each block's sums."""

import numpy as np
import pandas as pd

RESAMPLES = 2000


def resampled_totals(columns: list[np.ndarray], blocks: np.ndarray) -> np.ndarray:
    """Each column's sum in each resample of whole blocks: (column, resample)."""
    numbered = pd.factorize(blocks)[0]
    totals = np.array([np.bincount(numbered, each) for each in columns])
    count = totals.shape[1]
    return totals @ np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES).T


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(low), float(high)
