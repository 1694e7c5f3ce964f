"""A whole site through the command line, DuckDB and Dagster."""

import re
import shutil
import subprocess
import sys

import dagster as dg
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from projects import (
    EVERY_FAMILY,
    TIMES,
    champion_skill,
    edit_gauge,
    instance,
    metrics,
    predictions,
    read_gauge_table,
    redone,
    write_project,
    write_settings,
)

from atmos_dagster.config import load_project
from atmos_dagster.errors import InputError
from atmos_dagster.precip.model import predict
from atmos_dagster.sources.netcdf import read_fields

LEARNED = {"mlp", "rbf", "forest", "knn", "logistic", "blend"}
AFTER_THE_MODELS = {"evaluation", "report", "operational", "registry"}
pytestmark = pytest.mark.xdist_group("run")  # so that one process trains the shared project


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("it's a [project]"), **EVERY_FAMILY)
    done = subprocess.run([sys.executable, "-m", "atmos_dagster", "run"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "DEBUG" not in done.stdout and "Report:" in done.stdout
    return folder


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def test_labels_are_the_window_that_ends_one_lead_after_the_analysis(trained):
    skill = champion_skill(trained)
    assert skill[6] > 0.9
    assert abs(skill[12]) < 0.05
    gauge = read_gauge_table(trained).set_index("time")["precip_mm"]
    table = predictions(trained)
    ends = table["issued"] + pd.to_timedelta(table["lead_hours"], unit="h")
    assert (table["window_end"] == ends).all()
    np.testing.assert_allclose(table["observed_mm"], gauge[ends])


@pytest.mark.parametrize(("shift_hours", "skilful_leads"), [(6, [12]), (-6, [])])
def test_a_label_shifted_by_one_step_moves_the_skill(atmos, tmp_path, shift_hours, skilful_leads):
    write_project(tmp_path, recipe="paper")  # without the change since the previous analysis among the inputs
    edit_gauge(tmp_path, lambda gauge: gauge.assign(time=gauge["time"] + pd.Timedelta(hours=shift_hours)))
    assert atmos(tmp_path, "run").code == 0
    assert [lead for lead, skill in champion_skill(tmp_path).items() if skill > 0.1] == skilful_leads


def test_changing_test_period_truth_changes_no_learned_prediction(atmos, trained, copied):
    test_from = pd.Timestamp(metrics(trained)["test"]["first"])
    edit_gauge(
        copied,
        lambda gauge: gauge.assign(
            precip_mm=gauge["precip_mm"].mask(gauge["time"] > test_from, np.roll(gauge["precip_mm"], 7))
        ),
    )
    assert redone(atmos(copied, "run")) >= LEARNED
    before, after = (predictions(folder).query("model != 'persistence'") for folder in (trained, copied))
    assert (before["observed_mm"] != after["observed_mm"]).mean() > 0.3
    observed = ["observed_mm", "observed_wet"]
    pd.testing.assert_frame_equal(before.drop(columns=observed), after.drop(columns=observed), check_exact=True)


def test_later_fields_change_no_earlier_prediction(atmos, trained, copied):
    fields = xr.load_dataset(copied / "fields.nc")
    fields["slp"].loc["2020-04-01":] += 3000
    fields.to_netcdf(copied / "fields.nc")
    assert atmos(copied, "run").code == 0
    before, after = predictions(trained), predictions(copied)
    earlier = before["issued"] < "2020-04-01"
    np.testing.assert_array_equal(before["probability"][earlier], after["probability"][earlier])
    assert not np.allclose(before["probability"][~earlier], after["probability"][~earlier])


def test_every_model_predicts_and_its_numbers_agree(trained):
    table = predictions(trained)
    assert set(table["model"]) == LEARNED | {"climatology", "persistence"}
    assert (table.groupby(["lead_hours", "issued"])["champion"].sum() == 1).all()
    assert table["probability"].between(0, 1).all()
    assert (table["amount_mm"] >= table["probability"] * 1.0).all()
    assert (np.diff(table.filter(regex=r"^p\d\d_mm"), prepend=0) >= 0).all()
    assert (np.diff(table[["probability", "probability_5mm", "probability_10mm", "probability_25mm"]]) <= 0).all()
    assert ((table["p50_mm"] >= 1.0) == (table["probability"] > 0.5)).all()
    means = table.groupby(["model", "lead_hours"])[["probability", "observed_wet"]].mean()
    np.testing.assert_allclose(means["probability"], means["observed_wet"], atol=0.05)


def test_metrics_follow_from_the_predictions_and_champions_from_validation(trained):
    table, scores = predictions(trained), pd.DataFrame(metrics(trained)["scores"]).set_index(["lead_hours", "model"])
    brier = (
        ((table["probability"] - (table["observed_mm"] >= 1)) ** 2)
        .groupby([table["lead_hours"], table["model"]])
        .mean()
    )
    for (lead, model), row in scores.iterrows():
        assert row["brier_skill"] == pytest.approx(1 - brier[lead, model] / brier[lead, "climatology"])
    best = scores.drop("persistence", level="model").groupby("lead_hours")["validation_brier_skill"].idxmax()
    assert list(best) == list(scores.index[scores["champion"]])


def test_the_report_is_one_file_that_opens_with_a_verdict(trained):
    page = (trained / "reports" / "town" / "index.html").read_text()
    assert "beat climatology at 6 h, but not clearly at 12 h" in page
    assert len(re.findall('src="data:image/png', page)) == 5
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert "Simulated" not in page


def test_saved_models_repeat_the_test_predictions(trained):
    fields = read_fields(trained / "fields.nc", load_project(trained).precip["town"])
    again = predict(trained, "town", fields).set_index(["issued", "lead_hours"])
    stored = predictions(trained).query("champion").set_index(["issued", "lead_hours"])
    columns = ["probability", "amount_mm", "p95_mm"]
    np.testing.assert_allclose(again.loc[stored.index, columns], stored[columns], atol=2e-3)
    assert not [path for path in trained.rglob("*") if path.suffix in (".pkl", ".pickle", ".joblib")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields.rename(slp="other"), "needs slp"),
        (lambda fields: fields.assign(slp=fields["slp"].assign_attrs(units="hPa")), "in 'Pa', but the input has 'hPa'"),
        (lambda fields: fields.assign_coords(lon=fields["lon"] + 1), "grid that it was trained on"),
    ],
)
def test_saved_models_refuse_input_that_does_not_fit(trained, tmp_path, change, message):
    change(xr.load_dataset(trained / "fields.nc")).to_netcdf(tmp_path / "new.nc")
    with pytest.raises(InputError, match=message):
        predict(trained, "town", read_fields(tmp_path / "new.nc", load_project(trained).precip["town"]))


def test_saved_models_need_no_training_data_but_must_belong_together(atmos, copied):
    fields = read_fields(copied / "fields.nc", load_project(copied).precip["town"])
    (copied / "gauge.csv").rename(copied / "moved.csv")
    assert len(predict(copied, "town", fields)) == 2 * len(TIMES)
    write_settings(copied, **EVERY_FAMILY, truth="moved.csv", test_from="2019-06-01", threshold_mm=500)
    assert atmos(copied, "run").code == 1  # after the encoder, before the models
    with pytest.raises(InputError, match="half retrained"):
        predict(copied, "town", fields)


def test_a_second_run_does_nothing(atmos, trained):
    outcome = atmos(trained, "run")
    assert "nothing to do" in outcome.text and "Brier skill" in outcome.text
    with instance(trained) as dagster:
        assert dagster.get_runs_count() == 1


def test_a_change_redoes_only_what_depends_on_it(atmos, copied):
    assert redone(atmos(copied, "run")) == {"fields"}  # the copy has new time stamps but the same content
    write_settings(copied, **EVERY_FAMILY | {"forest.trees": 5})
    assert redone(atmos(copied, "run")) == {"forest", "blend", *AFTER_THE_MODELS}
    write_settings(copied, **EVERY_FAMILY | {"forest.trees": 5, "heavy_mm": [7.5]})
    assert redone(atmos(copied, "run")) == AFTER_THE_MODELS
    assert "probability_7p5mm" in predictions(copied)
    (copied / "reports" / "town" / "index.html").unlink()
    assert redone(atmos(copied, "run")) == {"report"}
    (copied / "gauge.csv").write_text((copied / "gauge.csv").read_text().replace(",", ";"))
    assert redone(atmos(copied, "run")) == {"truth"}
    write_settings(copied, threshold_mm=2.0)
    assert redone(atmos(copied, "run")) == {"logistic", "climatology", "persistence", *AFTER_THE_MODELS}


def test_the_instance_holds_partitions_versions_and_metadata(trained):
    with instance(trained) as dagster:
        assert not dagster.telemetry_enabled
        assert dagster.get_materialized_partitions(dg.AssetKey(["town", "fields"])) == {"2018", "2019", "2020"}
        latest = {
            key.path[1]: dagster.get_latest_materialization_event(key).asset_materialization
            for key in dagster.get_asset_keys()
        }
    assert set(latest) > LEARNED
    assert latest.pop("registry").metadata["decision"].value == "version 1 promoted: it is the first"
    for name, materialization in latest.items():
        assert {"plot", "period", "path"} <= set(materialization.metadata), name
        assert materialization.tags["dagster/data_version_is_user_provided"]
    assert latest["features"].metadata["dagster/row_count"].value == len(TIMES)
    assert len(latest["evaluation"].metadata["scores"].records) == 16


def test_sql_reaches_every_table(atmos, trained):
    for table in ("fields", "truth", "columns", "features", "inputs", "predictions", "scores"):
        assert f"town_{table}" in atmos(trained, "sql", "SHOW TABLES").text
    assert str(len(TIMES)) in atmos(trained, "sql", "SELECT count(slp_45n_5e) FROM town_features").text
    assert "town" in atmos(trained, "sql", "SELECT DISTINCT site FROM predictions").text
    wrong = atmos(trained, "sql", "SELECT * FROM nowhere")
    assert wrong.code == 1 and "SHOW TABLES" in wrong.text


def test_status_shows_data_and_champions_and_notices_a_change(atmos, copied):
    atmos(copied, "run")
    outcome = atmos(copied, "status")
    assert (
        outcome.code == 0
        and "up to date" in outcome.text
        and "until 2020-06-30" in outcome.text
        and "Champion" in outcome.text
    )
    write_settings(copied, **EVERY_FAMILY, seed=1)
    assert "to do: forest, mlp, rbf, blend, evaluation, report" in atmos(copied, "status").text
