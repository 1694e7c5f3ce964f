"""The forest and the feature elimination beside stock scikit-learn."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.inspection import permutation_importance

from atmos_dagster.learn.elimination import eliminate
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.forest import Forest
from benchmarks import inputs
from benchmarks.contest import Outcome, report, rmse, timed

SUBSET_SIZES = (5, 10, 20, 40, 80, 160)


def _stock(trees: int) -> RandomForestRegressor:
    return RandomForestRegressor(trees, max_features=1 / 3, n_jobs=-1, random_state=0)


def _joined(*parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, Folds]:
    X, y = (np.concatenate(each) for each in zip(*parts, strict=True))
    trains = np.arange(len(X))[None] < len(parts[0][0])
    return X, y, Folds(trains, ~trains)


def forest(share: float) -> None:
    """Few trees stand for many. The note gives the RMSE of 300, since a forest's squared error is a + b / trees."""
    training, _, (X_test, test_hpa) = inputs.cloud_arrays(share)
    trees, (X, y, folds), stock = 6 if share == 1 else 30, _joined(training, (X_test, test_hpa)), {}

    def ours(seed: int = 0) -> np.ndarray:
        return Forest(trees, min_leaf=3, features=1 / 3, seed=seed).fit(X, y, folds).validation_[folds.held_out[0]]

    def peer() -> float:
        stock["fitted"] = _stock(trees).fit(*training)
        return rmse(stock["fitted"].predict(X_test), test_hpa)

    def of_300(members: list[np.ndarray], trees_each: int) -> float:
        variance = np.var(members, axis=0, ddof=1).mean() * trees_each
        return np.sqrt(
            rmse(np.mean(members, axis=0), test_hpa) ** 2 - variance / (len(members) * trees_each) + variance / 300
        )

    own: list[np.ndarray] = []
    found, theirs = timed(lambda: own.append(ours()) or rmse(own[0], test_hpa)), timed(peer)
    many = of_300([own[0], ours(seed=1)], trees), of_300([each.predict(X_test) for each in stock["fitted"]], 1)
    note = f"{trees} trees; with 300, {many[0]:.1f} against {many[1]:.1f}"
    report(f"Forest, {len(training[0]):,} rows", found, {"scikit-learn": theirs}, note)


def elimination(share: float) -> None:
    """One fold of the paper's 80,000 tuning rows. The error is that of boosted trees on each side's subset."""
    training, validation, (X_test, test_hpa) = inputs.cloud_arrays(share, rows=64_000)
    trees, (X, y, folds), kept = 4 if share == 1 else 20, _joined(training, validation), {}

    def ours() -> float:
        kept["ours"] = eliminate(X, y, folds, SUBSET_SIZES, trees).kept
        return 0

    def peer() -> float:
        columns, best = np.arange(X.shape[1]), np.inf
        for size in (*reversed(SUBSET_SIZES), 0):
            fitted, X_own = _stock(trees).fit(training[0][:, columns], training[1]), validation[0][:, columns]
            if (error := rmse(fitted.predict(X_own), validation[1])) < best:
                best, kept["peer"] = error, columns
            if size:
                found = permutation_importance(
                    fitted.set_params(n_jobs=1), X_own, validation[1], n_repeats=1, n_jobs=-1
                )
                columns = columns[np.argsort(-found.importances_mean)[:size]]
        return 0

    def judged(outcome: Outcome, columns: np.ndarray) -> Outcome:
        judge = HistGradientBoostingRegressor(max_iter=300, random_state=0).fit(training[0][:, columns], training[1])
        return Outcome(outcome.seconds, rmse(judge.predict(X_test[:, columns]), test_hpa))

    found, theirs = judged(timed(ours), kept["ours"]), judged(timed(peer), kept["peer"])
    note = f"{trees} trees; {len(kept['ours'])} features against {len(kept['peer'])}"
    report(f"Feature elimination, {len(X):,} rows", found, {"scikit-learn": theirs}, note)
