"""Score the issued forecasts against the truth as it now stands, so that late and revised values simply count."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster import clock
from atmos_dagster.clock import DAY
from atmos_dagster.config import R1
from atmos_dagster.errors import InputError
from atmos_dagster.files import is_intact, read_json, seal, write_json
from atmos_dagster.forecast.gfs_input import GfsInput
from atmos_dagster.forecast.logbook import Logbook, read_forecast
from atmos_dagster.forecast.timetable import DUE_AFTER, MISSING_AFTER, cycle_of
from atmos_dagster.precip import ingest, scores, timing, unit_change
from atmos_dagster.precip.amounts import is_wet
from atmos_dagster.precip.site import GFS_ARCHIVE_START
from atmos_dagster.sources.download import NotFoundError
from atmos_dagster.sources.gauge.records import is_impossible
from atmos_dagster.sources.gfs import BUCKET_HOURS
from atmos_dagster.tables import read_table, write_table

TIMES = ("issued", "created", "window_start", "window_end")
FEWEST_WINDOWS_FOR_INTERVAL = 50
SILENT_AFTER_DAYS = 14
COMPARED_WITH = 10 * 365 * DAY
BUCKET = BUCKET_HOURS * timing.HOUR


def _issued(logbook: Logbook) -> pd.DataFrame:
    """A row for each window of each forecast."""
    rows = [
        {key: value for key, value in forecast.items() if key not in ("format_version", "site", "notes", "windows")}
        | window
        for forecast in map(read_forecast, sorted(logbook.folder.glob("*Z.*.json")))
        for window in forecast["windows"]
    ]
    types = dict.fromkeys(TIMES, "datetime64[us]") | {"gfs_mm": float, "verified_on_gfs": "boolean"}
    return pd.DataFrame(rows).astype(types).sort_values(["issued", "created"], kind="stable", ignore_index=True)


def _gfs_records(logbook: Logbook, table: pd.DataFrame) -> pd.DataFrame:
    """The first six hours of rain of each cycle in the windows: the nearest thing to the reanalysis's `prate`."""
    path, gfs = logbook.pipeline.cache / "gfs-rain" / f"{logbook.version.about['question']}.json", GfsInput(logbook)
    known: dict[str, float | None] = read_json(path) if is_intact(path) else {}
    spans = zip(table["window_start"], table["window_end"], strict=True)
    cycles = {
        each for start, end in spans for each in pd.date_range(cycle_of(start), end, freq=BUCKET, inclusive="left")
    }
    try:
        for cycle in sorted(cycles):
            if str(cycle) not in known and GFS_ARCHIVE_START <= cycle <= clock.now() - DUE_AFTER:
                with suppress(NotFoundError):
                    known[str(cycle)] = np.nan_to_num(gfs.bucket_mm(cycle, BUCKET_HOURS), nan=-1).item()
                if clock.now() > cycle + MISSING_AFTER:
                    known.setdefault(str(cycle), None)
    finally:
        seal(write_json(path, known))
    starts = pd.DatetimeIndex(sorted(cycles))
    amount_mm = np.array([known.get(str(start)) for start in starts], float)
    return pd.DataFrame({"start": starts, "end": starts + BUCKET, "amount_mm": amount_mm})


def _trusted_records(logbook: Logbook, table: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """The truth without impossible amounts and, if its unit has lately changed, only until then; with that fault."""
    pipeline, gauge = logbook.pipeline, ingest.gauge_of(logbook.pipeline)
    records = gauge.records if gauge else _gfs_records(logbook, table)
    records = records.assign(amount_mm=records["amount_mm"].mask(is_impossible(records)))
    if gauge is None or "truth_steady" in pipeline.site.warn_only:
        return records, None
    # A change before the test period either passed the check or lies outside the site's years.
    test_from = pd.Timestamp(logbook.version.about["test_from"])
    change = unit_change.find(records[records["end"] > test_from - COMPARED_WITH])
    if change is None or change.since < test_from:
        return records, None
    return records[records["end"] < change.since], change.message(pipeline.truth_name)


def _observed_mm(logbook: Logbook, records: pd.DataFrame, table: pd.DataFrame) -> pd.Series:
    """The amount of the window that ends nearest to each forecast's, if it is near enough to be the same."""
    hours = logbook.version.about["window_hours"]
    if records["amount_mm"].isna().all() or len(records) < 2:
        return pd.Series(np.nan, table.index)
    totals = timing.sum_to_windows(records, hours, logbook.pipeline.site).set_index("end")["amount_mm"]
    tolerance = min(timing.SLACK, hours * timing.HOUR / 4)
    found = totals.reindex(pd.DatetimeIndex(table["window_end"]), method="nearest", tolerance=tolerance)
    return found.set_axis(table.index).where(table["window_end"] <= clock.now())


def _verified(table: pd.DataFrame, question: str) -> pd.DataFrame:
    """Each window and lead once, as first issued, and only forecasts of what the site now forecasts."""
    return table[table["question"] == question].drop_duplicates(["issued", "lead_hours"]).dropna(subset="observed_mm")


def record_before(logbook: Logbook, issued: datetime, source: str | None) -> pd.DataFrame:
    """The verified forecasts from one source whose windows had ended by an issue time."""
    path = logbook.pipeline.folder / "forecasts.parquet"
    if not path.exists():
        return pd.DataFrame(columns=["lead_hours", "observed_wet"])
    record = _verified(read_table(path), logbook.version.about["question"])
    return record[(record["input"] == source) & (record["window_end"] <= issued)]


def _score(rows: pd.DataFrame, truth_is_gfs: bool) -> dict[str, Any]:
    wet, observed_mm = rows["observed_wet"].to_numpy(bool), rows["observed_mm"]
    loss, usual = (((rows[name] - wet) ** 2).to_numpy() for name in ("probability", "climatology_probability"))
    low, high = (
        scores.skill_interval(loss, usual, rows["issued"]) if len(rows) >= FEWEST_WINDOWS_FOR_INTERVAL else (None, None)
    )
    # Where the truth is GFS's own first six hours, GFS would be scored against itself.
    compared = (rows["gfs_mm"].notna() & ~(truth_is_gfs & (rows["window_end"] <= rows["issued"] + BUCKET))).to_numpy()
    gfs_loss = (is_wet(rows["gfs_mm"].to_numpy(), rows["threshold_mm"].iloc[0]) != wet)[compared]
    return {
        "windows": len(rows),
        "wet_windows": int(wet.sum()),
        "issued_afterwards": int((rows["created"] > rows["window_end"]).sum()),
        "first": f"{rows['window_end'].min():%Y-%m-%d}",
        "last": f"{rows['window_end'].max():%Y-%m-%d}",
        "brier": float(loss.mean()),
        "brier_skill": scores.skill(loss, usual),
        "brier_skill_low": low,
        "brier_skill_high": high,
        "gfs_brier_skill": scores.skill(gfs_loss, usual[compared]),
        "brier_skill_over_gfs": scores.skill(loss[compared], gfs_loss),
        "mae_mm": float((rows["amount_mm"] - observed_mm).abs().mean()),
        "climatology_mae_mm": float((rows["climatology_mm"] - observed_mm).abs().mean()),
        "gfs_mae_mm": float((rows["gfs_mm"] - observed_mm)[compared].abs().mean()) if compared.any() else None,
    }


def _remarks(rows: list[dict[str, Any]], table: pd.DataFrame) -> dict[str, Any]:
    poor = [f"{row['lead_hours']} h" for row in rows if (row["brier_skill_high"] or 0) < 0]
    alarm = f"Live forecasts are clearly worse than climatology at {', '.join(poor)}. Check the gauge and the input."
    heard = max([table["window_end"].min(), *table["window_end"][table["observed_mm"].notna()]])
    silent = bool(table["window_end"].between(heard, clock.now() - SILENT_AFTER_DAYS * DAY, "right").any())
    return {
        "alarm": alarm if poor else None,
        "warnings": [f"The truth has verified no forecast since {heard:%Y-%m-%d}. Bring the gauge up to date."]
        * silent,
    }


def verify(logbook: Logbook) -> dict[str, Any]:
    """Rewrite the site's table of forecasts and its scoreboard. An unreadable gauge changes no amount."""
    pipeline, about, error = logbook.pipeline, logbook.version.about, None
    with logbook.lock():
        if not logbook.issue_times():
            return logbook.scoreboard()
        table, path, mark = _issued(logbook), pipeline.folder / "forecasts.parquet", logbook.truth_mark
        current, keys = table["question"] == about["question"], ["question", "issued", "lead_hours"]
        earlier = read_table(path) if path.exists() else table.assign(observed_mm=np.nan)
        table = table.merge(earlier[[*keys, "observed_mm"]].drop_duplicates(keys), "left", keys)
        try:
            pipeline.download(refresh=logbook.station_is_old)
            mark = logbook.truth_mark
            records, fault = _trusted_records(logbook, table[current])
            table.loc[current, "observed_mm"] = _observed_mm(logbook, records, table[current])
            error = fault and f"Later forecasts are not verified: {fault}"
        except InputError as failure:
            error = f"Forecasts cannot be verified: {failure}"
        wet = is_wet(table["observed_mm"].to_numpy(), table["threshold_mm"].to_numpy())
        table["observed_wet"] = pd.Series(wet, dtype="boolean").mask(table["observed_mm"].isna())
        rows = [
            {"lead_hours": int(lead), "input": source, **_score(own, about["truth"] == R1)}
            | {"simulated": bool(own["simulated"].any())}
            for (source, lead), own in _verified(table, about["question"]).groupby(["input", "lead_hours"])
        ]
        write_table(path, table)
        if rows:
            write_table(pipeline.folder / "scoreboard.parquet", pd.DataFrame(rows))
        else:
            (pipeline.folder / "scoreboard.parquet").unlink(missing_ok=True)
        board = {"rows": rows, "truth_mark": mark, "error": error} | _remarks(rows, table[current])
        write_json(logbook.scoreboard_path, board)
        return board
