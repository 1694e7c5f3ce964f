"""Bad data and settings stop a run with a message, and mending them lets it finish."""

import json
from urllib.parse import quote

import dagster as dg
import markupsafe
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from projects import edit_gauge, first_block, instance, metrics, predictions, write_project, write_settings

from atmos_dagster.assets.runs import SITE_TAG
from atmos_dagster.config import identifier, load_project
from atmos_dagster.definitions import build_defs
from atmos_dagster.errors import InputError

DAY = pd.Timedelta(days=1)


def amounts(change):
    return lambda gauge: gauge.assign(precip_mm=change(gauge["precip_mm"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (amounts(lambda mm: mm.mask(mm.index == 100, -3)), "gauge.csv: -3 mm"),
        (amounts(lambda mm: mm.mask(mm.index == 100, 1500)), "is impossible"),
        (amounts(lambda mm: mm.mask(mm.index > 1800, mm * 10)), "change size around 2019-03"),
        (amounts(lambda mm: mm.where(mm.index % 60 == 0, 0)), "too few wet cases"),
        (amounts(lambda mm: mm + 1), "too few dry cases"),
        (amounts(lambda mm: mm.mask(mm.index // 300 == 2, 0)), "is 0 mm, as if the gauge were stuck"),
        (amounts(lambda mm: mm.mask(mm.index // 60 == 9, 0.4)), "from 2018-05-16 to 2018-05-31 is 0.4 mm"),
        (lambda gauge: gauge[(gauge["precip_mm"] > 0) | (gauge["time"].dt.year != 2019)], "only the rain were logged"),
        (lambda gauge: gauge.assign(time=gauge["time"] + DAY), "dated a day late"),
        (lambda gauge: gauge.assign(time=gauge["time"] - DAY), "dated a day early"),
    ],
)
def test_a_spoiled_gauge_blocks_training(tmp_path, change, message):
    edit_gauge(write_project(tmp_path), change)
    assert message in first_block(tmp_path)


def daily_means(slp):
    return slp.resample(time="1D").mean()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda slp, mm: {"slp": daily_means(slp).reindex_like(slp, method="ffill")}, "repeated or interpolated"),
        (lambda slp, mm: {"slp": daily_means(slp).interp_like(slp)}, "repeated or interpolated"),
        (lambda slp, mm: {"slp": slp, "sst": daily_means(slp).reindex_like(slp, method="ffill").drop_attrs()}, ""),
        (lambda slp, mm: {"slp": slp, "wet": 0 * slp + mm[:, None, None] / 25.4}, "wet_45n_5e all but equals"),
        (lambda slp, mm: {"slp": slp.assign_coords(lat=slp["lat"] + 5.5)}, "334 km from the site"),
    ],
)
def test_spoiled_predictors_block_training(tmp_path, change, message):
    slp = xr.load_dataset(write_project(tmp_path) / "fields.nc")["slp"]
    changed = xr.Dataset(change(slp, pd.read_csv(tmp_path / "gauge.csv")["precip_mm"].to_numpy()))
    (changed.assign(wet=changed["wet"].drop_attrs()) if "wet" in changed else changed).to_netcdf(tmp_path / "fields.nc")
    found = first_block(tmp_path)
    assert message in found and bool(found) == bool(message)


def test_a_check_that_can_be_wrong_may_be_made_a_warning(atmos, tmp_path):
    edit_gauge(write_project(tmp_path, warn_only="truth_moving"), amounts(lambda mm: mm.mask(mm.index < 300, 0)))
    outcome = atmos(tmp_path, "run")
    assert (
        outcome.code == 0 and "stuck" in outcome.text and "stuck" in (tmp_path / "reports/town/index.html").read_text()
    )


def test_too_many_columns_are_refused_before_any_is_read(tmp_path):
    with netCDF4.Dataset(write_project(tmp_path, box=[40, 40]) / "fields.nc", "w") as file:
        for name, values in {"time": np.arange(3000) * 6, "lat": np.arange(25, 65), "lon": np.arange(40)}.items():
            file.createVariable(name, "f8", [file.createDimension(name, len(values))])[:] = values
        file["time"].units = "hours since 2018-01-01"
        for number in range(500):  # 10 GB if they were read
            file.createVariable(f"v{number}", "f4", ["time", "lat", "lon"], chunksizes=(1, 40, 40))
    assert "800,000 columns" in first_block(tmp_path)


@pytest.mark.parametrize("name", ['../it\'s <b>"x"</b>; --', "Córdoba 東京"])
def test_any_name_stays_text(atmos, tmp_path, name):
    (folder := tmp_path / "project").mkdir()
    fields = xr.load_dataset(write_project(folder, name=json.dumps(name, ensure_ascii=False)) / "fields.nc")
    fields.assign({"温度": fields["slp"] + 1, 'a"; <i>$\\x$': fields["slp"] + 2}).to_netcdf(folder / "fields.nc")
    assert atmos(folder, "run").code == atmos(folder, "forecast", name).code == 0
    assert [each.name for each in tmp_path.iterdir()] == ["project"]
    (report,), page = folder.glob("reports/*/index.html"), (folder / "forecasts/index.html").read_text()
    assert all(str(markupsafe.escape(name)) in each and "<b>" not in each for each in (report.read_text(), page))
    assert f'href="../reports/{quote(report.parent.name)}/index.html"' in page
    assert name in atmos(folder, "sql", "SELECT DISTINCT site FROM scores").text
    assert (
        "3648" in atmos(folder, "sql", f"SELECT count(温度_45n_5e + a_i_x_45n_5e) FROM {identifier(name)}_fields").text
    )
    dg.Definitions.validate_loadable(build_defs(load_project(folder)))


def test_a_failed_check_blocks_training_until_it_is_mended(atmos, tmp_path):
    edit_gauge(write_project(tmp_path), lambda gauge: gauge.assign(time=gauge["time"] + DAY))
    for command in ("run", "run", "status"):
        outcome = atmos(tmp_path, command)
        assert outcome.code == 1 and "dated a day late" in outcome.text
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
        ({"name": '"two\\nlines"'}, "name the site"),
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
