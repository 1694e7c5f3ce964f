"""Checks that the predictors' clock and the gauge's agree, on the fields nearest the site."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from atmos_dagster.pipeline import Result
from atmos_dagster.precip import features, timing
from atmos_dagster.precip.ingest import read_truth
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.precip.timing import HOUR
from atmos_dagster.sources.fields import distance_km
from atmos_dagster.sources.quantities import recognise
from atmos_dagster.tables import read_table

NEAREST_PLACES, MOST_COLUMNS_TO_FIT, MOST_WINDOWS_TO_FIT = 5, 100, 6000
CLEARLY_BETTER = 1.2
NEXT_TO_NOTHING = 0.02
ALL_BUT_EQUAL = 0.97


def _near_site(pipeline: SitePipeline) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each field at its nearest places, the nearest first: values and catalogue."""
    catalogue, site = read_table(pipeline.folder / "columns.parquet"), pipeline.site
    away_km = distance_km(catalogue["latitude"], catalogue["longitude"], site.latitude, site.longitude)
    catalogue = catalogue.assign(km=away_km).sort_values("km", kind="stable").groupby("field").head(NEAREST_PLACES)
    wanted = ["time", *catalogue["column"]]
    years = [read_table(pipeline.part_path("fields", year), wanted).set_index("time") for year in pipeline.years]
    return pd.concat(years).reindex(columns=catalogue["column"]), catalogue


def _explained(weather: pd.DataFrame, amounts: pd.Series) -> float:
    """The adjusted R² of a linear fit, or 0 if the cases are too few."""
    rows = weather.reindex(amounts.index)
    known = rows.notna().any(axis=1).to_numpy()
    X, y = np.column_stack([rows.fillna(0), np.ones(len(rows))])[known], amounts.to_numpy()[known]
    if len(y) < 3 * X.shape[1] or not y.std():
        return 0
    residuals = y - X @ np.linalg.solve(X.T @ X + 1e-3 * np.eye(X.shape[1]), X.T @ y)
    return float(1 - residuals @ residuals / (len(y) - X.shape[1]) / y.var(ddof=1))


def in_step(pipeline: SitePipeline) -> Result:
    """Rain follows the weather of its own day more closely than that of the day before or after."""
    survey, values = pipeline.survey, _near_site(pipeline)[0].iloc[:, :MOST_COLUMNS_TO_FIT]
    weather, hours = (values - values.mean()) / values.std(), min(survey.window_hours, 24)
    windows = timing.sum_to_windows(read_truth(pipeline), hours, pipeline.site).tail(MOST_WINDOWS_TO_FIT)
    first, step = pd.Timestamp(survey.first_analysis), survey.step_hours * HOUR
    fits, amounts = {}, np.log1p(windows["amount_mm"])
    for name, days in (("day_before", -1), ("own_day", 0), ("day_after", 1)):
        # The analyses within 12 hours of each window's middle, moved by whole days.
        opens = windows["end"] + (24 * days - 12 - hours / 2) * HOUR
        earliest, offsets = first + ((opens - first) // step + 1) * step, range(0, 24, survey.previous_hours)
        fits[name] = max(_explained(weather, amounts.set_axis(earliest + each * HOUR)) for each in offsets)
    best, noise = max(fits, key=lambda name: fits[name]), 4 * np.sqrt(2 * weather.shape[1]) / max(len(windows), 1)
    if fits[best] < CLEARLY_BETTER * max(fits["own_day"], 0) + NEXT_TO_NOTHING + noise:
        return Result("The rain is in step with the weather.", metadata=fits)
    return Result(
        f"{pipeline.truth_name}: its rain follows the weather of the {best.replace('_', ' ')} ({fits[best]:.0%} of "
        f"its variance) more than that of its own day ({max(fits['own_day'], 0):.0%}), so it seems dated a day "
        f"{'late' if best == 'day_before' else 'early'}. Correct `day_ends`, `timezone`, or the dates of the gauge "
        'or the predictors; if they are right, set warn_only = "in_step".',
        metadata=fits,
        passed=False,
    )


def _is_filled_in(values: pd.DataFrame) -> bool:
    """Repeated values do not change, and interpolated ones do not bend, at some hours of the day."""
    for change in (values.diff(), values.diff().diff()):
        by_hour = change.abs().mean(axis=1).groupby(values.index.hour).median()
        if by_hour.min() < NEXT_TO_NOTHING * by_hour.max():
            return True
    return False


def _filled_in_fields(pipeline: SitePipeline) -> Iterator[str]:
    """An unrecognised field may be daily by nature, as the sea's temperature is, so it counts only if all do."""
    values, catalogue = _near_site(pipeline)
    groups = catalogue.groupby(["field", "units"])["column"]
    filled = [key for key, columns in groups if _is_filled_in(values[columns])]
    for name, units in filled:
        if len(filled) == len(groups) or ((quantity := recognise(name, units)) and quantity.name != "rain"):
            yield name


def true_resolution(pipeline: SitePipeline) -> Result:
    if names := list(_filled_in_fields(pipeline)):
        return Result(
            f"{', '.join(pipeline.site.predictors)}: {', '.join(names[:5])} has a value every "
            f"{pipeline.survey.step_hours} h, but these are repeated or interpolated from fewer, such as daily means, "
            "which would leak later weather. Give the original values, each stamped with the end of its period, or "
            "leave the variable out with `variables`.",
            passed=False,
        )
    return Result("No field is repeated or interpolated from a longer step.")


def no_leak(pipeline: SitePipeline) -> Result:
    labels, values = features.read_labels(pipeline, pipeline.features_path), _near_site(pipeline)[0]
    for lead in pipeline.survey.distinct_trained_leads:
        observed_mm = labels[f"observed_mm_{lead}h"].dropna()
        rows = values.reindex(observed_mm.index)
        with np.errstate(all="ignore"):
            alike = rows.loc[:, rows.count() >= 100].corrwith(observed_mm).abs()
        for column in alike.index[alike > ALL_BUT_EQUAL][:1]:
            return Result(
                f"{', '.join(pipeline.site.predictors)}: {column} all but equals the amount that falls by {lead} h "
                "after it, so it holds the answer. Stamp it with the end of its period, leave it out with "
                "`variables`, or check the gauge's `timezone` and `day_ends`.",
                passed=False,
            )
    return Result("No predictor equals the amount to be forecast.")
