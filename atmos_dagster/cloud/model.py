"""Trained cloud top models as they are stored, and their use on new pixels."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.steps import BLENDED
from atmos_dagster.errors import InputError
from atmos_dagster.files import read_json
from atmos_dagster.learn.base import Learner, Stored
from atmos_dagster.learn.boosting import Boosting
from atmos_dagster.learn.forest import Forest
from atmos_dagster.learn.intervals import Intervals
from atmos_dagster.learn.mlp import MLP

LEARNERS: dict[str, type[Learner]] = {"mlp": MLP, "forest": Forest, "boosting": Boosting, "cloud_mask": MLP}
CHAMPION_FILE = "champion.json"
LOWEST_HPA, HIGHEST_HPA = 50, 1100
LARGEST_DEVIATION = 6
RANGE_MARGIN = 0.05


@dataclass(eq=False, repr=False)
class Scaler(Stored):
    """Standardises, after adding the differences of up to `pairs` of alike predictors.

    Two channels differ by far less than either varies, and trees can hardly find that difference themselves.
    """

    pairs: int = 12

    def fit(self, X: np.ndarray) -> Self:
        sample = X[:: max(1, len(X) // 50_000)].astype(float)
        spread = np.maximum(sample.std(axis=0), 1e-9)
        standard = (sample - sample.mean(axis=0)) / spread
        correlation = standard.T @ standard / len(sample)
        candidates = itertools.combinations(range(X.shape[1]), 2)
        alike = [(a, b) for a, b in candidates if correlation[a, b] > 0.7 and 0.5 < spread[a] / spread[b] < 2]
        pairs = np.array(sorted(alike, key=lambda pair: -correlation[pair])[: self.pairs], int).reshape(-1, 2)
        self.notes_, self.arrays_ = {}, {"pairs": pairs, "lowest": X.min(axis=0), "highest": X.max(axis=0)}
        wide = self._widen(sample)
        self.arrays_ |= {
            "mean": wide.mean(axis=0).astype(np.float32),
            "scale": np.where(wide.std(axis=0) > 1e-6, wide.std(axis=0), 1).astype(np.float32),
        }
        return self

    def _widen(self, X: np.ndarray) -> np.ndarray:
        first, second = self.arrays_["pairs"].T
        return np.concatenate([X, X.take(first, axis=1) - X.take(second, axis=1)], axis=1)

    def transform(self, X: np.ndarray) -> np.ndarray:
        wide = self._widen(X)
        wide -= self.arrays_["mean"]
        wide /= self.arrays_["scale"]
        return wide.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION, out=wide)

    def is_outside(self, X: np.ndarray) -> np.ndarray:
        """Whether any of a row's values is clearly beyond those of the training rows."""
        lowest, highest = self.arrays_["lowest"], self.arrays_["highest"]
        margin = RANGE_MARGIN * (highest - lowest)
        return ((lowest - margin > X) | (highest + margin < X)).any(axis=1)


def as_quantiles(outputs: np.ndarray) -> np.ndarray:
    """(row, low, middle or high). A model of the middle alone has no width until it is calibrated."""
    return np.broadcast_to(outputs.reshape(len(outputs), -1), (len(outputs), 3))


def combine(members: list[np.ndarray]) -> np.ndarray:
    """The first member's interval, moved to the mean of all the members' middles."""
    return members[0] + np.mean([each[:, 1] - members[0][:, 1] for each in members], axis=0)[:, None]


def within_atmosphere(pressure_hpa: np.ndarray, surface_hpa: np.ndarray) -> np.ndarray:
    return pressure_hpa.clip(LOWEST_HPA, np.nan_to_num(surface_hpa, nan=HIGHEST_HPA)[:, None])


def members_of(family: str) -> tuple[str, ...]:
    return BLENDED if family == "blend" else (family,)


def model_files(models: Path, champion: str, has_cloud_mask: bool) -> list[Path]:
    """What a retrieval reads, besides `CHAMPION_FILE`."""
    folders = {champion, *members_of(champion), *["cloud_mask"] * has_cloud_mask}
    arrays = sorted(file for name in folders for file in (models / name).glob("*.safetensors"))
    return [*arrays, *(file.with_suffix(".json") for file in arrays)]


class Retriever:
    """A champion and its cloud mask. `about` holds their predictors, instruments and origin."""

    def __init__(self, folder: Path) -> None:
        self.about = read_json(folder / CHAMPION_FILE)
        names = (*members_of(self.about["champion"]), *["cloud_mask"] * self.about["has_cloud_mask"])
        self._fitted = {
            name: (Scaler.load(folder / name / "scaler"), LEARNERS[name].load(folder / name / "learner"))
            for name in names
        }
        self._intervals = Intervals.load(folder / self.about["champion"] / "intervals")

    @classmethod
    def of(cls, pipeline: CloudPipeline) -> Self:
        """The registry's champion."""
        if pipeline.is_paper:
            raise InputError(
                f"{pipeline.where}: the paper's recipe only compares models. "
                'Train with recipe = "default" to retrieve.'
            )
        if version := pipeline.registry.champion():
            return cls(version.checked_folder())
        raise InputError(f"{pipeline.where}: it has no model yet. Run {pipeline.run_command}.")

    def _outputs(self, name: str, inputs: np.ndarray) -> np.ndarray:
        scaler, learner = self._fitted[name]
        return learner.predict(scaler.transform(inputs))

    def cloud_probability(self, inputs: np.ndarray) -> np.ndarray:
        return self._outputs("cloud_mask", inputs)

    def pressure_hpa(self, inputs: np.ndarray, surface_hpa: np.ndarray) -> np.ndarray:
        """The 5%, 50% and 95% quantiles."""
        members = [as_quantiles(self._outputs(name, inputs)) for name in members_of(self.about["champion"])]
        return within_atmosphere(self._intervals.predict(combine(members)), surface_hpa)

    def is_outside(self, inputs: np.ndarray) -> np.ndarray:
        return next(iter(self._fitted.values()))[0].is_outside(inputs)
