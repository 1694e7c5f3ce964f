"""The RBF table beside NumPy's pseudo-inverse."""

import jax  # noqa: F401  (the learner loads it late, and no row counts imports)
import numpy as np
from scipy.special import xlogy

from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.rbf import RBF, choose_centres
from benchmarks import inputs
from benchmarks.contest import report, timed

BASES, SIZES = ("gaussian", "thin-plate"), (100, 500, 1000)


def rbf_table(share: float) -> None:
    X, Y = inputs.rain_arrays(share)
    folds = Folds.last_fifth(len(X))
    (train,), (own,) = folds.train, folds.held_out

    def ours() -> float:
        return float(np.nanmean((RBF(BASES, centres=("samples",), sizes=SIZES).fit(X, Y, folds).candidates_ - Y) ** 2))

    def with_pinv(basis: str, size: int) -> float:
        centres = choose_centres(X, "samples", size, 0)
        squared = np.maximum((X**2).sum(1)[:, None] - 2 * X @ centres.T + (centres**2).sum(1), 0).astype(float)
        width = 2 * np.sqrt(squared).mean()
        hidden = np.exp(-squared / (2 * width**2)) if basis == "gaussian" else xlogy(squared, squared) / 2
        hidden = np.column_stack([hidden, np.ones(len(X))])
        return float(np.mean((hidden[own] @ (np.linalg.pinv(hidden[train]) @ Y[train]) - Y[own]) ** 2))

    found, peer = timed(ours), timed(lambda: float(np.mean([with_pinv(b, n) for b in BASES for n in SIZES])))
    report(f"RBF table, {len(X):,} rows", found, {"NumPy": peer})
