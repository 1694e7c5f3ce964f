"""The JAX networks beside scikit-learn and Keras."""

import time
from functools import partial

import keras
import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor

from atmos_dagster.cloud.training import network_for
from atmos_dagster.config import PAPER_STRUCTURES
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.mlp import MLP
from benchmarks import inputs
from benchmarks.contest import Outcome, report, rmse, share_of_peak, timed

SEARCH_EPOCHS, SEARCH_BATCH = 30, 256
CLOUD_EPOCHS, CLOUD_BATCH, CLOUD_WIDTH, RATE, MOMENTUM = 30, 250, 100, 0.01, 0.9
PAPER_EPOCHS, OWN_EPOCHS = 150, 40


def _keras_network(structure: tuple[int, ...], output: str, optimiser: keras.Optimizer, loss: str) -> keras.Model:
    keras.utils.set_random_seed(0)
    network = keras.Sequential([*(keras.layers.Dense(n, "tanh") for n in structure), keras.layers.Dense(1, output)])
    network.compile(optimiser, loss)
    return network


def structure_search(share: float) -> None:
    """The peers train every fourth structure on one fold. All keep each network's best epoch."""
    X, Y = inputs.rain_arrays(share)
    y, folds, sampled = Y[:, 0], Folds.in_blocks(np.arange(len(X)), 10, 20), PAPER_STRUCTURES[1::4]
    (train, y_train), (own, y_own) = ((X[rows], y[rows]) for rows in (folds.train[-1], folds.held_out[-1]))

    def ours() -> float:
        search = MLP(PAPER_STRUCTURES, "tanh", batch_size=SEARCH_BATCH, epochs=SEARCH_EPOCHS, patience=SEARCH_EPOCHS)
        return float(np.mean((search.fit(X, y, folds).candidates_[1::4, folds.held_out[-1], 0] - y_own) ** 2))

    def with_scikit_learn(structure: tuple[int, ...]) -> float:
        network, errors = MLPClassifier(structure, "tanh", batch_size=SEARCH_BATCH, random_state=0), []
        for _ in range(SEARCH_EPOCHS):
            network.partial_fit(train, y_train, classes=[0, 1])
            errors.append(np.mean((network.predict_proba(own)[:, 1] - y_own) ** 2))
        return float(min(errors))

    def with_keras(structure: tuple[int, ...]) -> float:
        network = _keras_network(structure, "sigmoid", keras.optimizers.Adam(), "binary_crossentropy")
        network.compile(network.optimizer, network.loss, metrics=["mse"])
        fit = network.fit(train, y_train, SEARCH_BATCH, SEARCH_EPOCHS, verbose=0, validation_data=(own, y_own))
        return min(fit.history["val_mse"])

    found, part = timed(ours), len(sampled) / len(PAPER_STRUCTURES) / len(folds)
    peers = {
        name: timed(lambda fit=fit: float(np.mean([fit(each) for each in sampled])), part)
        for name, fit in (("scikit-learn", with_scikit_learn), ("Keras", with_keras))
    }
    # A product forwards and one for the gradient, counting only the first layers and each fold's own rows.
    products = 2 * SEARCH_EPOCHS * folds.train.sum() * X.shape[1] * sum(each[0] for each in PAPER_STRUCTURES)
    report(f"21 structures x 10 folds, {len(X):,} rows", found, peers, share_of_peak(products, found.seconds))


class CloudTask:
    def __init__(self, share: float) -> None:
        (self.X, hpa), (self.X_own, self.own_hpa), (self.X_test, self.test_hpa) = inputs.cloud_arrays(share)
        self.centre, self.scale = hpa.mean(), hpa.std()
        self.y, self.both = (hpa - self.centre) / self.scale, np.concatenate([self.X, self.X_own])
        self.both_hpa, trains = np.concatenate([hpa, self.own_hpa]), np.arange(len(self.both))[None] < len(self.X)
        self.folds = Folds(trains, ~trains)

    def ours(self, network: MLP) -> float:
        return rmse(network.fit(self.both, self.both_hpa, self.folds).predict(self.X_test), self.test_hpa)

    def peer(self, name: str, epochs: int) -> tuple[Outcome, Outcome]:
        """The paper's network: all the epochs' time, and the time until the best one; each with its test RMSE."""
        if name == "Keras":
            network = _keras_network((CLOUD_WIDTH,), "linear", keras.optimizers.SGD(RATE / 2, MOMENTUM), "mse")
            epoch = partial(network.fit, self.X, self.y, CLOUD_BATCH, verbose=0)
            predict = partial(network.predict, batch_size=8192, verbose=0)
        else:
            network = MLPRegressor(
                hidden_layer_sizes=(CLOUD_WIDTH,), activation="tanh", solver="sgd", alpha=0, batch_size=CLOUD_BATCH,
                learning_rate_init=RATE, momentum=MOMENTUM, nesterovs_momentum=False,
                random_state=np.random.RandomState(0),
            )  # fmt: skip
            epoch, predict = partial(network.partial_fit, self.X, self.y), network.predict
        seconds, best_validation = 0.0, np.inf
        for _ in range(epochs):
            started = time.perf_counter()
            epoch()
            validation = rmse(predict(self.X_own) * self.scale + self.centre, self.own_hpa)
            seconds += time.perf_counter() - started
            if validation < best_validation:
                best_validation = validation
                best = Outcome(seconds, rmse(predict(self.X_test) * self.scale + self.centre, self.test_hpa))
        return Outcome(seconds, best.error), best


def cloud_epoch(share: float) -> None:
    task = CloudTask(share)
    network = MLP(
        [[CLOUD_WIDTH]], "tanh", optimiser="sgd", learning_rate=RATE, momentum=MOMENTUM, batch_size=CLOUD_BATCH,
        epochs=CLOUD_EPOCHS, patience=CLOUD_EPOCHS,
    )  # fmt: skip
    ours = timed(lambda: task.ours(network), CLOUD_EPOCHS)
    totals = {name: task.peer(name, CLOUD_EPOCHS)[0] for name in ("scikit-learn", "Keras")}
    peers = {name: Outcome(each.seconds / CLOUD_EPOCHS, each.error) for name, each in totals.items()}
    note = share_of_peak(2 * task.X.size * CLOUD_WIDTH, ours.seconds)
    report(f"One cloud MLP epoch, {len(task.X):,} rows", ours, peers, note)


def time_to_error(share: float) -> None:
    """The peer is charged only until its best epoch. Keras is left out, as its epochs are the slower."""
    task = CloudTask(share)
    network = network_for(len(task.X), 0, structures=[[64, 64]], epochs=OWN_EPOCHS)
    ours, peer = timed(lambda: task.ours(network)), task.peer("scikit-learn", PAPER_EPOCHS)[1]
    report(f"To the test error of the paper's cloud MLP, {len(task.X):,} rows", ours, {"scikit-learn": peer})
