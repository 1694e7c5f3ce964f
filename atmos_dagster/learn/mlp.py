"""A multilayer perceptron whose structure is chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from atmos_dagster.errors import InputError
from atmos_dagster.learn import inference
from atmos_dagster.learn.base import Learner, occurrence_columns
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.layers import mean_of_folds

if TYPE_CHECKING:
    from atmos_dagster.learn.descent import Trained


@dataclass(eq=False, repr=False)
class MLP(Learner):
    """Trains every one of `structures` (hidden layer sizes) on every fold, and keeps the best structure.

    `notes_["search"]` has each structure's losses and `notes_["curves"]` the winner's learning curves.
    `balanced` draws the first output's zeros and ones equally often, which inflates the scores of the rarer.
    With `quantiles`, `y` has a column for each, and the loss is the pinball loss. `momentum` is for "sgd".
    `jitter` is the spread of the noise that is added to each input in training.
    """

    structures: Sequence[Sequence[int]] = ((32,),)
    activation: str = "gelu"
    loss: str = "cross-entropy"
    start: str = "uniform"
    optimiser: str = "adam"
    balanced: bool = False
    learning_rate: float = 0.001
    weight_decay: float = 0.0
    dropout: float = 0.0
    batch_size: int = 128
    epochs: int = 60
    patience: int = 6
    momentum: float = 0.9
    quantiles: Sequence[float] = ()
    jitter: Sequence[float] = ()
    seed: int = 0

    def _row_chance(self, occurrence: np.ndarray) -> np.ndarray | None:
        if not (self.balanced and self.notes_["is_occurrence"][0]):
            return None
        chance = sum((occurrence == label) / max(1, (occurrence == label).sum()) for label in (0, 1))
        return chance / np.sum(chance)

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        from atmos_dagster.learn import descent, networks  # a forecast need not load JAX

        is_occurrence = occurrence_columns(Y)
        self.notes_["is_occurrence"] = is_occurrence.tolist()
        centre = np.where(is_occurrence, 0, np.nanmean(Y, axis=0))
        scale = np.where(is_occurrence, 1, np.maximum(np.nanstd(Y, axis=0), 1e-6))
        plan = networks.Plan(
            tuple(map(tuple, self.structures)), tuple(is_occurrence.tolist()), self.activation, self.loss,
            self.optimiser, self.learning_rate, self.weight_decay, self.dropout, self.momentum, tuple(self.quantiles),
        )  # fmt: skip
        trained = descent.train(
            plan, X, (Y - centre) / scale, folds, row_chance=self._row_chance(Y[:, 0]), start=self.start,
            jitter=self.jitter, batch_size=self.batch_size, epochs=self.epochs, patience=self.patience, seed=self.seed,
        )  # fmt: skip
        self.candidates_ = trained.held_out * scale + centre
        chosen = self._choose(trained)
        weights = {f"weights_{at}": each for at, each in enumerate(networks.select(plan, trained.weights, chosen))}
        self.arrays_ = {"centre": centre, "scale": scale} | weights
        return self.candidates_[chosen]

    def _choose(self, trained: "Trained") -> int:
        validation_loss = trained.validation_loss
        if not np.isfinite([trained.training_loss, validation_loss]).all():
            raise InputError(f"The MLP diverged at a learning rate of {self.learning_rate:g}. Lower `learning_rate`.")
        best_epoch = trained.best_epoch[None]
        losses = [
            np.take_along_axis(each, best_epoch, 0)[0].mean(axis=1) for each in (trained.training_loss, validation_loss)
        ]
        chosen = int(losses[1].argmin())
        self.notes_["structure"] = list(self.structures[chosen])
        self.notes_["search"] = [
            {"structure": list(structure), "training_loss": float(training), "validation_loss": float(validation)}
            for structure, training, validation in zip(self.structures, *losses, strict=True)
        ]
        self.notes_["curves"] = {
            "training_loss": trained.training_loss[:, chosen].mean(axis=1).tolist(),
            "validation_loss": validation_loss[:, chosen].mean(axis=1).tolist(),
        }
        return chosen

    def _predict(self, X: np.ndarray) -> np.ndarray:
        weights = [self.arrays_[f"weights_{at}"] for at in range(2 * len(self.notes_["structure"]) + 2)]
        outputs = inference.apply(mean_of_folds, (self.activation, tuple(self.notes_["is_occurrence"])), weights, X)
        return outputs * self.arrays_["scale"] + self.arrays_["centre"]

    def learning_chart(self) -> dict[str, Any]:
        epochs = list(range(1, len(self.notes_["curves"]["training_loss"]) + 1))
        return {"x_label": "Epoch", "y_label": "Loss", "x": epochs, "lines": self.notes_["curves"]}
