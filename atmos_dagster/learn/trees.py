"""Decision trees as plain arrays, so that nothing needs pickling and a damaged file cannot crash a prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from atmos_dagster.learn.base import in_chunks


class Tree(NamedTuple):
    is_leaf: np.ndarray
    left: np.ndarray  # taken if the feature is at most the threshold
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray  # (node, output)
    depth: int


def as_arrays(trees: Sequence[Tree]) -> dict[str, np.ndarray]:
    """All the nodes end to end. A leaf's children are itself."""
    roots = np.cumsum([0, *(len(tree.left) for tree in trees)])[:-1]
    children = [
        root + np.where(tree.is_leaf, np.arange(len(tree.left)), [tree.left, tree.right]).T
        for root, tree in zip(roots, trees, strict=True)
    ]
    exact = np.concatenate([tree.threshold for tree in trees])
    threshold = exact.astype(np.float32)
    return {
        "roots": roots.astype(np.int32),
        "depths": np.array([tree.depth for tree in trees], np.int32),
        "children": np.concatenate(children).astype(np.int32).ravel(),
        "feature": np.concatenate([np.maximum(tree.feature, 0) for tree in trees]).astype(np.int32),
        # Rounded down, so that single-precision inputs take the branches that they took in training.
        "threshold": np.where(threshold > exact, np.nextafter(threshold, np.float32("-inf")), threshold),
        "value": np.concatenate([tree.value for tree in trees]).astype(np.float32),
    }


@jax.jit
def _total(trees: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    row_starts, flat = jnp.arange(len(x)) * x.shape[1], x.ravel()

    def descend(_: int, nodes: jax.Array) -> jax.Array:
        return trees["children"][2 * nodes + (flat[row_starts + trees["feature"][nodes]] > trees["threshold"][nodes])]

    def add(at: int, total: jax.Array) -> jax.Array:
        return (
            total
            + trees["value"][jax.lax.fori_loop(0, trees["depths"][at], descend, jnp.full(len(x), trees["roots"][at]))]
        )

    return jax.lax.fori_loop(0, len(trees["roots"]), add, jnp.zeros((len(x), trees["value"].shape[1])))


def total(arrays: dict[str, np.ndarray], X: np.ndarray) -> np.ndarray:
    """The sum of all the trees' leaves for each row."""
    trees = jax.device_put(arrays)
    return in_chunks(lambda chunk: _total(trees, chunk), X)
