"""Real archives' files. These tests skip where the data are absent."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from projects import champion_skill, write_settings

from atmos_dagster.config import GaugeSettings, Region
from atmos_dagster.sources.gauge import read_gauge
from atmos_dagster.sources.netcdf import read_fields

HANOVER = Region(latitude=43.7, longitude=-72.29)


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


def test_presumed_zeros_keep_hanovers_wet_frequency_steady(real_data):
    def wet_share(period, **settings):
        records = read_gauge(real_data / "hanover/USC00273850.dly", GaugeSettings(day_ends="07:00", **settings)).records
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
