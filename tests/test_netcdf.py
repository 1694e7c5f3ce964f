"""Users' netCDF predictors in every layout."""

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
