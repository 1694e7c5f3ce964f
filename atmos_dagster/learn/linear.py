"""Logistic regression for occurrences, and ridge regression for the other outputs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from atmos_dagster.learn import ridge
from atmos_dagster.learn.base import Learner, occurrence_columns
from atmos_dagster.learn.folds import Folds


@dataclass(eq=False, repr=False)
class Logistic(Learner):
    """`strengths` are scikit-learn's C, tried in order until the held-out error stops falling."""

    strengths: Sequence[float] = (3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 1.0)

    def _fit_occurrence(self, X: np.ndarray, y: np.ndarray, folds: Folds) -> tuple[np.ndarray, float, np.ndarray]:
        members = [LogisticRegression(warm_start=True, max_iter=60, tol=1e-3) for _ in folds]
        best_error = np.inf
        for strength in self.strengths:
            held_out = np.full(len(y), np.nan)
            for member, (train, own) in zip(members, folds, strict=True):
                rows = train & ~np.isnan(y)
                member.set_params(C=strength).fit(X[rows], y[rows])
                held_out[own] = member.predict_proba(X[own])[:, 1]
            error = np.nanmean((held_out - y) ** 2)
            if error >= best_error:
                break
            best_error = error
            best = (
                np.mean([each.coef_[0] for each in members], axis=0),
                float(np.mean([each.intercept_ for each in members])),
                held_out,
            )
        return best

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        weights, bias, held_out = ridge.cross_fit(X, Y, folds, (1e-3, 1e-2, 1e-1, 1, 10))
        is_occurrence = occurrence_columns(Y)
        columns = np.flatnonzero(is_occurrence)
        # The solver's small steps run far faster as a thread for each output than with threads inside BLAS.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "'C' was deprecated")  # its successor needs scikit-learn 1.10
            fits = Parallel(n_jobs=-1, prefer="threads")(
                delayed(self._fit_occurrence)(X, Y[:, at], folds) for at in columns
            )
        for column, fit in zip(columns, fits, strict=True):
            weights[:, column], bias[column], held_out[:, column] = fit
        self.arrays_ = {"weights": weights, "bias": bias, "is_occurrence": is_occurrence}
        return held_out

    def _predict(self, X: np.ndarray) -> np.ndarray:
        outputs = X @ self.arrays_["weights"] + self.arrays_["bias"]
        return np.where(self.arrays_["is_occurrence"], expit(outputs), outputs)
