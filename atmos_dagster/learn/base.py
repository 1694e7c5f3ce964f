"""What every learner shares: cross-fitting, missing targets, and storage as plain arrays."""

from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from sklearn.base import BaseEstimator

from atmos_dagster.errors import DamagedError, InputError
from atmos_dagster.files import atomic, content_hash, read_json, write_json
from atmos_dagster.learn.folds import Folds

FORMAT_VERSION = 1


class Stored(BaseEstimator):
    """An estimator whose fitted state is `arrays_`, saved as safetensors, and `notes_`, saved as JSON."""

    arrays_: dict[str, np.ndarray]
    notes_: dict[str, Any]
    libraries: ClassVar[tuple[str, ...]] = ("atmos-dagster", "numpy", "scikit-learn", "jax")

    def save(self, stem: Path) -> list[Path]:
        arrays, description = stem.with_suffix(".safetensors"), stem.with_suffix(".json")
        with atomic(arrays) as temporary:
            save_file({name: np.ascontiguousarray(each) for name, each in self.arrays_.items()}, temporary)
        libraries = {name: version(name) for name in self.libraries}
        saved = {
            "format_version": FORMAT_VERSION,
            "kind": type(self).__name__,
            "arrays_hash": content_hash(arrays),
            "libraries": libraries,
            "settings": self.get_params(),
            "notes": self.notes_,
        }
        return [arrays, write_json(description, saved)]

    @classmethod
    def load(cls, stem: Path) -> Self:
        arrays, description = stem.with_suffix(".safetensors"), stem.with_suffix(".json")
        for path in (each for each in (description, arrays) if not each.exists()):
            raise InputError(f"{path} does not exist. Train the model with `atmos run`.")
        saved = read_json(description)
        if not isinstance(saved, dict) or not {"format_version", "settings", "notes"} <= set(saved):
            raise DamagedError(description)
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError(f"{description} was written by a newer atmos-dagster. Upgrade to read it.")
        if saved.get("kind") != cls.__name__ or not set(saved["settings"]) <= set(cls._get_param_names()):
            raise DamagedError(description)
        if saved["arrays_hash"] != content_hash(arrays):
            raise DamagedError(arrays)
        estimator = cls(**saved["settings"])
        estimator.notes_, estimator.arrays_ = saved["notes"], load_file(arrays)
        return estimator


class Learner(Stored):
    """Fits one member for each fold and predicts their mean.

    `y` has a column for each output, with NaN where a target is unknown. A column of zeros and ones is an
    occurrence, predicted as a score that rises with its probability. After `fit`, `validation_` holds each row's
    prediction by the member that never trained on it, and NaN for rows in no fold.
    """

    validation_: np.ndarray

    def fit(self, X: np.ndarray, y: np.ndarray, folds: Folds | None = None) -> Self:
        """Without `folds`, the last fifth of the rows is held out."""
        inputs, targets = np.asarray(X, np.float32), np.asarray(y, np.float32)
        if inputs.ndim != 2 or len(inputs) != len(targets) or not np.isfinite(inputs).all():
            raise ValueError("X must be a finite matrix with a row for each row of y")
        self.arrays_, self.notes_ = {}, {"inputs": inputs.shape[1], "flat": targets.ndim == 1}
        held_out = self._fit(inputs, targets.reshape(len(inputs), -1), folds or Folds.last_fifth(len(inputs)))
        self.validation_ = held_out.reshape(targets.shape)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        inputs = np.asarray(X, np.float32)
        if inputs.shape[1:] != (self.notes_["inputs"],):
            raise ValueError(
                f"the model was fitted on {self.notes_['inputs']} columns, not on the shape {inputs.shape}"
            )
        outputs = self._predict(inputs)
        return outputs[:, 0] if self.notes_["flat"] else outputs

    def _fit(self, X: np.ndarray, Y: np.ndarray, folds: Folds) -> np.ndarray:
        raise NotImplementedError

    def _predict(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError


def occurrence_columns(Y: np.ndarray) -> np.ndarray:
    return ((Y == 0) | (Y == 1) | np.isnan(Y)).all(axis=0)


def columns_by_known_rows(Y: np.ndarray) -> list[tuple[np.ndarray, list[int]]]:
    """Outputs that are known in the same rows can share a fit."""
    groups: dict[bytes, list[int]] = {}
    for column, known in enumerate(~np.isnan(Y.T)):
        groups.setdefault(known.tobytes(), []).append(column)
    return [(~np.isnan(Y[:, columns[0]]), columns) for columns in groups.values()]


def squared_error(predicted: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """By output, over the rows that have a prediction and a target."""
    return np.asarray(np.nanmean((predicted - Y) ** 2, axis=-2, dtype=np.float64))
