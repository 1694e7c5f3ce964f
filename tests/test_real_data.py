"""Real archives' files. These tests skip where the data are absent."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from projects import champion_skill, first_block, write_settings

from atmos_dagster.config import GaugeSettings, Region
from atmos_dagster.errors import InputError
from atmos_dagster.precip import unit_change
from atmos_dagster.sources.gauge import read_gauge
from atmos_dagster.sources.netcdf import read_fields

HANOVER = Region(latitude=43.7, longitude=-72.29)
AT_SEVEN = {"day_ends": "07:00", "timezone": "UTC"}


@pytest.mark.parametrize(
    ("file", "first"), [("pressure/hgt.1960.nc", "00:00"), ("surface_gauss/air.2m.gauss.1960.nc", "06:00")]
)
def test_psls_packed_and_plain_files_agree(real_data, file, first):
    old, new = (
        read_fields(real_data / "formats/psl" / version / file, HANOVER).values for version in ("r1-v2003", "r1-v2014")
    )
    assert old.index[0] == pd.Timestamp(f"1960-01-01 {first}") and old.shape[1] == 130
    pd.testing.assert_frame_equal(old, new, atol=0.05)


@pytest.mark.parametrize(
    ("file", "latitude", "longitude", "level"),
    [("PLEV_202001.nc", 47, 10, {"level": 500}), ("valid_time_layout.nc", 40, -8, {"pressure_level": 500})],
)
def test_both_era5_layouts(real_data, file, latitude, longitude, level):
    path = real_data / "formats/era5" / file
    fields = read_fields(path, Region(latitude=latitude, longitude=longitude))
    place = fields.catalogue.query("field == 't_500'").iloc[7]
    with xr.open_dataset(path) as dataset:
        expected = (
            dataset["t"].sel(level).sel(latitude=place["latitude"], longitude=place["longitude"], method="nearest")
        )
        np.testing.assert_allclose(fields.values[place["column"]], expected, rtol=1e-6)


def test_what_the_climate_data_store_sends(real_data):
    folder = real_data / "formats/era5"
    with xr.open_dataset(folder / "daily_statistics.nc") as daily:
        middle = Region(**{name: float(daily[name].median()) for name in ("latitude", "longitude")})
        found = read_fields(folder / "daily_statistics.nc", middle).values.index
        assert list(found) == list(daily.indexes["valid_time"] + pd.Timedelta(hours=19))
    with zipfile.ZipFile(folder / "zip_named.nc") as archive:
        members = [xr.load_dataset(archive.read(name), engine="netcdf4") for name in archive.namelist()]
    middle = Region(**{name: float(members[0][name].median()) for name in ("latitude", "longitude")}, box=(1, 1))
    fields = read_fields(folder / "zip_named.nc", middle)
    place = fields.catalogue.iloc[0][["latitude", "longitude"]].to_dict()
    expected = {name: each.sel(place, method="nearest") for member in members for name, each in member.items()}
    assert len(members) == 2 and set(fields.catalogue["field"]) == set(expected)
    for row in fields.catalogue.itertuples():
        np.testing.assert_allclose(
            fields.values[row.column].dropna(), expected[row.field].to_series().dropna(), rtol=1e-6
        )


def test_a_point_whose_longitude_is_known_only_by_its_units(real_data):
    with xr.open_dataset(path := real_data / "formats/era5/made_up_point_lng.nc") as point:
        latitude = float(next(each for name, each in point.coords.items() if str(name).startswith("lat")))
        values = read_fields(path, Region(latitude=latitude, longitude=float(point["lng"]))).values
        np.testing.assert_allclose(values.iloc[:, 0], next(iter(point.values())), rtol=1e-6)


@pytest.mark.parametrize(
    ("gauge", "year"), [("iberia/salamanca.csv", 2009), ("france/orly.csv", 2022), ("hanover/USC00273850.dly", 2015)]
)
def test_a_unit_that_changed_three_months_ago_shows_and_a_sound_gauge_passes(real_data, gauge, year):
    records = read_gauge(real_data / gauge, GaugeSettings(**AT_SEVEN)).records
    sound, since = records[records["end"] < f"{year}-12-31"], pd.Timestamp(f"{year}-10-02")
    assert unit_change.find(sound) is None
    for factor in (10, 0.1, 1 / 25.4):
        changed = sound.assign(amount_mm=sound["amount_mm"] * np.where(sound["end"] > since, factor, 1))
        assert abs(unit_change.find(changed).since - since) < pd.Timedelta(days=60)


def test_real_amounts_pass_and_their_sliding_sums_are_refused(real_data, tmp_path):
    six_hours = pd.read_csv(real_data / "france/orly.csv", index_col="time")
    (six_hours + six_hours.shift()).round(1).to_csv(tmp_path / "gauge.csv")
    assert len(read_gauge(real_data / "france/orly.csv", GaugeSettings()).records) == len(six_hours)
    with pytest.raises(InputError, match="totals of 12 h given every 6 h"):
        read_gauge(tmp_path / "gauge.csv", GaugeSettings())


def test_presumed_zeros_keep_hanovers_wet_frequency_steady(real_data):
    def wet_share(period, **settings):
        records = read_gauge(real_data / "hanover/USC00273850.dly", GaugeSettings(**AT_SEVEN, **settings)).records
        return (records.dropna().set_index("end").loc[period, "amount_mm"] >= 2.5).mean()

    early, late = slice("1885", "1910"), slice("1980", "2010")
    assert wet_share(early) == pytest.approx(wet_share(late), abs=0.04)
    assert wet_share(early, presumed_zero="unknown") > 1.5 * wet_share(late)


def test_a_headerless_station_file_gives_its_own_reading_hour(real_data):
    records = read_gauge(
        real_data / "formats/gauges/US1MNHS0006.csv.gz", GaugeSettings(timezone="America/Chicago")
    ).records
    assert records.set_index("end")["amount_mm"]["2013-04-10 13:45"] == 52.8


def test_san_sebastians_faults_are_caught(atmos, real_data, tmp_path):
    files = {
        "predictors": str(real_data / "iberia/r1_iberia_1961-2010.nc"),
        "truth": str(real_data / "iberia/san_sebastian.csv"),
    }
    write_settings(tmp_path, **files, latitude=43.3, longitude=-2.04, day_ends="24:00", lead_hours=None)
    outcome = atmos(tmp_path, "run")
    assert outcome.code == 1 and "-0.3 mm" in outcome.text and "change size around 2005-0" in outcome.text


def test_a_real_station_network_gives_real_skill(atmos, real_data, tmp_path):
    files = {
        "predictors": str(real_data / "france/synop_2017-2023.nc"),
        "truth": str(real_data / "france/bordeaux.csv"),
    }
    write_settings(tmp_path, **files, latitude=44.831, longitude=-0.691, threshold_mm=0.2, years=[2017, 2020])
    assert atmos(tmp_path, "run").code == 0
    assert 0.6 > champion_skill(tmp_path)[6] > champion_skill(tmp_path)[12] > 0.2


@pytest.mark.parametrize(
    ("gauge", "latitude", "longitude"),
    [
        ("cordoba", 37.8442, -4.8458),
        ("salamanca", 40.9592, -5.4981),
        ("orly", 48.717, 2.384),
        ("bordeaux", 44.831, -0.691),
    ],
)
def test_no_check_fires_on_a_good_site_until_it_is_a_day_out(real_data, tmp_path, gauge, latitude, longitude):
    (path,) = real_data.glob(f"*/{gauge}.csv")
    site = {"predictors": str(next(path.parent.glob("*.nc"))), "latitude": latitude, "longitude": longitude}
    site |= {"day_ends": "24:00", "lead_hours": [30]} if path.parent.name == "iberia" else {}
    write_settings(tmp_path, **site)
    table = pd.read_csv(path, comment="#", index_col=0, parse_dates=True)
    for days, message in ((0, ""), (1, "a day late"), (-1, "a day early")):
        table.shift(days, freq="D").to_csv(tmp_path / "gauge.csv")
        found = first_block(tmp_path, until="in_step") or first_block(tmp_path, until="true_resolution")
        found = found or first_block(tmp_path, until="no_leak")
        assert message in found and bool(found) == bool(message)


@pytest.mark.filterwarnings("ignore:.*multiple fill values")
def test_every_netcdf_sample_gives_the_values_that_xarray_reads(real_data):
    paths = [each for each in (real_data / "formats").rglob("*.nc") if not re.match("zip_|made_up_point", each.name)]
    assert len(paths) >= 9
    for path in paths:
        with xr.open_dataset(path, decode_times=False) as whole:
            dataset = whole.rename({name: name[:3] for name in ("latitude", "longitude") if name in whole.coords})
            middle = {name: float(dataset[name[:3]].median()) for name in ("latitude", "longitude")}
            fields = read_fields(path, Region(**middle, box=(2, 2)))
            assert len(fields.catalogue) >= 4
            for row in fields.catalogue.itertuples():
                name = max((each for each in dataset.data_vars if row.field.startswith(each.lower())), key=len)
                east = row.longitude % 360 if dataset["lon"].max() > 180 else row.longitude
                levels = {each: row.level_hpa for each in dataset[name].dims if "level" in each}
                expected = dataset[name].sel(lat=row.latitude, lon=east, **levels, method="nearest")
                np.testing.assert_allclose(fields.values[row.column], expected, rtol=1e-6, err_msg=str(path))


def test_hanovers_amounts_are_those_of_its_lines(real_data):
    path, expected = real_data / "hanover/USC00273850.dly", {}
    for line in (each for each in path.read_text().splitlines() if each[11:15] >= "1990" and each[17:21] == "PRCP"):
        for day in range(31):
            if (tenths := int(line[21 + 8 * day : 26 + 8 * day])) > 0 and line[27 + 8 * day] == " ":
                expected[pd.Timestamp(f"{line[11:17]}{day + 1:02} 07:00")] = tenths / 10
    found = read_gauge(path, GaugeSettings(**AT_SEVEN)).records.set_index("end")["amount_mm"]["1990":]
    assert len(expected) > 2000 and found[found > 0].to_dict() == expected
