"""Time both sides of a piece of work, and print them as a row."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Outcome(NamedTuple):
    seconds: float
    error: float


def timed(work: Callable[[], float], share: float = 1) -> Outcome:
    """`work` returns its error. It may do only a `share` of the whole, whose time is then scaled up."""
    started = time.perf_counter()
    error = work()
    return Outcome((time.perf_counter() - started) / share, error)


def report(work: str, ours: Outcome, peers: dict[str, Outcome], note: str = "") -> None:
    name = min(peers, key=lambda name: peers[name].seconds)
    times = ", ".join(f"{peer} {each.seconds:.3g} s" for peer, each in peers.items())
    print(
        f"| {work} (simulated) | {ours.seconds:.3g} s | {times} | {peers[name].seconds / ours.seconds:.1f}x |",
        f"error {ours.error:.4g} against {peers[name].error:.4g} | " * bool(ours.error) + note,
        flush=True,
    )


def rmse(predicted: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted.ravel() - truth) ** 2)))


def share_of_peak(multiplications: float, seconds: float) -> str:
    """Against NumPy's best rate on large float32 matrices."""
    square = np.ones((3000, 3000), np.float32)
    peak = len(square) ** 3 / min(timed(lambda: (square @ square)[0, 0]).seconds for _ in range(4))
    return f"{multiplications / seconds / peak:.0%} of the peak of {2 * peak / 1e9:.0f} GFLOPS"
