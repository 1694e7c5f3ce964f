"""`atmos gauge` on small files in the forms that agencies and loggers export, against their known totals."""

import csv
import tomllib

import numpy as np
import pandas as pd
import pytest
from conftest import REAL_DATA

from atmos_dagster.config import GaugeSettings
from atmos_dagster.precip.timing import sum_to_windows

CASES = REAL_DATA / "formats/gauges/cases"
EXPECTED = list(csv.DictReader((CASES / "expected.csv").read_text().splitlines())) if CASES.is_dir() else []
ALSO_NEEDED = {
    "iem_asos.txt": ["--trace", "M"],
    "synop_stations.csv": ["--where", "numer_sta=09901", "--trace", "-0.1"],
    "synop_one_station.csv": ["--trace", "-0.1"],
    "knmi_etmgeg.txt": ["--trace", "-1"],
    "knmi_uurgeg.txt": ["--trace", "-1"],
    "midas_daily.csv": ["--where", "id=900001"],
    "hobo_events.csv": ["--tip-mm", "0.254"],
}


def options_of(row):
    settings = tomllib.loads(row["settings_today"].replace("; ", "\n"))
    pairs = [("--missing", each) for each in settings.pop("missing_values", ())]
    pairs += [(f"--{key.replace('_', '-')}", value) for key, value in settings.items()]
    needed = ALSO_NEEDED.get(row["file"], [])
    return pairs + list(zip(needed[::2], needed[1::2], strict=True))


def read(atmos, folder, file, options):
    """The records that the command writes, or its message."""
    outcome = atmos(folder, "gauge", CASES / file, *(each for pair in options for each in pair), "-o", "out.csv")
    if outcome.code:
        return outcome.text
    table = pd.read_csv(folder / "out.csv", parse_dates=["start", "end"])
    assert list(table) == ["start", "end", "precip_mm"]
    assert (table["start"] < table["end"]).all() and not (table["start"] < table["end"].shift()).any()
    return table.assign(start=table["start"].dt.tz_convert(None), end=table["end"].dt.tz_convert(None))


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: f"{row['file']} {row['end_utc']}")
def test_each_window_has_its_known_total(atmos, tmp_path, row):
    table, end, length = (
        read(atmos, tmp_path, row["file"], options_of(row)),
        pd.Timestamp(row["end_utc"]),
        int(row["hours"]),
    )
    assert not isinstance(table, str), table
    inside = table[(table["start"] >= end - pd.Timedelta(hours=length)) & (table["end"] <= end)].dropna()
    windows = sum_to_windows(table.rename(columns={"precip_mm": "amount_mm"}), length, GaugeSettings())
    windows = windows.set_index("end")["amount_mm"]
    if row["mm"] == "unknown":
        assert inside.empty and end not in windows
    else:
        assert (inside["end"] - inside["start"]).sum() == pd.Timedelta(hours=length)
        assert inside["precip_mm"].sum() == pytest.approx(float(row["mm"]), abs=1e-3)
        assert windows[end] == pytest.approx(float(row["mm"]), abs=1e-3)
    assert not (np.diff(windows.index) < pd.Timedelta(hours=length)).any()


@pytest.mark.parametrize("row", {row["file"]: row for row in EXPECTED}.values(), ids=lambda row: row["file"])
def test_without_an_option_the_rain_is_the_same_or_refused(atmos, tmp_path, row):
    options = options_of(row)
    right = read(atmos, tmp_path, row["file"], options).query("precip_mm > 0")
    for fewer in [[], *(options[:at] + options[at + 1 :] for at in range(len(options)))]:
        found = read(atmos, tmp_path, row["file"], fewer)
        if isinstance(found, str):
            assert row["file"].partition("*")[0] in found and "Give it with --" in found
        else:
            assert found.query("precip_mm > 0").to_dict("list") == right.to_dict("list")


def test_a_start_column_that_is_chosen_gives_way_to_its_end(atmos, tmp_path, real_data):
    start, end = (
        read(atmos, tmp_path, "smhi_daily.csv", [("--unit", "mm"), ("--time-column", f"{word} Datum Tid (UTC)")])
        for word in ("Från", "Till")
    )
    pd.testing.assert_frame_equal(start, end)


def test_the_summary_says_how_a_file_was_read(atmos, tmp_path, real_data):
    text = atmos(tmp_path, "gauge", CASES / "lcd_hourly.csv", "--unit", "in", "--timezone", "Etc/GMT+5").text
    lines = [" ".join(line.split()) for line in text.splitlines()]
    for line in (
        "Time 'DATE'", "Amount 'HourlyPrecipitation'", "Unit in", "Zone Etc/GMT+5, as set", "Step 1 h",
        "1 read as 0 mm: a trace", "1 unknown: flagged with a letter, such as s for suspect",
        "6 left out: reports between those 1 h apart, which repeat them", "2021 16.5 0%", "2021-05-04 00:00 16.5 mm",
    ):  # fmt: skip
        assert line in lines
    assert not list(tmp_path.iterdir())
