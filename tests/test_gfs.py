"""GFS's files, its bucket, and its fields on a training grid."""

import json
from datetime import datetime

import eccodes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from live import write_live_settings, write_reanalysis

from atmos_dagster.config import Services, load_project
from atmos_dagster.errors import InputError
from atmos_dagster.forecast.gfs_input import GfsInput
from atmos_dagster.forecast.logbook import Logbook
from atmos_dagster.precip.encoder import Encoder
from atmos_dagster.precip.features import read_fields
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.simulate.gfs import RECORDS, SimulatedGfs
from atmos_dagster.simulate.psl_files import write_archive, write_gauge
from atmos_dagster.sources import grib
from atmos_dagster.sources.download import NotFoundError
from atmos_dagster.sources.gfs import Gfs, parse_index, time_text
from atmos_dagster.sources.gfs_names import RAIN, SIGMA, Record, equivalent

CYCLE = datetime(2023, 11, 4)
NINETEEN = [record for record in RECORDS if record.name != "TMP"]


def client(server, cache, **settings):
    return Gfs(Services(gfs_url=server.url, pause_seconds=0, **settings), cache)


def test_real_indexes_hold_every_record_by_its_text(real_data):
    folder = real_data / "formats/gfs"
    analysis, later = (
        parse_index((folder / f"gfs.t00z.pgrb2.0p25.f{step}.idx").read_text(), CYCLE) for step in ("000", "021")
    )
    spans = [analysis[f"{each.name}:{each.level}:{time_text(each, 0)}"] for each in NINETEEN]
    assert sum(end - start for start, end, _ in spans) == pytest.approx(17.5e6, rel=0.05)
    assert later["RH:850 mb:21 hour fcst"] == (344049341, 344915451, 0)
    assert later["APCP:surface:18-21 hour acc fcst"] == (433733937, 434047034, 0)
    others = [("d2m", "K", 0), ("u100", "m s**-1", 0), ("w_500", "Pa s**-1", 500), ("tcwv", "kg m**-2", 0)]
    others += [("cape", "J kg**-1", 0), ("tcc", "(0 - 1)", 0), ("sp", "Pa", 0), ("u10", "m/s", 0), ("air", "degK", 0)]
    for record in (equivalent(*each).record for each in others):
        assert f"{record.name}:{record.level}:anl" in analysis


def test_a_real_file_decodes_to_the_right_fields_by_byte_range(real_data, gfs, tmp_path):
    """The file's u and v share a message. Its index is made here, from the message headers."""
    path, lines = real_data / "formats/gfs/gfs.t12z.pgrbf120.2p5deg.grib2", []
    names = {"gh": "HGT", "u": "UGRD", "r": "RH", "prmsl": "PRMSL", "tp": "APCP"}
    with path.open("rb") as file:
        while handle := eccodes.codes_grib_new_from_file(file):
            name, kind, level, offset = (
                eccodes.codes_get(handle, key) for key in ("shortName", "typeOfLevel", "level", "offset")
            )
            level = {"isobaricInhPa": f"{level} mb", "sigma": SIGMA, "meanSea": "mean sea level"}.get(kind, kind)
            rest = (
                f":{int(offset)}:d=2011011012:{{}}:{level}:{'114-120 hour acc' if name == 'tp' else '120 hour'} fcst:\n"
            )
            lines += ["1.1" + rest.format(names.get(name, name)), *["1.2" + rest.format("VGRD")] * (name == "u")]
            eccodes.codes_release(handle)

    def answer(key, byte_range):
        if key.endswith(".idx"):
            return 200, "".join(lines).encode()
        first, last = map(int, byte_range[6:].split("-"))
        return 206, path.read_bytes()[first : last + 1]

    gfs.answer = answer
    wanted = [each for each in NINETEEN if each.name != "SPFH"] + [RAIN]
    grids = dict(zip(wanted, client(gfs, tmp_path).read(datetime(2011, 1, 10, 12), 120, wanted), strict=True))
    height, u, v = (grids[Record(name, "500 mb")] for name in ("HGT", "UGRD", "VGRD"))
    assert height.values.shape == (73, 144) and height.latitudes[0] == 90 and not height.simulated
    assert 5800 < height.values[36].mean() < 5900 and 100_000 < grids[NINETEEN[0]].values.mean() < 102_000
    # In middle latitudes the wind follows the contours, which it would not if u, v or an axis were mixed up.
    assert np.corrcoef(np.gradient(height.values, axis=1)[12:24].ravel(), v.values[12:24].ravel())[0, 1] > 0.9
    assert np.corrcoef(np.gradient(height.values, axis=0)[12:24].ravel(), u.values[12:24].ravel())[0, 1] > 0.9
    assert 0 <= grids[Record("RH", SIGMA)].values.min() < grids[Record("RH", SIGMA)].values.max() == 100
    assert 0.4 < grids[RAIN].values.mean() < 1  # the world gets about 2.7 mm a day
    assert grib.average(height, np.array([42.5]), np.array([-72.5]), (2.5, 2.5)) == pytest.approx(
        height.values[19, 115]
    )
    with pytest.raises(NotFoundError, match="lists no SPFH:500 mb"):
        client(gfs, tmp_path).read(datetime(2011, 1, 10, 12), 120, [Record("SPFH", "500 mb")])


def test_the_same_weather_as_netcdf_and_as_grib_gives_the_same_features(atmos, tmp_path):
    with SimulatedGfs(degrees=0.25) as gfs:
        write_live_settings(tmp_path, gfs, {"correction_samples": 0}, predictors="psl/**/*.nc", longitude=-1.0)
        site = load_project(tmp_path).precip["town"]
        write_archive(tmp_path / "psl", site, range(2023, 2024))
        write_gauge(tmp_path / "gauge.csv", site, range(2023, 2024))
        assert atmos(tmp_path, "run").code == 0
        logbook = Logbook(SitePipeline(load_project(tmp_path), "town"))
        live, _ = GfsInput(logbook).fields(CYCLE, [-6, 0])
    assert len([each for each in gfs.requests if each[1]]) == 2 * 19
    trained = read_fields(logbook.pipeline)
    errors = (live.values - trained.values.loc[live.values.index]) / trained.values.std()
    assert live.values.shape == (2, 19 * 20) and np.abs(errors).to_numpy().max() < 0.12

    encoder = Encoder.load(logbook.version.folder / "operational/encoder")
    stored, again = (encoder.transform(each).loc[CYCLE] for each in (trained, live))
    assert np.corrcoef(stored, again)[0, 1] > 0.995


def test_era5_names_and_units_map_to_gfs(atmos, gfs, tmp_path, set_clock):
    def as_era5(dataset):
        dataset = dataset.rename(hgt="z", rhum="r", slp="msl", level="pressure_level", time="valid_time")
        return dataset.assign(
            z=(dataset["z"] * 9.80665).assign_attrs(units="m**2 s**-2"),
            msl=(dataset["msl"] / 100).assign_attrs(units="hPa"),
        )

    write_reanalysis(tmp_path, [2023], as_era5)
    write_live_settings(tmp_path, gfs, {"correction_samples": 0})
    write_gauge(tmp_path / "gauge.csv", load_project(tmp_path).precip["town"], range(2023, 2024))
    assert atmos(tmp_path, "run").code == 0
    logbook = Logbook(SitePipeline(load_project(tmp_path), "town"))
    live, trained = GfsInput(logbook).fields(CYCLE, [0])[0].values, read_fields(logbook.pipeline).values
    np.testing.assert_allclose(live, trained.loc[[CYCLE]], rtol=1e-4)

    write_reanalysis(
        tmp_path, [2023], lambda each: as_era5(each).assign(tp=lambda era5: era5["msl"].assign_attrs(units="mm"))
    )
    assert atmos(tmp_path, "run").code == 0
    assert "GFS lacks tp" in atmos(tmp_path, "forecast").text
    write_live_settings(tmp_path, gfs, forecast_from="gfs")
    assert atmos(tmp_path, "run").code == 0
    assert json.loads(atmos(tmp_path, "forecast", "--json").stdout)[0]["input"] == "gfs"


def test_records_are_fetched_once_and_a_server_may_ignore_ranges(gfs, tmp_path):
    first = client(gfs, tmp_path).read(CYCLE, 24, [NINETEEN[3], RAIN])
    client(gfs, tmp_path).read(CYCLE, 24, [RAIN, NINETEEN[5]])
    assert len(gfs.requests) == len(set(gfs.requests)) == 4
    gfs.honours_ranges = False
    again = client(gfs, tmp_path / "other").read(CYCLE, 24, [NINETEEN[3], RAIN])
    np.testing.assert_array_equal([each.values for each in first], [each.values for each in again])


def test_a_later_key_is_tried_if_the_first_is_gone(gfs, tmp_path):
    keys = ["moved/{date}/{hour}/{step}", Services().gfs_keys[0]]
    assert client(gfs, tmp_path, gfs_keys=keys).read(CYCLE, 0, NINETEEN[:1])[0].cycle == CYCLE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda body: body[: len(body) // 2] if body.startswith(b"GRIB") else body, "not a whole GRIB2 message"),
        (lambda body: b"<html>Maintenance</html>", "not a whole GRIB2 index"),
        (lambda body: body.replace(b"d=2023110400", b"d=2023110300"), "cycle 2023110300"),
        (lambda body: body.replace(b"UGRD:500", b"OLD:500").replace(b"UGRD:700", b"UGRD:500"), "another record"),
    ],
)
def test_a_bad_reply_is_named_and_not_kept(gfs, tmp_path, change, message):
    sound, wanted = gfs.answer, [Record("UGRD", "500 mb")]
    gfs.answer = lambda *request: (lambda status, body: (status, change(body)))(*sound(*request))
    with pytest.raises(InputError, match=message):
        client(gfs, tmp_path).read(CYCLE, 0, wanted)
    gfs.answer = sound
    assert client(gfs, tmp_path).read(CYCLE, 0, wanted)[0].level == 500


@given(st.floats(-80, 80), st.floats(-180, 180), st.sampled_from([0, 0.25, 1.875, 2.5]))
def test_averaging_keeps_a_smooth_field_and_removes_fine_detail(latitude, longitude, cell):
    latitudes, longitudes = np.linspace(90, -90, 721), np.arange(1440) / 4
    smooth = latitudes[:, None] / 10 + np.sin(np.radians(longitudes))
    detail = 5 * (-1) ** np.arange(1440) * (cell == 2.5)
    grid = grib.Grid(smooth + detail, latitudes, longitudes, CYCLE, 0, (0, 0, 0), 0, False)
    found = grib.average(grid, np.array([latitude]), np.array([longitude]), (cell, cell))
    assert found == pytest.approx(latitude / 10 + np.sin(np.radians(longitude)), abs=0.01)
