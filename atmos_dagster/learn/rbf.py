"""A radial basis function network, solved in closed form."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from atmos_dagster.learn import inference, ridge
from atmos_dagster.learn.base import Learner, squared_error
from atmos_dagster.learn.folds import Folds

K_MEANS_ROUNDS = 8
PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)


def _squared_distances(_: None, centres: Any, x: Any) -> Any:
    # Einstein's sum takes the squares without a copy of the rows.
    library = x.__array_namespace__()
    squared = library.einsum("ri,ri->r", x, x)[:, None] - 2 * (x @ centres.T) + (centres**2).sum(1)[None]
    return library.maximum(squared, 0)


def squared_distances(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return inference.apply(_squared_distances, None, centres, X)


def _k_means(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    for _ in range(K_MEANS_ROUNDS):
        nearest = squared_distances(X, centres).argmin(1)
        members = csr_array((np.ones(len(X), np.float32), (nearest, np.arange(len(X)))), (len(centres), len(X)))
        counts = members.sum(axis=1)[:, None]
        centres = np.where(counts > 0, members @ X / np.maximum(counts, 1), centres)
    return centres


def choose_centres(X: np.ndarray, rule: str, count: int, seed: int) -> np.ndarray:
    """Random rows (`samples`), each feature's value from a random row of its own (`values`), or `k-means`."""
    random = np.random.default_rng(seed)
    if rule == "values":
        return np.take_along_axis(X, random.integers(len(X), size=(count, X.shape[1])), axis=0)
    shuffled = random.permutation(len(X))
    if rule == "samples":
        return X[shuffled[:count]]
    return _k_means(X[shuffled[: 20 * count]], X[shuffled[:count]])


def widths(squared: np.ndarray, rule: str) -> np.ndarray:
    """Twice the mean distance of all samples from all centres, or each centre's largest over sqrt(2 centres)."""
    count = squared.shape[1]
    if rule == "mean":
        return np.full(count, 2 * np.sqrt(squared).mean(dtype=float), np.float32)
    return np.sqrt(squared.max(axis=0) / np.float32(2 * count))


def basis_values(basis: str, squared: np.ndarray, width: np.ndarray) -> np.ndarray:
    """In NumPy, as compiling for each size would take longer than the arithmetic."""
    scaled = squared / np.maximum(width**2, np.float32(1e-12))
    if basis == "gaussian":
        scaled *= -0.5
        return np.exp(scaled, out=scaled)
    logarithm = np.log(scaled + np.float32(1e-30))
    scaled *= 0.5
    return np.multiply(scaled, logarithm, out=scaled)  # r^2 log r; the width only keeps the numbers near one


@dataclass(eq=False, repr=False)
class RBF(Learner):
    """Tries every combination of the options, and keeps for each output the one that cross-validates best.

    `notes_["search"]` lists them with their errors, and `candidates_` holds their held-out predictions.
    """

    bases: Sequence[str] = ("gaussian",)
    widths: Sequence[str] = ("mean",)
    centres: Sequence[str] = ("k-means",)
    sizes: Sequence[int] = (100,)
    seed: int = 0

    def _layers(self, X: np.ndarray) -> Iterator[tuple[dict[str, Any], np.ndarray, np.ndarray, np.ndarray]]:
        """Each combination's description, centres, widths and hidden layer.

        Bases share their distances, and so do sizes if the centres are drawn at random.
        """
        shapes = [(basis, rule) for basis in self.bases for rule in (self.widths if basis == "gaussian" else ["mean"])]
        sizes = sorted({min(size, len(X) // 2) for size in self.sizes})

        @lru_cache(1)
        def drawn(rule: str, count: int) -> tuple[np.ndarray, np.ndarray]:
            centres = choose_centres(X, rule, count, self.seed)
            return centres, squared_distances(X, centres)

        for centre_rule, size in itertools.product(self.centres, sizes):
            centres, squared = drawn(centre_rule, size if centre_rule == "k-means" else sizes[-1])
            centres, squared = centres[:size], squared[:, :size]
            for basis, width_rule in shapes:
                width = widths(squared, width_rule)
                described = {"basis": basis, "width": width_rule, "centres": centre_rule, "size": size}
                yield described, centres, width, basis_values(basis, squared, width)

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        search, candidates, self.networks_ = [], [], []
        for described, centres, width, hidden in self._layers(X):
            weights, bias, held_out = ridge.cross_fit(hidden, Y, folds, PENALTIES)
            search.append(described | {"validation_mse": squared_error(held_out, Y).tolist()})
            candidates.append(held_out)
            self.networks_.append({"centres": centres, "width": width, "weights": weights, "bias": bias})
        chosen = np.argmin([each["validation_mse"] for each in search], axis=0)
        self.notes_ |= {"search": search, "chosen": chosen.tolist()}
        self.arrays_ = {f"{name}_{at}": array for at in set(chosen) for name, array in self.networks_[at].items()}
        self.candidates_ = np.array(candidates)
        return np.take_along_axis(self.candidates_, chosen[None, None], axis=0)[0]

    def _output(self, X: np.ndarray, at: int, network: dict[str, np.ndarray]) -> np.ndarray:
        squared = squared_distances(X, network["centres"])
        hidden = basis_values(self.notes_["search"][at]["basis"], squared, network["width"])
        return hidden @ network["weights"] + network["bias"]

    def predict_candidates(self, X: np.ndarray) -> np.ndarray:
        """Every combination's predictions; only the chosen ones survive saving."""
        return np.array([self._output(X, at, network) for at, network in enumerate(self.networks_)])

    def _predict(self, X: np.ndarray) -> np.ndarray:
        chosen = self.notes_["chosen"]
        parts = ("centres", "width", "weights", "bias")
        outputs = {
            at: self._output(X, at, {name: self.arrays_[f"{name}_{at}"] for name in parts}) for at in set(chosen)
        }
        return np.column_stack([outputs[at][:, column] for column, at in enumerate(chosen)])
