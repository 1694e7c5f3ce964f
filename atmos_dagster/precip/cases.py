"""The split into training and test periods, and the arrays that the models learn from."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from atmos_dagster.errors import InputError
from atmos_dagster.learn.folds import Folds
from atmos_dagster.pipeline import Result
from atmos_dagster.precip import features
from atmos_dagster.precip.amounts import is_wet
from atmos_dagster.precip.encoder import Encoder
from atmos_dagster.precip.ingest import period
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.precip.timing import HOUR, SLACK
from atmos_dagster.tables import read_notes, read_table, write_table

FEWEST_TRAINING_TIMES = 100
WEATHER_MEMORY = 4 * 24 * HOUR


def default_test_from(issued: pd.DatetimeIndex) -> pd.Timestamp:
    """The last three years, or the last fifth if that is less."""
    three_years = issued[-1].normalize() + 24 * HOUR - pd.DateOffset(years=3)
    return max(three_years, issued[len(issued) * 4 // 5].normalize())


def as_targets(amount_mm: np.ndarray, threshold_mm: float) -> np.ndarray:
    """What the models learn, along a new last axis: occurrence and log amount, NaN where unknown."""
    return np.stack([np.where(np.isnan(amount_mm), np.nan, is_wet(amount_mm, threshold_mm)), np.log1p(amount_mm)], -1)


def encode(pipeline: SitePipeline) -> Result:
    site = pipeline.site
    labels = features.read_labels(pipeline, pipeline.features_path)
    issued = labels.filter(like="observed_mm").dropna(how="all").index
    test_from = pd.Timestamp(site.test_from) if site.test_from else default_test_from(issued)
    if (issued < test_from).sum() < FEWEST_TRAINING_TIMES or issued[-1] < test_from:
        raise InputError(
            f"{pipeline.where}: the cases run from {issued[0]:%Y-%m-%d} to {issued[-1]:%Y-%m-%d}, so testing from "
            f"{test_from:%Y-%m-%d} leaves {(issued < test_from).sum()} to train on and {(issued >= test_from).sum()} "
            "to test. Give a longer record, or another `test_from`."
        )
    fields = features.read_fields(pipeline)
    encoder = Encoder(
        site.latitude, site.longitude, pipeline.survey.previous_hours, plain=site.recipe == "paper",
        guide_hours=pipeline.survey.offset_hours if site.is_guided else (),
        on_stations="regional" in site.models and not pipeline.survey.cell_degrees,
    )  # fmt: skip
    encoder.fit(replace(fields, values=fields.values.iloc[: fields.values.index.searchsorted(test_from)]))
    inputs = encoder.transform(fields)
    table = pd.concat([labels.reindex(inputs.index), inputs], axis=1).rename_axis("issued").reset_index()
    notes = {"test_from": f"{test_from:%Y-%m-%d}", "simulated": fields.simulated}
    files = [
        write_table(pipeline.inputs_path, table, leading=encoder.leading_columns(), **notes),
        *encoder.save(pipeline.models_folder / "encoder"),
    ]
    per_year = inputs.groupby(inputs.index.year).size()
    return Result(
        f"{inputs.shape[1]:,} inputs, testing from {test_from:%Y-%m-%d}",
        files,
        {
            "rows": len(inputs),
            "columns": inputs.shape[1],
            "rows_too_incomplete": len(fields.values) - len(inputs),
            **notes,
            **period(inputs.index),
        },
        {"y_label": "Usable analyses a year", "x": per_year.index.tolist(), "lines": {"inputs": per_year.tolist()}},
    )


class Cases:
    """A row for each usable analysis with a target, and a column of targets for each lead."""

    def __init__(self, pipeline: SitePipeline) -> None:
        self.pipeline, self.notes = pipeline, read_notes(pipeline.inputs_path)
        self.leads = pipeline.survey.distinct_trained_leads
        self.test_from = pd.Timestamp(self.notes["test_from"])
        labels = features.read_labels(pipeline, pipeline.inputs_path)
        self.labels = labels[labels.filter(like="observed_mm").notna().any(axis=1)]
        self.issued = pd.DatetimeIndex(self.labels.index)
        self.observed_mm = self.labels.filter(like="observed_mm").to_numpy()
        self._targets = as_targets(self.observed_mm, pipeline.site.threshold_mm)
        self.wet = self._targets[..., 0]
        self.reach = max(*self.leads, *pipeline.survey.offset_hours) * HOUR + SLACK
        # A case whose windows reach into the test period belongs to neither side.
        self.is_training, self.is_test = (self.issued + self.reach < self.test_from, self.issued >= self.test_from)

    @cached_property
    def folds(self) -> Folds:
        """Over the training rows."""
        gap = (self.reach + WEATHER_MEMORY).to_timedelta64()
        return Folds.in_blocks(self.issued[self.is_training].to_numpy(), self.pipeline.site.folds, gap)

    def _columns(self, prefix: str) -> np.ndarray:
        table = read_table(self.pipeline.inputs_path).set_index("issued")
        return table.filter(regex=rf"^{prefix}\d").loc[self.issued].to_numpy()

    @cached_property
    def inputs(self) -> np.ndarray:
        return self._columns("x")

    @cached_property
    def regional_inputs(self) -> np.ndarray:
        return self._columns("r")

    @property
    def targets(self) -> np.ndarray:
        """Of the training rows: (row, lead, occurrence or log amount)."""
        return self._targets[self.is_training]

    def later_weather(self) -> np.ndarray:
        """For each training row, the leading components of the fields at about each lead, if before the test period."""
        survey = self.pipeline.survey
        components = read_table(self.pipeline.inputs_path, ["issued", *self.notes["leading"]]).set_index("issued")
        components = components[components.index < self.test_from]
        spacing = int(np.lcm(survey.step_hours, min(survey.window_hours, 24)))
        offsets = sorted({lead // spacing * spacing for lead in self.leads} - {0})
        later = [components.reindex(self.issued[self.is_training] + hours * HOUR).to_numpy() for hours in offsets]
        return np.column_stack(
            [
                np.empty((self.is_training.sum(), 0)),
                *(each for each in later if np.isfinite(each).sum() > 0.2 * each.size),
            ]
        )
