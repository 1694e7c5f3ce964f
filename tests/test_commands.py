"""`init`, `demo`, `ui`, the paper's recipe, and what the commands import."""

import io
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import requests
import tenacity
from projects import CLOSED, champion_skill, instance, metrics, predictions, read_gauge_table, write_project

from atmos_dagster.config import Site, load_project
from atmos_dagster.errors import InputError
from atmos_dagster.precip.ingest import read_truth
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.simulate import demo
from atmos_dagster.sources import caliop

HANOVER = ("--site", "hanover", "--lat", 43.7, "--lon", -72.29)


@pytest.fixture
def daily(tmp_path):
    (tmp_path / "atmos.toml").write_text(CLOSED)
    days = pd.date_range("2010-01-01", "2015-12-31")
    pd.DataFrame({"Date": days.strftime("%m/%d/%Y"), "Rain": np.arange(len(days)) % 3 / 10}).to_csv(
        tmp_path / 'my "雨量".csv', index=False
    )
    return tmp_path / 'my "雨量".csv'


def test_init_asks_what_a_daily_gauge_leaves_open(atmos, daily, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("in\nbreakfast\n07:00\nBoston\nAmerica/New_York\n"))
    outcome = atmos(daily.parent, "init", ".", *HANOVER, "--gauge", daily.name)
    assert outcome.code == 0 and "'breakfast'" in outcome.text and "IANA" in outcome.text
    site = load_project(daily.parent).precip["hanover"]
    assert (site.truth, site.unit, site.day_ends, site.timezone) == (daily.name, "in", "07:00", "America/New_York")
    assert (site.window_hours, site.lead_hours) == (24, (30, 54))


def test_init_without_a_terminal_names_the_option_and_writes_nothing(atmos, daily, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    outcome = atmos(daily.parent, "init", "new", *HANOVER, "--gauge", daily, "--unit", "in")
    assert outcome.code == 1 and "--day-ends" in outcome.text
    assert not (daily.parent / "new").exists()


def test_init_keeps_a_gauges_files_and_options_for_the_run(atmos, tmp_path):
    gauge = read_gauge_table(write_project(tmp_path)).assign(station=7)
    (tmp_path / "atmos.toml").write_text(CLOSED)
    for year, rows in gauge.groupby(gauge["time"].dt.year):
        both = pd.concat([rows.replace({"precip_mm": {0: -1}}), rows.assign(station=8)])
        both.to_csv(tmp_path / f"{year}.csv", index=False)
    site = ("--site", "town", "--lat", 45, "--lon", 5, "--predictors", "fields.nc", "--timezone", "UTC")
    files = ("--gauge", "201?.csv", "--gauge", "2020.csv", "--where", "station=7", "--missing", "x", "--trace", -1)
    assert "Wettest days" in atmos(tmp_path, "init", ".", *site, *files).text
    pipeline = SitePipeline(load_project(tmp_path), "town")
    pipeline.run("truth")
    np.testing.assert_allclose(read_truth(pipeline)["amount_mm"], gauge["precip_mm"])


def test_the_lidar_reader_names_the_extra_that_it_needs(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pyhdf.SD", None)
    with pytest.raises(InputError, match=r"layers\.hdf.*atmos-dagster\[caliop\]"):
        caliop.read_layers(tmp_path / "layers.hdf")


def test_init_extends_a_project_and_keeps_what_is_there(atmos, tmp_path):
    before = (write_project(tmp_path) / "atmos.toml").read_text()
    assert atmos(tmp_path, "init", ".", *HANOVER).code == 0
    assert "already" in atmos(tmp_path, "init", ".", *HANOVER).text
    assert "name the site" in atmos(tmp_path, "init", ".", "--site", "a]\n[b", "--lat", 0, "--lon", 0).text
    assert (tmp_path / "atmos.toml").read_text().startswith(before)
    assert list(load_project(tmp_path).precip) == ["town", "hanover"]
    assert load_project(tmp_path).precip["hanover"].lead_hours == (6, 12, 18, 24)


def test_a_name_may_be_typed_as_in_sql_and_is_quoted_in_remedies(atmos, tmp_path):
    write_project(tmp_path, name='"San Sebastián"')
    for name in ("san_sebastian", "san sebastián"):
        assert "Run `atmos run 'San Sebastián'`" in atmos(tmp_path, "forecast", name).text
    assert "has no site 'san'" in atmos(tmp_path, "forecast", "san").text


def test_commands_outside_a_project_say_so(atmos, tmp_path):
    for command in (["run"], ["status"], ["ui"], ["sql", "SELECT 1"]):
        outcome = atmos(tmp_path, *command)
        assert outcome.code == 1 and "atmos init" in outcome.text


def test_the_demo_is_offline_and_says_that_it_is_simulated(atmos, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "FORECAST_DAYS", 3)
    monkeypatch.setattr(demo, "YEARS", range(2022, 2024))
    services = demo.create_demo(tmp_path / "demo").services
    hosts = {urlsplit(value).hostname or value for key, value in services if key.endswith("_url")}
    assert hosts == {"127.0.0.1", "simulated"}
    settings = tmp_path / "demo" / "atmos.toml"
    settings.write_text(
        settings.read_text().replace("box =", 'models = ["knn"]\nbox =').replace("*.h5", "*0_caliop*.h5")
        + "[operations]\ncorrection_samples = 0\n"
    )
    outcome = atmos(tmp_path, "demo")
    assert outcome.code == 0 and outcome.text.count("SIMULATED") == 4
    assert metrics(tmp_path / "demo", "simulated")["simulated"]
    assert predictions(tmp_path / "demo", "simulated")["simulated"].all()
    assert "Simulated data" in (tmp_path / "demo/reports/simulated/index.html").read_text()
    assert outcome.text.strip().endswith("demo/forecasts/index.html")
    page = (tmp_path / "demo/forecasts/index.html").read_text()
    assert "Simulated data" in page and "<svg" in page and "GFS’s MAE" in page
    skill = champion_skill(tmp_path / "demo", "simulated")
    assert skill[6] > skill[24] > 0.1


def test_the_demo_leaves_another_project_alone(atmos, tmp_path):
    before = (write_project(tmp_path) / "atmos.toml").read_text()
    assert "another project" in atmos(tmp_path, "demo", ".").text
    assert (tmp_path / "atmos.toml").read_text() == before


def test_the_papers_recipe_runs_all_its_experiments(atmos, tmp_path):
    paper = Site(latitude=0, longitude=0, recipe="paper")
    assert [sum(len(each) == depth for each in set(paper.mlp.structures)) for depth in (1, 2, 3)] == [3, 9, 9]
    assert (paper.folds, paper.forest.trees, paper.rbf.sizes) == (10, 20, (100, 500, 1000))
    smaller = {"mlp.structures": [[5], [10, 5]], "mlp.epochs": 8, "mlp.batch_size": 32, "rbf.sizes": [10, 30]}
    (write_project(tmp_path, recipe="paper", models=None, **smaller) / "gauge.csv").rename(tmp_path / "<b>.csv")
    (tmp_path / "atmos.toml").write_text((tmp_path / "atmos.toml").read_text().replace("gauge.csv", "<b>.csv"))
    assert atmos(tmp_path, "run").code == 0
    found = json.loads((tmp_path / ".atmos/precip/town/experiments.json").read_text())
    searches = pd.DataFrame(found["structures"]).groupby(["lead_hours", "target"])
    assert searches["folds"].first().tolist() == [3, 3, 1, 1]
    assert (searches["error_all"].min()[6] < 0.05).all()
    assert [row["structure"] for row in found["sweep"]] == [[nodes] for nodes in range(1, 11)]
    table = json.loads((tmp_path / ".atmos/precip/town/rbf_table.json").read_text())
    assert len(table) == 2 * 3 * 3 * 2  # leads, bases with their widths, kinds of centre, sizes
    page = (tmp_path / "reports/town/index.html").read_text()
    assert "Every MLP structure" in page and "&lt;b&gt;.csv" in page and "<b>" not in page


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import atmos_dagster.cli", ["dagster", "jax", "pandas"]),
        ("from atmos_dagster.definitions import defs; assert defs().assets", ["jax", "sklearn", "duckdb"]),
    ],
)
def test_start_up_imports_stay_light(tmp_path, code, unwanted):
    check = f"{code}; import sys; assert not set({unwanted}) & set(sys.modules)"
    subprocess.run(
        [sys.executable, "-c", check], check=True, env=os.environ | {"ATMOS_PROJECT": str(write_project(tmp_path))}
    )


def test_the_workspace_loads_the_named_project(tmp_path):
    workspace = Path(__file__).parents[1] / "workspace.yaml"
    (tmp_path / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    listed = subprocess.run(
        [sys.executable, "-m", "dagster", "job", "list", "-w", workspace],
        env=os.environ | {"ATMOS_PROJECT": str(write_project(tmp_path)), "DAGSTER_HOME": str(tmp_path)},
        cwd=tmp_path, capture_output=True, text=True, check=True,
    )  # fmt: skip
    assert "town_job" in listed.stdout


LAUNCH = """mutation { launchRun(executionParams: {selector: {
    repositoryLocationName: "atmos_dagster.definitions", repositoryName: "__repository__", jobName: "town_job",
    assetSelection: [{path: ["town", "report"]}]}}) { __typename } }"""


def test_the_ui_shares_the_commands_history_and_materializes(atmos, tmp_path):
    assert atmos(write_project(tmp_path, services=f"{CLOSED}[operations]\nautomatic = false\n"), "run").code == 0
    (tmp_path / "reports/town/index.html").unlink()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port" in atmos(tmp_path, "ui", "--port", port).text

    @tenacity.retry(stop=tenacity.stop_after_delay(120), wait=tenacity.wait_fixed(1), reraise=True)
    def until(query, expected):
        assert (
            requests.post(f"http://127.0.0.1:{port}/graphql", json={"query": query}, timeout=30).json()["data"]
            == expected
        )

    runs = "{ runsOrError { ... on Runs { results { status } } } }"
    with subprocess.Popen([sys.executable, "-m", "atmos_dagster", "ui", "--port", str(port)], cwd=tmp_path) as ui:
        try:
            until(runs, {"runsOrError": {"results": [{"status": "SUCCESS"}]}})
            until(LAUNCH, {"launchRun": {"__typename": "LaunchRunSuccess"}})
            until(runs, {"runsOrError": {"results": [{"status": "SUCCESS"}] * 2}})
        finally:
            ui.terminate()
    assert "nothing to do" in atmos(tmp_path, "run").text
    with instance(tmp_path) as dagster:
        assert dagster.get_runs_count() == 2
