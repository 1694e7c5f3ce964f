"""What the training fields looked like, so that input far outside that is refused rather than forecast from."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from atmos_dagster.sources.fields import Fields
from atmos_dagster.sources.quantities import recognise

Limits = dict[str, list[float]]  # by field: the lowest and highest mean over the box, then the same of the spread
MEAN_MARGIN, SPREAD_MARGIN = 1, 3
PATCHY_MARGIN = 4  # a field that is often zero everywhere, such as rain, has far longer tails


def _summaries(fields: Fields) -> Iterator[tuple[str, str, pd.Series, pd.Series]]:
    """Each field's mean and spread over the box, at the times when most of its usual points are there."""
    for (name, units), rows in fields.catalogue.groupby(["field", "units"], sort=False):
        values = fields.values[rows["column"]]
        count = values.count(axis=1)
        values = values[(count > 0) & (2 * count >= count.max())]
        if len(values):
            yield str(name), str(units), values.mean(axis=1), values.std(axis=1, ddof=0)


def limits_of(fields: Fields) -> Limits:
    limits = {}
    for name, _, mean, spread in _summaries(fields):
        patchy = PATCHY_MARGIN if spread.min() == 0 else 1
        margin = MEAN_MARGIN * patchy * (mean.max() - mean.min())
        if margin > 0:
            bounds = [mean.min() - margin, mean.max() + margin, spread.min() / SPREAD_MARGIN]
            limits[name] = [float(each) for each in (*bounds, spread.max() * SPREAD_MARGIN * patchy)]
    return limits


def fault(fields: Fields, limits: Limits) -> str | None:
    """What is wrong with the first field that is far outside its training range."""
    for name, units, mean, spread in _summaries(fields):
        if name not in limits:
            continue
        for what, found, (low, high) in (("mean", mean, limits[name][:2]), ("spread", spread, limits[name][2:])):
            for time, value in found[~found.between(low, high)].items():
                return (
                    f"{name} at {time:%Y-%m-%d %H:%M} has a {what} of {value:.4g} {units} over the box, where the "
                    f"training years allow {low:.4g} to {high:.4g}"
                )
        values = fields.values[fields.catalogue["column"][fields.catalogue["field"] == name]].to_numpy()
        if (quantity := recognise(name, units)) and np.any(wrong := quantity.impossible(values)):
            return f"{name} holds {values[wrong][0]:.4g} {units}, which is impossible"
    return None
