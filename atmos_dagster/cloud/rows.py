"""The feature table as the arrays that models learn from."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.learn.folds import Folds
from atmos_dagster.tables import open_table, read_notes

MANY_ROWS = 100_000


class Rows:
    """The cloudy rows, or with `clear_too` all of them."""

    def __init__(self, pipeline: CloudPipeline, clear_too: bool = False) -> None:
        self.pipeline, self.notes = pipeline, read_notes(pipeline.features_path)
        self.predictors: list[str] = self.notes["predictors"]
        with open_table(pipeline.features_path) as file:
            table = file.read([name for name in file.schema.names if name not in self.predictors]).to_pandas()
        self._kept = (table["cloudy"] | clear_too).to_numpy()
        self.table = table[self._kept].reset_index(drop=True)
        self.is_test, self.observed_hpa = self.table["is_test"].to_numpy(), self.table["observed_hpa"].to_numpy()
        self.groups = pd.factorize(self.table["group"], sort=True)[0]

    @cached_property
    def inputs(self) -> np.ndarray:
        inputs = np.empty((len(self.table), len(self.predictors)), np.float32)
        with open_table(self.pipeline.features_path) as file:  # by column, to hold one copy and not three
            for at, name in enumerate(self.predictors):
                inputs[:, at] = file.read([name])[name].to_numpy()[self._kept]
        return inputs

    @cached_property
    def folds(self) -> Folds:
        """Over the training rows."""
        return Folds.by_group(self.groups[~self.is_test], 3 if len(self.table) > MANY_ROWS else 5)

    def training_sample(self, most: int) -> np.ndarray:
        training = np.flatnonzero(~self.is_test)
        return np.sort(np.random.default_rng(self.pipeline.settings.seed).permutation(training)[:most])


def pressure_histogram(pressure_hpa: np.ndarray, name: str) -> dict[str, Any]:
    """A chart for an asset's metadata."""
    counts, edges = np.histogram(pressure_hpa, 20, (50, 1050))
    return {
        "x_label": f"{name.capitalize()} pressure, hPa",
        "y_label": "Rows",
        "x": (edges[1:] - 25).tolist(),
        "lines": {name: counts.tolist()},
    }
