"""Many small networks side by side: their weights, outputs and losses.

There is a network for every structure and fold. All see the same batches, weighted by their fold's mask, and
their first layers, which do most of the arithmetic, are joined into one matrix product.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

ACTIVATIONS: dict[str, Any] = {"gelu": jax.nn.gelu, "relu": jax.nn.relu, "tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}
Layer = tuple[Any, Any]  # weights (fold, in, out) and biases (fold, 1, out)


@dataclass(frozen=True)
class Plan:
    """Everything that the compiled code depends on, besides the arrays' shapes."""

    structures: tuple[tuple[int, ...], ...]
    is_occurrence: tuple[bool, ...]
    activation: str
    loss: str
    optimiser: str
    learning_rate: float
    weight_decay: float
    dropout: float
    momentum: float = 0.9
    quantiles: tuple[float, ...] = ()  # if any, the level that each output predicts


class Weights(NamedTuple):
    first: Any  # (input, fold, the first layers' nodes end to end)
    first_bias: Any  # (fold, 1, nodes)
    later: list[list[Layer]]  # by structure


def initial_weights(
    plan: Plan, inputs: int, folds: int, start: str, output_bias: np.ndarray, random: np.random.Generator
) -> Weights:
    def draw(fan_in: int, *shape: int) -> np.ndarray:
        if start == "gaussian":  # variance 1/n keeps a node's input at unit variance
            return random.standard_normal(shape, np.float32) / np.float32(np.sqrt(fan_in))
        return (random.random(shape, np.float32) * 2 - 1) / np.float32(np.sqrt(fan_in))

    later = []
    for structure in plan.structures:
        sizes = [*structure, len(output_bias)]
        layers = [(draw(a, folds, a, b), np.zeros((folds, 1, b), np.float32)) for a, b in pairwise(sizes)]
        layers[-1][1][:] = output_bias
        later.append(layers)
    nodes = sum(structure[0] for structure in plan.structures)
    return Weights(draw(inputs, inputs, folds, nodes), np.zeros((folds, 1, nodes), np.float32), later)


def _by_structure(plan: Plan, joined: Any) -> list[Any]:
    return jnp.split(joined, np.cumsum([structure[0] for structure in plan.structures])[:-1], axis=-1)


def spread(plan: Plan, values: jax.Array) -> Weights:
    """A value for each network (structure, fold), shaped to broadcast against its weights."""
    by_node = jnp.repeat(values.T, np.array([structure[0] for structure in plan.structures]), axis=1)
    later = [
        [(each[:, None, None],) * 2] * len(structure) for each, structure in zip(values, plan.structures, strict=True)
    ]
    return Weights(by_node[None], by_node[:, None], later)


def squared_norms(plan: Plan, weights: Weights) -> jax.Array:
    first = _by_structure(plan, (weights.first**2).sum(0) + weights.first_bias[:, 0] ** 2)
    later = [sum((each**2).sum((1, 2)) for each in jax.tree.leaves(layers)) for layers in weights.later]
    return jnp.stack([nodes.sum(1) + rest for nodes, rest in zip(first, later, strict=True)])


def forward(plan: Plan, weights: Weights, x: jax.Array, kept: jax.Array | None = None) -> jax.Array:
    """Outputs (structure, fold, row, output) for shared rows (row, input) or each fold's own (fold, row, input)."""
    activate = ACTIVATIONS[plan.activation]
    if x.ndim == 2:
        joined = (x @ weights.first.reshape(x.shape[1], -1)).reshape(len(x), *weights.first.shape[1:]).swapaxes(0, 1)
    else:
        joined = jnp.einsum("fri,ifn->frn", x, weights.first)
    joined = activate(joined + weights.first_bias)
    outputs = []
    for hidden, layers in zip(
        _by_structure(plan, joined if kept is None else joined * kept[None]), weights.later, strict=True
    ):
        for matrix, bias in layers[:-1]:
            hidden = activate(hidden @ matrix + bias)
        outputs.append(hidden @ layers[-1][0] + layers[-1][1])
    return jnp.stack(outputs)


def link(plan: Plan, outputs: jax.Array) -> jax.Array:
    return jnp.where(np.array(plan.is_occurrence)[None, None, None], jax.nn.sigmoid(outputs), outputs)


def mean_losses(plan: Plan, outputs: jax.Array, y: jax.Array, weight: jax.Array) -> jax.Array:
    """Each network's mean loss. `y` and `weight` broadcast to (fold, row, output)."""
    loss = (link(plan, outputs) - y[None]) ** 2
    if plan.quantiles:
        level, short = np.array(plan.quantiles, np.float32)[None, None, None], y[None] - outputs
        loss = jnp.maximum(level * short, (level - 1) * short)
    elif plan.loss == "cross-entropy":
        entropy = optax.sigmoid_binary_cross_entropy(outputs, jnp.broadcast_to(y[None], outputs.shape))
        loss = jnp.where(np.array(plan.is_occurrence)[None, None, None], entropy, loss / 2)
    return (loss * weight[None]).sum((2, 3)) / jnp.maximum(weight.sum((1, 2)), 1e-6)[None]


@partial(jax.jit, static_argnums=0)
def predict(plan: Plan, weights: Weights, x: jax.Array) -> jax.Array:
    """The mean over structures and folds."""
    return link(plan, forward(plan, weights, x)).mean((0, 1))


def select(plan: Plan, weights: Weights, chosen: int) -> Weights:
    """The networks of one structure."""
    first, bias = (np.asarray(_by_structure(plan, each)[chosen]) for each in (weights.first, weights.first_bias))
    return Weights(first, bias, jax.device_get([weights.later[chosen]]))
