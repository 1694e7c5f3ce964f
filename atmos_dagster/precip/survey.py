"""Find a site's years, window and leads from its inputs, before anything large is read or downloaded."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import R1
from atmos_dagster.config.precip import LONGEST_GUIDED_LEAD_HOURS, MOST_LEADS
from atmos_dagster.errors import InputError
from atmos_dagster.precip import ingest, timing
from atmos_dagster.precip.site import SitePipeline, Survey
from atmos_dagster.sources import netcdf, psl
from atmos_dagster.sources.fields import require_small_enough

DEFAULT_YEARS = 23
R1_YEARS = range(psl.FIRST_YEAR, psl.LAST_STAMP.year + 1)


def _analyses(times: pd.DatetimeIndex, name: str, where: str) -> timing.Analyses:
    times = times[times == times.floor("h")].unique().sort_values()
    step_hours = int(timing.usual_step(times.to_series()) / timing.HOUR) if len(times) > 1 else 0
    if not 1 <= step_hours <= 24:
        raise InputError(
            f"{where}: {name} needs values on the hour, at least once a day. Give finer predictors, "
            "or leave it out with `variables`."
        )
    phase = pd.Series((times - times[0]) % (step_hours * timing.HOUR))
    regular = times[phase == phase.mode().iloc[0]]
    return timing.Analyses(step_hours, regular[0], regular[-1])


def _own_predictors(pipeline: SitePipeline) -> tuple[timing.Analyses, dict[str, list[int]], int]:
    """The times of the coarsest variable, each file's first and last year, and the number of columns."""
    times, file_years, widths = defaultdict(list), {}, set()
    for file in pipeline.predictor_files:
        outline = netcdf.read_outline(file, pipeline.site)
        widths |= {(layer.field, len(outline.places.names)) for layer in outline.layers}
        variables = {layer.variable: known for layer in outline.layers if len(known := layer.times.dropna())}
        for name, each in variables.items():
            times[name.lower()].append(each.to_numpy())
        if variables:
            file_years[str(file)] = [
                min(each.min().year for each in variables.values()),
                max(each.max().year for each in variables.values()),
            ]
    for name in pipeline.site.variables or ():
        if name.lower() not in times:
            raise InputError(f"{pipeline.where}: no predictor file holds {name!r}. Correct `variables`.")
    if not times:
        raise InputError(f"{pipeline.where}: the predictor files hold no times. Fetch them again.")
    each_variable = [
        _analyses(pd.DatetimeIndex(np.concatenate(each)), name, pipeline.where) for name, each in times.items()
    ]
    coarsest = max(each_variable, key=lambda each: each.step_hours)
    return replace(coarsest, last=max(each.last for each in each_variable)), file_years, sum(n for _, n in widths)


def _years(pipeline: SitePipeline, with_fields: set[int], with_truth: set[int]) -> list[int]:
    site, shared = pipeline.site, with_fields & with_truth
    if site.years:
        shared &= set(range(site.years[0], site.years[1] + 1))
    elif R1 in (*site.predictors, site.truth):
        shared = shared - {psl.LAST_STAMP.year} or shared  # the archive's last year is a stub
        shared = {year for year in shared if year > max(shared) - DEFAULT_YEARS}
    if not shared:
        raise InputError(
            f"{pipeline.where}: the predictors cover {min(with_fields)} to {max(with_fields)} and the truth "
            f"{min(with_truth)} to {max(with_truth)}{f', and `years` is {list(site.years)}' if site.years else ''}, "
            f"with no year in common. Give inputs that overlap (Reanalysis 1 ended on {psl.LAST_STAMP:%Y-%m-%d})."
        )
    return sorted(year for year in with_fields if min(shared) <= year <= max(shared))


def take_survey(pipeline: SitePipeline) -> Survey:
    site, gauge = pipeline.site, ingest.gauge_of(pipeline)
    analyses, with_fields = timing.Analyses(6, timing.MIDNIGHT, psl.LAST_STAMP), set(R1_YEARS)
    cell_degrees: list[float] | None = [psl.CELL_DEGREES] * 2
    file_years: dict[str, list[int]] = {}
    columns = psl.FIELDS * site.box[0] * site.box[1]
    if not site.downloads_fields:
        analyses, file_years, columns = _own_predictors(pipeline)
        cell_degrees = netcdf.read_outline(Path(next(iter(file_years))), site).cell_degrees
        with_fields = {year for first, last in file_years.values() for year in range(first, last + 1)}
    with_truth = set(gauge.records.dropna()["start"].dt.year) if gauge else set(R1_YEARS)
    years = _years(pipeline, with_fields, with_truth)
    require_small_enough(columns, len(years) * 8766 // analyses.step_hours, pipeline.where)
    if gauge:
        records = gauge.records[gauge.records["start"].dt.year.isin(years)]
    else:
        starts = psl.stamps_of(years[0])
        records = pd.DataFrame({"start": starts, "end": starts + psl.STEP, "amount_mm": 0.0})
    window_hours = site.window_hours or timing.default_window_hours(records)
    windows = timing.sum_to_windows(records, window_hours, site)
    if windows.empty:
        raise InputError(
            f"{pipeline.where}: no {window_hours} h window can be summed from the truth, whose values are "
            f"{timing.usual_step(records['end']) / timing.HOUR:g} h apart. Set `window_hours` to a multiple of that."
        )
    leads = timing.resolve_leads(windows["end"], analyses, window_hours, site.lead_hours, pipeline.where)
    if site.is_guided and not site.lead_hours:
        leads = tuple(range(leads[0], max(leads[0], LONGEST_GUIDED_LEAD_HOURS) + 1, min(window_hours, 24)))
        leads = leads[:: -(-len(leads) // MOST_LEADS)]
    return Survey(
        years,
        file_years,
        int(max(with_truth)),
        analyses.step_hours,
        str(analyses.first),
        str(analyses.last),
        cell_degrees,
        site.is_guided,
        window_hours,
        list(leads),
        gauge.timezone if gauge else None,
    )
