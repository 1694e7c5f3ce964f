"""k nearest neighbours: the mean outcome of the most similar past cases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.neighbors import NearestNeighbors

from atmos_dagster.learn.base import Learner, squared_error
from atmos_dagster.learn.folds import Folds


def _neighbour_means(X: np.ndarray, Y: np.ndarray, queries: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """Shape (count, query, output). One search serves every count and output."""
    search = NearestNeighbors(n_neighbors=min(max(counts), len(X)), algorithm="brute").fit(X)
    outcomes = Y[search.kneighbors(queries, return_distance=False)]
    totals = np.array([np.nansum(outcomes[:, :count], axis=1) for count in counts])
    known = np.array([(~np.isnan(outcomes[:, :count])).sum(axis=1) for count in counts])
    return np.where(known > 0, totals / np.maximum(known, 1), np.nanmean(Y, axis=0))


@dataclass(eq=False, repr=False)
class Neighbours(Learner):
    """Each output takes the one of `counts` that cross-validates best. Prediction searches all the rows."""

    counts: Sequence[int] = (10, 20, 40, 80, 160)

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        held_out = np.full((len(self.counts), *Y.shape), np.nan, np.float32)
        for train, own in folds:
            held_out[:, own] = _neighbour_means(X[train], Y[train], X[own], self.counts)
        best = squared_error(held_out, Y).argmin(axis=0)
        self.arrays_ = {"inputs": X, "targets": Y, "best": best}
        return np.take_along_axis(held_out, best[None, None], axis=0)[0]

    def _predict(self, X: np.ndarray) -> np.ndarray:
        means = _neighbour_means(self.arrays_["inputs"], self.arrays_["targets"], X, self.counts)
        return np.take_along_axis(means, self.arrays_["best"][None, None], axis=0)[0]
