"""`atmos init --gauge nearest`, against made-up stations in NCEI's layout."""

import gzip
import tomllib

import numpy as np
import pandas as pd
import pytest
from projects import services_table

from atmos_dagster.simulate.server import loopback_archive

STATIONS = {  # degrees north of the site, and the first and last report
    "USC00000001": (0.01, "2019-01-01", "2024-02-08"),  # short
    "USC00000002": (0.02, "1990-01-01", "2023-03-01"),  # closed
    "USC00000003": (0.05, "2013-06-01", "2024-02-08"),
    "USC00000004": (0.09, "1995-01-01", "2024-02-07"),
    "USC00000005": (1.50, "1995-01-01", "2024-02-08"),
}


@pytest.fixture(scope="module")
def url():
    files, inventory, names = {}, "", ""
    for station, (north, first, last) in STATIONS.items():
        place, days = f"{station} {43.7 + north:8.4f} {-72.29:9.4f}", pd.date_range(first, last).strftime("%Y%m%d")
        tenths = np.random.default_rng(0).choice([0, 0, 8, 40], len(days))
        rows = "".join(f"{station},{day},PRCP,{value},,,7,0700\n" for day, value in zip(days, tenths, strict=True))
        files[f"{station}.csv.gz"] = gzip.compress(rows.encode(), 1)
        inventory += f"{place} TMAX 1900 2024\n{place} PRCP {first[:4]} {last[:4]}\n"
        names += f"{place}  180.0 NH {'TOWN ' + station[-1]:<30}\n"
    files |= {"ghcnd-inventory.txt": inventory.encode(), "ghcnd-stations.txt": names.encode()}
    with loopback_archive({0: "notice"}, files) as address:
        yield address


def init(atmos, folder, url, longitude):
    (folder / "atmos.toml").write_text(services_table(url))
    return atmos(folder, "init", ".", "--site", "town", "--lat", 43.7, "--lon", longitude, "--gauge", "nearest")


def test_the_best_of_the_near_stations_is_taken(atmos, tmp_path, url, set_clock):
    set_clock("2024-02-10")
    outcome = init(atmos, tmp_path, url, -72.29)
    lines = [" ".join(line.split()) for line in outcome.text.splitlines()]
    assert outcome.code == 0 and "USC00000001" not in outcome.text and "Wettest days" in outcome.text
    assert "USC00000004 TOWN 4 10.0 23.0 2024-02-07 taken" in lines
    assert "USC00000003 TOWN 3 5.6 10.7 2024-02-08" in lines
    assert "USC00000002 TOWN 2 2.2 22.1 2023-03-01 too short or too old" in lines
    site = tomllib.loads((tmp_path / "atmos.toml").read_text())["precip"]["town"]
    assert (site["truth"], site["lead_hours"]) == ("ghcn:USC00000004", [24, 48])


def test_with_no_station_near_nothing_is_written(atmos, tmp_path, url, set_clock):
    set_clock("2024-02-10")
    outcome = init(atmos, tmp_path, url, 72.29)
    assert outcome.code == 1 and "No GHCN station near" in outcome.text and "west and south" in outcome.text
    assert [each.read_text() for each in tmp_path.iterdir()] == [services_table(url)]
