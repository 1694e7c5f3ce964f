"""Prediction intervals that cover as often as they claim on held-out data (conformal calibration)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from atmos_dagster.learn.base import Stored

TAIL = 0.05
QUANTILES = (TAIL, 0.5, 1 - TAIL)


@dataclass(eq=False, repr=False)
class Intervals(Stored):
    """Moves each end of (low, middle, high) until 5% of held-out truths lie beyond it.

    The moves are found in `bins` ranges of the middle value, so a model with no ends of its own gets some.
    """

    bins: int = 1

    def fit(self, predicted: np.ndarray, truth: np.ndarray) -> Self:
        ordered = np.sort(predicted, axis=1)
        groups = np.array_split(np.argsort(ordered[:, 1], kind="stable"), self.bins)
        errors = truth[:, None] - ordered
        self.notes_, self.arrays_ = (
            {},
            {
                "middle": np.array([ordered[rows, 1].mean() for rows in groups]),
                "low": np.array([np.quantile(errors[rows, 0], TAIL, method="lower") for rows in groups]),
                "high": np.array([np.quantile(errors[rows, 2], 1 - TAIL, method="higher") for rows in groups]),
            },
        )
        return self

    def predict(self, predicted: np.ndarray) -> np.ndarray:
        low, middle, high = np.sort(predicted, axis=1).T
        down, up = (np.interp(middle, self.arrays_["middle"], self.arrays_[end]) for end in ("low", "high"))
        return np.column_stack([np.minimum(low + down, middle), middle, np.maximum(high + up, middle)])
