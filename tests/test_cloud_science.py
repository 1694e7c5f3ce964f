"""The cloud product's formats, features, heights, sampling and scores."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.ensemble import HistGradientBoostingRegressor

from atmos_dagster.cloud import features, scores, splits
from atmos_dagster.cloud.collocation import collocate
from atmos_dagster.cloud.retrieve import Stretch
from atmos_dagster.errors import InputError
from atmos_dagster.learn.boosting import Boosting
from atmos_dagster.learn.elimination import eliminate
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.intervals import QUANTILES, Intervals
from atmos_dagster.learn.mlp import MLP
from atmos_dagster.simulate import cloud_files, sky
from atmos_dagster.sources import atrain, caliop, columns
from atmos_dagster.sources.nwp import Nwp
from atmos_dagster.sources.profiles import Profiles
from atmos_dagster.sources.swath import read_swath

NOON = pd.Timestamp("2009-06-01 12:00")
SCENE = sky.observe(NOON, 300, 5, seed=1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    cloud_files.write_atrain(folder / "x_avhrr_match.h5", SCENE)
    cloud_files.write_level1c(folder / "swath.nc", SCENE)
    cloud_files.write_caliop(folder / "lidar.hdf", SCENE, pd.Timedelta(minutes=3))
    cloud_files.write_nwp(folder / "nwp.nc", [NOON - pd.Timedelta(hours=6), NOON], step_degrees=1)
    return folder


def matchup_predictors(table):
    return features.predictors(table, features.weather(table, Profiles.of_matchups(table)))


def test_a_pixel_gets_the_same_features_through_collocation_and_retrieval(files):
    matchups, _, _ = collocate(files / "lidar.hdf", [files / "swath.nc"], [files / "nwp.nc"], 3, 5)
    image, nwp = read_swath(files / "swath.nc"), Nwp([files / "nwp.nc"])
    retrieved = Stretch.read(image, nwp, *np.divmod(np.arange(1500), 5)).predictors()
    assert len(matchups) == 300 and retrieved.notna().all(axis=None)
    np.testing.assert_allclose(matchup_predictors(matchups), retrieved[2::5], rtol=0, atol=1e-4)


def test_collocation_agrees_with_atrain_match(files):
    ours, theirs = (
        collocate(files / "lidar.hdf", [files / "swath.nc"], [files / "nwp.nc"], 3, 5)[0],
        atrain.read_matchups(files / "x_avhrr_match.h5")[0],
    )
    truth = ["cloudy", "observed_hpa", "observed_m", "cloud_class", "optical_depth"]
    np.testing.assert_allclose(ours[truth], theirs[truth], rtol=1e-5)
    difference = (matchup_predictors(ours) - matchup_predictors(theirs)).abs().mean()
    assert difference.drop("x_surface_hpa").max() < 1.5 and difference["x_surface_hpa"] < 5


def test_collocation_keeps_to_its_limits(files, tmp_path):
    assert collocate(files / "lidar.hdf", [files / "swath.nc"], [files / "nwp.nc"], 3, 2.9)[0].empty
    swath = xr.load_dataset(files / "swath.nc", decode_times=False).isel(x=[0])  # 8 km from the track
    swath.to_netcdf(tmp_path / "edge.nc")
    assert [
        len(collocate(files / "lidar.hdf", [tmp_path / "edge.nc"], [files / "nwp.nc"], km, 5)[0]) for km in (5, 10)
    ] == [0, 300]


def oldest(file):
    for new, old in (
        ("layer_top_pressure", "cloud_top_profile_pressure"),
        ("layer_top_altitude", "cloud_top_profile"),
        ("feature_classification_flags",) * 2,
    ):
        values = file["calipso"].pop(new)[()].T
        file["calipso"][old] = values
    file["calipso/number_of_layers_found"] = file["calipso"].pop("number_layers_found")[()][:, None]
    file.move("pps", "avhrr")


def newest(file):
    for old, new in {
        "pressure": "pressure",
        "temp": "temperature",
        "geoheight": "height",
        "surfacePressure": "psur",
        "surfaceGeoHeight": "surface_h",
    }.items():
        file["pps"].move(f"segment_nwp_{old}", f"nwp_{new}")
    file["pps"].move("r06micron", "r06micron_sza_correction_done")
    file.move("pps", "cci")


@pytest.mark.parametrize("respell", [oldest, newest])
def test_every_spelling_of_atrain_match_gives_the_same_table(files, tmp_path, respell):
    cloud_files.write_atrain(tmp_path / "other.h5", SCENE)
    with h5py.File(tmp_path / "other.h5", "r+") as file:
        respell(file)
    pd.testing.assert_frame_equal(
        atrain.read_matchups(tmp_path / "other.h5")[0], atrain.read_matchups(files / "x_avhrr_match.h5")[0]
    )


def test_fills_impossible_values_and_aerosol_never_pass_for_data(tmp_path):
    cloud_files.write_atrain(tmp_path / "m.h5", SCENE)
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file["pps/bt11micron"][:3] = [-9, -9999, 0]
        file["calipso/number_layers_found"][:3] = [1, 1, 0]
        file["calipso/layer_top_pressure"][:3, 0] = [700, 700, -9999]
        file["calipso/feature_classification_flags"][:3, 0] = [2 + (7 << 9), 3, 1]
    table = atrain.read_matchups(tmp_path / "m.h5")[0]
    assert table["t11"][:3].isna().all() and table["tropopause_hpa"].between(80, 330).all()
    np.testing.assert_array_equal(table[["cloudy", "cloud_class"]][:3], [[1, 2], [np.nan, np.nan], [0, np.nan]])
    (tmp_path / "m.h5").write_bytes((tmp_path / "m.h5").read_bytes()[:5000])
    with pytest.raises(InputError, match="cut off"):
        atrain.read_matchups(tmp_path / "m.h5")


def test_r1s_layout_gives_the_same_profiles_as_era5s(files, tmp_path):
    era5 = xr.load_dataset(files / "nwp.nc")
    r1 = era5.rename(
        valid_time="time",
        pressure_level="level",
        latitude="lat",
        longitude="lon",
        t="air",
        q="shum",
        sp="pres",
        z="hgt",
    )
    r1["hgt"] = (r1["hgt"] / 9.80665).assign_attrs(units="m")
    r1 = r1.assign_coords(lon=(r1["lon"] + 180) % 360 - 180).sortby(["lat", "lon", "level"])
    for name in r1:
        r1[[name]].to_netcdf(tmp_path / f"{name}.nc")
    pixels = (
        pd.DatetimeIndex([NOON, NOON, NOON - pd.Timedelta(hours=5)]),
        np.array([10.2, -45.0, 10.2]),
        np.array([-0.2, 179.9, -0.2]),
    )
    (first, rows), (second, other_rows) = (
        Nwp(paths).columns(*pixels) for paths in ([files / "nwp.nc"], sorted(tmp_path.iterdir()))
    )
    np.testing.assert_allclose(first.iloc[rows], second.iloc[other_rows], rtol=1e-5)
    air = sky.Air(np.array([10.0, -45.0]), np.array([0.0, 180.0]), NOON)
    np.testing.assert_allclose(first["water_vapour_mm"][rows[:2]], air.water_vapour_mm, rtol=0.03)
    assert first["surface_hpa"][rows[0]] != first["surface_hpa"][rows[2]]
    with pytest.raises(InputError, match="no surface pressure"):
        Nwp([tmp_path / f"{name}.nc" for name in ("air", "hgt", "shum")])


@given(
    arrays(np.float32, (7, 6), elements=st.sampled_from([np.nan, *np.arange(200.0, 300, 3.5)]), fill=st.nothing()),
    st.integers(0, 6),
    st.integers(0, 5),
)
def test_neighbour_features_match_their_definition(t11, line, pixel):
    t11[line, pixel] = 251.25
    t12 = t11 - (t11 - 200) / 50
    found = features.neighbourhood(t11, t12, np.array([line]), np.array([pixel]))
    window = np.s_[max(0, line - 2) : line + 3, max(0, pixel - 2) : pixel + 3]
    expected = [
        np.nanstd(t11[window]),
        np.nanstd((t11 - t12)[window]),
        *(each(image[window]) for each in (np.nanmax, np.nanmin) for image in (t11, t12)),
    ]
    np.testing.assert_allclose(np.ravel(list(found.values())), expected, atol=0.01)


def test_height_and_t11_matching_have_their_known_values():
    levels = np.array([[1000.0, 800, 400, 200, 100]])
    profiles = Profiles.above_surface(
        levels,
        np.array([[290.0, 280, 240, 215, 220]]),
        7000 * np.log(1000 / levels),
        np.array([900.0]),
        np.array([np.nan]),
    )
    assert profiles.height_m[0, 0] == pytest.approx(7000 * np.log(1000 / 900))
    for hpa, expected in ((850, 850), (500, 500), (60, 60), (950, 900)):
        assert profiles.height_at(np.array([hpa]))[0] == pytest.approx(7000 * np.log(1000 / expected), rel=1e-5)
    matched = [profiles.pressure_matching(np.array([kelvin]))[0] for kelvin in (300, 260, 190)]
    assert matched == pytest.approx([900, np.sqrt(800 * 400), 200])


def test_heights_from_few_levels_match_real_profiles(real_data):
    real = xr.load_dataset(real_data / "cloud/profiles/ifs_l137_20181115_profiles.nc").isel(level=slice(None, None, -1))
    kept, surface = real.isel(level=slice(3, None, 4)), real["surface_height"].to_numpy()
    profiles = Profiles.above_surface(
        *(kept[name].to_numpy() for name in ("pressure", "temperature", "height")),
        real["surface_pressure"].to_numpy(),
        np.full(len(surface), np.nan),
    )
    assert surface.max() > 1500 and np.abs(profiles.height_m[:, 0] - surface).max() < 5
    for level in (1, 13, 25, 41, 61):
        np.testing.assert_allclose(
            profiles.height_at(real["pressure"][:, level].to_numpy()), real["height"][:, level], atol=15
        )


def test_the_real_caliop_files_flags_and_time(real_data):
    path = next((real_data / "cloud/caliop").iterdir())
    data, _ = caliop.read_datasets(path, ("Feature_Classification_Flags", "Profile_UTC_Time"))
    subtypes = caliop.cloud_subtype(data["Feature_Classification_Flags"])
    assert np.bincount(subtypes[subtypes >= 0]).tolist() == [1152, 0, 0, 2473, 2060, 591, 49693, 14350]
    assert caliop.decode_utc(data["Profile_UTC_Time"][:, 0])[0] == pd.Timestamp("2013-05-06 17:37:54.274")
    with pytest.raises(InputError, match="cloud layer product"):
        caliop.read_layers(path)


def test_the_real_vgac_strip_gives_temperatures(real_data):
    image = read_swath(next((real_data / "cloud/swaths").glob("VGAC*")))
    assert np.nanpercentile(image.images["t11"], [0, 100]) == pytest.approx([212.05, 293.25], abs=0.01)
    assert (image.instrument, image.times[0].floor("s")) == ("viirs", pd.Timestamp("2018-11-01 10:42:08"))


def test_thin_cloud_looks_warmer_than_its_top_and_warmer_at_11_than_at_12():
    scene = sky.observe(NOON, 3000, 5, seed=2, latitude=0)
    colder_k = sky.Air(scene.latitude, scene.longitude, NOON).temperature_k(scene.tops_hpa[0]) - scene.images["t11"]
    split_k, thin, thick = (
        scene.images["t11"] - scene.images["t12"],
        (scene.depths[0] > 1) & (scene.depths[0] < 2),
        scene.depths[0] > 7,
    )
    assert colder_k[thin].mean() < colder_k[thick].mean() - 10 < -10
    assert split_k[thin].mean() > 2 > split_k[thick].mean()


@pytest.mark.parametrize(
    ("sampling", "counts"), [("simple", None), ("equal", [100, 100, 100]), ("low-heavy", [200, 100, 100])]
)
def test_the_papers_samplings(sampling, counts):
    classes = np.repeat([0, 1, 2], [600, 200, 400])
    parts = splits.sample(np.arange(1200), classes, sampling, 0)
    assert len(np.unique(np.concatenate(parts))) == 2 * len(parts[0]) == 4 * len(parts[1]) == 4 * len(parts[2])
    assert np.bincount(classes[parts[0]]).tolist() == counts if counts else len(parts[0]) == 600


def test_elimination_keeps_the_predictors_that_matter():
    X = np.random.default_rng(0).standard_normal((900, 12))
    found = eliminate(
        X, 3 * X[:, 7] + 2 * X[:, 2] + X[:, 4], Folds.by_group(np.arange(900) % 3, 3), [1, 3, 50], trees=30
    )
    assert found.sizes == [1, 3, 12] and found.kept.tolist() == [7, 2, 4]


def test_the_quantile_network_learns_quantiles():
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (6000, 1))
    y = (1 + 3 * X) * random.standard_normal(X.shape)
    fitted = MLP([[16]], quantiles=QUANTILES, learning_rate=0.01, epochs=20).fit(X, np.tile(y, 3))
    np.testing.assert_allclose(fitted.predict([[0.1], [0.9]]), np.outer([1.3, 3.7], [-1.645, 0, 1.645]), atol=0.5)


@given(width=st.sampled_from([0, 1, 30, 300]), bins=st.sampled_from([1, 5]))
def test_calibrated_intervals_cover_nine_in_ten(width, bins):
    random = np.random.default_rng(width)
    middle = random.uniform(200, 900, 8000)
    truth, raw = middle + random.standard_t(4, 8000) * middle / 10, middle[:, None] + [-width, 0, width]
    low, _, high = Intervals(bins).fit(raw[:4000], truth[:4000]).predict(raw[4000:]).T
    assert ((low <= truth[4000:]) & (truth[4000:] <= high)).mean() == pytest.approx(0.9, abs=0.02)


def test_the_boosted_trees_arrays_predict_as_scikit_learn_does():
    X = np.random.default_rng(0).standard_normal((1000, 4)).astype(np.float32)
    y = 500 + 100 * X[:, 0] * X[:, 1]
    settings = {"loss": "absolute_error", "learning_rate": 0.08, "max_depth": 8, "max_features": 0.5, "random_state": 0}
    stock = HistGradientBoostingRegressor(max_iter=20, **settings).fit(X[:800], y[:800])
    np.testing.assert_allclose(Boosting(20).fit(X, y).predict(X), stock.predict(X), rtol=1e-5)


def test_error_scores():
    found = scores.error_scores(np.array([-3, 1, 2, 4, np.nan]), np.arange(5), "m")
    assert [found[f"{name}_m"] for name in ("mae", "rmse", "bias", "median_error")] == pytest.approx(
        [2.5, 7.5**0.5, 1, 1.5]
    )
    assert found["median_error_m_low"] < 1.5 < found["median_error_m_high"]
    assert set(scores.error_scores(np.array([np.nan]), np.arange(1), "m").values()) == {None}


@pytest.mark.parametrize("spelling", ["1003.5", "1003,5", "1 003,5", "1.003,5", "1,003.5", "1'003.5"])
@pytest.mark.parametrize(("name", "site"), [("温度", "東京"), ("Température", "Zürich"), ("Температура", "Томск")])
def test_a_matchup_table_reads_numbers_and_names_as_they_are_saved(tmp_path, spelling, name, site):
    path = tmp_path / "table.csv"
    path.write_text(f"{name};Site\n" + f"{spelling};{site}\n#N/A;psu\n" * 8, encoding="utf-8")
    table = columns.read_columns(path)
    np.testing.assert_array_equal(columns.numbers(table, name, path), [1003.5, np.nan] * 8)
    assert table["site"].iloc[0] == site


def test_intervals_from_few_groups_cover_new_groups_better_for_knowing_them():
    random, groups, coverage = np.random.default_rng(0), np.arange(500) % 5, []
    for _ in range(60):
        truth, new = random.normal(0, 1, 5)[groups] + random.normal(0, 0.5, 500), random.normal(0, 1.25**0.5, 500)
        fits = [
            Intervals().fit(np.zeros((500, 3)), truth, each).predict(np.zeros((1, 3)))[0] for each in (None, groups)
        ]
        coverage.append([((new >= low) & (new <= high)).mean() for low, _, high in fits])
    unaware, aware = np.mean(coverage, axis=0)
    assert unaware < 0.85 < aware < 0.95
