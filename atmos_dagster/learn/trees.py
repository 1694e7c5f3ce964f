"""Decision trees as plain arrays, so that nothing needs pickling and a damaged file cannot crash a prediction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from atmos_dagster.learn import inference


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


def _total(_: None, trees: dict[str, Any], x: Any) -> Any:
    row_starts, flat = np.arange(len(x), dtype=np.int32) * x.shape[1], x.ravel()

    def descend(_: int, nodes: Any) -> Any:
        return trees["children"][2 * nodes + (flat[row_starts + trees["feature"][nodes]] > trees["threshold"][nodes])]

    if isinstance(x, np.ndarray):  # all trees at once, as each step costs a call
        nodes = np.repeat(trees["roots"][:, None], len(x), axis=1)
        for level in range(trees["depths"].max()):
            nodes = descend(level, nodes)
        return trees["value"][nodes].sum(axis=0)
    from jax import lax

    def add(at: int, total: Any) -> Any:  # tree by tree, which stays in the cache
        leaves = lax.fori_loop(0, trees["depths"][at], descend, lax.full((len(x),), trees["roots"][at]))
        return total + trees["value"][leaves]

    return lax.fori_loop(0, len(trees["roots"]), add, np.zeros((len(x), trees["value"].shape[1]), np.float32))


def total(arrays: dict[str, np.ndarray], X: np.ndarray) -> np.ndarray:
    """The sum of all the trees' leaves for each row."""
    return inference.apply(_total, None, arrays, X)
