"""Cross-validated ridge regression from one Gram matrix.

The paper's pseudo-inverse is the limit of no penalty. Basis functions are nearly collinear, so a small penalty
keeps the solve stable, and a Cholesky factor in double precision is then both safe and quick.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from atmos_dagster.learn.base import columns_by_known_rows, squared_error
from atmos_dagster.learn.folds import Folds


def _gram(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64)
    return rows.T @ rows


def cross_fit(
    X: np.ndarray, Y: np.ndarray, folds: Folds, penalties: Sequence[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The folds' mean weights and bias, and the held-out predictions, at each output's best penalty.

    Penalties are per row, relative to the columns' mean variance.
    """
    mean = X.mean(axis=0)
    design = np.column_stack([X - mean, np.ones(len(X), X.dtype)])
    variance = max(float(np.mean(np.square(design[:, :-1]), dtype=np.float64)), 1e-20)
    shrink = np.diag(np.append(np.full(X.shape[1], variance), 0))
    weights = np.zeros((len(penalties), design.shape[1], Y.shape[1]))
    held_out = np.full((len(penalties), *Y.shape), np.nan, np.float32)
    whole = _gram(design)
    for train, own in folds:
        fold = whole - _gram(design[~train])
        moments = design.T.astype(np.float64) @ np.where(train[:, None], np.nan_to_num(Y), 0)
        solved = np.empty_like(weights)
        for known, columns in columns_by_known_rows(Y):
            gram = fold - _gram(design[train & ~known])
            for at, penalty in enumerate(penalties):
                factor = cho_factor(gram + penalty * gram[-1, -1] * shrink, overwrite_a=True, check_finite=False)
                solved[at][:, columns] = cho_solve(factor, moments[:, columns], check_finite=False)
        held_out[:, own] = design[own] @ solved.astype(np.float32)
        weights += solved / len(folds)
    best = squared_error(held_out, Y).argmin(axis=0)[None, None]
    chosen = np.take_along_axis(weights, best, axis=0)[0]
    return chosen[:-1], chosen[-1] - mean @ chosen[:-1], np.take_along_axis(held_out, best, axis=0)[0]
