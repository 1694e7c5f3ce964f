"""Many small networks side by side: their weights, outputs and losses.

There is a network for every structure and fold. All see the same batches, weighted by their fold's mask, and
their first layers, which do most of the arithmetic, are joined into one matrix product. Neighbouring structures of
one depth are padded to one shape and stacked, which leaves far less to compile.
"""

from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from atmos_dagster.learn.layers import ACTIVATIONS, link

WEIGHTS_WORTH_HALF_PRECISION = 2_000_000
Layer = tuple[Any, Any]  # weights (structure, fold, in, out) and biases (structure, fold, 1, out)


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

    @property
    def stacks(self) -> list[np.ndarray]:
        """The sizes (structure, layer) of each run of equally deep structures, the output layer included."""
        runs = groupby(self.structures, len)
        return [np.array([[*each, len(self.is_occurrence)] for each in run]) for _, run in runs]

    def by_stack(self, by_structure: Any) -> list[Any]:
        edges = np.cumsum([0, *map(len, self.stacks)])
        return [by_structure[start:end] for start, end in pairwise(edges)]

    def by_structure(self, joined: Any) -> list[Any]:
        """Split, not sliced: the gradient of a slice is as large as the whole."""
        return jnp.split(joined, np.cumsum([structure[0] for structure in self.structures[:-1]], dtype=int), axis=-1)


class Weights(NamedTuple):
    first: Any  # (input, fold, the first layers' nodes end to end)
    first_bias: Any  # (fold, 1, nodes)
    later: list[list[Layer]]  # by stack


def initial_weights(
    plan: Plan, inputs: int, folds: int, start: str, output_bias: np.ndarray, random: np.random.Generator
) -> Weights:
    def draw(fan_in: int, *shape: int) -> np.ndarray:
        if start == "gaussian":  # variance 1/n keeps a node's input at unit variance
            return random.standard_normal(shape, np.float32) / np.float32(np.sqrt(fan_in))
        return (random.random(shape, np.float32) * 2 - 1) / np.float32(np.sqrt(fan_in))

    later = []
    for sizes in plan.stacks:
        layers = []
        for ins, outs in pairwise(sizes.T):
            matrix = np.zeros((len(sizes), folds, ins.max(), outs.max()), np.float32)
            for own, fan_in, fan_out in zip(matrix, ins, outs, strict=True):
                own[:, :fan_in, :fan_out] = draw(fan_in, folds, fan_in, fan_out)
            layers.append((matrix, np.zeros_like(matrix[:, :, :1])))
        layers[-1][1][:] = output_bias
        later.append(layers)
    nodes = sum(structure[0] for structure in plan.structures)
    return Weights(draw(inputs, inputs, folds, nodes), np.zeros((folds, 1, nodes), np.float32), later)


def spread(plan: Plan, values: jax.Array) -> Weights:
    """A value for each network (structure, fold), shaped to broadcast against its weights."""
    by_node = values.T[:, np.repeat(np.arange(len(values)), [structure[0] for structure in plan.structures])]
    stacks = zip(plan.by_stack(values[..., None, None]), plan.stacks, strict=True)
    return Weights(by_node[None], by_node[:, None], [[(each, each)] * (sizes.shape[1] - 1) for each, sizes in stacks])


def squared_norms(plan: Plan, weights: Weights) -> jax.Array:
    first = plan.by_structure((weights.first**2).sum(0) + weights.first_bias[:, 0] ** 2)
    later = [sum((each**2).sum((2, 3)) for each in jax.tree.leaves(layers)) for layers in weights.later]
    return jnp.stack([nodes.sum(1) for nodes in first]) + jnp.concatenate(later)


def _bfloat16(values: jax.Array) -> jax.Array:
    """The upper 16 bits, rounded. On a CPU, `astype` takes nearly as long as the product saves."""
    bits = jax.lax.bitcast_convert_type(values, jnp.uint32) + 0x8000
    return jax.lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16)


@jax.custom_vjp
def _rough_product(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """With factors rounded to bfloat16: nearly twice as fast on recent hardware, and far finer than a batch's noise."""
    # The barrier keeps a transpose out of the product, where it would rule out the fast kernel.
    factors = jax.lax.optimization_barrier((_bfloat16(x), _bfloat16(matrix)))
    return jnp.matmul(*factors, preferred_element_type=jnp.float32)


_rough_product.defvjp(
    lambda x, matrix: (_rough_product(x, matrix), x), lambda x, slope: (None, _rough_product(x.T, slope))
)


def forward(
    plan: Plan, weights: Weights, x: jax.Array, kept: jax.Array | None = None, rough: bool = False
) -> jax.Array:
    """Outputs (structure, fold, row, output) for shared rows (row, input) or each fold's own (fold, row, input)."""
    activate = ACTIVATIONS[plan.activation]
    if x.ndim == 2:
        product = _rough_product if rough and weights.first.size >= WEIGHTS_WORTH_HALF_PRECISION else jnp.matmul
        joined = product(x, weights.first.reshape(x.shape[1], -1))
        joined = joined.reshape(len(x), *weights.first.shape[1:]).swapaxes(0, 1)
    else:
        joined = x @ weights.first.swapaxes(0, 1)
    joined = activate(joined + weights.first_bias)
    firsts, outputs = plan.by_stack(plan.by_structure(joined if kept is None else joined * kept[None])), []
    for parts, sizes, layers in zip(firsts, plan.stacks, weights.later, strict=True):
        hidden = jnp.stack([jnp.pad(each, ((0, 0), (0, 0), (0, sizes[:, 0].max() - each.shape[2]))) for each in parts])
        for (matrix, bias), nodes in zip(layers[:-1], sizes.T[1:], strict=False):
            hidden = activate(hidden @ matrix + bias) * (np.arange(nodes.max()) < nodes[:, None])[:, None, None]
        outputs.append(hidden @ layers[-1][0] + layers[-1][1])
    return jnp.concatenate(outputs)


def summed_losses(plan: Plan, outputs: jax.Array, y: jax.Array, weight: jax.Array) -> jax.Array:
    """Each network's weighted sum of losses. `y` and `weight` broadcast to (fold, row, output)."""
    loss = (link(plan.is_occurrence, outputs) - y[None]) ** 2
    if plan.quantiles:
        level, short = np.array(plan.quantiles, np.float32)[None, None, None], y[None] - outputs
        loss = jnp.maximum(level * short, (level - 1) * short)
    elif plan.loss == "cross-entropy":
        entropy = optax.sigmoid_binary_cross_entropy(outputs, jnp.broadcast_to(y[None], outputs.shape))
        loss = jnp.where(np.array(plan.is_occurrence)[None, None, None], entropy, loss / 2)
    return (loss * weight[None]).sum((2, 3))


def select(plan: Plan, weights: Weights, chosen: int) -> list[np.ndarray]:
    """The matrices and biases of one structure's networks, without their padding."""
    first, bias, later = jax.device_get(weights)
    layers, at = [(layers, at) for layers in later for at in range(len(layers[0][0]))][chosen]
    sizes = pairwise([*plan.structures[chosen], len(plan.is_occurrence)])
    own = [
        (matrix[at : at + 1, :, :ins, :outs], offset[at : at + 1, :, :, :outs])
        for (matrix, offset), (ins, outs) in zip(layers, sizes, strict=True)
    ]
    widths = [structure[0] for structure in plan.structures]
    nodes = slice(sum(widths[:chosen]), sum(widths[: chosen + 1]))
    return [first[..., nodes], bias[..., nodes], *jax.tree.leaves(own)]
