"""Prediction intervals that cover as often as they claim on held-out data (conformal calibration)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from atmos_dagster.learn.base import Stored

TAIL = 0.05
QUANTILES = (TAIL, 0.5, 1 - TAIL)


def _move(overshoots: np.ndarray, groups: np.ndarray) -> float:
    """Rows of a group err together, so a few groups leave the quantile uncertain: add its standard error."""
    by_group = pd.Series(overshoots).groupby(groups).quantile(1 - TAIL)
    return np.quantile(overshoots, 1 - TAIL, method="higher") + np.nan_to_num(by_group.sem())


@dataclass(eq=False, repr=False)
class Intervals(Stored):
    """Moves each end of (low, middle, high) until 5% of held-out truths lie beyond it.

    The moves are found in `bins` ranges of the middle value, so a model with no ends of its own gets some.
    """

    bins: int = 1

    def fit(self, predicted: np.ndarray, truth: np.ndarray, groups: np.ndarray | None = None) -> Self:
        ordered = np.sort(predicted, axis=1)
        ranges = np.array_split(np.argsort(ordered[:, 1], kind="stable"), self.bins)
        errors, groups = truth[:, None] - ordered, np.zeros(len(truth)) if groups is None else groups
        self.notes_, self.arrays_ = {}, {"middle": np.array([ordered[rows, 1].mean() for rows in ranges])}
        for end, column, outwards in (("low", 0, -1), ("high", 2, 1)):
            moves = [_move(outwards * errors[rows, column], groups[rows]) for rows in ranges]
            self.arrays_[end] = outwards * np.array(moves)
        return self

    def predict(self, predicted: np.ndarray) -> np.ndarray:
        low, middle, high = np.sort(predicted, axis=1).T
        down, up = (np.interp(middle, self.arrays_["middle"], self.arrays_[end]) for end in ("low", "high"))
        return np.column_stack([np.minimum(low + down, middle), middle, np.maximum(high + up, middle)])
