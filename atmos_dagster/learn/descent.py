"""Train networks side by side in compiled JAX, an epoch at a time, with early stopping."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.layers import link
from atmos_dagster.learn.networks import (
    Plan,
    Weights,
    forward,
    initial_weights,
    spread,
    squared_norms,
    summed_losses,
)

AVERAGED_EPOCHS, MOST_AVERAGED_STEPS = 2, 1000
ROWS_WORTH_TWO_LANES = 1000
VALIDATION_ROWS = 4096  # at a time, which bounds the memory
SMALLEST_GAIN = 2e-4  # a fall in the loss by a smaller share does not renew a network's patience


class Rows(NamedTuple):
    x: Any  # (row, input)
    y: Any  # (row, output), zero where unknown
    weight: Any  # (row, output), zero where unknown
    in_training: Any  # (fold, row)
    jitter: Any  # (1, input), or None


def _optimiser(plan: Plan) -> optax.GradientTransformation:
    decayed = Weights(True, False, [[(True, False)] * (sizes.shape[1] - 1) for sizes in plan.stacks])
    if plan.optimiser == "sgd":
        decay = optax.add_decayed_weights(plan.weight_decay, decayed)
        return optax.chain(decay, optax.sgd(plan.learning_rate, plan.momentum))
    return optax.adamw(plan.learning_rate, weight_decay=plan.weight_decay, mask=decayed)


class Progress(NamedTuple):
    weights: Weights
    average: Weights | None  # of the recent weights; it has less of the batches' noise, so it is what is kept
    optimiser: Any  # optax's state, or each network's step size

    @property
    def result(self) -> Weights:
        return self.weights if self.average is None else self.average


@partial(jax.jit, static_argnums=0)
def _begin(plan: Plan, weights: Weights) -> tuple[Progress, Weights]:
    """The starting state, and a copy of the weights to keep the best in."""
    if plan.optimiser == "line-search":
        state = jnp.full((len(plan.structures), len(weights.first_bias)), plan.learning_rate, jnp.float32)
    else:
        state = _optimiser(plan).init(weights)
    average = jax.tree.map(jnp.copy, weights) if plan.optimiser == "adam" else None
    return Progress(weights, average, state), jax.tree.map(jnp.copy, weights)


def _lanes(plan: Plan, rows: Rows, batch: jax.Array, key: jax.Array, nodes: int) -> list[tuple[Any, ...]]:
    """A batch's inputs, dropout mask, targets and weights. A large one comes in halves, which keep two cores busy."""
    x, y, weight = rows.x[batch], rows.y[batch], rows.in_training[:, batch, None] * rows.weight[batch][None]
    weight, kept = weight / jnp.maximum(weight.sum((1, 2), keepdims=True), 1e-6), None
    if rows.jitter is not None:
        x += rows.jitter * jax.random.normal(jax.random.fold_in(key, 1), x.shape)
    if plan.dropout:  # the folds share their masks, which saves most of the random numbers
        chance = jax.random.uniform(key, (len(x), x.shape[1] + nodes))
        kept_inputs, kept = jnp.split((chance >= plan.dropout) / (1 - plan.dropout), [x.shape[1]], axis=1)
        x = x * kept_inputs
    half = len(x) // 2
    lanes = [slice(half), slice(half, None)] if len(x) >= ROWS_WORTH_TWO_LANES else [slice(None)]
    return [(x[own], None if kept is None else kept[own], y[None, own], weight[:, own]) for own in lanes]


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _epoch(
    plan: Plan, progress: Progress, rows: Rows, batches: jax.Array, key: jax.Array
) -> tuple[Progress, jax.Array]:
    def step(progress: Progress, drawn: tuple[jax.Array, jax.Array]) -> tuple[Progress, jax.Array]:
        (weights, average, state), (batch, key) = progress, drawn
        lanes = _lanes(plan, rows, batch, key, weights.first.shape[2])

        def total(weights: Weights) -> tuple[jax.Array, jax.Array]:
            losses: Any = sum(
                summed_losses(plan, forward(plan, weights, x, kept, rough=plan.optimiser == "adam"), y, weight)
                for x, kept, y, weight in lanes
            )
            return losses.sum(), losses

        gradient, losses = jax.grad(total, has_aux=True)(weights)
        if plan.optimiser != "line-search":
            updates, state = _optimiser(plan).update(gradient, state, weights)
            weights = optax.apply_updates(weights, updates)
            if average is not None:
                steps = min(AVERAGED_EPOCHS * len(batches), MOST_AVERAGED_STEPS)
                average = optax.incremental_update(weights, average, 1 / steps)
            return Progress(weights, average, state), losses

        def descend(sizes: jax.Array) -> Weights:
            return jax.tree.map(lambda each, slope, size: each - size * slope, weights, gradient, spread(plan, sizes))

        # Backtracking line search, one trial a batch: a step that fails Armijo's test is not taken, and is halved.
        enough = total(descend(state))[1] <= losses - 0.5 * state * squared_norms(plan, gradient)
        return Progress(descend(state * enough), None, jnp.clip(state * jnp.where(enough, 1.05, 0.5), 1e-6, 10)), losses

    progress, losses = jax.lax.scan(step, progress, (batches, jax.random.split(key, len(batches))))
    return progress, losses.mean(0)


@partial(jax.jit, static_argnums=0)
def _validate(plan: Plan, weights: Weights, chunks: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    """Each network's loss, and its outputs (structure, chunk, fold, row, output)."""

    def score(chunk: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        x, y, weight = chunk
        outputs = forward(plan, weights, x)
        return summed_losses(plan, outputs, y, weight), link(plan.is_occurrence, outputs)

    totals, outputs = jax.lax.map(score, chunks)
    return totals.sum(0) / jnp.maximum(chunks[2].sum((0, 2, 3)), 1e-6)[None], outputs.swapaxes(0, 1)


def _held_out_chunks(folds: Folds) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers (chunk, fold, row), and which of them are the fold's own and not padding."""
    longest = folds.held_out.sum(axis=1).max()
    count = -(-longest // VALIDATION_ROWS)
    rows = np.full((len(folds), count * -(-longest // count)), -1)
    for padded, own in zip(rows, folds.held_out, strict=True):
        padded[: own.sum()] = np.flatnonzero(own)
    rows = rows.reshape(len(folds), count, -1).swapaxes(0, 1)
    return rows, rows >= 0


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _keep_improved(plan: Plan, best: Weights, weights: Weights, improved: jax.Array) -> Weights:
    return jax.tree.map(jnp.where, spread(plan, improved), weights, best)


@dataclass(frozen=True)
class Trained:
    weights: Weights  # each network's, at its best epoch
    held_out: np.ndarray  # (structure, row, output), NaN for rows in no fold
    best_epoch: np.ndarray  # (structure, fold)
    training_loss: np.ndarray  # (epoch, structure, fold)
    validation_loss: np.ndarray


def train(
    plan: Plan, X: np.ndarray, Y: np.ndarray, folds: Folds, *, row_chance: np.ndarray | None, start: str,
    jitter: Sequence[float], batch_size: int, epochs: int, patience: int, seed: int,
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
    rows = jax.device_put(
        Rows(X, targets, known, folds.train.astype(np.float32), np.array([jitter], np.float32) if len(jitter) else None)
    )

    own, is_own = _held_out_chunks(folds)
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
        loss = np.asarray(_validate(plan, progress.result, validation)[0])
        curves.append((np.asarray(training_loss), loss))
        improved = (loss < best_loss) & (epoch - last_gain <= patience)
        last_gain = np.where(improved & (loss < best_loss * (1 - SMALLEST_GAIN)), epoch, last_gain)
        best = _keep_improved(plan, best, progress.result, improved)
        best_loss, best_epoch = np.where(improved, loss, best_loss), np.where(improved, epoch, best_epoch)
        if (epoch - last_gain >= patience).all():
            break

    held_out = np.full((len(plan.structures), *Y.shape), np.nan, np.float32)
    held_out[:, own[is_own]] = np.asarray(_validate(plan, best, validation)[1])[:, is_own]
    return Trained(best, held_out, best_epoch, *np.array(curves).swapaxes(0, 1))
