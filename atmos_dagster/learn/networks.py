"""Many small networks trained side by side in compiled JAX.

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

from atmos_dagster.learn.folds import Folds

ACTIVATIONS: dict[str, Any] = {"gelu": jax.nn.gelu, "relu": jax.nn.relu, "tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}
AVERAGED_EPOCHS = 2
SMALLEST_GAIN = 2e-4  # a fall in the loss by a smaller share does not renew a network's patience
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


def _spread(plan: Plan, values: jax.Array) -> Weights:
    """A value for each network (structure, fold), shaped to broadcast against its weights."""
    by_node = jnp.repeat(values.T, np.array([structure[0] for structure in plan.structures]), axis=1)
    later = [
        [(each[:, None, None],) * 2] * len(structure) for each, structure in zip(values, plan.structures, strict=True)
    ]
    return Weights(by_node[None], by_node[:, None], later)


def _squared_norms(plan: Plan, weights: Weights) -> jax.Array:
    first = _by_structure(plan, (weights.first**2).sum(0) + weights.first_bias[:, 0] ** 2)
    later = [sum((each**2).sum((1, 2)) for each in jax.tree.leaves(layers)) for layers in weights.later]
    return jnp.stack([nodes.sum(1) + rest for nodes, rest in zip(first, later, strict=True)])


def _forward(plan: Plan, weights: Weights, x: jax.Array, kept: jax.Array | None = None) -> jax.Array:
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


def _link(plan: Plan, outputs: jax.Array) -> jax.Array:
    return jnp.where(np.array(plan.is_occurrence)[None, None, None], jax.nn.sigmoid(outputs), outputs)


def _losses(plan: Plan, outputs: jax.Array, y: jax.Array, weight: jax.Array) -> jax.Array:
    """Each network's mean loss. `y` and `weight` broadcast to (fold, row, output)."""
    loss = (_link(plan, outputs) - y[None]) ** 2
    if plan.loss == "cross-entropy":
        entropy = optax.sigmoid_binary_cross_entropy(outputs, jnp.broadcast_to(y[None], outputs.shape))
        loss = jnp.where(np.array(plan.is_occurrence)[None, None, None], entropy, loss / 2)
    return (loss * weight[None]).sum((2, 3)) / jnp.maximum(weight.sum((1, 2)), 1e-6)[None]


class Rows(NamedTuple):
    x: Any  # (row, input)
    y: Any  # (row, output), zero where unknown
    weight: Any  # (row, output), zero where unknown
    in_training: Any  # (fold, row)


def _adam(plan: Plan) -> optax.GradientTransformation:
    decayed = Weights(True, False, [[(True, False)] * len(structure) for structure in plan.structures])
    return optax.adamw(plan.learning_rate, weight_decay=plan.weight_decay, mask=decayed)


class Progress(NamedTuple):
    weights: Weights
    average: Weights | None  # of the recent weights; it has less of the batches' noise, so it is what is kept
    optimiser: Any  # Adam's moments, or each network's step size

    @property
    def result(self) -> Weights:
        return self.weights if self.average is None else self.average


@partial(jax.jit, static_argnums=0)
def _begin(plan: Plan, weights: Weights) -> tuple[Progress, Weights]:
    """The starting state, and a copy of the weights to keep the best in."""
    if plan.optimiser == "adam":
        return Progress(weights, jax.tree.map(jnp.copy, weights), _adam(plan).init(weights)), jax.tree.map(
            jnp.copy, weights
        )
    sizes = jnp.full((len(plan.structures), len(weights.first_bias)), plan.learning_rate, jnp.float32)
    return Progress(weights, None, sizes), jax.tree.map(jnp.copy, weights)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _epoch(
    plan: Plan, progress: Progress, rows: Rows, batches: jax.Array, key: jax.Array
) -> tuple[Progress, jax.Array]:
    def step(progress: Progress, drawn: tuple[jax.Array, jax.Array]) -> tuple[Progress, jax.Array]:
        (weights, average, state), (batch, key) = progress, drawn
        x, y, weight = (rows.x[batch], rows.y[batch][None], rows.in_training[:, batch, None] * rows.weight[batch][None])
        kept = None
        if plan.dropout:  # the folds share their masks, which saves most of the random numbers
            chance = jax.random.uniform(key, (len(x), x.shape[1] + weights.first.shape[2]))
            kept_inputs, kept = jnp.split((chance >= plan.dropout) / (1 - plan.dropout), [x.shape[1]], axis=1)
            x = x * kept_inputs

        def total(weights: Weights) -> tuple[jax.Array, jax.Array]:
            losses = _losses(plan, _forward(plan, weights, x, kept), y, weight)
            return losses.sum(), losses

        gradient, losses = jax.grad(total, has_aux=True)(weights)
        if plan.optimiser == "adam":
            updates, state = _adam(plan).update(gradient, state, weights)
            weights = optax.apply_updates(weights, updates)
            average = optax.incremental_update(weights, average, min(1, 1 / (AVERAGED_EPOCHS * len(batches))))
            return Progress(weights, average, state), losses

        def descend(sizes: jax.Array) -> Weights:
            return jax.tree.map(lambda each, slope, size: each - size * slope, weights, gradient, _spread(plan, sizes))

        # Backtracking line search, one trial a batch: a step that fails Armijo's test is not taken, and is halved.
        enough = total(descend(state))[1] <= losses - 0.5 * state * _squared_norms(plan, gradient)
        return Progress(descend(state * enough), None, jnp.clip(state * jnp.where(enough, 1.05, 0.5), 1e-6, 10)), losses

    progress, losses = jax.lax.scan(step, progress, (batches, jax.random.split(key, len(batches))))
    return progress, losses.mean(0)


@partial(jax.jit, static_argnums=0)
def _validate(
    plan: Plan, weights: Weights, x: jax.Array, y: jax.Array, weight: jax.Array
) -> tuple[jax.Array, jax.Array]:
    outputs = _forward(plan, weights, x)
    return _losses(plan, outputs, y, weight), _link(plan, outputs)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _keep_improved(plan: Plan, best: Weights, weights: Weights, improved: jax.Array) -> Weights:
    return jax.tree.map(jnp.where, _spread(plan, improved), weights, best)


@partial(jax.jit, static_argnums=0)
def predict(plan: Plan, weights: Weights, x: jax.Array) -> jax.Array:
    """The mean over structures and folds."""
    return _link(plan, _forward(plan, weights, x)).mean((0, 1))


def select(plan: Plan, weights: Weights, chosen: int) -> Weights:
    """The networks of one structure."""
    first, bias = (np.asarray(_by_structure(plan, each)[chosen]) for each in (weights.first, weights.first_bias))
    return Weights(first, bias, jax.device_get([weights.later[chosen]]))


@dataclass(frozen=True)
class Trained:
    weights: Weights  # each network's, at its best epoch
    held_out: np.ndarray  # (structure, row, output), NaN for rows in no fold
    best_epoch: np.ndarray  # (structure, fold)
    training_loss: np.ndarray  # (epoch, structure, fold)
    validation_loss: np.ndarray


def train(
    plan: Plan, X: np.ndarray, Y: np.ndarray, folds: Folds, *, row_chance: np.ndarray | None, start: str,
    batch_size: int, epochs: int, patience: int, seed: int,
) -> Trained:  # fmt: skip
    """Train until no network has improved for `patience` epochs. Rows are drawn by `row_chance`, else shuffled."""
    random = np.random.default_rng(seed)
    known, targets = (~np.isnan(Y)).astype(np.float32), np.nan_to_num(Y)
    importance = known if row_chance is None else known * (row_chance * len(X)).astype(np.float32)[:, None]
    mean = np.average(targets, axis=0, weights=importance + 1e-12)
    rate = np.clip(mean, 1e-3, 1 - 1e-3)
    output_bias = np.where(plan.is_occurrence, np.log(rate / (1 - rate)), mean)
    progress, best = _begin(plan, initial_weights(plan, X.shape[1], len(folds), start, output_bias, random))
    networks = (len(plan.structures), len(folds))
    rows = jax.device_put(Rows(X, targets, known, folds.train.astype(np.float32)))

    # Each fold's held-out rows, padded to one length with rows of no weight.
    own = np.argsort(~folds.held_out, axis=1, kind="stable")[:, : folds.held_out.sum(axis=1).max()]
    is_own = np.take_along_axis(folds.held_out, own, axis=1)
    validation = jax.device_put((X[own], targets[own], importance[own] * is_own[..., None]))

    usable = np.flatnonzero(folds.train.any(axis=0))
    shape = (-(-len(usable) // batch_size), min(batch_size, len(usable)))
    best_loss, best_epoch = np.full(networks, np.inf), np.zeros(networks, int)
    last_gain, curves = best_epoch, []
    for epoch in range(epochs):
        if row_chance is None:
            batches = np.resize(random.permutation(usable), shape)
        else:
            batches = random.choice(usable, shape, p=row_chance[usable] / row_chance[usable].sum())
        progress, training_loss = _epoch(plan, progress, rows, batches, jax.random.key(random.integers(2**31)))
        loss = np.asarray(_validate(plan, progress.result, *validation)[0])
        curves.append((np.asarray(training_loss), loss))
        improved = (loss < best_loss) & (epoch - last_gain <= patience)
        last_gain = np.where(improved & (loss < best_loss * (1 - SMALLEST_GAIN)), epoch, last_gain)
        best = _keep_improved(plan, best, progress.result, improved)
        best_loss, best_epoch = np.where(improved, loss, best_loss), np.where(improved, epoch, best_epoch)
        if (epoch - last_gain >= patience).all():
            break

    held_out = np.full((len(plan.structures), *Y.shape), np.nan, np.float32)
    held_out[:, own[is_own]] = np.asarray(_validate(plan, best, *validation)[1])[:, is_own]
    return Trained(best, held_out, best_epoch, *np.array(curves).swapaxes(0, 1))
