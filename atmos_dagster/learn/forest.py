"""scikit-learn's random forest, kept as plain arrays so that nothing needs pickling."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from atmos_dagster.learn.base import Learner
from atmos_dagster.learn.folds import Folds

ROWS_PER_WALK = 2000


def _as_arrays(trees: list) -> dict[str, np.ndarray]:
    """All the nodes end to end. A leaf's children are itself."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
    children = [
        root + np.where(tree.children_left < 0, np.arange(tree.node_count), [tree.children_left, tree.children_right]).T
        for root, tree in zip(roots, trees, strict=True)
    ]
    return {
        "roots": roots,
        "children": np.concatenate(children).astype(np.int32),
        "feature": np.concatenate([np.maximum(tree.feature, 0) for tree in trees]).astype(np.int32),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "value": np.concatenate([tree.value[:, :, 0] for tree in trees]).astype(np.float32),
    }


@dataclass(eq=False, repr=False)
class Forest(Learner):
    """`trees` for each fold, with sqrt(p) features a split. On zeros and ones, squared error splits as Gini does.

    All outputs share the trees, so a row trains only if all of its targets are known.
    """

    trees: int = 100
    min_leaf: int = 5
    row_share: float = 1.0
    seed: int = 0

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        held_out, grown = np.full(Y.shape, np.nan, np.float32), []
        scale = np.maximum(np.nanstd(Y, axis=0), 1e-6)  # so that each output has the same say in a split
        for at, (train, own) in enumerate(folds):
            rows = train & ~np.isnan(Y).any(axis=1)
            forest = RandomForestRegressor(
                self.trees, min_samples_leaf=self.min_leaf, max_features="sqrt", n_jobs=-1,
                max_samples=max(1, round(self.row_share * rows.sum())), random_state=self.seed + at,
            ).fit(X[rows], (Y[rows] / scale).squeeze())  # fmt: skip
            # One thread sums the trees in a fixed order, so that a seed gives the same digits.
            held_out[own] = forest.set_params(n_jobs=1).predict(X[own]).reshape(own.sum(), -1) * scale
            grown += [tree.tree_ for tree in forest.estimators_]
        self.arrays_ = _as_arrays(grown)
        self.arrays_["value"] *= scale
        return held_out

    def _walk(self, X: np.ndarray) -> np.ndarray:
        roots, children, feature, threshold = (
            self.arrays_[name] for name in ("roots", "children", "feature", "threshold")
        )
        nodes, rows = np.repeat(roots, len(X)), np.tile(np.arange(len(X)), len(roots))
        moving = np.arange(len(nodes))
        while len(moving):
            here = nodes[moving]
            nodes[moving] = there = children[here, (X[rows[moving], feature[here]] > threshold[here]).astype(np.int8)]
            moving = moving[there > here]
        return self.arrays_["value"][nodes].reshape(len(roots), len(X), -1).mean(axis=0)

    def _predict(self, X: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [self._walk(X[start : start + ROWS_PER_WALK]) for start in range(0, len(X), ROWS_PER_WALK)]
        )
