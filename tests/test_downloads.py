"""The download code against a loopback server that fails as the real ones do."""

import gzip

import numpy as np
import pandas as pd
import pytest
from projects import champion_skill, metrics, predictions, services_table, write_cloud_settings, write_project

from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.config import Region, Services, load_project
from atmos_dagster.errors import InputError
from atmos_dagster.simulate.atmosphere import Atmosphere
from atmos_dagster.simulate.server import loopback_archive
from atmos_dagster.sources import download, psl, silence, stations

LONDON = Region(latitude=51.5, longitude=-0.1, box=(3, 2))


def services(url, **changes):
    return Services(**{"psl_url": url, "ghcn_url": url, "pause_seconds": 0} | changes)


def requests_in(log):
    return [line.split() for line in log.read_text().splitlines()]


def test_init_and_run_finish_through_failures(atmos, tmp_path):
    name, latitude, longitude, west, east = "london", 51.5, -0.12, -15, 15
    faults = dict(
        zip(
            range(1, 18, 2),
            ["429", "cut-off", "502", "silently-cut-off", "page", "fill", "short", "429", "cut-off"],
            strict=True,
        )
    )
    with loopback_archive(faults, log=tmp_path / "log") as url:
        (tmp_path / "atmos.toml").write_text(services_table(url))
        assert (
            "2003 to 2025" in atmos(tmp_path, "init", ".", "--site", name, "--lat", latitude, "--lon", longitude).text
        )
        with (tmp_path / "atmos.toml").open("a") as file:
            file.write('years = [2025, 2026]\nmodels = ["knn"]\nforecast_from = "none"\n')
        outcome = atmos(tmp_path, "run")
    assert outcome.code == 0 and "HTTP 429" in outcome.text
    assert len(requests_in(tmp_path / "log")) == 2 * 10 + len(faults)
    columns = pd.read_parquet(tmp_path / ".atmos/precip" / name / "columns.parquet")
    assert (len(columns), columns["field"].nunique(), columns["latitude"].nunique()) == (2470, 19, 10)
    assert sorted(set(columns["longitude"])) == list(np.arange(west, east + 1, 2.5))
    assert metrics(tmp_path, name)["test"]["last"] == "2026-03-17 18:00"
    assert metrics(tmp_path, name)["simulated"]
    assert "not a gauge" in (tmp_path / "reports" / name / "index.html").read_text()


def test_a_daily_gauge_read_at_seven_works_from_init(atmos, tmp_path):
    starts = pd.date_range("2021-01-01 12:00", "2024-01-01 06:00", freq="6h")
    rain_mm = (
        Atmosphere(starts, np.array([43.7]), np.array([-72.29])).field("prate").reshape(-1, 4).sum(axis=1) * 21_600
    )
    pd.DataFrame({"date": starts[3::4].date, "precip_mm": rain_mm.round(1)}).to_csv(tmp_path / "gauge.csv", index=False)
    with loopback_archive() as url:
        (tmp_path / "atmos.toml").write_text(services_table(url))
        site = ("--site", "town", "--lat", 43.7, "--lon", -72.29, "--gauge", "gauge.csv")
        assert atmos(tmp_path, "init", ".", *site, "--day-ends", "07:00", "--timezone", "America/New_York").code == 0
        with (tmp_path / "atmos.toml").open("a") as file:
            file.write('box = [5, 4]\nmodels = ["logistic"]\n')
        assert atmos(tmp_path, "run").code == 0
    table = predictions(tmp_path)
    assert set(table["issued"].dt.hour) == {6} and set(table["window_end"].dt.hour) == {11, 12}
    assert metrics(tmp_path)["hours_begun_at_issue"] == 0
    assert champion_skill(tmp_path)[30] > 0.15


def test_prate_is_the_total_of_the_six_hours_after_its_stamp(tmp_path):
    with loopback_archive({0: "masked-time"}) as url:
        records, _ = psl.fetch_rain(2020, LONDON, services(url), tmp_path)
    stamps = psl.stamps_of(2020).delete(40)
    latitude, longitude = psl.box_around(LONDON, psl.RAIN_FILE)
    assert (latitude[0], longitude[0]) == pytest.approx((52.38, 0), abs=0.01)
    assert list(records["start"]) == list(stamps)
    np.testing.assert_allclose(
        records["amount_mm"], Atmosphere(stamps, latitude, longitude).field("prate").ravel() * 21_600, atol=1e-3
    )


@pytest.mark.parametrize(
    "region",
    [LONDON, Region(latitude=-17, longitude=179.5, box=(3, 2)), Region(latitude=89.9, longitude=200, box=(3, 2))],
)
def test_values_land_in_the_right_columns_anywhere(tmp_path, region):
    with loopback_archive() as url:
        fields = psl.fetch_fields(2026, region, services(url), tmp_path)
    assert fields.values.shape == (len(psl.stamps_of(2026)), 19 * 6)
    for row in fields.catalogue.query("field == 'vwnd_850'").itertuples():
        expected = Atmosphere(fields.values.index, np.array([row.latitude]), np.array([row.longitude])).field(
            "vwnd", 850
        )
        np.testing.assert_allclose(fields.values[row.column], expected.ravel(), atol=1e-3)


def test_a_stopped_download_resumes_and_keeps_nothing_bad(tmp_path):
    with loopback_archive({3: "fill", 4: "page"}, log=tmp_path / "log") as url:
        with pytest.raises(InputError, match=r"shum\.2026\.nc.*after 2 attempts.*finished downloads are kept"):
            psl.fetch_fields(2026, LONDON, services(url, attempts=2), tmp_path)
        assert len(list(tmp_path.glob("psl/*.parquet"))) == 3
        assert psl.fetch_fields(2026, LONDON, services(url), tmp_path).values.notna().all(axis=None)
    assert len(requests_in(tmp_path / "log")) == 5 + 6


def test_requests_are_paced_and_wait_as_told(tmp_path):
    with loopback_archive({0: "429-retry-after", 1: "429"}, log=tmp_path / "log") as url:
        for year in (2025, 2026):
            psl.fetch_rain(year, LONDON, services(url, pause_seconds=0.1), tmp_path)
    waits = np.diff([float(time) for time, _ in requests_in(tmp_path / "log")])
    assert (waits >= [1, 1.3, 0.09]).all()


def test_a_refusal_is_not_retried(tmp_path):
    with loopback_archive({0: "403"}, log=tmp_path / "log") as url, pytest.raises(InputError, match="HTTP 403"):
        psl.fetch_rain(2020, LONDON, services(url), tmp_path)
    assert len(requests_in(tmp_path / "log")) == 1


def test_a_ghcn_station_is_downloaded_once_unless_refreshed(atmos, tmp_path):
    days, random = pd.date_range("2018-01-01", "2020-06-30"), np.random.default_rng(0)
    rows = "".join(f"FRE00000001,{day:%Y%m%d},PRCP,{random.choice([0, 0, 40])},,,E,0600\n" for day in days)
    station = {"FRE00000001.csv.gz": gzip.compress(rows.encode())}
    with loopback_archive({0: "page", 1: "silently-cut-off"}, station, tmp_path / "log") as url:
        write_project(tmp_path, services=services_table(url), truth="ghcn:FRE00000001", lead_hours=None)
        assert "not downloaded" in atmos(tmp_path, "status").text
        assert atmos(tmp_path, "run").code == 0
        assert "nothing to do" in atmos(tmp_path, "run").text
        assert len(requests_in(tmp_path / "log")) == 3
        assert "nothing to do" in atmos(tmp_path, "run", "--refresh").text
        assert len(requests_in(tmp_path / "log")) == 4
        next(tmp_path.glob(".atmos/cache/ghcn/*.csv")).write_bytes(rows.encode()[:-500])
        assert "nothing to do" in atmos(tmp_path, "run").text and len(requests_in(tmp_path / "log")) == 5
        write_project(tmp_path, services=services_table(url), truth="ghcn:FRE00000002")
        assert "Check the station id" in atmos(tmp_path, "run").text
    assert metrics(tmp_path)["lead_hours"] == [24, 48]


def test_overlapping_sites_share_a_download_and_a_damaged_one_is_fetched_again(tmp_path):
    east, far = (LONDON.model_copy(update={"longitude": longitude}) for longitude in (2.6, 100))
    with loopback_archive(log=tmp_path / "log") as url:
        found = [psl.fetch_fields(2026, each, services(url), tmp_path, [LONDON, far, east]) for each in (LONDON, east)]
        assert len(requests_in(tmp_path / "log")) == 9
        (path,) = tmp_path.glob("psl/slp.*.parquet")
        path.write_bytes(path.read_bytes()[:900] + bytes(4) + path.read_bytes()[904:])
        again = psl.fetch_fields(2026, east, services(url), tmp_path)
        assert len(requests_in(tmp_path / "log")) == 10
        apart = [psl.fetch_fields(2026, each, services(url), tmp_path / "apart") for each in (LONDON, east)]
    for shared, own in zip([*found, again], [*apart, apart[1]], strict=True):
        pd.testing.assert_frame_equal(shared.values, own.values, atol=1e-3)
        pd.testing.assert_frame_equal(shared.catalogue, own.catalogue)


def test_an_oversized_download_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "MAX_REPLY_BYTES", 1000)
    with loopback_archive(files={"set.npz": bytes(2000)}) as url, pytest.raises(InputError, match="above the limit"):
        download.fetch_file(f"{url}/set.npz", tmp_path / "set.npz", services(url), tmp_path, np.load)


def test_a_hanging_host_is_named_and_given_up_on(atmos, tmp_path, monkeypatch):
    assert 2 * silence.LOOK_EVERY_SECONDS < 30 and sum(silence.WAITS_SECONDS) + Services().pause_seconds < 170
    with loopback_archive({1: "stall", 3: "hang", 4: "stall"}, log=tmp_path / "log") as url:
        psl.fetch_rain(2026, LONDON, services(url), tmp_path / ".atmos/cache")
        monkeypatch.setattr(silence, "WAITS_SECONDS", (1.5, 1.5))
        monkeypatch.setattr(silence, "LOOK_EVERY_SECONDS", 0.3)
        monkeypatch.setattr(silence, "_given_up_at", {})
        settings = "latitude = 51.5\nlongitude = -0.1\nbox = [3, 2]\nyears = [2026, 2026]\n"
        (tmp_path / "atmos.toml").write_text(f"{services_table(url)}[precip.a]\n{settings}[precip.b]\n{settings}")
        outcome = atmos(tmp_path, "run")
    assert outcome.code == 1 and "still waiting" in outcome.text
    assert "Error in b" in outcome.text and "has not answered in 3 s" in outcome.text
    assert len(requests_in(tmp_path / "log")) == 5 and len(list(tmp_path.glob(".atmos/cache/psl/*.parquet"))) == 2


def test_a_mirror_of_unpacked_station_files_serves_too(tmp_path):
    rows = b"ID,DATE,ELEMENT,DATA_VALUE,M_FLAG,Q_FLAG,S_FLAG,OBS_TIME\nFRE00000001,20200101,PRCP,5,,,E,\n"
    with loopback_archive(files={"FRE00000001.csv": rows}) as url:
        stations.fetch_station("FRE00000001", tmp_path / "kept.csv", services(url), tmp_path)
    assert (tmp_path / "kept.csv").read_bytes() == rows


@pytest.mark.parametrize("name", ["orbits.csv", "orbits.npz", "orbit.h5"])
def test_a_notice_is_never_kept_as_matchups(tmp_path, name):
    with loopback_archive({0: "notice"}, {name: b"top,bt11\n500,260\n"}) as url:
        services = services_table(url) + "attempts = 1\n"
        write_cloud_settings(tmp_path, services, matchups=f"{url}/{name}", target="top", predictors=["misspelt"])
        pipeline = CloudPipeline(load_project(tmp_path), "tops")
        with pytest.raises(InputError, match=f"{name}: the reply"):
            pipeline.download()
        assert pipeline.awaits_download
        if name.endswith("csv"):
            pipeline.download()
            assert not pipeline.awaits_download
