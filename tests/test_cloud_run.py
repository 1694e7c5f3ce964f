"""A cloud top retrieval through the command line, from simulated matchups to retrieved swaths."""

import hashlib
import io
import re
import shutil
import subprocess
import sys
from functools import partial

import h5py
import numpy as np
import pandas as pd
import pytest
import satpy
import xarray as xr
from live import Daemon
from projects import CLOSED, first_block, metrics, predictions, redone, write_cloud_settings

from atmos_dagster.cloud.product import Flag
from atmos_dagster.config import load_project
from atmos_dagster.learn.boosting import Boosting
from atmos_dagster.products import pipeline_of
from atmos_dagster.simulate import cloud_files, sky
from atmos_dagster.simulate.server import loopback_archive

NOON = pd.Timestamp("2009-06-01 12:00")
SCENE = sky.observe(NOON, 700, 61, seed=3, latitude=10)
SWATHS = {"matchups": "matchups/*.h5", "nwp": "nwp*.nc", "retrieve": "swaths/*.nc"}
pytestmark = pytest.mark.xdist_group("cloud_run")  # so that one process trains the shared project


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud")
    cloud_files.write_matchups(folder / "matchups", orbits=10, rows_each=900)
    cloud_files.write_level1c(folder / "swaths" / "first.nc", SCENE)
    cloud_files.write_nwp(folder / "nwp.nc", [NOON], step_degrees=1)
    write_cloud_settings(folder, **SWATHS)
    done = subprocess.run([sys.executable, "-m", "atmos_dagster", "run"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return folder


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture
def few_trees(monkeypatch):
    """Boosting is a quarter of a small run, and a test of what is redone needs no good model."""
    monkeypatch.setattr("atmos_dagster.cloud.training.Boosting", partial(Boosting, rounds=20, learning_rate=0.3))


def overall(folder):
    return pd.DataFrame(metrics(folder, "tops")["scores"]).query("subset == 'all'").set_index("model")


def test_the_champion_beats_the_baselines_on_whole_unseen_orbits(trained):
    scores, table = overall(trained), predictions(trained, "tops")
    best = scores[scores["champion"]].iloc[0]
    assert best.name == scores["validation_mae_hpa"].idxmin()
    assert best["mae_hpa"] < 0.6 * scores.loc[["t11_matching", "operational"], "mae_hpa"].min()
    assert best["mae_hpa_low"] < best["mae_hpa"] < best["mae_hpa_high"] and 0.8 < best["coverage"] < 0.97
    champion = table[table["champion"]]
    assert (champion["pressure_hpa"] - champion["observed_hpa"]).abs().mean() == pytest.approx(best["mae_hpa"])
    assert (np.diff(champion[["p05_hpa", "pressure_hpa", "p95_hpa"]], prepend=0) >= 0).all()
    features = pd.read_parquet(trained / ".atmos/cloud/tops/features.parquet")
    assert features.groupby("group")["is_test"].nunique().max() == 1 and champion["group"].nunique() == 2
    page = (trained / "reports/tops/index.html").read_text()
    assert "Simulated data" in page and "Height errors" in page and not re.search(r'(src|href)="(?!data:)', page)


def test_row_counts_through_the_files_in_order(trained):
    tops = []
    for path in sorted((trained / "matchups").iterdir()):
        with h5py.File(path) as file:
            tops.append(file["calipso/layer_top_pressure"][:, 0])
    table = predictions(trained, "tops")
    np.testing.assert_array_equal(table["observed_hpa"], np.concatenate(tops)[table["row"]])


def test_changing_test_truth_changes_no_prediction(atmos, trained, copied):
    for group in metrics(trained, "tops")["test_groups"]:
        with h5py.File(copied / "matchups" / f"{group}.h5", "r+") as file:
            file["calipso/layer_top_pressure"][:] *= 0.9
    assert atmos(copied, "run").code == 0
    before, after = predictions(trained, "tops"), predictions(copied, "tops")
    assert (before["observed_hpa"] != after["observed_hpa"]).all()
    columns = ["model", "champion", "pressure_hpa", "p05_hpa", "p95_hpa"]
    pd.testing.assert_frame_equal(before[columns], after[columns], check_exact=True)


@pytest.mark.usefixtures("few_trees")
def test_a_new_file_adds_only_its_own_work(atmos, copied):
    assert redone(atmos(copied, "run")) == {"matchups", "retrievals"}  # the copies have new time stamps
    assert "nothing to do" in atmos(copied, "run").text
    next_day = NOON + pd.Timedelta(days=1)
    cloud_files.write_level1c(copied / "swaths" / "second.nc", sky.observe(next_day, 20, 61, seed=4))
    cloud_files.write_nwp(copied / "nwp-next.nc", [next_day], step_degrees=5)
    outcome = atmos(copied, "run")
    assert redone(outcome) == {"retrievals"} and outcome.text.count("pixels are cloudy") == 1
    cloud_files.write_atrain(copied / "matchups" / "new_avhrr_match.h5", sky.observe(NOON, 300, 5, seed=77))
    (copied / "matchups" / "bad_avhrr_match.h5").write_bytes(b"half")
    outcome = atmos(copied, "run")
    assert outcome.code == 0 and "2 of 12 files" in outcome.text and metrics(copied, "tops")["data"]["files"] == 11
    for text in (outcome.text, atmos(copied, "status").text, (copied / "reports/tops/index.html").read_text()):
        assert re.search("Files left out: 1.*bad_avhrr_match.h5 cannot be read", text)
    assert "9300" in atmos(copied, "sql", "SELECT count(*) FROM tops_matchups").text


def test_a_retrieved_swath_matches_the_scene_and_opens_in_satpy(trained):
    (path,) = (trained / "retrievals/tops").glob("*.nc")
    scene = satpy.Scene(filenames=[path], reader="nwcsaf-pps_nc")
    scene.load(["ctth_pres", "ctth_alti", "ctth_tempe"])
    found = xr.load_dataset(path)
    np.testing.assert_array_equal(scene["ctth_pres"], found["ctth_pres"])
    assert "simulated" in found.attrs["comment"] and path.with_suffix(".png").exists()
    is_cloud, says_cloud = (SCENE.depths > 0).any(axis=0), found["ctth_pres"].notnull().to_numpy()
    assert (is_cloud == says_cloud).mean() > 0.85
    assert (found["quality_flag"].to_numpy()[~says_cloud] == Flag.CLEAR).all()
    true_hpa = np.take_along_axis(SCENE.tops_hpa, (SCENE.depths > 0).argmax(axis=0)[None], axis=0)[0]
    assert np.abs(found["ctth_pres"].to_numpy() / 100 - true_hpa)[is_cloud & says_cloud].mean() < 80


def test_heights_on_high_terrain_are_written_above_both_ground_and_sea(atmos, trained, tmp_path):
    scenes = (sky.observe(NOON, 40, 21, seed, latitude=0) for seed in range(200))
    scene = next(
        each
        for each in scenes
        if sky.Air(each.latitude, each.longitude, NOON).surface_m.min() > 1500 and each.depths.any()
    )
    cloud_files.write_level1c(tmp_path / "high.nc", scene)
    assert atmos(trained, "retrieve", "tops", tmp_path / "high.nc", "-o", tmp_path / "out.nc").code == 0
    found, air = xr.load_dataset(tmp_path / "out.nc"), sky.Air(scene.latitude, scene.longitude, NOON)
    cloudy = found["ctth_pres"].notnull().to_numpy()
    above_sea_m = found["cloud_top_altitude"].to_numpy()
    assert cloudy.sum() > 50 and (found["ctth_alti"].to_numpy()[cloudy] >= 0).all()
    np.testing.assert_allclose(above_sea_m[cloudy], air.height_m(found["ctth_pres"].to_numpy() / 100)[cloudy], atol=60)
    np.testing.assert_allclose((above_sea_m - found["ctth_alti"].to_numpy())[cloudy], air.surface_m[cloudy], atol=120)


def edited_swath(trained, tmp_path, change):
    swath = xr.load_dataset(trained / "swaths/first.nc", decode_times=False).isel(y=slice(30))
    (change(swath) or swath).to_netcdf(tmp_path / "swath.nc")
    return tmp_path / "swath.nc"


def test_bad_pixels_are_empty_and_odd_ones_flagged(atmos, trained, tmp_path):
    def spoil(swath):
        swath["qual_flags"][3, 1], swath["image1"][0, 10, 5], swath["lat"][12, 7] = 1, np.nan, np.nan
        swath["image0"][0, 20, 20] = swath["image1"][0, 20, 20] = 160

    mask = np.ones((30, 61))
    mask[25], mask[26] = 0, 255
    xr.Dataset({"cma": (("ny", "nx"), mask)}).to_netcdf(tmp_path / "mask.nc")
    arguments = (
        edited_swath(trained, tmp_path, spoil),
        "-o",
        tmp_path / "out.nc",
        "--cloud-mask",
        tmp_path / "mask.nc",
    )
    assert atmos(trained, "retrieve", "tops", *arguments).code == 0
    found = xr.load_dataset(tmp_path / "out.nc")
    flags, bad = found["quality_flag"].to_numpy(), np.zeros((30, 61), bool)
    bad[[3, 26]] = bad[10, 5] = bad[12, 7] = True
    np.testing.assert_array_equal(flags == Flag.BAD_INPUT, bad)
    np.testing.assert_array_equal(found["ctth_pres"].isnull(), bad | (mask == 0))
    assert flags[20, 20] & Flag.OUTSIDE_TRAINING_RANGE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda swath: swath.drop_vars("image1"), "no 12 µm channel"),
        (lambda swath: swath.assign_attrs(instrument="viirs"), "--other-instrument"),
        (lambda swath: swath.assign(scanline_timestamps=swath["scanline_timestamps"] + 86_400_000), "within 6 hours"),
        (lambda swath: swath.assign(lat=swath["lat"] * np.nan), "no pixel has every input"),
    ],
)
def test_a_swath_that_does_not_fit_is_refused(atmos, trained, tmp_path, change, message):
    outcome = atmos(trained, "retrieve", "tops", edited_swath(trained, tmp_path, change), "-o", tmp_path / "out")
    assert outcome.code == 1 and message in outcome.text and not (tmp_path / "out").exists()


def test_the_output_never_replaces_an_input(atmos, trained, tmp_path):
    swath = edited_swath(trained, tmp_path, lambda _: None)
    assert "one of the inputs" in atmos(trained, "retrieve", "tops", swath, "-o", swath).text


def test_real_strips(atmos, trained, real_data, tmp_path):
    cloud_files.write_nwp(tmp_path / "nwp.nc", [pd.Timestamp("2018-11-01 12:00")], step_degrees=5)
    strips = sorted((real_data / "cloud/swaths").iterdir())
    outcome = atmos(
        trained, "retrieve", "tops", *strips, "-o", tmp_path, "--nwp", tmp_path / "nwp.nc", "--other-instrument"
    )
    assert outcome.code == 1 and re.search("N06.*has no 12 µm channel", outcome.text) and "SIMULATED" in outcome.text
    found = xr.load_dataset(next(tmp_path.glob("S_NWC_CTTH_jpss1_04946_20181101T1042*.nc")))
    assert (found["quality_flag"] == Flag.BAD_INPUT).sum() == 92
    assert ((found["quality_flag"] & Flag.OTHER_INSTRUMENT > 0) == found["ctth_pres"].notnull()).all()


@pytest.mark.usefixtures("few_trees")
def test_collocated_matchups_train_and_only_overlapping_files_are_redone(atmos, tmp_path):
    def add_pass(hour):
        scene = sky.observe(NOON + pd.Timedelta(hours=hour), 250, 9, seed=hour)
        cloud_files.write_level1c(tmp_path / f"swath{hour}.nc", scene)
        cloud_files.write_caliop(tmp_path / f"lidar{hour}.hdf", scene, pd.Timedelta(minutes=2))

    for hour in range(4):
        add_pass(hour)
    cloud_files.write_nwp(tmp_path / "nwp.nc", [NOON], step_degrees=3)
    write_cloud_settings(tmp_path, caliop="*.hdf", swaths="swath*.nc", nwp="nwp.nc")
    assert atmos(tmp_path, "run").code == 0
    found = metrics(tmp_path, "tops")
    assert (found["data"]["rows_read"], found["data"]["instruments"], found["simulated"]) == (1000, ["avhrr"], True)
    assert overall(tmp_path)["mae_m"].notna().all()
    add_pass(4)
    for name in ("lidar-bad.hdf", "swath-bad.nc"):
        (tmp_path / name).write_bytes(b"half")
    pipeline = pipeline_of(load_project(tmp_path), "tops")
    assert pipeline.stale()["matchups"] == ["lidar_bad", "lidar4"]
    assert re.search("Files left out: 2.*lidar-bad.hdf.*swath-bad.nc", first_block(tmp_path, "tops", "readable_files"))


def test_the_papers_recipe_compares_every_combination(atmos, trained, tmp_path):
    sizes = {
        "tuning_rows": 600,
        "elimination_trees": 4,
        "subset_sizes": 12,
        "trees": 8,
        "variables_per_split": 0.33,
        "depths": [1, 12],
    }
    sizes |= {"widths": [2, 16], "momenta": 0.9, "weight_decays": [0, 1], "epochs": 25, "patience": 5}
    write_cloud_settings(
        tmp_path,
        matchups=str(trained / "matchups"),
        recipe="paper",
        **{f"paper.{key}": value for key, value in sizes.items()},
    )
    assert atmos(tmp_path, "run").code == 0
    found, table = metrics(tmp_path, "tops"), predictions(tmp_path, "tops")
    assert [len(found["paper"][family]["models"]) for family in ("forest", "mlp")] == [6, 9]
    assert table.groupby("model")["row"].apply(tuple).nunique() == 1  # one common hold-out
    assert (
        overall(tmp_path).filter(like="forest", axis=0)["mae_hpa"] < overall(tmp_path)["mae_hpa"]["t11_matching"]
    ).all()
    assert min(found["paper"]["forest"]["search"], key=lambda row: row["rmse_hpa"])["depth"] == 12
    assert min(found["paper"]["mlp"]["search"], key=lambda row: row["rmse_hpa"])["weight_decay"] == 0
    names = found["data"]["predictors"]
    assert {"x_t11_minus_t12", "x_cloudtype_is_5", "x_temperature_level_059", "x_thr_t11ts", "x_r06"} <= set(names)
    assert not [name for name in names if re.search("ctth|observed|operational|optical|cloud_class", name)]
    assert "pressure_level_059" in found["data"]["columns_constant"] and found["data"]["defaults_used"]["r06"] > 0
    assert "<strong>optimistic</strong>" in (tmp_path / "reports/tops/index.html").read_text()
    assert "only compares" in atmos(tmp_path, "retrieve", "tops", "any.nc", "-o", "out").text


def table_of_clouds(rows=900):
    """The top is a plain function of the difference of two channels; every fifth row is clear."""
    random = np.random.default_rng(0)
    bt11, split = random.uniform(220, 290, rows), random.uniform(0, 4, rows)
    table = pd.DataFrame(
        {
            "Site": np.arange(rows) % 6,
            "BT11": bt11,
            "BT12": bt11 - split,
            "refl": random.choice([np.nan, 30], rows),
            "one": 1,
        }
    )
    return table.assign(psur=800, top=np.where(np.arange(rows) % 5, np.minimum(900 - 150 * split, 800), 0)).round(2)


TABLE = {"matchups": "table.csv", "target": "top", "predictors": ["bt11", "BT11 - BT12", "refl", "one"]}


@pytest.mark.usefixtures("few_trees")
def test_a_table_is_set_up_trained_and_retrieved(atmos, tmp_path, monkeypatch):
    table = table_of_clouds()
    table.loc[1, "BT12"] = np.nan
    (tmp_path / "table.csv").write_text(
        "Matchups\n\n" + table.to_csv(index=False, sep=";", decimal=",") + "Total;1;2;3;4;5;99999\n"
    )
    (tmp_path / "atmos.toml").write_text(CLOSED)
    monkeypatch.setattr(sys, "stdin", io.StringIO("top\n" + ", ".join(TABLE["predictors"]) + "\n"))
    assert atmos(tmp_path, "init", ".", "--site", "tops", "--matchups", "table.csv", "--group", "site").code == 0
    assert list(load_project(tmp_path).cloud["tops"].predictors) == TABLE["predictors"]
    with (tmp_path / "atmos.toml").open("a") as file:
        file.write("test_groups = [2, 3]\n")
    assert atmos(tmp_path, "run").code == 0
    found, champion = metrics(tmp_path, "tops"), predictions(tmp_path, "tops").query("champion")
    assert list(champion["row"]) == list(table.query("Site in (2, 3) and top > 0").index)
    assert found["champion_mae_hpa"] < 15 and champion["p95_hpa"].max() == 800
    assert (found["data"]["rows_incomplete"], found["data"]["rows_clear"], found["data"]["columns_constant"]) == (
        1,
        180,
        ["one"],
    )
    assert "only pressure is scored" in (tmp_path / "reports/tops/index.html").read_text()
    table.drop(columns=["top", "one"]).to_parquet(tmp_path / "new.parquet")
    assert atmos(tmp_path, "retrieve", "tops", "new.parquet", "-o", "new.nc").code == 0
    retrieved = xr.load_dataset(tmp_path / "new.nc").isel(nx=0)
    np.testing.assert_allclose(
        retrieved["ctth_pres"][champion["row"].to_numpy()] / 100, champion["pressure_hpa"], atol=0.05
    )
    assert retrieved["quality_flag"][1] == Flag.BAD_INPUT
    with pd.ExcelWriter(tmp_path / "new.xlsx") as book:
        for name, rows in (("Monday", table[:100]), ("Tuesday", table[100:200])):
            rows.to_excel(book, sheet_name=name, index=False)
    command = ("retrieve", "tops", "new.xlsx", "-o", "sheet.nc")
    assert "Give it with --sheet" in atmos(tmp_path, *command).text
    assert atmos(tmp_path, *command, "--sheet", "tuesday").code == 0
    tuesday = xr.load_dataset(tmp_path / "sheet.nc")["ctth_pres"][:, 0]
    np.testing.assert_allclose(tuesday, retrieved["ctth_pres"][100:200], atol=5)


@pytest.mark.usefixtures("few_trees")
def test_a_downloaded_npz_is_checked_and_split_at_random(atmos, tmp_path):
    table, content = table_of_clouds().query("top > 0"), io.BytesIO()
    np.savez(content, x=table[["BT11", "BT12"]].to_numpy(), y=table[["top"]].to_numpy())
    with loopback_archive({1: "page", 2: "silently-cut-off"}, {"set.npz": content.getvalue()}) as url:
        services = f'[services]\npause_seconds = 0\nmodis_caliop_url = "{url}/set.npz#sha256=%s"\n'
        write_cloud_settings(tmp_path, services % "00" + "attempts = 1\n", matchups="modis-caliop")
        assert "SHA-256" in atmos(tmp_path, "run").text
        write_cloud_settings(
            tmp_path, services % hashlib.sha256(content.getvalue()).hexdigest(), matchups="modis-caliop"
        )
        outcome = atmos(tmp_path, "run")
    assert outcome.code == 0 and "optimistic" in outcome.text and metrics(tmp_path, "tops")["champion_mae_hpa"] < 20
    assert "the split is random" in (tmp_path / "reports/tops/index.html").read_text()
    assert "nothing to do" in atmos(tmp_path, "run").text


@pytest.mark.parametrize(
    ("changes", "edit", "message"),
    [
        ({"predictors": ["bt11", "top"]}, {}, "would leak"),
        ({"predictors": ["bt11 - ctth_pres"]}, {"ctth_pres": 1}, "would leak"),
        ({"predictors": None}, {}, "set `target` and `predictors`"),
        ({"target": "ctp"}, {}, "no column 'ctp'. Its columns are: site, bt11"),
        ({"group": "site", "test_groups": ["9"]}, {}, "no row is in the group '9'"),
        ({}, {"top": lambda table: 100 * table["top"]}, "Give the target in hPa"),
        ({}, {"top": lambda table: table["top"].where(table.index < 100)}, "too few complete cloudy rows"),
        ({}, {"BT11": "cold"}, "row 2: bt11 is 'cold'"),
        ({}, {"psur": ["1,001", "998"] * 450}, "thousands separators"),
        ({}, {"refl": ["1,200.5", "0,5"] * 450}, "row 3: refl is '0,5'"),
        ({"caliop": "*.hdf"}, {}, "needs all of"),
    ],
)
def test_a_bad_table_is_named_with_its_remedy(atmos, tmp_path, changes, edit, message):
    table_of_clouds().assign(**edit).to_csv(tmp_path / "table.csv", index=False)
    write_cloud_settings(tmp_path, **TABLE | changes)
    outcome = atmos(tmp_path, "run")
    assert outcome.code == 1 and message in outcome.text


@pytest.mark.usefixtures("few_trees")
def test_sensors_retrieve_new_swaths_and_a_worse_retrain_changes_no_retrieval(atmos, copied):
    (copied / "atmos.toml").write_text((copied / "atmos.toml").read_text() + "[operations]\nsettle_seconds = 0\n")
    assert atmos(copied, "run").code == 0
    daemon, retrieved = (
        Daemon(copied),
        lambda: {each: each.stat().st_mtime_ns for each in copied.glob("retrievals/*/*.nc")},
    )
    cloud_files.write_atrain(copied / "matchups" / "new_avhrr_match.h5", sky.observe(NOON, 300, 5, seed=77))
    (copied / "matchups" / "next.h5.part").write_bytes(b"half")
    assert daemon.kinds("tops_new_data") == ["ingest"] and "new or revised cloudy rows" in daemon.skipped

    (copied / "swaths" / "damaged.nc").write_bytes(b"half")
    cloud_files.write_level1c(
        copied / "swaths" / "second.nc", sky.observe(NOON + pd.Timedelta(minutes=9), 20, 61, seed=4)
    )
    assert [each.success for each in daemon.tick("tops_new_swaths")] == [False] and len(retrieved()) == 2
    (copied / "swaths" / "damaged.nc").unlink()
    assert daemon.kinds("tops_new_swaths") == ["retrieve"]

    before, tested = retrieved(), metrics(copied, "tops")["test_groups"]
    for path in (each for each in (copied / "matchups").glob("*.h5") if each.stem.lower() not in tested):
        with h5py.File(path, "r+") as file:
            file["calipso/layer_top_pressure"][:] *= 0.8
    assert daemon.kinds("tops_new_data") == ["ingest", "train"]
    assert "version 2 not promoted: MAE" in atmos(copied, "versions").text and retrieved() == before
    assert atmos(copied, "rollback", "tops", 2).code == 0 and daemon.kinds("tops_new_swaths") == ["retrieve"]
    assert not set(retrieved().values()) & set(before.values())
