"""The mean outcome of each group, such as a month: the reference that a model must beat."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from atmos_dagster.learn.base import Learner
from atmos_dagster.learn.folds import Folds


def _means(X: np.ndarray, Y: np.ndarray, groups: int) -> np.ndarray:
    outcomes = pd.DataFrame(Y, dtype=float)
    return outcomes.groupby(X[:, 0].astype(int)).mean().reindex(range(groups)).fillna(outcomes.mean()).to_numpy()


@dataclass(eq=False, repr=False)
class GroupMeans(Learner):
    """The one input column numbers the groups from zero. A group with no cases takes the overall mean."""

    groups: int = 13

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        held_out = np.full(Y.shape, np.nan)
        for train, own in folds:
            held_out[own] = _means(X[train], Y[train], self.groups)[X[own, 0].astype(int)]
        self.arrays_ = {"means": _means(X, Y, self.groups)}
        return held_out

    def _predict(self, X: np.ndarray) -> np.ndarray:
        return self.arrays_["means"][X[:, 0].astype(int)]
