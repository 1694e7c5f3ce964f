"""Gauge tables and GHCN files, as people save them."""

import gzip
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.sources.gauge import read_gauge

DAYS = pd.date_range("1965-03-10", periods=8)
AMOUNTS = [0, 1.5, 0, 12.7, np.nan, 0, 0.2, 3]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("gauges") / "gauge.csv"

    def records(text, encoding="utf-8", longitude=0, **settings):
        path.write_bytes(text.encode(encoding))
        return read_gauge(path, GaugeSettings(**settings), longitude).records

    return records


def assert_is_the_clean_table(records):
    assert list(records["end"]) == list(DAYS + pd.Timedelta(hours=24))
    np.testing.assert_allclose(records["amount_mm"], AMOUNTS)


@given(
    separator=st.sampled_from([",", ";", "\t", "|"]),
    spelling=st.sampled_from(
        [
            "%Y-%m-%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%Y%m%d",
            "%d %b %Y",
            "%d-%b-%y",
            "%m/%d/%y",
            "%Y-%m-%d 00:00:00",
        ]
    ),
    names=st.sampled_from(
        [("date", "precip_mm"), ("DATE", "Rainfall (mm)"), ("Fecha", "Precipitación mm"), ("day", "mm")]
    ),
    above=st.sampled_from(["", "Daily rain at Córdoba\n\n", "# exported\n", "Station{0}X\nExported{0}2024-01-01\n\n"]),
    below=st.sampled_from(["", "\n\n", "Total{0}17.4\n", "{0}\n{0}\n"]),
    unknown=st.sampled_from(["", "NA", "-9999", "M"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    decimal_comma=st.booleans(),
    backwards=st.booleans(),
)
def test_every_spelling_gives_the_same_records(
    read, separator, spelling, names, above, below, unknown, encoding, line_end, decimal_comma, backwards
):
    table = pd.DataFrame({names[0]: DAYS.strftime(spelling), names[1]: AMOUNTS})[:: -1 if backwards else 1]
    body = table.to_csv(index=False, sep=separator, na_rep=unknown, decimal="," if decimal_comma else ".")
    text = (above + body + below).format(separator).replace("\n", line_end)
    assert_is_the_clean_table(read(text, encoding, day_ends="24:00"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("year,month,day,rain_mm", "{0.year},{0.month},{0.day},{1}"),
        ("year,month,day,hour,rain_mm", "{0.year}.0,{0.month}.0,{0.day}.0,24.0,{1}"),
        ("station,date,rain_mm,rain_flag,tmax", "USC00273850,{0:%Y-%m-%d},{1},ok,21.5"),
        ("date,precip\n,mm", "{0:%Y-%m-%d},{1}"),
        ("date   precip_mm", "{0:%Y-%m-%d}   {1}"),
        ("date,time,precip_mm", "{0:%Y-%m-%d},24:00,{1}"),
        ("date,precip_in", "{0:%Y-%m-%d},{2}"),
        ("date,Rain in mm", '"{0:%b %d, %Y}",{1} mm'),
    ],
)
def test_other_layouts(read, header, row):
    rows = [row.format(day, mm, mm / 25.4) for day, mm in zip(DAYS, AMOUNTS, strict=True)]
    assert_is_the_clean_table(read("\n".join([header, *rows]), day_ends="24:00"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("date,precip\n2020-01-01,1\n2020-01-02,2", "names no unit"),
        ("date,precip_mm\n2020-01-01,1\n2020-01-02,2", "Set `day_ends`"),
        ("date,precip_mm\n01/02/2020,1\n02/02/2020,2", "`date_order`"),
        ("date,precip_mm\n2020-01-01,1\n2020-02-30,2\n2020-03-01,2", "line 3: '2020-02-30' is not a date"),
        ("date,precip_mm\n2020-01-01,1\n2020-01-02,wet", "line 3: 'wet' is not an amount"),
        ("date,precip_mm\n2020-01-01,1,5\n2020-01-02,0,0", "decimal comma"),
        ("date,precip_mm\n43831,1\n43832,2", "serial numbers"),
        ("date,rain_a_mm,rain_b_mm\n2020-01-01,1,1\n2020-01-02,2,2", "`amount_column`"),
        ("time,rain_mm\n2020-01-01 06:00,1\n2020-01-01 07:00,2", "which time zone"),
        ("time_utc,rain_mm\n2020-01-01 06:00,1\n2020-01-01 06:00,2\n2020-01-01 12:00,0", "line 3: another row"),
        ("time,rain (mm/h)\n2020-01-01 06:00,1\n2020-01-01 07:00,2", "a rate"),
        ("time_utc,rain_mm\n2020-01-01 06:00,1\n2020-02-01 06:00,2\n2020-03-01 06:00,2", "no regular step"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=rf"gauge\.csv.*{message}"):
        read(text)


def test_an_oversized_file_is_refused_even_if_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr("atmos_dagster.sources.text.MAX_BYTES", 1000)
    (tmp_path / "gauge.csv.gz").write_bytes(gzip.compress(b"0" * 10**6))
    with pytest.raises(InputError, match="above the limit"):
        read_gauge(tmp_path / "gauge.csv.gz", GaugeSettings())


def test_settings_answer_what_the_file_leaves_open(read):
    text = "a,b,c\n01/02/2020,T,9\n02/02/2020,-1,9\n03/02/2020,25,9"
    clock = {"day_ends": "09:00 next day", "timezone": "UTC"}
    records = read(text, amount_column="B", unit="0.1mm", date_order="day-first", missing_values=-1, **clock)
    assert list(records["end"]) == list(pd.date_range("2020-02-02 09:00", periods=3))
    np.testing.assert_allclose(records["amount_mm"], [0, np.nan, 2.5])


def test_daily_values_at_local_midnight_keep_their_offset(read):
    records = read("date,precip_mm\n2021-03-13T00:00+10:00,1\n2021-03-14T00:00+10:00,2", day_ends="09:00")
    assert records["end"][0] == pd.Timestamp("2021-03-12 23:00")


def test_a_morning_reading_follows_summer_time(read):
    records = read(
        "date,precip_mm\n2021-03-13,1\n2021-03-14,2\n2021-03-16,3", day_ends="07:00", timezone="America/New_York"
    )
    assert records["end"].dt.hour.tolist() == [12, 11, 11]
    assert ((records["end"] - records["start"]) / pd.Timedelta(hours=1)).tolist() == [24, 23, 24]


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S%z", "%d.%m.%Y %H:%M UTC%z", "%m/%d/%Y %I:%M %p"]
)
def test_an_hourly_clock_that_falls_back_loses_no_hour(read, spelling):
    ends = pd.date_range("2021-10-30 20:00", periods=10, freq="h", tz="UTC")
    table = pd.DataFrame({"time": ends.tz_convert("Europe/Paris").strftime(spelling), "rain_mm": range(10)})
    records = read(table.to_csv(index=False), timezone="Europe/Paris")
    assert list(records["end"]) == list(ends.tz_localize(None))
    assert records["amount_mm"].tolist() == list(range(10))


GHCN = [  # day of January 2020, element, value, measurement flag, quality flag
    (1, "PRCP", 25, "", ""),
    (2, "PRCP", 0, "T", ""),
    (3, "PRCP", 0, "P", ""),
    (4, "PRCP", 900, "", "O"),
    (6, "PRCP", 0, "P", ""),
    (7, "MDPR", 80, "", ""),
    (7, "DAPR", 2, "", ""),
    (8, "PRCP", 3, "", ""),
    (8, "TMAX", 55, "", ""),
]


def by_station(hour="", separator=","):
    return "".join(
        separator.join(["USC00000001", f"202001{day:02}", name, str(value), m, q, "7", hour]) + "\n"
        for day, name, value, m, q in GHCN
    )


def dly():
    cells = {(name, day): f"{value:5}{m:1}{q:1}7" for day, name, value, m, q in GHCN}
    return "".join(
        f"USC00000001202001{name}" + "".join(cells.get((name, day), "-9999   ") for day in range(1, 32)) + "\n"
        for name in ("TMAX", "PRCP", "MDPR", "DAPR")
    )


def wide():
    rows = pd.DataFrame(
        [(f"2020-01-{day:02}", name, value, f"{m},{q},7") for day, name, value, m, q in GHCN],
        columns=["DATE", "name", "value", "flags"],
    )
    table = rows.pivot(index="DATE", columns="name")
    return table["value"].join(table["flags"].add_suffix("_ATTRIBUTES")).assign(STATION="USC00000001").to_csv()


@pytest.mark.parametrize(
    "text",
    [
        by_station(),
        by_station(separator=";"),
        "ID,DATE,ELEMENT,DATA_VALUE,M_FLAG,Q_FLAG,S_FLAG,OBS_TIME\n" + by_station(),
        dly(),
        wide(),
    ],
)
def test_ghcn_flags_mean_the_same_in_every_layout(read, text):
    settings = {"day_ends": "07:00", "timezone": "UTC", "unit": "0.1mm"}
    known = read(text, **settings).dropna()
    assert dict(zip(known["end"].dt.day, known["amount_mm"].round(6), strict=True)) == {1: 2.5, 2: 0, 3: 0, 8: 0.3}
    assert read(text, **settings, presumed_zero="unknown").dropna()["end"].dt.day.tolist() == [1, 2, 8]


def test_padded_values_in_the_wide_layout_are_tenths(read):
    text = '"STATION","DATE","PRCP","PRCP_ATTRIBUTES"\n'
    text += "".join(f'"USC00000001","2020-01-0{day}","{value:5}",",,7,0700"\n' for day, value in ((1, 25), (2, 1270)))
    assert read(text)["amount_mm"].tolist() == [2.5, 127]
    with pytest.raises(InputError, match="`unit` says mm"):
        read(text, unit="mm")
    with pytest.raises(InputError, match="names no unit"):
        read(text.replace("   25", "2.5").replace(" 1270", "127.0"))
    with pytest.raises(InputError, match="which time zone"):
        read(text, longitude=None)


def test_a_month_of_nothing_but_presumed_zeros_is_unknown(read):
    silent = "".join(f"USC00000001,202002{day:02},PRCP,0,P,,7,\n" for day in range(1, 30))
    known = read(by_station() + silent, day_ends="07:00", timezone="UTC").dropna()
    assert known["end"].max() < pd.Timestamp("2020-02-01")


def test_ghcn_reading_hours_are_local(read):
    assert set(read(by_station("0700"), longitude=-72.29)["end"].dt.hour) == {12}
    assert set(read(by_station("0700"), timezone="America/Chicago")["end"].dt.hour) == {13}
    assert read(by_station("2400"))["end"][0] == pd.Timestamp("2020-01-02")


def write_workbook(path, sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (["Date", "Rain\n(mm)"], lambda day, mm: [day.date(), mm]),
        ([None, "Date", "Rain (in)"], lambda day, mm: [None, day.to_pydatetime(), mm and mm / 25.4]),
        (["Fecha", "Lluvia; mm"], lambda day, mm: [f"{day:%d/%m/%Y}", "T" if mm == 0 else mm]),
        (["Date", "Time", "mm"], lambda day, mm: [day.date(), timedelta(hours=24), -9999 if mm is None else mm]),
    ],
)
def test_a_workbook_gives_the_same_records(tmp_path, header, row):
    rows = [row(day, None if np.isnan(mm) else mm) for day, mm in zip(DAYS, AMOUNTS, strict=True)]
    sheets = {"Notes": [["Read at midnight"]], "Rain": [["Daily rain"], [], header, *rows, [], ["Total", 17.4]]}
    path = write_workbook(tmp_path / "gauge.XLSX", sheets)
    assert_is_the_clean_table(read_gauge(path, GaugeSettings(day_ends="24:00")).records)


def test_an_unclear_workbook_is_refused_with_its_cause(tmp_path):
    rows = [["date", "mm"], *zip(DAYS.date, np.nan_to_num(AMOUNTS), strict=True)]
    path = write_workbook(tmp_path / "gauge.xlsx", {"North": rows[:4], "South": rows})
    with pytest.raises(InputError, match="Set `sheet` to one of 'North', 'South'"):
        read_gauge(path, GaugeSettings(day_ends="24:00"))
    assert len(read_gauge(path, GaugeSettings(day_ends="24:00", sheet="south")).records) == 8
    book = openpyxl.load_workbook(path)
    book["North"]["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InputError, match="stray cell"):
        read_gauge(path, GaugeSettings())
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_gauge(path, GaugeSettings())
