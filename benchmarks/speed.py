"""Time the paper's two searches beside their peers, on a simulated atmosphere. Compile time is included.

Usage: python benchmarks/speed.py [TRAINING_YEARS]. The paper trains on 20 years: 29,220 rows of 2,470 columns.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import xlogy
from sklearn.neural_network import MLPClassifier

from atmos_dagster.config import PAPER_STRUCTURES, Region
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.mlp import MLP
from atmos_dagster.learn.rbf import RBF, choose_centres
from atmos_dagster.simulate.atmosphere import Atmosphere
from atmos_dagster.sources import psl

HANOVER = Region(latitude=43.7, longitude=-72.29)
EPOCHS, BATCH_SIZE, SIZES = 10, 256, (100, 500, 1000)


def simulate(years: int) -> tuple[np.ndarray, np.ndarray]:
    """Standardised fields, and whether each of the next four windows is wet."""
    times = pd.date_range("2003-01-01", periods=1461 * years + 3, freq="6h")
    box = Atmosphere(times[:-3], *psl.box_around(HANOVER, psl.PREDICTOR_FILES[0]))
    layers = [(name, level) for name in ("uwnd", "vwnd", "rhum", "shum", "hgt") for level in psl.LEVELS_HPA]
    layers += [(name, 995) for name in ("uwnd", "vwnd", "rhum", "slp")]
    X = np.concatenate([box.field(*layer).reshape(len(box.times), -1) for layer in layers], axis=1)
    wet = Atmosphere(times, *psl.box_around(HANOVER, psl.RAIN_FILE)).field("prate").ravel() * 21_600 >= 2.5
    return ((X - X.mean(0)) / X.std(0)).astype(np.float32), np.lib.stride_tricks.sliding_window_view(wet, 4) * 1.0


def timed(work: Callable[[], float]) -> tuple[float, float]:
    started = time.perf_counter()
    error = work()
    return time.perf_counter() - started, error


def our_structures(X: np.ndarray, y: np.ndarray, folds: Folds) -> float:
    search = MLP(PAPER_STRUCTURES, "tanh", batch_size=BATCH_SIZE, epochs=EPOCHS, patience=EPOCHS).fit(X, y, folds)
    last = folds.held_out[-1]
    return float(np.mean((search.candidates_[:, last, 0] - y[last]) ** 2))


def peer_structures(X: np.ndarray, y: np.ndarray, folds: Folds) -> float:
    """One fold of the ten, with the same optimiser, and keeping the best epoch too."""
    train, own = X[folds.train[-1]], X[folds.held_out[-1]]
    errors = []
    for structure in PAPER_STRUCTURES:
        network, by_epoch = MLPClassifier(structure, "tanh", batch_size=BATCH_SIZE, random_state=0), []
        for _ in range(EPOCHS):
            network.partial_fit(train, y[folds.train[-1]], classes=[0, 1])
            by_epoch.append(np.mean((network.predict_proba(own)[:, 1] - y[folds.held_out[-1]]) ** 2))
        errors.append(min(by_epoch))
    return float(np.mean(errors))


def our_rbf_table(X: np.ndarray, Y: np.ndarray, folds: Folds) -> float:
    table = RBF(("gaussian", "thin-plate"), centres=("samples",), sizes=SIZES).fit(X, Y, folds)
    return float(np.nanmean((table.candidates_ - Y) ** 2))


def peer_rbf_table(X: np.ndarray, Y: np.ndarray, folds: Folds) -> float:
    train, own, errors = folds.train[0], folds.held_out[0], []
    for size in SIZES:
        for basis in ("gaussian", "thin-plate"):
            centres = choose_centres(X, "samples", size, 0)
            squared = np.maximum((X**2).sum(1)[:, None] - 2 * X @ centres.T + (centres**2).sum(1), 0).astype(float)
            width = 2 * np.sqrt(squared).mean()
            hidden = np.exp(-squared / (2 * width**2)) if basis == "gaussian" else xlogy(squared, squared) / 2
            hidden = np.column_stack([hidden, np.ones(len(X))])
            errors.append(np.mean((hidden[own] @ (np.linalg.pinv(hidden[train]) @ Y[train]) - Y[own]) ** 2))
    return float(np.mean(errors))


def compare(work: str, ours: Callable[[], float], peer: Callable[[], float], peer_share: float = 1) -> None:
    (our_seconds, our_error), (peer_seconds, peer_error) = timed(ours), timed(peer)
    peer_seconds /= peer_share
    print(
        f"| {work} | {our_seconds:.1f} s | {peer_seconds:.1f} s | {peer_seconds / our_seconds:.1f}x | "
        f"{our_error:.4f} | {peer_error:.4f} |",
        flush=True,
    )


def main(years: int) -> None:
    X, Y = simulate(years)
    folds, split = Folds.in_blocks(np.arange(len(X)), 10, 20), Folds.last_fifth(len(X))
    print(f"Simulated data, {len(X):,} x {X.shape[1]:,}\n| Work | atmos | Peer | Ratio | Our error | Peer's error |")
    compare(
        "21 structures x 10 folds",
        lambda: our_structures(X, Y[:, 0], folds),
        lambda: peer_structures(X, Y[:, 0], folds),
        1 / 10,
    )
    compare("RBF table", lambda: our_rbf_table(X, Y, split), lambda: peer_rbf_table(X, Y, split))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
