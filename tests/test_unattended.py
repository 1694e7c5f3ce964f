"""Schedules, sensors and the registry."""

import json
import socket
import subprocess
import sys
from datetime import datetime

import dagster as dg
import numpy as np
import pandas as pd
import pytest
import tenacity
from live import DAILY, Daemon, forecasts, page, rain, reanalysis, table, write_live_settings, write_reanalysis
from projects import edit_gauge, instance, write_project, write_settings

from atmos_dagster.config import load_project
from atmos_dagster.definitions import build_defs
from atmos_dagster.products import pipeline_of

DAY = pd.Timedelta(days=1)


def registry(folder, name="town"):
    return pipeline_of(load_project(folder), name).registry


def decisions(folder, name="town"):
    return [(each.number, each.promoted) for each in registry(folder, name).versions()]


def scrambled(amounts, until):
    """Still a plausible gauge, but one that has nothing to do with the weather."""
    return amounts.mask(amounts.index < until, np.random.default_rng(0).permutation(amounts))


def test_sixty_days_with_every_kind_of_trouble(atmos, tmp_path, gfs, set_clock):
    truth = rain("2021-01-01", "2025-05-01", daily=True)
    write_reanalysis(tmp_path, [2022, 2023, 2024])
    truth[:"2025-02-10"].to_csv(tmp_path / "gauge.csv")
    write_live_settings(tmp_path, gfs, {"retrain_after_days": 90}, **DAILY, lead_hours=[30])
    assert atmos(tmp_path, "run").code == 0
    daemon, days = Daemon(tmp_path), pd.date_range("2025-02-15", periods=60)
    late, missing, cut_off, revised, worse, down = days[5], days[12], days[20], days[33], days[40], days[50:53]
    retrains = []
    for day in days.difference(down):
        gfs.withheld = lambda cycle, day=day: (
            cycle.date() == missing.date() or cycle.date() == day.date() == late.date()
        )
        gfs.cut_off = lambda cycle, day=day: day == cut_off
        set_clock(day + pd.Timedelta("10h15min"))
        result, *_ = daemon.tick("daily_forecast")
        assert result.success == (day != cut_off)
        assert {each.dagster_run.tags["dagster/partition"] for each in daemon.tick("missed_forecasts")} <= {
            f"{missing:%F}"
        }
        if day in (late, missing, cut_off):
            assert forecasts(tmp_path)[-1]["issued"] < str(day)
            gfs.withheld, gfs.cut_off = lambda cycle: cycle.date() == missing.date(), lambda cycle: False
            set_clock(day + pd.Timedelta("17h"))
            assert [each.success for each in daemon.tick("missed_forecasts")] == [day != missing]
            assert atmos(tmp_path, "status").code == (day == missing)
        if day == revised:
            truth[days[10]] += 30
        if day.day_of_week == 0 or day in (revised, worse):  # the gauge reports two days late
            reported = truth[: day - 2 * DAY]
            (scrambled(reported, "2024-09-01") if day >= worse else reported).to_csv(tmp_path / "gauge.csv")
            assert daemon.kinds("town_new_truth") == ["verify"]
            retrains += [day] * daemon.kinds("town_new_data").count("train") if day == worse else []

    issued = table(tmp_path, "forecasts").set_index("issued")
    assert list(issued.index) == list(days.drop(missing) + pd.Timedelta("6h")) and len(forecasts(tmp_path)) == 59
    delay = (issued["created"] - issued.index).set_axis(days.drop(missing))
    assert list(delay.index[delay > pd.Timedelta("5h")]) == [late, cut_off, *down]
    assert set(issued["window_end"].dt.strftime("%m %H")) == {"02 12", "03 12", "03 11", "04 11"}

    expected_mm = reported.reindex(issued["window_end"].dt.normalize()).to_numpy()
    np.testing.assert_allclose(issued["observed_mm"], expected_mm)
    known, (board,) = issued.dropna(subset="observed_mm"), table(tmp_path, "scoreboard").to_dict("records")
    wet = known["observed_mm"] >= 1
    usual = ((known["climatology_probability"] - wet) ** 2).mean()
    assert board["windows"] == len(known) == 55 and issued["observed_mm"].max() >= 30
    assert board["brier_skill"] == pytest.approx(1 - ((known["probability"] - wet) ** 2).mean() / usual)
    assert board["gfs_brier_skill"] == pytest.approx(1 - ((known["gfs_mm"].round(1) >= 1) != wet).mean() / usual)
    assert board["brier_skill"] > 0.15 and f"{board['brier_skill']:.2f}" in page(tmp_path)

    assert (
        retrains == [worse] and decisions(tmp_path) == [(1, True), (2, False)] and set(issued["model_version"]) == {1}
    )
    assert "version 2 not promoted: Brier score" in page(tmp_path)
    stored = table(tmp_path, "features").set_index("issued").loc["2025"]  # GFS has extended the record
    assert stored["observed_mm_30h"].count() == 37 and stored.filter(like="slp").notna().all(axis=None)
    assert daemon.instance.get_materialized_partitions(dg.AssetKey(["town", "forecast"])) == {
        f"{day:%Y-%m-%d}" for day in days.drop(missing)
    }


def test_the_real_daemon_forecasts_and_a_dropped_in_file_retrains_once(atmos, tmp_path, gfs):
    write_reanalysis(tmp_path, [2022])
    rain("2022-01-01", "2024-01-01").to_csv(tmp_path / "gauge.csv")
    write_live_settings(tmp_path, gfs, {"sensor_seconds": 1, "settle_seconds": 2})
    assert atmos(tmp_path, "run").code == 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    @tenacity.retry(stop=tenacity.stop_after_delay(200), wait=tenacity.wait_fixed(1), reraise=True)
    def until(condition):
        assert condition()

    def runs(**tags):
        return dagster.get_run_records(dg.RunsFilter(tags={f"atmos/{key}": value for key, value in tags.items()}))

    def idle_ticks(since):
        states = [each for each in dagster.all_instigator_state() if each.instigator_name == "town_new_data"]
        ticks = dagster.get_ticks(states[0].instigator_origin_id, states[0].selector_id, after=since)
        return [each for each in ticks if each.skip_reason == "Everything is up to date."]

    command = [sys.executable, "-m", "atmos_dagster", "ui", "--port", str(port)]
    with instance(tmp_path) as dagster, subprocess.Popen(command, cwd=tmp_path) as ui:
        try:
            until(lambda: any(each.dagster_run.is_success for each in runs(lane="forecast")))
            assert (
                datetime.fromisoformat(forecasts(tmp_path)[0]["created"])
                - datetime.fromisoformat(forecasts(tmp_path)[0]["issued"])
            ).days <= 1
            assert "already running" in atmos(tmp_path, "ui", "--port", port % 60_000 + 1).text
            assert not runs(kind="train")
            write_reanalysis(tmp_path, [2023])
            until(lambda: runs(kind="train") and runs(kind="train")[0].dagster_run.is_finished)
            until(lambda: len(idle_ticks(runs(kind="train")[0].end_time)) >= 2)
        finally:
            ui.terminate()
        assert [each.dagster_run.is_success for each in runs(kind="train")] == [True]
        assert dagster.get_materialized_partitions(dg.AssetKey(["town", "fields"])) == {"2022", "2023"}
    assert len(decisions(tmp_path)) == 2 and "nothing to do" in atmos(tmp_path, "run").text


def test_everything_runs_by_default_and_forecasts_have_a_freshness_policy(tmp_path):
    definitions = build_defs(load_project(write_project(tmp_path)))
    assert {
        each.name: each.default_status.value for each in (*definitions.schedules, *definitions.sensors)
    } == dict.fromkeys(
        ["daily_forecast", "town_weekly", "missed_forecasts", "town_new_data", "town_new_truth"], "RUNNING"
    )
    assert definitions.resolve_schedule_def("daily_forecast").cron_schedule == "15 4-23/6 * * *"
    assert definitions.resolve_asset_graph().get(dg.AssetKey(["town", "forecast"])).freshness_policy


def test_sensors_wait_for_whole_files_and_enough_data_and_the_week_takes_the_rest(atmos, tmp_path):
    truth = rain("2022-01-01", "2024-01-01")
    write_reanalysis(tmp_path, [2022])
    truth[:"2022-12-01"].to_csv(tmp_path / "gauge.csv")
    write_live_settings(tmp_path, operations={"settle_seconds": 600})
    daemon = Daemon(tmp_path)
    assert not daemon.tick("town_new_data") and "being copied" in daemon.skipped
    write_live_settings(tmp_path)
    assert daemon.kinds("town_new_data") == ["train"] and not daemon.tick("town_weekly")

    truth[:"2022-12-11"].to_csv(tmp_path / "gauge.csv")
    assert daemon.kinds("town_new_data") == ["ingest"] and "11 of the 30" in daemon.skipped
    assert daemon.kinds("town_weekly") == ["train"] and len(decisions(tmp_path)) == 2

    reanalysis(2023).to_netcdf(tmp_path / "whole.nc")
    truth.to_csv(tmp_path / "gauge.csv")
    (tmp_path / "r1/2023.nc").write_bytes((tmp_path / "whole.nc").read_bytes()[:100_000])
    assert not daemon.tick("town_new_data") and "cut off" in daemon.skipped
    (tmp_path / "whole.nc").replace(tmp_path / "r1/2023.nc")
    assert daemon.kinds("town_new_data") == ["ingest", "train"] and len(decisions(tmp_path)) == 3

    truth.mask(truth.index == "2023-05-01", -4).to_csv(tmp_path / "gauge.csv")
    assert [each.success for each in daemon.tick("town_new_data")] == [False]
    assert not daemon.tick("town_new_data") and "impossible" in atmos(tmp_path, "status").text


def test_a_better_model_wins_a_worse_one_loses_and_a_rollback_holds(atmos, tmp_path):
    def train(shuffled_until, seed=0):
        amounts = truth.mask(truth.index < shuffled_until, np.random.default_rng(seed).permutation(truth))
        amounts.to_csv(tmp_path / "gauge.csv")
        return atmos(tmp_path, "run").text

    write_project(tmp_path)
    (tmp_path / "atmos.toml").write_text((tmp_path / "atmos.toml").read_text() + "[operations]\nkeep_versions = 1\n")
    truth = pd.read_csv(tmp_path / "gauge.csv", parse_dates=["time"], index_col="time")["precip_mm"]
    train("2019-06-01")
    first = {path: path.read_bytes() for path in registry(tmp_path).champion().folder.rglob("*.*")}
    assert "version 2 promoted: Brier score" in train("2000-01-01")
    assert "version 3 not promoted" in train("2020-01-01") and "version 4 not promoted" in train("2020-01-01", seed=1)
    assert decisions(tmp_path) == [(1, True), (2, True), (4, False)]
    assert [line.split()[1] for line in atmos(tmp_path, "versions").text.splitlines() if "CHAMPION" in line] == ["2"]

    assert (
        "now version 1" in atmos(tmp_path, "rollback", "town").text and "nothing to do" in atmos(tmp_path, "run").text
    )
    assert "no earlier champion" in atmos(tmp_path, "rollback", "town").text
    assert "Its versions are: 1, 2, 4" in atmos(tmp_path, "rollback", "town", 3).text
    assert first == {path: path.read_bytes() for path in registry(tmp_path).champion().folder.rglob("*.*")}
    assert "against version 1's" in train("2000-01-01") and registry(tmp_path).champion().number == 5

    write_settings(tmp_path, threshold_mm=3.0)
    assert "version 6 promoted: the settings now ask for other forecasts" in atmos(tmp_path, "run").text
    path = registry(tmp_path).champion().folder / "version.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    assert "newer atmos-dagster" in atmos(tmp_path, "forecast").text


def test_the_block_that_judges_a_model_has_no_say_in_it(atmos, tmp_path):
    assert atmos(write_project(tmp_path), "run").code == 0
    first = registry(tmp_path).champion().folder
    holdout_from = json.loads((first / "operational/champions.json").read_text())["holdout_from"]
    assert holdout_from > registry(tmp_path).champion().about["test_from"]
    edit_gauge(
        tmp_path,
        lambda gauge: gauge.assign(precip_mm=gauge["precip_mm"].mask(gauge["time"] > holdout_from, gauge.index % 3)),
    )
    assert atmos(tmp_path, "run").code == 0
    second, arrays = registry(tmp_path).versions()[1].folder, list(first.glob("operational/**/*.safetensors"))
    assert len(arrays) > 4 and all(
        each.read_bytes() == (second / each.relative_to(first)).read_bytes() for each in arrays
    )
