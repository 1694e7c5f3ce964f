"""scikit-learn's gradient-boosted trees for the median of one output."""

from dataclasses import dataclass

import numpy as np
from joblib import Parallel, cpu_count, delayed
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from atmos_dagster.learn import trees
from atmos_dagster.learn.base import Learner
from atmos_dagster.learn.folds import Folds

MOST_ROWS = 500_000  # a few thousand leaves gain nothing from more


@dataclass(eq=False, repr=False)
class Boosting(Learner):
    """`rounds` trees for each fold, on the absolute error."""

    rounds: int = 200
    learning_rate: float = 0.08
    seed: int = 0

    def _fit_fold(self, X: np.ndarray, Y: np.ndarray, train: np.ndarray, threads: int) -> HistGradientBoostingRegressor:
        rows = np.flatnonzero(train & ~np.isnan(Y[:, 0]))
        rows = np.sort(np.random.default_rng(self.seed).permutation(rows)[:MOST_ROWS])
        with threadpool_limits(threads, "openmp"):
            return HistGradientBoostingRegressor(
                loss="absolute_error", max_iter=self.rounds, learning_rate=self.learning_rate, max_depth=8,
                max_features=0.5, early_stopping=False, random_state=self.seed,
            ).fit(X[rows], Y[rows].ravel())  # fmt: skip

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        held_out, grown = np.full(Y.shape, np.nan, np.float32), []
        # A core for each fold is up to four times as quick as all the cores for each small split.
        models = Parallel(n_jobs=-1, prefer="threads")(
            delayed(self._fit_fold)(X, Y, train, max(1, cpu_count() // len(folds))) for train in folds.train
        )
        for model, own in zip(models, folds.held_out, strict=True):
            held_out[own, 0] = model.predict(X[own])
            # scikit-learn has no public view of these trees; a test holds the arrays to its predictions.
            for (predictor,) in model._predictors:
                nodes = predictor.nodes
                value = (nodes["value"][:, None] + model._baseline_prediction / self.rounds) / len(folds)
                split = (nodes[name] for name in ("is_leaf", "left", "right", "feature_idx", "num_threshold"))
                grown.append(trees.Tree._make([*split, value, nodes["depth"].max()]))
        self.arrays_ = trees.as_arrays(grown)
        return held_out

    def _predict(self, X: np.ndarray) -> np.ndarray:
        return trees.total(self.arrays_, X)
