"""One known rain, written down in each way that could be misread: it is read right, or refused with its setting."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.precip.timing import sum_to_windows
from atmos_dagster.sources.gauge import read_gauge

HOUR = pd.Timedelta(hours=1)
seeds = st.integers(0, 10_000)
few = settings(max_examples=10, phases=[Phase.generate])  # a seed has no simpler form


def showers(seed=0, days=40, start="2021-03-01"):
    """Millimetres in whole tips of 0.2, by the end of every five minutes in UTC. The first day is dry."""
    random, ends = np.random.default_rng(seed), pd.date_range(start, periods=days * 288 + 1, freq="5min")[1:]
    rate = np.zeros(len(ends))
    for begins in random.integers(288, len(ends), days):
        rate[begins : begins + random.integers(2, 60)] += random.gamma(2, 0.6)
    return pd.Series(0.2 * random.poisson(rate), ends, name="rain_mm").rename_axis("time_utc")


def every(rain, step, offset="0min"):
    return rain.resample(step, closed="right", label="right", offset=offset).sum().round(1)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("kinds") / "gauge.csv"

    def records(table, longitude=None, **chosen):
        path.write_text(table if isinstance(table, str) else table.round(3).to_csv())
        found = read_gauge(path, GaugeSettings(**chosen), longitude).records
        assert (found["start"] < found["end"]).all() and not (found["start"] < found["end"].shift()).any()
        return found

    return records


def assert_same_rain(records, rain, hours=6, offset="0min", most_lost=2):
    found = sum_to_windows(records, hours, GaugeSettings()).set_index("end")["amount_mm"]
    true = every(rain, f"{hours}h", offset)
    assert len(found) >= len(true) - most_lost
    np.testing.assert_allclose(found, true[found.index], atol=1e-3)


@few
@given(seeds, st.sampled_from(["5min", "15min", "30min", "1h", "3h", "6h"]), st.sampled_from([3, 40]))
def test_plain_amounts_are_left_alone(read, seed, step, days):
    rain = every(showers(seed, days), step)
    np.testing.assert_allclose(read(rain)["amount_mm"], rain)


@few
@given(seeds, st.sampled_from(["rain_mm", "p01m (mm)"]), st.sampled_from([0, 0.5]))
def test_an_airports_specials_are_not_added(read, seed, name, blank_share):
    rain, random = showers(seed).shift(-2, freq="min"), np.random.default_rng(seed)
    so_far = rain.groupby((rain.index - pd.Timedelta(minutes=53)).ceil("h")).cumsum().rename(name)
    is_special = (so_far.index.minute != 53) & (random.random(len(rain)) < np.where(rain > 0, 0.3, 0.01))
    reports = so_far.mask(is_special & (random.random(len(rain)) < blank_share))
    assert_same_rain(read(reports[is_special | (so_far.index.minute == 53)]), rain, offset="-7min")


def test_reports_that_count_from_the_hour_are_read_or_refused(read):
    rain = showers()
    by_55 = rain.groupby((rain.index - pd.Timedelta(minutes=55)).ceil("h")).cumsum()
    assert_same_rain(read(by_55[by_55.index.minute.isin([15, 35, 55])]), rain, offset="-5min")
    by_00 = rain.groupby(rain.index.ceil("h")).cumsum()[lambda each: (each.index.minute == 0) | (rain > 0.4)]
    with pytest.raises(InputError, match=r"rise within each hour.*`period_hours`"):
        read(by_00)
    assert_same_rain(read(by_00, period_hours=1), rain)


@few
@given(seeds, st.sampled_from([(6, "3h"), (6, "1h"), (3, "1h"), (24, "1h"), (12, "6h"), (1, "10min")]))
def test_sliding_totals_are_never_added(read, seed, kind):
    (hours, step), rain = kind, showers(seed, 120)
    rain[rain.index.day % 6 > 2] = 0
    sliding = every(rain, step).rolling(f"{hours}h").sum()
    with pytest.raises(InputError, match=rf"totals of {hours} h.*`period_hours`"):
        read(sliding)
    for found in (read(sliding, period_hours=hours), read(sliding.rename(f"rain_{hours}h_mm"))):
        assert_same_rain(found, rain, max(hours, 6))


@pytest.mark.parametrize(("name", "step"), [("rr6 (mm)", "1h"), ("rr1 (mm)", "3h"), ("Daily rain (mm)", "1h")])
def test_a_header_that_the_values_contradict_is_refused(read, name, step):
    amounts = every(showers(), step).rename(name)
    with pytest.raises(InputError, match=r"are said to cover.*`period_hours`.*`amounts`"):
        read(amounts)
    assert_same_rain(read(amounts, amounts="per-period"), showers())


def test_sliding_totals_that_were_rounded_apart_are_refused_too(read):
    sliding = every(showers(days=200), "3h").rolling(2).sum()
    with pytest.raises(InputError, match="totals of 6 h given every 3 h"):
        read(np.ceil(sliding * np.random.default_rng(0).uniform(0.8, 1.2, len(sliding))))


@pytest.mark.parametrize(("step", "parts"), [("3h", 2), ("1h", 6), ("15min", 24)])
def test_totals_shared_out_among_shorter_rows_are_amounts(read, step, parts):
    rain = showers(days=100)
    shares = (every(rain, "6h") / parts).reindex(every(rain, step).index, method="bfill")
    assert read(shares)["amount_mm"].sum() == pytest.approx(rain.sum(), rel=1e-3)


def test_values_in_every_other_row_only_may_cover_both(read):
    halves = every(showers(), "12h").reindex(every(showers(), "6h").index)
    with pytest.raises(InputError, match=r"a value only every 12 h.*`period_hours`"):
        read(halves)
    assert_same_rain(read(halves, period_hours=12), showers(), 12)


def test_a_unit_does_not_make_a_rate_an_amount(read):
    with pytest.raises(InputError, match="seem to be rates"):
        read((12 * showers()).rename("Rain (mm/h)"), unit="mm")
    assert_same_rain(read(every(showers(), "1h").rename("Rain (mm/h)"), unit="mm"), showers())


@settings(few, max_examples=20)
@given(
    seeds, st.sampled_from(["5min", "1h", "3h"]), st.sampled_from(["never", "monthly", "midnight", "09:00", "local"])
)
def test_running_totals_become_amounts(read, seed, step, reset):
    rain = showers(seed, 60)
    amounts = every(rain, step)
    starts = amounts.index - pd.Timedelta(step)
    counted_from = {
        "never": np.zeros(len(starts)),
        "monthly": starts.month,
        "midnight": starts.date,
        "09:00": (starts - 9 * HOUR).date,
        "local": starts.tz_localize("UTC").tz_convert("Europe/Berlin").date,  # summer time begins on 28 March
    }[reset]
    totals = amounts.groupby(counted_from).cumsum() + 731.4 * (reset == "never")
    found = read(totals)
    assert_same_rain(found, rain, most_lost=4)


@pytest.mark.parametrize("seed", [14, 22, 24])
def test_a_reset_counts_even_if_rain_at_midnight_hides_it(read, seed):
    amounts = every(showers(seed, days=4), "1h")
    np.testing.assert_allclose(read(amounts.groupby((amounts.index - HOUR).date).cumsum())["amount_mm"], amounts)


def test_a_running_total_survives_gaps_and_a_dropout(read):
    rain = showers()
    totals = every(rain, "1h").cumsum() + 100
    totals.iloc[500] = 0
    found = read(totals.drop(totals.index[200:230]))
    assert found["amount_mm"].sum() == pytest.approx(rain.sum())
    assert_same_rain(found, rain, most_lost=8)


def test_a_total_since_midnight_is_unknown_only_where_rows_are_missing(read):
    amounts = every(showers(), "1h")
    totals = amounts.groupby((amounts.index - HOUR).date).cumsum()
    assert_same_rain(read(totals[np.random.default_rng(0).random(len(totals)) > 0.05]), showers(), most_lost=30)


def test_a_doubtful_running_total_is_refused(read):
    times = pd.date_range("2021-01-01 01:00", periods=8, freq="h", name="time_utc")
    short = pd.Series([0, 1, 1, 1, 3, 3, 3, 4], times, name="rain_mm")
    level = every(showers(), "1h").cumsum() + 200 + np.random.default_rng(0).normal(0, 0.03, 960)
    for table in (short, level):
        with pytest.raises(InputError, match=r"may be running totals.*`amounts`"):
            read(table)
    assert (
        read(short, amounts="running")["amount_mm"].sum() == read(short.rename("Cumulative mm"))["amount_mm"].sum() == 4
    )
    assert read(short, amounts="per-period")["amount_mm"].sum() == 16
    assert read(level, amounts="running")["amount_mm"].sum() == pytest.approx(showers().sum(), abs=0.3)


@few
@given(seeds, st.sampled_from(["15min", "1h", "3h"]))
def test_a_step_that_shortens_in_rain_gives_each_window_once(read, seed, step):
    rain = showers(seed)
    is_logged = (rain.index == rain.index.floor(step)) | (rain.rolling(4, 1).sum() > 0)
    logged = rain.cumsum()[is_logged].diff().fillna(0)
    assert_same_rain(read(logged), rain)


def test_a_step_that_changes_for_good_keeps_both_parts(read):
    rain = showers(days=150)
    logged = pd.concat([every(rain[:"2021-05-01 00:00"], "1h"), every(rain["2021-05-01 00:05":], "10min")])
    assert_same_rain(read(logged), rain)
    lacking = read(logged.drop(pd.Timestamp("2021-06-10 03:10")))
    assert pd.Timestamp("2021-06-10 06:00") not in set(sum_to_windows(lacking, 6, GaugeSettings())["end"])


@pytest.mark.parametrize(
    ("above", "name", "zone", "spelling"),
    [
        ("", "Date Time GMT-06:00", "Etc/GMT+6", ""),
        ("", "time (UTC+5:30)", "Asia/Kolkata", ""),
        ("", "Time (Europe/Berlin)", "Europe/Berlin", ""),
        ("# Time zone: UTC+10\n", "time", "Etc/GMT-10", ""),
        ("Station,X\nTimezone,America/New_York\n\n", "time", "America/New_York", ""),
        ("All times are in GMT\n", "time", "UTC", ""),
        ("", "time", "America/Chicago", " %Z"),
    ],
)
def test_a_zone_that_the_file_names_is_used(read, above, name, zone, spelling):
    amounts = every(showers(), "30min")
    times = amounts.index.tz_localize("UTC").tz_convert(zone).strftime(f"%Y-%m-%d %H:%M{spelling}")
    text = above + amounts.set_axis(times).rename_axis(name).to_csv()
    assert_same_rain(read(text), showers())
    if not spelling:
        with pytest.raises(InputError, match="but `timezone` says Asia/Tokyo"):
            read(text, timezone="Asia/Tokyo")


@pytest.mark.parametrize(
    "top",
    [
        "time,rain_mm",
        "Exported 2024-05-01 10:00 UTC\ntime,rain_mm",
        "Time (EST),rain_mm",
        "Time zone: (UTC-05:00) Eastern Time (US & Canada)\ntime,rain_mm",
        "utc_offset_seconds,timezone\n3600,Europe/Berlin\n\ntime,rain_mm",
        "Local time (UTC+1 in winter),rain_mm",
    ],
)
def test_a_zone_is_never_guessed(read, top):
    with pytest.raises(InputError, match=r"which time zone.*`timezone`"):
        read(f"{top}\n{every(showers(), '1h').to_csv(header=False)}")


def test_calendar_days_are_taken_as_utc_only_near_greenwich(read):
    text = "date,rain_mm\n2020-01-01,1\n2020-01-02,0"
    assert read(text, -5.5, day_ends="24:00")["end"][0] == pd.Timestamp("2020-01-02")
    for longitude, day_ends in ((151, "24:00"), (-5.5, "07:00")):
        with pytest.raises(InputError, match="which time zone"):
            read(text, longitude, day_ends=day_ends)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,rain_mm", lambda end: f"{end.timestamp():.0f}"),
        ("epoch,rain_mm", lambda end: f"{1000 * end.timestamp():.0f}"),
        ("MESS_DATUM UTC,rain_mm", lambda end: f"{end:%Y%m%d%H}"),
        ("time,rain_mm", lambda end: f"{end:%Y%m%dT%H%MZ}"),
        ("date,Hour (UTC),rain_mm", lambda end: f"{end - HOUR:%d.%m.%Y},{(end - HOUR).hour + 1}"),
        ("Data,Hora UTC,rain_mm", lambda end: f"{end:%Y/%m/%d,%H%M} UTC"),
        ("YYYY,MM,DD,HH UTC,rain_mm", lambda end: f"{end:%Y,%m,%d,%H}"),
        ("startDateTime,endDateTime,rain_mm", lambda end: f"{end - HOUR:%FT%TZ},{end:%FT%TZ}"),
        ("LST_TIME,UTC_DATE,UTC_TIME,rain_mm", lambda end: f"{end - 5 * HOUR:%H%M},{end:%Y%m%d,%H%M}"),
        ("Date(UTC),rain_mm", lambda end: f"{end:%Y%m%d:%H%M}"),
        ("start_utc,rain_mm", lambda end: f"{end - HOUR}"),
        ("from,to (UTC),rain_mm", lambda end: f"{end - HOUR},{end}"),
        ("start date,start time,end date,end time UTC,rain_mm", lambda end: f"{end - HOUR:%F,%R},{end:%F,%R}"),
        ("time,rain\nUTC,mm", lambda end: f"{end}"),
        ("time_utc,rain_mm\ndatetime,float", lambda end: f"{end}"),
    ],
)
def test_each_way_to_give_the_hour(read, header, row):
    rain = showers(days=15)
    rows = [f"{row(end)},{mm}" for end, mm in every(rain, "1h").items()]
    assert_same_rain(read("\n".join([header, *rows])), rain, most_lost=0)


def test_a_usgs_file_with_numbered_columns_and_a_zone_in_each_row(read):
    rain = showers(start="2021-10-20", days=25)
    local = every(rain, "15min").tz_localize("UTC").tz_convert("America/New_York")
    text = "# Data provided for site 01\n#\nagency_cd\tsite_no\tdatetime\ttz_cd\t69_00045\t69_00045_cd\n"
    text += "5s\t15s\t20d\t6s\t14n\t10s\n"
    text += "".join(f"USGS\t0199999999\t{end:%F %R\t%Z}\t{mm / 25.4:.6f}\tA\n" for end, mm in local.items())
    assert_same_rain(read(text, unit="in"), rain, most_lost=0)


DAYS = pd.date_range("2020-01-14", periods=6)


@pytest.mark.parametrize(
    ("header", "rows", "chosen"),
    [
        ("date,rain_mm,period", ["14,1,1", "15,0,", "16,0,", "17,30,3", "18,0,", "19,2,1"], {}),
        ("date,rain_mm,Days of accumulation", ["14,1,1", "17,30,3", "18,0,1", "19,2,1"], {}),
        ("date,rain_mm,period (h)", ["14,1,24", "17,30,72", "18,0,24", "19,2,24"], {}),
        ("date,Precip (mm),Precip Flag", ["14,1,", "15,0,C", "16,,M", "17,30,A", "18,0,", "19,2,", "20,,", "21,,"], {}),
        ("date,rain_mm", ["14,1E", "15,S", "16,S", "17,30A", "18,0.0T", "19,2"], {"missing_values": "S"}),
    ],
)
def test_a_total_of_several_days_is_put_on_none_of_them(read, header, rows, chosen):
    found = read("\n2020-01-".join([header, *rows]), day_ends="09:00", timezone="UTC", **chosen).dropna()
    assert dict(zip(found["end"].dt.day, found["amount_mm"], strict=True)) == {14: 1, 18: 0, 19: 2}


@pytest.mark.parametrize(
    ("spelling", "days_later", "chosen"),
    [("%F", 0, {"day_ends": "24:00"}), ("%F", 1, {"day_ends": "24:00"}), ("%F %R", 1, {})],
)
def test_days_between_a_start_and_an_end(read, spelling, days_later, chosen):
    rows = [f"{day:{spelling}},{day + pd.Timedelta(days=days_later):{spelling}},{day.day % 3}" for day in DAYS]
    found = read("\n".join(["start,end,rain_mm", *rows]), timezone="UTC", **chosen)
    assert list(found["start"]) == list(DAYS) and list(found["amount_mm"]) == list(DAYS.day % 3)


def test_the_time_of_a_days_maximum_is_not_the_time_of_its_rain(read):
    rows = [f"{day:%F},{day.day - 5}:{day.day},{day.day % 3}" for day in DAYS]
    for name in ("Time of max", "at"):
        with pytest.raises(InputError, match="Set `day_ends`"):
            read("\n".join([f"date,{name},rain_mm", *rows]), timezone="UTC")


def test_a_negative_code_is_a_trace_only_if_the_file_or_a_setting_says_so(read):
    text = "# STN,YYYYMMDD,RH\n260,20200101,-1\n260,20200102,25\n260,20200103,-1"
    chosen = {"amount_column": "RH", "day_ends": "24:00"}
    with pytest.raises(InputError, match=r"line 2: -1 means a trace.*`trace_values`.*`missing_values`"):
        read(text, unit="0.1mm", **chosen)
    assert read(text, unit="0.1mm", trace_values="-1", **chosen)["amount_mm"].tolist() == [0, 2.5, 0]
    legend = "RH        = Etmaalsom (in 0.1 mm) (-1 voor <0.05 mm) / Daily amount (in 0.1 mm) (-1 for <0.05 mm)\n\n"
    assert read(legend + text, **chosen)["amount_mm"].tolist() == [0, 2.5, 0]


def test_several_stations_are_refused_even_if_their_times_differ(read):
    one, other = (every(showers(seed), "1h", f"{seed}min").to_frame().assign(station=f"00{seed}") for seed in (0, 5))
    both = pd.concat([one, other])
    with pytest.raises(InputError, match=r"2 stations.*`where`.*station=000"):
        read(both)
    assert_same_rain(read(both, where="Station=0"), showers())
    with pytest.raises(InputError, match="choose from '000', '005'"):
        read(both, where="station=7")


@pytest.mark.parametrize("form", ["times", "ones", "millimetres", "count", "counts each hour", "count each hour"])
def test_tips(read, form):
    rain = showers()
    rain.iloc[[0, -1]] = 0.2
    tips = (rain * 5).round().astype(int)
    log = tips.index.repeat(tips) - pd.to_timedelta(np.random.default_rng(0).integers(0, 300, tips.sum()), unit="s")
    log = pd.DataFrame(index=log.sort_values().rename("time_utc"))
    table = {
        "times": log,
        "ones": log.assign(tips=1),
        "millimetres": log.assign(rain_mm=0.2),
        "count": log.assign(event=np.arange(len(log)) + 1),
        "counts each hour": every(tips, "1h").rename("tips"),
        "count each hour": every(tips, "1h").cumsum().rename("tips"),
    }[form]
    assert_same_rain(read(table, tip_mm=0.2), rain, most_lost=int(form == "count each hour"))
    with pytest.raises(InputError, match=r"`tip_mm`|no row of column names"):
        read(table)


@pytest.mark.parametrize("form", ["numbers", "names", "dated", "by month"])
def test_a_calendar(read, form):
    days = pd.date_range("2019-12-01", "2020-03-31")
    table = pd.DataFrame({"Year": days.year, "Month": days.month, "Day": days.day, "mm": days.day_of_year % 7 / 2})
    by_day = table.pivot(index=["Year", "Month"], columns="Day", values="mm")
    months = pd.date_range("2020-01", periods=12, freq="MS").strftime("%b")
    by_month = table.pivot(index=["Year", "Day"], columns="Month", values="mm").reindex(columns=range(1, 13))
    laid_out = {
        "numbers": by_day,
        "names": by_day.add_prefix("D"),
        "dated": by_day.set_axis(days[days.day == 1].rename("Date")).add_prefix("Rain"),
        "by month": by_month.set_axis(months, axis=1),
    }[form]
    found = read(laid_out, unit="mm", day_ends="24:00").dropna()
    assert list(found["start"]) == list(days) and list(found["amount_mm"]) == list(table["mm"])


def test_files_and_zips_are_joined_and_must_agree(atmos, tmp_path):
    amounts = every(showers(), "1h")
    amounts[:500].to_csv(tmp_path / "a.csv")
    amounts[480:].to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("README.txt", "Rain, by the hour")
        for name in ("b.csv", "a.csv"):
            archive.write(tmp_path / name, f"data/{name}")
    for files in (["a.csv", "b.csv"], ["?.csv"], ["all.zip"]):
        assert atmos(tmp_path, "gauge", *files, "-o", "out.txt").code == 0
        np.testing.assert_allclose(pd.read_csv(tmp_path / "out.txt")["precip_mm"], amounts)
    assert "Nothing was dropped" in atmos(tmp_path, "gauge", "out.txt", "-o", "again.txt").text
    assert (tmp_path / "again.txt").read_text() == (tmp_path / "out.txt").read_text()
    assert "would be lost" in atmos(tmp_path, "gauge", "a.csv", "-o", "a.csv").text
    (amounts[490:495] + 1).to_csv(tmp_path / "c.csv")
    assert "c.csv, line 2: another row gives a different amount" in atmos(tmp_path, "gauge", "?.csv").text
    assert "No file matches 'x*.csv'" in atmos(tmp_path, "gauge", "x*.csv").text
