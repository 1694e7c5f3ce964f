"""Users' netCDF predictors in every layout."""

import zipfile

import eccodes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from projects import grid

from atmos_dagster.config import Region
from atmos_dagster.errors import InputError
from atmos_dagster.sources.fields import merge
from atmos_dagster.sources.netcdf import read_fields

TIMES = pd.date_range("2020-01-01", periods=4, freq="6h")
HERE = Region(latitude=45, longitude=5)
COUNT = np.arange(4)[:, None, None]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("netcdf")

    def fields(dataset, region=HERE, name="fields.nc", **options):
        dataset.to_netcdf(folder / name, **options)
        return read_fields(folder / name, region)

    return fields


@given(
    latitude=st.floats(-90, 90),
    longitude=st.floats(-180, 360),
    north_first=st.booleans(),
    first_longitude=st.sampled_from([0, -180]),
    names=st.sampled_from([{}, {"time": "valid_time", "lat": "latitude", "lon": "longitude"}]),
    transposed=st.booleans(),
)
def test_any_site_gets_its_own_box_from_any_layout(
    read, latitude, longitude, north_first, first_longitude, names, transposed
):
    latitudes, longitudes = (
        np.linspace(-90, 90, 73)[:: -1 if north_first else 1],
        first_longitude + 2.5 * np.arange(144),
    )
    dataset = grid(1000 * latitudes[:, None] + longitudes % 360, TIMES, latitudes, longitudes).rename(names)
    fields = read(dataset.transpose() if transposed else dataset, Region(latitude=latitude, longitude=longitude))
    places = fields.catalogue
    assert (places["longitude"].nunique(), places["latitude"].nunique()) == (13, 10)
    assert np.abs((places["longitude"] - longitude + 180) % 360 - 180).max() <= 16.26
    assert np.abs(places["latitude"] - latitude).min() <= 1.26
    np.testing.assert_allclose(fields.values.iloc[0], 1000 * places["latitude"] + places["longitude"] % 360)


def test_a_fine_grid_is_thinned_to_span_the_weather(read):
    fields = read(grid(1, TIMES, np.arange(20, 70, 0.25), np.arange(-30, 40, 0.25)))
    assert sorted(set(fields.catalogue["longitude"])) == list(np.arange(-10, 21, 2.5))


def test_levels_are_chosen_by_pressure(read):
    levels = np.array([1000, 925, 850, 700, 600, 500, 400, 300])
    dataset = xr.concat([grid(level, TIMES, name="hgt") for level in levels], "plev")
    dataset = dataset.assign_coords(plev=("plev", 100.0 * levels, {"units": "Pa"}))
    assert set(read(dataset).values.iloc[0]) == {300, 500, 700, 850, 1000}
    assert set(read(dataset.isel(plev=1)).catalogue["field"]) == {"hgt_925"}
    assert set(read(dataset, Region(latitude=45, longitude=5, levels_hpa=600)).values.iloc[0]) == {600}
    with pytest.raises(InputError, match="no level 650 hPa"):
        read(dataset, Region(latitude=45, longitude=5, levels_hpa=650))


def test_a_station_network_keeps_its_nearest_stations_and_gaps(read):
    values = np.array([[1, 2, 3], [4, np.nan, 6], [7, 8, 9], [0, 0, 0]]).T
    places = {
        "lat": ("id", [45, 46, 60]),
        "lon": ("id", [5, 4, 5]),
        "id": ("id", ["Lyon; DROP", "Mâcon", "Bergen"], {"cf_role": "timeseries_id"}),
    }
    fields = read(
        xr.Dataset({"T": (("id", "time"), values)}, places | {"time": TIMES}),
        Region(latitude=45, longitude=5, box=(2, 1)),
    )
    assert list(fields.values) == ["t_lyon_drop", "t_mâcon"]
    np.testing.assert_array_equal(fields.values, values[:2].T)


def test_era5s_two_streams_are_one_record(read):
    whole = grid(COUNT, TIMES)
    streams = xr.concat([whole.where(whole["time"] < TIMES[2]), whole.where(whole["time"] >= TIMES[2])], "expver")
    pd.testing.assert_frame_equal(read(streams).values, read(whole).values)


def test_a_mean_is_not_known_until_its_period_ends(read):
    days = pd.date_range("2020-01-01", periods=4)
    bounded = grid(COUNT, days + pd.Timedelta(hours=12)).assign(
        time_bnds=(("time", "nv"), np.stack([days, days + pd.Timedelta(days=1)], 1))
    )
    bounded["time"].attrs["bounds"], bounded["time"].encoding["units"] = "time_bnds", "hours since 2020-01-01"
    psl_daily = grid(COUNT, days)
    psl_daily["slp"].attrs["statistic"] = "Mean"
    for dataset in (bounded, psl_daily):
        assert read(dataset).values.index[0] == pd.Timestamp("2020-01-02")
    assert read(grid(COUNT, TIMES, name="prate")).values.index[0] == TIMES[1]
    assert read(grid(COUNT, TIMES, name="air"), name="air.2m.gauss.2020.nc").values.index[0] == TIMES[1]


DAYS = pd.date_range("2020-01-01", periods=4)


@pytest.mark.parametrize(
    ("stamp", "attrs", "daily_values", "known_at"),
    [
        ("00:00", {}, "means", "2020-01-02 00:00"),
        ("12:00", {}, "means", "2020-01-02 00:00"),
        ("11:30", {"GRIB_stepType": "instant"}, "means", "2020-01-02 00:00"),
        ("18:00", {}, "means", "2020-01-01 18:00"),
        ("12:00", {"cell_methods": "time: point"}, "means", "2020-01-01 12:00"),
        ("12:00", {}, "instantaneous", "2020-01-01 12:00"),
        ("00:00", {"cell_methods": "time: mean"}, "instantaneous", "2020-01-02 00:00"),
    ],
)
def test_a_daily_value_counts_from_its_days_end_unless_it_is_instantaneous(
    read, tmp_path, stamp, attrs, daily_values, known_at
):
    dataset = grid(COUNT, DAYS + pd.Timedelta(f"{stamp}:00"))
    dataset["slp"].attrs |= attrs
    region = HERE.model_copy(update={"daily_values": daily_values})
    for day in range(4):
        dataset.isel(time=[day]).to_netcdf(tmp_path / f"{day}.nc")
    for fields in (read(dataset, region), read_fields(sorted(tmp_path.iterdir()), region)):
        assert list(fields.values.index) == list(pd.date_range(known_at, periods=4))


@pytest.mark.parametrize(("shift", "known_at"), [("0 days 05:00:00", "01 19:00"), ("-1 days +18:00:00", "02 06:00")])
def test_the_climate_data_stores_days_end_in_their_own_zone(read, shift, known_at):
    dataset = grid(COUNT, DAYS)
    dataset["time"].attrs["time_shift"] = shift
    region = HERE.model_copy(update={"daily_values": "instantaneous"})
    assert read(dataset, region).values.index[0] == pd.Timestamp(f"2020-01-{known_at}")


@pytest.mark.parametrize(
    ("first", "step", "known_at"), [("00:30", "1h", "01:00"), ("01:30", "3h", "03:00"), ("00:30", "30min", "00:30")]
)
def test_a_stamp_on_the_half_hour_is_the_middle_of_its_period(read, first, step, known_at):
    found = read(grid(COUNT, pd.date_range(f"2020-01-01 {first}", periods=4, freq=step))).values.index
    assert list(found) == list(pd.date_range(f"2020-01-01 {known_at}", periods=4, freq=step))


@pytest.mark.parametrize(
    ("units", "unit_hours"), [("seconds since 1970-01-01", 1 / 3600), ("days since 1900-01-01", 24)]
)
def test_single_precision_times_and_axes_known_only_by_their_units(read, units, unit_hours):
    times = pd.date_range("2020-01-01", periods=4, freq="h")
    numbers = np.float32((times - pd.Timestamp(units[-10:])) / pd.Timedelta(hours=1) / unit_hours)
    dataset = grid(COUNT, numbers).rename(time="t", lat="y", lon="x")
    for name, each in {"t": units, "y": "degrees_north", "x": "degree_E"}.items():
        dataset[name].attrs["units"] = each
    pd.testing.assert_frame_equal(read(dataset).values, read(grid(COUNT, times)).values)


def write_grib(path, edition):
    """As ERA5 comes: levels, the surface and accumulations in one file. Rain counts from the run of 18 UTC."""
    area = {"latitudeOfFirstGridPointInDegrees": 47.5, "latitudeOfLastGridPointInDegrees": 42.5, "Ni": 3, "Nj": 3}
    area |= {"longitudeOfFirstGridPointInDegrees": 2.5, "longitudeOfLastGridPointInDegrees": 7.5}
    area |= {"iDirectionIncrementInDegrees": 2.5, "jDirectionIncrementInDegrees": 2.5}
    with path.open("wb") as file:
        for number, time in enumerate(TIMES):
            at = {"dataDate": int(f"{time:%Y%m%d}"), "dataTime": 100 * time.hour}
            rain = {"dataDate": 20191231, "dataTime": 1800, "stepType": "accum"}
            rain["stepRange"] = f"{5 + 6 * number}-{6 + 6 * number}"
            for kind, name, keys, base in (
                ("pl", "t", at | {"level": 500}, 500), ("pl", "t", at | {"level": 850}, 850),
                ("sfc", "msl", at, 1000), ("sfc", "tp", rain, 0),
            ):  # fmt: skip
                message = eccodes.codes_grib_new_from_samples(f"regular_ll_{kind}_grib{edition}")
                for key, value in (area | {"shortName": name} | keys).items():
                    eccodes.codes_set(message, key, value)
                eccodes.codes_set_values(message, base + 10.0 * number + np.arange(9))
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    return path


@pytest.mark.parametrize("edition", [1, 2])
def test_grib_is_read_under_any_name_and_in_a_zip(tmp_path, edition):
    path = write_grib(tmp_path / "data.grib", edition)
    with zipfile.ZipFile(tmp_path / "download.nc", "w") as archive:
        archive.write(path, "../data.grib")
    for values in (read_fields(each, HERE).values for each in (path, tmp_path / "download.nc")):
        assert list(values.index) == list(TIMES)
        for field, base in {"t_500": 500, "t_850": 850, "msl": 1000, "tp": 0}.items():
            np.testing.assert_allclose(values[f"{field}_47p5n_5e"], base + 10 * np.arange(4) + 1, atol=0.01)
    assert len(list(tmp_path.iterdir())) == 2
    for each, kind in ((path, "GRIB"), (tmp_path / "download.nc", "a zip")):
        each.write_bytes(each.read_bytes()[:-60])
        with pytest.raises(InputError, match=f"{each.name} cannot be read as {kind}.*cut off"):
            read_fields(each, HERE)


def test_files_join_on_stamps_and_must_agree(read):
    first, last = read(grid(COUNT[:3], TIMES[:3])), read(grid(COUNT[2:], TIMES[2:]))
    assert merge({"b": last, "a": first}).values["slp_45n_5e"].tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="different values of slp"):
        merge({"a": first, "b": read(grid(9, TIMES[2:]))})
    with pytest.raises(InputError, match="'Pa' in a but in 'hPa' in b"):
        merge({"a": first, "b": read(grid(3, TIMES[3:], units="hPa"))})


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (grid(1, TIMES).expand_dims(number=3), "dimension 'number'"),
        (grid(1, TIMES).rename(lat="y"), "no latitude"),
        (grid(1, np.arange(4)), "CF units"),
        (grid(1, TIMES[[0, 1, 1, 2]]), "twice"),
        (grid(1, xr.date_range("2020-01-01", periods=4, calendar="360_day")), "real calendar"),
    ],
)
def test_an_unusable_file_is_named_with_its_cause(read, dataset, message):
    with pytest.raises(InputError, match=rf"fields\.nc.*{message}"):
        read(dataset)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_half_copied_file_is_refused(tmp_path, kind):
    path = tmp_path / "fields.nc"
    dataset = grid(1, pd.date_range("2020-01-01", periods=400))
    xr.Dataset(coords=dataset.coords).assign(dataset).to_netcdf(path, format=kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="cut off"):
        read_fields(path, HERE)
