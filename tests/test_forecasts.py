"""`atmos forecast`, from a loopback GFS and from files."""

import json
import shutil
import subprocess
import sys
from datetime import date, datetime, timedelta

import dagster as dg
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from live import PLACE, forecasts, page, rain, table, write_live_settings, write_reanalysis
from projects import champion_skill, instance, predictions, write_project, write_settings

from atmos_dagster.config import load_project
from atmos_dagster.forecast.recalibration import recalibrate
from atmos_dagster.forecast.timetable import Timetable
from atmos_dagster.precip.amounts import Distribution
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.simulate.server import loopback_archive

NOW = "2024-02-10 10:30"
pytestmark = pytest.mark.xdist_group("forecasts")  # so that one process trains the shared project


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's [live]")
    write_reanalysis(folder, [2022, 2023])
    rain("2022-01-01", "2024-02-01").to_csv(folder / "gauge.csv")
    write_live_settings(folder, names=("town", "twin"), local_timezone="America/New_York")
    subprocess.run([sys.executable, "-m", "atmos_dagster", "run"], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def live(trained, tmp_path, gfs, set_clock):
    folder = shutil.copytree(trained, tmp_path / "it's [live]")
    write_live_settings(folder, gfs, local_timezone="America/New_York")
    set_clock(NOW)
    return folder


def probabilities(forecast):
    return [window["probability"] for window in forecast["windows"]]


def test_the_newest_forecast_reaches_the_terminal_json_sql_the_page_and_the_ui(atmos, live):
    outcome = atmos(live, "forecast")
    (forecast,) = forecasts(live)
    first, *_, last = forecast["windows"]
    assert (forecast["issued"], forecast["input_age_hours"], forecast["model_version"]) == (
        "2024-02-10 06:00:00",
        4.5,
        1,
    )
    assert (first["window_start"], first["local_end"]) == ("2024-02-10 06:00:00", "2024-02-10T07:00:00-05:00")
    assert last["window_end"] == "2024-02-11 06:00:00" and forecast["model_fit"] == "operational"
    assert [window["under_way"] for window in forecast["windows"]] == [True, False, False, False]
    for text in (outcome.text, page(live)):
        assert "Sat 01:00–07:00" in text and text.count("under way") == 1 and "Not yet verified on GFS" in text
        assert all(f"{each:.0%}" in text for each in probabilities(forecast))
    assert "2024-02-11 06:00" in atmos(live, "sql", "SELECT max(window_end) FROM forecasts WHERE site = 'town'").text
    assert json.loads(atmos(live, "forecast", "--json").stdout) == [forecast | {"out_of_date": False}]
    with instance(live) as dagster:
        assert dagster.get_materialized_partitions(dg.AssetKey(["town", "forecast"])) == {"2024-02-10"}
    assert outcome.code == atmos(live, "status").code == 0


def test_a_time_is_issued_once_and_sites_share_the_downloads(atmos, live, gfs):
    write_live_settings(live, gfs, names=("town", "twin"))
    assert atmos(live, "forecast").code == 0
    assert len(gfs.requests) == len(set(gfs.requests)) and all(
        part or path.endswith(".idx") for path, part in gfs.requests
    )
    assert probabilities(forecasts(live)[0]) == probabilities(forecasts(live, "twin")[0])
    before, gfs.requests = forecasts(live), []
    shutil.rmtree(live / ".atmos/cache")
    assert atmos(live, "forecast").code == 0 and forecasts(live) == before and not gfs.requests


def test_gfs_own_amount_is_the_sum_of_its_buckets_at_the_gauge(atmos, live, gfs):
    gfs.distort = lambda record, values: np.full_like(values, 1.5) if record.name == "APCP" else values
    write_live_settings(live, gfs, window_hours=12, lead_hours=[12, 24])
    assert atmos(live, "run").code == atmos(live, "forecast").code == 0
    assert [window["gfs_mm"] for window in forecasts(live)[0]["windows"]] == pytest.approx([3, 3])


def test_a_bias_in_gfs_is_corrected_by_default(atmos, live, gfs):
    def forecast(samples, bias):
        gfs.distort = lambda record, values: values * (1 - bias / 100) + 2 * bias if record.name == "RH" else values
        for stored in ("forecasts", ".atmos/cache"):
            shutil.rmtree(live / stored, ignore_errors=True)
        write_live_settings(live, gfs, {"correction_samples": samples})
        assert atmos(live, "run").code == atmos(live, "forecast").code == 0
        return np.array(probabilities(forecasts(live)[0]))

    sound = forecast(12, 0)
    np.testing.assert_allclose(forecast(12, 15), sound, atol=1e-3)
    assert np.abs(forecast(0, 15) - sound).max() > 0.03 and "not corrected" in page(live)


def test_an_unreadable_past_gfs_file_is_left_out_of_the_correction(atmos, live, gfs):
    write_live_settings(live, gfs, {"correction_samples": 13})
    assert atmos(live, "run").code == 0
    gfs.cut_off = lambda cycle: cycle.year < 2024
    assert atmos(live, "forecast").code == 1 and not forecasts(live)  # an outage is waited out
    spoiled = datetime.strptime(gfs.requests[-1][0][5:16], "%Y%m%d/%H")
    gfs.cut_off = lambda cycle: cycle == spoiled
    outcome = atmos(live, "forecast")
    assert outcome.code == 0 and "not corrected" not in outcome.text
    assert forecasts(live)[0]["notes"] == [f"The correction leaves out GFS of {spoiled:%F %R}, which cannot be read."]


def test_amounts_in_a_new_unit_verify_nothing_and_train_nothing(atmos, live):
    assert atmos(live, "forecast", "--at", "2023-10-10").code == atmos(live, "forecast", "--at", "2024-01-20").code == 0
    assert table(live, "forecasts")["observed_mm"].notna().all()
    gauge = rain("2022-01-01", "2024-02-09")
    gauge.mask(gauge.index > "2023-11-20", 10 * gauge).to_csv(live / "gauge.csv")
    assert atmos(live, "forecast").code == 0
    assert table(live, "forecasts")["observed_mm"].notna().tolist() == [True] * 4 + [False] * 8
    for command in ("status", "run"):
        outcome = atmos(live, command)
        assert outcome.code == 1 and "change size around 2023-11" in outcome.text


def test_late_is_told_from_missing_and_no_old_forecast_stands_in(atmos, live, gfs, set_clock):
    assert atmos(live, "forecast").code == 0
    gfs.withheld = lambda cycle: cycle > datetime(2024, 2, 10, 6)
    set_clock("2024-02-11 10:30")
    late = atmos(live, "forecast")
    assert late.code == 75 and "not published yet" in late.text and "%" not in late.text
    assert atmos(live, "status").code == 0
    set_clock("2024-02-11 17:00")
    missing = atmos(live, "forecast", "--at", "2024-02-11")
    assert missing.code == 1 and "is missing" in missing.text
    status = atmos(live, "status")
    assert status.code == 1 and "Out of date" in status.text and "No forecast for 2024-02-11" in status.text
    assert 'Z"><strong>This is not today’s forecast' in page(live)
    assert not json.loads((live / "forecasts/index.json").read_text())["sites"][0]["current"]
    gfs.withheld = lambda cycle: cycle == datetime(2024, 2, 11, 6)
    assert "a forecast of it stood in" in atmos(live, "forecast").text
    assert 'Z" hidden><strong>This is not today’s' in page(live) and atmos(live, "status").code == 0


@pytest.mark.parametrize(("name", "factor"), [("PRMSL", 0.01), ("RH", 0.01), ("HGT", 9.81)])
def test_a_change_of_unit_fails_a_check_and_gives_no_number(atmos, live, gfs, name, factor):
    gfs.distort = lambda record, values: values * factor if record.name == name else values
    outcome = atmos(live, "forecast")
    assert outcome.code == atmos(live, "status").code == 1 and "training years allow" in outcome.text
    assert not forecasts(live)
    key = dg.AssetCheckKey(dg.AssetKey(["town", "forecast"]), "input_in_range")
    with instance(live) as dagster:
        assert not dagster.get_latest_asset_check_evaluation_record(key).evaluation.passed


def test_a_past_forecast_knows_nothing_after_its_time(atmos, live, gfs):
    assert atmos(live, "forecast", "--at", "2023-11-04T09:00-05:00").code == 0
    (forecast,) = forecasts(live)
    tested = predictions(live).query("champion").set_index("issued").loc["2023-11-04 12:00"]
    assert forecast["model_fit"] == "evaluated"
    np.testing.assert_allclose(probabilities(forecast), tested["probability"], atol=0.01)
    assert max(path[5:16] for path, _ in gfs.requests) == "20231104/12"
    assert "learned from the weather of 2022-06-01" in atmos(live, "forecast", "--at", "2022-06-01").text
    assert "in the future" in atmos(live, "forecast", "--at", "2024-03-01").text
    assert "not a time" in atmos(live, "forecast", "--at", "1/2/24").text
    assert atmos(live, "status").code == 0  # a look at the past does not start a duty to forecast


def test_forecasts_go_on_during_a_retrain(atmos, live):
    (live / "r1/2023.nc").write_bytes(b"half")
    with SitePipeline(load_project(live), "town").lock("registry"):
        assert atmos(live, "forecast").code == 0


def test_a_guided_site_reads_gfs_steps_to_72_hours_and_is_recalibrated_by_a_backfill(atmos, tmp_path, gfs, monkeypatch):
    write_reanalysis(
        tmp_path, [2022, 2023], lambda each: each.assign(precip=each["slp"].assign_attrs(units="mm") / 1e4)
    )
    rain("2022-01-01", "2024-02-01").to_csv(tmp_path / "gauge.csv")
    write_live_settings(tmp_path, gfs, method="guided")
    assert (
        "upper bound" in atmos(tmp_path, "run").text
        and "upper bound" in (tmp_path / "reports/town/index.html").read_text()
    )
    assert set(table(tmp_path, "columns")["field"]) == {"rhum_700", "hgt_700", "slp"}
    skill, tested = champion_skill(tmp_path), predictions(tmp_path)
    assert list(skill) == list(range(6, 73, 6)) and min(skill.values()) > 0.3
    assert (tested["window_end"] - tested["issued"] == pd.to_timedelta(tested["lead_hours"], "h")).all()

    gfs.drift = 0  # a perfect GFS: the forecasts are then those made from the analyses
    assert atmos(tmp_path, "forecast", "--at", "2023-12-20T06:00").code == 0
    expected = tested.query("champion").set_index("issued").loc["2023-12-20 06:00"]["probability"]
    np.testing.assert_allclose(probabilities(forecasts(tmp_path)[0]), expected, atol=0.01)
    assert max(path[5:16] for path, _ in gfs.requests) == "20231220/06"

    write_live_settings(tmp_path, gfs, method="guided", lead_hours=[6])
    assert atmos(tmp_path, "run").code == 0
    for name, fewer in {"VERIFIED_FROM_WINDOWS": 15, "RECALIBRATED_FROM_WINDOWS": 30, "FEWEST_OF_EACH_KIND": 3}.items():
        monkeypatch.setattr(f"atmos_dagster.forecast.recalibration.{name}", fewer)
    assert "33 forecasts issued" in atmos(tmp_path, "forecast", "--at", "2023-10-31", "--until", "2023-12-02").text
    for day, recalibrated in (("2023-12-03", True), ("2023-08-15", False)):
        (window,) = json.loads(atmos(tmp_path, "forecast", "--at", day, "--json").stdout)[0]["windows"]
        assert window["recalibrated"] == window["verified_on_gfs"] == recalibrated
        assert (window["probability"] != window["raw_probability"]) == recalibrated


def test_recalibration_tames_an_overconfident_lead():
    random = np.random.default_rng(0)
    odds = random.normal(0, 1, 3000)
    wet = random.random(3000) < 1 / (1 + np.exp(-odds))
    record = pd.DataFrame({"raw_probability": 1 / (1 + np.exp(-3 * odds)), "observed_wet": wet})
    record["raw_excess_mm"] = random.uniform(1, 9, 3000)
    record["observed_mm"] = wet * (1 + random.exponential(record["raw_excess_mm"] / 2))
    found = recalibrate(Distribution(1, np.array([0.953]), np.zeros(1), 0, np.array([8.0]), 1), record)
    assert found.probability == pytest.approx(0.731, abs=0.03) and found.excess_mm == pytest.approx(4, rel=0.1)


def test_a_site_with_no_gauge_is_verified_against_gfs_first_six_hours(atmos, tmp_path, gfs, set_clock):
    write_reanalysis(tmp_path, [2023])
    with loopback_archive() as url:
        write_live_settings(tmp_path, gfs, truth="ncep-r1")
        settings = tmp_path / "atmos.toml"
        settings.write_text(settings.read_text().replace('psl_url = "http://127.0.0.1:9"', f'psl_url = "{url}"'))
        assert atmos(tmp_path, "run").code == 0
    gfs.distort = lambda record, values: np.full_like(values, 2) if record.name == "APCP" else values
    for now in ("2024-02-10 10:30", "2024-02-11 10:30"):
        set_clock(now)
        assert atmos(tmp_path, "forecast").code == 0
    np.testing.assert_allclose(table(tmp_path, "forecasts")["observed_mm"], [2] * 4 + [np.nan] * 4)
    assert table(tmp_path, "scoreboard")["gfs_mae_mm"].isna().tolist() == [True, False, False, False]
    assert "verified against GFS’s first six hours" in page(tmp_path)


def test_other_predictors_forecast_from_their_newest_complete_time(atmos, tmp_path, set_clock):
    write_project(tmp_path)
    fields = xr.load_dataset(tmp_path / "fields.nc").rename(slp="barometer")
    fields["barometer"][-2:, 1:] = np.nan
    fields.to_netcdf(tmp_path / "fields.nc")
    assert "no model yet" in atmos(tmp_path, "forecast").text and atmos(tmp_path, "run").code == 0
    old = atmos(tmp_path, "forecast")
    assert "NOT TODAY'S FORECAST: the newest input is from 2020-06-30 06:00" in old.text and old.text.count("over") == 2
    assert atmos(tmp_path, "forecast", "--at", "2020-05-01 14:00").code == 0
    tested = predictions(tmp_path).query("champion").set_index("issued").loc["2020-05-01 12:00"]
    np.testing.assert_allclose(probabilities(forecasts(tmp_path)[0]), tested["probability"], atol=1e-4)

    set_clock("2020-06-30 19:00")
    fields["barometer"][-1] = 1005
    fields.to_netcdf(tmp_path / "fields.nc")
    wrong = atmos(tmp_path, "forecast")
    assert wrong.code == 1 and "fields.nc: barometer at 2020-06-30 18:00 has a mean of 1005" in wrong.text


def test_a_champion_forecasts_while_its_gauge_is_refused_and_keeps_its_record(atmos, tmp_path, set_clock):
    assert atmos(write_project(tmp_path), "run").code == atmos(tmp_path, "forecast", "--at", "2020-05-01").code == 0
    lines = (tmp_path / "gauge.csv").read_text().replace("Z,", ",").splitlines()
    (tmp_path / "gauge.csv").write_text("\n".join(lines[:-10]))
    set_clock("2020-06-30 19:00")
    assert "which time zone" in atmos(tmp_path, "run").text
    assert atmos(tmp_path, "forecast").code == 0 and len(forecasts(tmp_path)) == 2
    write_settings(tmp_path, timezone="UTC")
    assert atmos(tmp_path, "run").code == atmos(tmp_path, "forecast").code == 0 and len(forecasts(tmp_path)) == 2
    assert table(tmp_path, "scoreboard")["windows"].tolist() == [1, 1]


def new_york(hours):
    clock = {"zone": "America/New_York", "minutes": 7 * 60}
    return Timetable({"window_clock": clock, "window_hours": 24, "issue_hours": hours, "source": "gfs"} | PLACE)


def test_windows_follow_the_gauges_clock_through_summer_time():
    timetable = new_york({"30": [6]})
    assert timetable.window(datetime(2025, 3, 8, 6), 30) == (datetime(2025, 3, 8, 12), datetime(2025, 3, 9, 11))
    assert timetable.window(datetime(2025, 11, 1, 6), 30) == (datetime(2025, 11, 1, 11), datetime(2025, 11, 2, 12))


@given(st.dates(date(2022, 1, 1), date(2030, 1, 1)))
def test_each_lead_is_issued_daily_from_its_own_cycle_and_windows_leave_no_gap(day):
    timetable = new_york({"24": [12], "30": [6], "54": [6]})
    assert [(each.hour, timetable.leads_at(each)) for each in timetable.daily(day)] == [(6, [30, 54]), (12, [24])]
    today, tomorrow = (timetable.daily(each)[0] for each in (day, day + timedelta(days=1)))
    assert timetable.window(today, 30)[1] == timetable.window(today, 54)[0] == timetable.window(tomorrow, 30)[0]
