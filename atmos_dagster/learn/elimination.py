"""Recursive feature elimination with random forests and outer resampling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.forest import FORESTS

ROWS_FOR_RANDOM_SPLITS = 20_000  # for each tree; more rows hardly change the ranking
ROWS_TO_SHUFFLE = 2000  # for each tree; the trees' samples differ, so their mean is still precise


def _forest(X: np.ndarray, y: np.ndarray, trees: int, splits: str, seed: int) -> RandomForestRegressor:
    # With random thresholds, a third of a handful of features would leave a split nothing to choose from.
    fewest, rows = (1, len(X)) if splits == "best" else (min(5, X.shape[1]), min(len(X), ROWS_FOR_RANDOM_SPLITS))
    forest = FORESTS[splits](
        trees, max_features=max(fewest, X.shape[1] // 3), min_samples_leaf=5, bootstrap=True, max_samples=rows,
        n_jobs=-1, random_state=seed,
    )  # fmt: skip
    return forest.fit(np.asfortranarray(X), y).set_params(n_jobs=1)


def _tree_importance(tree: DecisionTreeRegressor, in_bag: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    random = np.random.default_rng(tree.random_state)
    out_of_bag = random.permutation(np.flatnonzero(np.bincount(in_bag, minlength=len(X)) == 0))[:ROWS_TO_SHUFFLE]
    rows, truth, rises = np.ascontiguousarray(X[out_of_bag]), y[out_of_bag], np.zeros(X.shape[1])
    shuffled = random.permutation(len(rows))
    usual = np.mean((tree.predict(rows, check_input=False) - truth) ** 2)
    for feature in np.unique(tree.tree_.feature[tree.tree_.feature >= 0]):
        kept = rows[:, feature].copy()
        rows[:, feature] = kept[shuffled]
        rises[feature] = np.mean((tree.predict(rows, check_input=False) - truth) ** 2) - usual
        rows[:, feature] = kept
    return rises


def out_of_bag_importance(forest: RandomForestRegressor, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The mean rise in a tree's squared error on the rows that it never drew, when one feature is shuffled."""
    pairs = zip(forest.estimators_, forest.estimators_samples_, strict=True)
    return np.mean(
        Parallel(n_jobs=-1, prefer="threads")(delayed(_tree_importance)(*pair, X, y) for pair in pairs), axis=0
    )


@dataclass(frozen=True)
class Elimination:
    sizes: list[int]
    rmse: np.ndarray  # for each size, the mean over the folds
    importance: np.ndarray  # for each feature, the mean over the folds

    @property
    def kept(self) -> np.ndarray:
        """The most important features, as many as gave the lowest error."""
        return np.argsort(-self.importance, kind="stable")[: self.sizes[int(self.rmse.argmin())]]


def eliminate(
    X: np.ndarray, y: np.ndarray, folds: Folds, sizes: Sequence[int], trees: int, seed: int = 0, splits: str = "random"
) -> Elimination:
    """In each fold, rank the features once on its training rows, and score each subset on its held-out rows."""
    X = np.asarray(X, np.float32)
    tried = sorted({*(size for size in sizes if size < X.shape[1]), X.shape[1]})
    errors, importances = [], []
    for train, own in folds:
        whole = _forest(X[train], y[train], trees, splits, seed)
        importances.append(out_of_bag_importance(whole, X[train], y[train]))
        ranking, predictions = np.argsort(-importances[-1], kind="stable"), [whole.predict(X[own])]
        del whole
        for best in (ranking[:size] for size in reversed(tried[:-1])):
            predictions.insert(
                0, _forest(X[np.ix_(train, best)], y[train], trees, splits, seed).predict(X[np.ix_(own, best)])
            )
        errors.append(np.sqrt(np.mean((np.array(predictions) - y[own]) ** 2, axis=1)))
    return Elimination(tried, np.mean(errors, axis=0), np.mean(importances, axis=0))
