"""Cross-validated ridge regression from one Gram matrix.

The paper's pseudo-inverse is the limit of no penalty. Basis functions are nearly collinear, so a small penalty
keeps the solve stable, and a Cholesky factor in double precision is then both safe and quick.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from atmos_dagster.learn.base import columns_by_known_rows, squared_error
from atmos_dagster.learn.folds import Folds

ROWS_PER_CHUNK = 4096


def _moments(X: np.ndarray, mean: np.ndarray, Y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The Gram matrix of the centred columns, a column of ones and the targets, over some rows."""
    width, numbers = X.shape[1], np.flatnonzero(rows)
    buffer = np.ones((min(ROWS_PER_CHUNK, len(numbers)), width + 1 + Y.shape[1]))
    total = np.zeros((buffer.shape[1],) * 2)
    for start in range(0, len(numbers), ROWS_PER_CHUNK):
        chunk = numbers[start : start + ROWS_PER_CHUNK]
        joined = buffer[: len(chunk)]
        np.subtract(X[chunk], mean, out=joined[:, :width])
        joined[:, width + 1 :] = np.nan_to_num(Y[chunk])
        total += joined.T @ joined
    return total


def cross_fit(
    X: np.ndarray, Y: np.ndarray, folds: Folds, penalties: Sequence[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The folds' mean weights and bias, and the held-out predictions, at each output's best penalty.

    Penalties are per row, relative to the columns' mean variance.
    """
    mean, size = X.mean(axis=0), X.shape[1] + 1
    weights = np.zeros((len(penalties), size, Y.shape[1]))
    held_out = np.full((len(penalties), *Y.shape), np.nan, np.float32)
    used = np.logical_or.reduce(folds.train)
    whole = _moments(X, mean, Y, used)
    variance = max(np.diag(whole)[: size - 1].mean() / whole[size - 1, size - 1], 1e-20)
    for train, own in folds:
        fold, solved = whole - _moments(X, mean, Y, used & ~train), np.empty_like(weights)
        for known, columns in columns_by_known_rows(Y):
            moments = fold - _moments(X, mean, Y, train & ~known)
            for at, penalty in enumerate(penalties):
                gram = moments[:size, :size].copy()
                gram[np.diag_indices(size - 1)] += penalty * gram[-1, -1] * variance
                factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
                solved[at][:, columns] = cho_solve(factor, moments[:size, size:][:, columns], check_finite=False)
        fitted = (X[own] - mean) @ np.hstack(list(solved[:, :-1].astype(np.float32)))
        held_out[:, own] = fitted.reshape(len(fitted), len(penalties), -1).swapaxes(0, 1) + solved[:, -1:]
        weights += solved / len(folds)
    best = squared_error(held_out, Y).argmin(axis=0)[None, None]
    chosen = np.take_along_axis(weights, best, axis=0)[0]
    return chosen[:-1], chosen[-1] - mean @ chosen[:-1], np.take_along_axis(held_out, best, axis=0)[0]
