"""The yearly steps: a site's fields and truth as tidy tables."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import Site
from atmos_dagster.pipeline import Result
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.precip.timing import HOUR
from atmos_dagster.sources import netcdf, psl
from atmos_dagster.sources.fields import Fields, merge
from atmos_dagster.sources.gauge import Gauge, read_gauge
from atmos_dagster.sources.quantities import recognise
from atmos_dagster.tables import read_table, write_table


@lru_cache(1)
def _read_once(paths: tuple[Path, ...], site: Site, _marks: str) -> Gauge:
    return read_gauge(paths, site, site.longitude)


def gauge_of(pipeline: SitePipeline) -> Gauge | None:
    paths = tuple(pipeline.gauge_paths)
    return _read_once(paths, pipeline.site, pipeline.gauge_mark) if paths else None


def period(times: pd.Series | pd.DatetimeIndex) -> dict[str, str]:
    return {"first": f"{times.min():%Y-%m-%d %H:%M}", "last": f"{times.max():%Y-%m-%d %H:%M}"} if len(times) else {}


def truth(pipeline: SitePipeline, year: int) -> Result:
    """The records that start in `year`."""
    if gauge := gauge_of(pipeline):
        records, simulated = gauge.records[gauge.records["start"].dt.year == year], gauge.simulated
    else:
        others = [each for each in pipeline.project.precip.values() if not each.has_gauge]
        records, simulated = psl.fetch_rain(year, pipeline.site, pipeline.project.services, pipeline.cache, others)
    path = write_table(pipeline.part_path("truth", year), records, simulated=simulated)
    known = records.dropna()
    chart = {
        "y_label": "Known precipitation, mm a year",
        "x": [year],
        "lines": {"truth": [float(known["amount_mm"].sum())]},
    }
    return Result(
        f"{len(known)} records", [path], {"rows": len(known), "simulated": simulated, **period(known["end"])}, chart
    )


def read_truth(pipeline: SitePipeline) -> pd.DataFrame:
    return pd.concat([read_table(pipeline.part_path("truth", year)) for year in pipeline.years], ignore_index=True)


def own_fields(pipeline: SitePipeline, year: int) -> Fields:
    """The year's analyses in the reanalysis or the predictor files."""
    site, coverage = pipeline.site, pipeline.coverage
    if site.downloads_fields:
        others = [each for each in pipeline.project.precip.values() if each.downloads_fields]
        found = psl.fetch_fields(year, site, pipeline.project.services, pipeline.cache, others)
    else:
        files = pipeline.files_of(year)
        if len(files) == 1:  # it may hold a single time, which does not show the step
            files = sorted({*pipeline.files_of(year - 1)[-1:], *files})
        found = netcdf.read_fields(files, site, year)
    since_first = found.values.index - pd.Timestamp(coverage.first_analysis)
    is_analysis = since_first % (coverage.step_hours * HOUR) == 0 * HOUR
    return replace(found, values=found.values[is_analysis].dropna(how="all"))


def _impossible_value(found: Fields) -> str | None:
    values = found.values.to_numpy()
    for (name, units), columns in found.catalogue.groupby(["field", "units"]).indices.items():
        if quantity := recognise(name, units):
            part = values[:, columns]
            if quantity.impossible(np.array([np.fmin.reduce(part, None), np.fmax.reduce(part, None)])).any():
                row, column = np.argwhere(quantity.impossible(part))[0]
                where = found.values.columns[columns[column]]
                return f"{where} is {part[row, column]:g} {units} at {found.values.index[row]}"
    return None


def _write_digest(path: Path, found: Fields) -> Path:
    """What the checks and the join need of a year, so that they need not read its thousands of columns."""
    # An analysis's hash is the sum of its values' bits, each times an odd number that its column's name gives.
    factors = pd.util.hash_array(found.values.columns.to_numpy(object)) | 1
    hashes = np.einsum("ij,j", found.values.to_numpy(np.float32).view(np.uint32), factors)
    notes = {"catalogue": found.catalogue_lists, "simulated": found.simulated}
    table = pd.DataFrame({"issued": found.values.index, "fields_hash": hashes})
    return write_table(path, table, impossible=_impossible_value(found) if len(table) else None, **notes)


def fields(pipeline: SitePipeline, year: int) -> Result:
    """The year's own fields and, after their end, the GFS analyses that forecasts have stored."""
    found = own = own_fields(pipeline, year) if year in pipeline.survey.years else Fields.empty()
    if stored := {str(file): Fields.load(file) for file in pipeline.analyses_of(year)}:
        end = own.values.index.max() if len(own.values) else pd.Timestamp.min
        later = {name: replace(each, values=each.values[each.values.index > end]) for name, each in stored.items()}
        found = merge({"the predictors": own} | later)
    values, path = found.values, found.save(pipeline.part_path("fields", year))
    digest = _write_digest(pipeline.part_path("digests", year), found)
    metadata = {"rows": len(values), "columns": values.shape[1], "simulated": found.simulated, **period(values.index)}
    metadata |= {"own_until": str(own.values.index.max())} if len(own.values) else {}
    chart = {"y_label": "Analyses a year", "x": [year], "lines": {"fields": [len(values)]}}
    return Result(f"{len(values)} analyses", [path, digest], metadata, chart)
