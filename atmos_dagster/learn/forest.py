"""scikit-learn's random forest."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from atmos_dagster.learn.base import Learner
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.trees import Tree, as_arrays, total

FORESTS = {"best": RandomForestRegressor, "random": ExtraTreesRegressor}


@dataclass(eq=False, repr=False)
class Forest(Learner):
    """`trees` for each fold, trying `features` at a split. On zeros and ones, squared error splits as Gini does.

    All outputs share the trees, so a row trains only if all of its targets are known. `splits` is "best", as in
    Breiman's forest, or "random": one random threshold for each feature tried, which needs no sorting.
    """

    trees: int = 100
    min_leaf: int = 5
    row_share: float = 1.0
    features: str | float = "sqrt"
    depth: int | None = None
    splits: str = "random"
    seed: int = 0

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        held_out, grown = np.full(Y.shape, np.nan, np.float32), []
        scale = np.maximum(np.nanstd(Y, axis=0), 1e-6)  # so that each output has the same say in a split
        is_sampled = self.splits == "best" or self.row_share < 1
        for at, (train, own) in enumerate(folds):
            rows = train & ~np.isnan(Y).any(axis=1)
            forest = FORESTS[self.splits](
                self.trees, min_samples_leaf=self.min_leaf, max_features=self.features, max_depth=self.depth,
                n_jobs=-1, random_state=self.seed + at, bootstrap=is_sampled,
                max_samples=max(1, round(self.row_share * rows.sum())) if is_sampled else None,
            ).fit(np.asfortranarray(X[rows]), (Y[rows] / scale).squeeze())  # fmt: skip
            # One thread sums the trees in a fixed order, so that a seed gives the same digits.
            held_out[own] = forest.set_params(n_jobs=1).predict(X[own]).reshape(own.sum(), -1) * scale
            grown += [tree.tree_ for tree in forest.estimators_]
        self.arrays_ = as_arrays(
            [
                Tree(
                    each.children_left < 0, each.children_left, each.children_right, each.feature, each.threshold,
                    each.value[:, :, 0] * scale / len(grown), each.max_depth,
                )
                for each in grown
            ]
        )  # fmt: skip
        return held_out

    def _predict(self, X: np.ndarray) -> np.ndarray:
        return total(self.arrays_, X)
