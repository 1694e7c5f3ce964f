"""Find a site's years, window and leads from its inputs, before anything large is read or downloaded."""

from collections import defaultdict
from dataclasses import asdict

import numpy as np
import pandas as pd

from atmos_dagster.config import R1
from atmos_dagster.config.precip import LONGEST_GUIDED_LEAD_HOURS, MOST_LEADS
from atmos_dagster.errors import InputError
from atmos_dagster.precip import ingest, timing
from atmos_dagster.precip.site import Coverage, SitePipeline, Survey
from atmos_dagster.sources import netcdf, psl
from atmos_dagster.sources.fields import require_small_enough
from atmos_dagster.sources.gauge import Gauge

DEFAULT_YEARS = 23
DAILY_HINT = ' Daily predictors count from the end of their day, unless you set daily_values = "instantaneous".'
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


def find_coverage(pipeline: SitePipeline) -> Coverage:
    """The times are those of the coarsest variable."""
    site = pipeline.site
    if site.downloads_fields:
        columns = psl.FIELDS * site.box[0] * site.box[1]
        return Coverage({}, columns, 6, str(timing.MIDNIGHT), str(psl.LAST_STAMP), [psl.CELL_DEGREES] * 2)
    times, widths = defaultdict(list), set()
    years: dict[str, set[int]] = defaultdict(set)
    outlines = [each for each in netcdf.read_outlines(pipeline.predictor_files, site) if each.layers]
    for outline in outlines:
        widths |= {(layer.field, len(outline.places.names)) for layer in outline.layers}
        variables = {layer.variable: known for layer in outline.layers if len(known := layer.times.dropna())}
        for name, each in variables.items():
            times[name.lower()].append(each.to_numpy())
            years[str(outline.path)] |= {each.min().year, each.max().year}
    for name in pipeline.site.variables or ():
        if name.lower() not in times:
            raise InputError(f"{pipeline.where}: no predictor file holds {name!r}. Correct `variables`.")
    if not times:
        raise InputError(f"{pipeline.where}: the predictor files hold no times. Fetch them again.")
    each_variable = [
        _analyses(pd.DatetimeIndex(np.concatenate(each)), name, pipeline.where) for name, each in times.items()
    ]
    coarsest = max(each_variable, key=lambda each: each.step_hours)
    return Coverage(
        {file: [min(each), max(each)] for file, each in years.items()},
        sum(width for _, width in widths),
        coarsest.step_hours,
        str(coarsest.first),
        str(max(each.last for each in each_variable)),
        outlines[0].cell_degrees,
    )


def _years(pipeline: SitePipeline, with_fields: set[int], with_truth: set[int]) -> list[int]:
    site, shared = pipeline.site, with_fields & with_truth
    if site.years:
        shared &= set(range(site.years[0], site.years[1] + 1))
    elif R1 in (*site.predictors, *site.truths):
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
    return survey_of(pipeline, ingest.gauge_of(pipeline), pipeline.coverage)


def survey_of(pipeline: SitePipeline, gauge: Gauge | None, coverage: Coverage) -> Survey:
    site = pipeline.site
    analyses = timing.Analyses(coverage.step_hours, pd.Timestamp(coverage.first_analysis))
    in_files = {year for first, last in coverage.file_years.values() for year in range(first, last + 1)}
    with_fields = set(R1_YEARS) if site.downloads_fields else in_files
    with_truth = set(gauge.records.dropna()["start"].dt.year) if gauge else set(R1_YEARS)
    years = _years(pipeline, with_fields, with_truth)
    require_small_enough(coverage.columns, len(years) * 8766 // analyses.step_hours, pipeline.where)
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
            f"{timing.usual_step(records['end']) / timing.HOUR:g} h apart. Set `window_hours` to a multiple of that, "
            "and see with `atmos gauge` whether the values cover all the time."
        )
    try:
        leads = timing.resolve_leads(windows["end"], analyses, window_hours, site.lead_hours, pipeline.where)
    except InputError as error:
        may_be_moved = coverage.step_hours == 24 and site.daily_values == "means"
        raise InputError(f"{error}{DAILY_HINT * may_be_moved}") from None
    if site.is_guided and not site.lead_hours:
        leads = tuple(range(leads[0], max(leads[0], LONGEST_GUIDED_LEAD_HOURS) + 1, min(window_hours, 24)))
        leads = leads[:: -(-len(leads) // MOST_LEADS)]
    return Survey(
        **asdict(coverage),
        years=years,
        last_truth_year=int(max(with_truth)),
        is_guided=site.is_guided,
        window_hours=window_hours,
        lead_hours=list(leads),
        timezone=gauge.timezone if gauge else None,
    )
