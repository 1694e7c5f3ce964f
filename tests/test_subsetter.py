"""The download code against netcdf-java's own subsetter, which PSL's service is built on."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import requests
import xarray as xr
from projects import services_table

from atmos_dagster.config import Region, Services, load_project
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.simulate.server import loopback_archive
from atmos_dagster.sources import psl
from atmos_dagster.sources.fields import Fields
from atmos_dagster.tables import read_table

pytestmark = pytest.mark.xdist_group("subsetter")  # so that one server is started


@pytest.fixture(scope="module")
def tools(real_data):
    if not (shutil.which("javac") and shutil.which("micromamba")):
        pytest.skip("the subsetter needs a JDK and micromamba")
    return real_data.parent / "tools/thredds"


@pytest.fixture(scope="module")
def url(tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("r1")
    subprocess.run([sys.executable, tools / "write_files.py", folder], check=True)
    with subprocess.Popen(["bash", tools / "serve", folder], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stdout if line.startswith("http://127.0.0.1"))
            yield address.strip()
        finally:
            server.kill()
            shutil.rmtree(folder)


@pytest.fixture(scope="module")
def served(tools):
    """The series that the served values are made from."""
    return runpy.run_path(str(tools / "write_files.py"))


def assert_each_column_is_from_its_place(fields, records, region, served):
    heights = fields.catalogue.query("field == 'hgt_500'")
    assert len(heights) == region.box[0] * region.box[1] == len(fields.catalogue) / 19
    assert np.abs((heights["longitude"] - region.longitude + 180) % 360 - 180).max() <= region.box[0] * 1.25
    expected = 5500 + served["NOISE"][:, None] + (heights["latitude"] / 100 + heights["longitude"] % 360).to_numpy()
    np.testing.assert_allclose(fields.values[heights["column"]], expected, atol=2e-3, rtol=0)
    row = np.abs(served["GAUSSIAN_LATITUDES"] - region.latitude).argmin()
    column = round(region.longitude % 360 / 1.875) % 192
    np.testing.assert_allclose(records["amount_mm"], served["RAIN_MM"] * (1 + row / 100 + column / 1000), rtol=1e-5)


@pytest.mark.parametrize(("latitude", "longitude"), [(43.7, -72.29), (40.42, -3.7), (52.52, 13.4)])
def test_default_sites_at_hanover_madrid_and_berlin_get_their_data(atmos, tmp_path, url, served, latitude, longitude):
    (tmp_path / "atmos.toml").write_text(services_table(url))
    assert atmos(tmp_path, "init", ".", "--site", "town", "--lat", latitude, "--lon", longitude).code == 0
    with (tmp_path / "atmos.toml").open("a") as file:
        file.write("years = [2026, 2026]\n")
    pipeline = SitePipeline(load_project(tmp_path), "town")
    pipeline.run("fields")
    pipeline.run("truth")
    fields, records = Fields.load(pipeline.part_path("fields", 2026)), read_table(pipeline.part_path("truth", 2026))
    assert_each_column_is_from_its_place(fields, records, pipeline.site, served)


@pytest.mark.parametrize(
    ("latitude", "longitude"),
    [(50, -5.1), (50, 2.6), (50, -0.3), (-17, 176), (-17, -177), (-17, 179.9), (89.9, 200), (-89.9, 359.5)],
)
def test_boxes_beside_and_across_the_seams_and_at_the_poles(tmp_path, url, served, latitude, longitude):
    region, services = (
        Region(latitude=latitude, longitude=longitude, box=(3, 2)),
        Services(psl_url=url, pause_seconds=0),
    )
    fields, (records, _) = (fetch(2026, region, services, tmp_path) for fetch in (psl.fetch_fields, psl.fetch_rain))
    assert_each_column_is_from_its_place(fields, records, region, served)


def test_the_simulator_cuts_and_labels_boxes_as_the_subsetter_does(tmp_path, url):
    def axes(address, file, south, north, west, east):
        query = {"var": psl.variable_of(file), "south": south, "north": north, "west": west, "east": east}
        query |= {"time_start": "2026-01-01T00:00:00Z", "time_end": "2026-01-01T06:00:00Z"}
        reply = requests.get(f"{address}/{file}.2026.nc", query, timeout=30)
        if not reply.ok:
            return reply.status_code
        (tmp_path / "reply.nc").write_bytes(reply.content)
        dataset = xr.load_dataset(tmp_path / "reply.nc", decode_times=False)
        return [np.round(each.to_numpy().astype(float), 2).tolist() for each in (dataset["lat"], dataset["lon"] % 360)]

    edges = [(-15.1, 15.1), (-0.1, 5), (-5, 5), (-20.1, -9.9), (176, 186), (-185, -175), (11, 14), (10, 5)]
    boxes = [("surface/slp", 39.9, 46, west, east) for west, east in edges]
    boxes += [("surface/slp", 87.5, 90, 0, 0), (psl.RAIN_FILE, 42.7, 42.9, 15, 15), (psl.RAIN_FILE, 42.8, 44.8, 15, 15)]
    with loopback_archive() as simulator:
        assert [axes(simulator, *box) for box in boxes] == [axes(url, *box) for box in boxes]
