"""`atmos gauge`: read a gauge outside any project."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pydantic

from atmos_dagster.config import GaugeSettings
from atmos_dagster.config.project import explain_setting
from atmos_dagster.errors import InputError
from atmos_dagster.files import atomic, matching_files
from atmos_dagster.sources.gauge import name_of, read_gauge
from atmos_dagster.sources.gauge.records import impossible_amounts
from atmos_dagster.sources.gauge.summary import summary

ROWS_AT_ONCE = 500_000


def _as_text(records: pd.DataFrame) -> pa.Table:
    times = {name: pa.array(records[name]).cast(pa.timestamp("s")).cast(pa.string()) for name in ("start", "end")}
    times = {
        name: pc.binary_join_element_wise(pc.replace_substring(each, " ", "T"), "Z", "") for name, each in times.items()
    }
    return pa.table({**times, "precip_mm": pa.array(records["amount_mm"].round(6) + 0.0)})


def _write_csv(records: pd.DataFrame, path: Path) -> None:
    """By way of Arrow, as pandas takes minutes over millions of times."""
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with atomic(path) as temporary, temporary.open("wb") as file:
        file.write(b"start,end,precip_mm\n")
        for first in range(0, len(records), ROWS_AT_ONCE):
            pyarrow.csv.write_csv(_as_text(records[first : first + ROWS_AT_ONCE]), file, options)


def show_gauge(patterns: Sequence[str], given: dict[str, Any], longitude: float | None, output: Path | None) -> str:
    try:
        settings = GaugeSettings(**given)
    except pydantic.ValidationError as error:
        raise InputError("\n  ".join(map(explain_setting, error.errors()))) from None
    found = {pattern: matching_files(Path(), pattern) for pattern in patterns}
    for pattern in (pattern for pattern, files in found.items() if not files):
        raise InputError(f"No file matches {pattern!r}. Check its name, and the folder that it is given from.")
    paths = sorted({path for files in found.values() for path in files})
    if output and output.exists() and any(map(output.samefile, paths)):
        raise InputError(f"{output} is one of the gauge's files, and would be lost. Give --output another name.")
    gauge = read_gauge(paths, settings, longitude)
    if fault := impossible_amounts(gauge.records, name_of(paths)):
        raise InputError(fault)
    if output:
        _write_csv(gauge.records, output)
    return summary(gauge, name_of(paths)) + f"\n\nRecords: {output}" * bool(output)
