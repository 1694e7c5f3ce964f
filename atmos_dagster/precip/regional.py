"""One network for all the stations of a network that reports rain, and for the site among them.

A few years at one gauge are too few to learn how rain arrives. Its neighbours' rain, which is among the predictors,
gives many times the cases. The site's own truth is a target only, as for every model.
"""

import numpy as np
import pandas as pd

from atmos_dagster.learn.folds import Folds
from atmos_dagster.precip.cases import Cases, as_targets
from atmos_dagster.precip.encoder import Encoder
from atmos_dagster.precip.timing import HOUR
from atmos_dagster.sources.fields import Fields, distance_km

MOST_VALUES = 130_000_000  # bounds the memory; longer records give a sample of each station's times
LEAST_CORRELATION = 0.3
NETWORK = {
    "structures": ((128, 128),), "learning_rate": 0.002, "weight_decay": 0.3, "dropout": 0.05, "batch_size": 1024,
    "epochs": 12, "patience": 2,
}  # fmt: skip


def _window_totals(cases: Cases, rain: pd.DataFrame) -> np.ndarray:
    """(training row, lead, station): the sum of the reports within each window."""
    survey, issued = cases.pipeline.survey, cases.issued[cases.is_training]
    step, reports = survey.step_hours, max(1, survey.window_hours // survey.step_hours)
    ends = [issued + round(lead / step) * step * HOUR for lead in cases.leads]
    totals = [sum(rain.reindex(end - back * step * HOUR).to_numpy() for back in range(reports)) for end in ends]
    return np.maximum(np.stack(totals, axis=1), 0)


def neighbours_rain(cases: Cases, encoder: Encoder, fields: Fields) -> np.ndarray | None:
    """The stations' totals of the rain field that follows the truth best, scaled to the truth's size."""
    site, stations, observed_mm = cases.pipeline.site, encoder.stations, cases.observed_mm[cases.is_training, 0]
    latitude, longitude = stations[["latitude", "longitude"]].to_numpy().T
    nearest = distance_km(latitude, longitude, site.latitude, site.longitude).argsort()
    best, found = LEAST_CORRELATION, None
    for name in encoder.rain_fields:
        rain = fields.values.reindex(columns=name + "_" + stations["place"])
        totals = _window_totals(cases, rain[rain.index < cases.test_from])
        near = pd.DataFrame(totals[:, 0, nearest]).bfill(axis=1)[0]
        both = pd.DataFrame({"near": near, "site": observed_mm}).dropna()
        if (correlation := np.sqrt(both).corr().iloc[0, 1]) > best:
            best, found = correlation, totals * (both["site"].sum() / both["near"].sum())
    return found


def pooled_cases(
    cases: Cases, encoder: Encoder, fields: Fields, rain_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Folds]:
    """Inputs, targets and folds: first the site's training rows, then each station's."""
    issued, random = cases.issued[cases.is_training], np.random.default_rng(cases.pipeline.site.seed)
    each = min(len(issued), MOST_VALUES // (cases.regional_inputs.shape[1] * rain_mm.shape[2]))
    rows = [np.arange(len(issued)), *(np.sort(random.permutation(len(issued))[:each]) for _ in range(rain_mm.shape[2]))]
    inputs = np.empty((sum(map(len, rows)), cases.regional_inputs.shape[1]), np.float32)
    for at, view in enumerate(encoder.views(fields, range(len(rows)))):
        start = sum(map(len, rows[:at]))
        inputs[start : start + len(rows[at])] = view.loc[issued[rows[at]]]
    amounts = np.concatenate([cases.observed_mm[cases.is_training][..., None], rain_mm], axis=2)
    amount_mm, order = np.concatenate([amounts[own, :, at] for at, own in enumerate(rows)]), np.concatenate(rows)
    targets = as_targets(amount_mm, cases.pipeline.site.threshold_mm).reshape(len(order), -1)
    return inputs, targets, Folds(cases.folds.train[:, order], cases.folds.held_out[:, order])
