"""Bad data and settings stop a run with a message, and mending them lets it finish."""

import dagster as dg
import numpy as np
import pytest
import xarray as xr
from projects import edit_gauge, instance, metrics, predictions, write_project, write_settings

from atmos_dagster.assets.runs import SITE_TAG
from atmos_dagster.config import load_project
from atmos_dagster.definitions import build_defs
from atmos_dagster.errors import InputError


def amounts(change):
    return lambda gauge: gauge.assign(precip_mm=change(gauge["precip_mm"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (amounts(lambda mm: mm.mask(mm.index == 100, -3)), "gauge.csv: -3 mm"),
        (amounts(lambda mm: mm.mask(mm.index == 100, 1500)), "is impossible"),
        (amounts(lambda mm: mm.mask(mm.index > 1800, mm * 10)), "change size around 2019-03"),
        (amounts(lambda mm: mm.where(mm.index % 60 == 0, 0)), "too few wet cases"),
        (amounts(lambda mm: mm.where(mm >= 1)), "too few dry cases"),
    ],
)
def test_a_failed_check_blocks_training_until_it_is_mended(atmos, tmp_path, change, message):
    edit_gauge(write_project(tmp_path), change)
    for command in ("run", "run", "status"):
        outcome = atmos(tmp_path, command)
        assert outcome.code == 1 and message in outcome.text
    assert not (tmp_path / "reports").exists()
    with instance(tmp_path) as dagster:
        assert dagster.get_latest_materialization_event(dg.AssetKey(["town", "logistic"])) is None
    write_project(tmp_path)
    assert atmos(tmp_path, "run").code == atmos(tmp_path, "status").code == 0


def test_an_impossible_field_blocks(atmos, tmp_path):
    fields = xr.load_dataset(write_project(tmp_path) / "fields.nc")
    fields["slp"][10, 1, 1] = -9999
    fields.to_netcdf(tmp_path / "fields.nc")
    outcome = atmos(tmp_path, "run")
    assert outcome.code == 1 and "fields.nc: slp_45n_5e is -9999 Pa at 2018-01-03 12:00" in outcome.text


def test_gaps_are_reported_and_never_taken_for_dry(atmos, tmp_path):
    fields = xr.load_dataset(write_project(tmp_path) / "fields.nc")
    fields["slp"][::7, 0, 0] = np.nan
    fields.sel(time=fields["time"].dt.year != 2019).to_netcdf(tmp_path / "fields.nc")
    edit_gauge(tmp_path, lambda gauge: gauge[~gauge["time"].between("2020-06-01", "2020-06-10 18:00")])
    outcome = atmos(tmp_path, "run")
    assert outcome.code == 0
    assert "the longest is 10 days" in outcome.text and "the longest is 365 days" in outcome.text
    assert not predictions(tmp_path)["window_end"].between("2020-06-01", "2020-06-10 18:00").any()
    assert max(row["brier_skill"] for row in metrics(tmp_path)["scores"]) > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lead_hours": [7]}, "Choose `lead_hours` from 6, 12, 18, 24"),
        ({"lead_hours": [3]}, "does not line up"),
        ({"window_hours": 3}, "no 3 h window can be summed"),
        ({"window_hours": 5}, "must divide a day"),
        ({"treshold_mm": 1}, "did you mean threshold_mm?"),
        ({"latitude": None}, "latitude: missing"),
        ({"latitude": 95}, "less than or equal to 90"),
        ({"longitude": -100}, "km from the site"),
        ({"predictors": "none/*.nc"}, "no file matches"),
        ({"predictors": "gauge.csv"}, "cannot be read as netCDF"),
        ({"variables": ["hgt"]}, "no predictor file holds 'hgt'"),
        ({"truth": "absent.csv"}, "absent.csv does not exist"),
        ({"truth": "ghcn:../../x"}, "11 characters"),
        ({"years": [1990, 1995]}, "no year in common"),
        ({"test_from": "2030-01-01"}, "0 to test"),
        ({"test_from": "2000-01-01"}, "0 to train on"),
        ({"timezone": "Eastern"}, "IANA"),
        ({"day_ends": "7am"}, '"07:00"'),
        ({"name": '"../up"'}, "name the site"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(atmos, tmp_path, changes, message):
    outcome = atmos(write_project(tmp_path, **changes), "run")
    assert outcome.code == 1 and message in outcome.text


def test_one_broken_site_stops_no_other(atmos, tmp_path):
    settings = write_project(tmp_path) / "atmos.toml"
    settings.write_text(settings.read_text() + '[precip.bad-one]\nlatitude = 1\nlongitude = 1\ntruth = "absent.csv"\n')
    dg.Definitions.validate_loadable(build_defs(load_project(tmp_path)))
    outcome = atmos(tmp_path, "run", "bad-one", "town")
    assert outcome.code == 1 and "absent.csv" in outcome.text and metrics(tmp_path)["site"] == "town"
    assert "Its sites are: town, bad-one" in atmos(tmp_path, "run", "other").text


def test_assets_materialized_singly_keep_their_order_and_checks(tmp_path):
    edit_gauge(write_project(tmp_path), amounts(lambda mm: mm.mask(mm.index == 2000, -3)))
    job = build_defs(load_project(tmp_path)).resolve_job_def("town_job")

    def materialize(name, year=None):
        return job.execute_in_process(
            asset_selection=[dg.AssetKey(["town", name])], partition_key=year, raise_on_error=year is None
        )

    with pytest.raises(InputError, match="needs truth, which is missing"):
        materialize("features")
    assert [materialize("truth", year).success for year in ("2018", "2019", "2020")] == [True, True, False]
    with pytest.raises(InputError, match="-3 mm"):
        materialize("features")


def test_a_killed_run_is_closed_by_the_next(atmos, tmp_path):
    atmos(write_project(tmp_path), "run")
    with instance(tmp_path) as dagster:
        dead = dagster.add_run(dg.DagsterRun("town_job", status=dg.DagsterRunStatus.STARTED, tags={SITE_TAG: "town"}))
    write_settings(tmp_path, heavy_mm=[8])
    assert atmos(tmp_path, "run").code == 0
    with instance(tmp_path) as dagster:
        assert dagster.get_run_by_id(dead.run_id).is_failure
