"""Kills, a full disk, commands at once, and damaged files."""

import json
import multiprocessing
import os
import pickle
import re
import resource
import shutil
import signal
import sys
import time

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from projects import instance, metrics, predictions, redone, write_project, write_settings
from safetensors.numpy import load_file

from atmos_dagster import cli, launch
from atmos_dagster.config import load_project
from atmos_dagster.definitions import training_job
from atmos_dagster.errors import InputError
from atmos_dagster.files import locked
from atmos_dagster.learn.linear import Logistic
from atmos_dagster.learn.neighbours import Neighbours
from atmos_dagster.precip import training
from atmos_dagster.precip.model import Champions
from atmos_dagster.products import pipeline_of
from atmos_dagster.warehouse import connect

pytestmark = pytest.mark.xdist_group("faults")

# Children fork from a process that has done the imports, so that a kill lands in the work and not in an import.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        f"atmos_dagster.{name}"
        for name in ("launch", "report.precip", "precip.promotion", "learn.linear", "precip.survey")
    ]
)


def command(folder, *arguments, most_bytes=None):
    os.chdir(folder)
    if most_bytes:  # writes past the limit fail as they do on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    sys.argv, sys.stdout = ["atmos", *arguments], (folder / "said.txt").open("a", buffering=1)
    sys.stderr = sys.stdout
    cli.main()


def materialize_year(folder, year):
    with instance(folder) as dagster:
        job, fields = training_job(folder, "town"), [dg.AssetKey(["town", "fields"])]
        job.execute_in_process(launch.QUIET, dagster, year, asset_selection=fields)


def start(target, *arguments, **options):
    process = FORKS.Process(target=target, args=arguments, kwargs=options)
    process.start()
    return process


def exit_codes(*processes):
    for process in processes:
        process.join(200)
    return [process.exitcode for process in processes]


def registry(folder):
    return pipeline_of(load_project(folder), "town").registry


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("undisturbed"))
    process = start(command, folder, "run")
    started = time.monotonic()
    assert exit_codes(process) == [0]
    return folder, time.monotonic() - started


@pytest.fixture
def copied(undisturbed, tmp_path):
    return shutil.copytree(undisturbed[0], tmp_path / "copy")


def assert_same_results(folder, expected):
    pd.testing.assert_frame_equal(predictions(folder), predictions(expected), check_exact=True)
    assert metrics(folder) == metrics(expected)
    pages = [re.sub('src="[^"]*"', "", (each / "reports/town/index.html").read_text()) for each in (folder, expected)]
    assert pages[0] == pages[1]
    assert [each.content for each in registry(folder).versions()] == [registry(expected).champion().content]


def assert_nothing_partial(folder):
    readers = {
        ".parquet": pd.read_parquet,
        ".json": lambda path: json.loads(path.read_text()),
        ".safetensors": load_file,
    }
    for path in folder.rglob("*"):
        if path.suffix in readers and ".staging" not in path.parts:
            readers[path.suffix](path)
    if champion := registry(folder).champion():
        assert Champions(champion.checked_folder() / "operational").families


def test_thirty_kills_change_no_result(undisturbed, tmp_path):
    (expected, seconds), random, kills = undisturbed, np.random.default_rng(0), 0
    while kills < 30:
        folder = tmp_path / str(kills)
        folder.mkdir()
        write_project(folder)
        while True:
            process = start(command, folder, "run")
            process.join(random.uniform(0, seconds / 3) if kills < 30 else 200)
            process.kill()
            if exit_codes(process) != [-signal.SIGKILL]:
                break
            kills += 1
            assert_nothing_partial(folder)
        assert process.exitcode == 0, (folder / "said.txt").read_text()
        assert_same_results(folder, expected)


def background_command(folder, *arguments):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # as a script's `&` leaves it
    command(folder, *arguments)


def test_a_run_in_the_background_stops_when_told_to(tmp_path):
    pipeline = pipeline_of(load_project(write_project(tmp_path)), "town")
    with locked(pipeline.folder / "locks/features"):  # keeps the run from ending by itself
        process = start(background_command, tmp_path, "run")
        while process.is_alive() and not pipeline.stamp("truth_possible"):
            time.sleep(0.1)
        process.terminate()
        process.join(30)
        process.kill()
    assert exit_codes(process) == [130] and "Traceback" not in (tmp_path / "said.txt").read_text()


def test_a_full_disk_is_named_and_costs_nothing(undisturbed, tmp_path):
    for most_bytes in (3000, 60_000, 600_000):
        assert exit_codes(start(command, write_project(tmp_path), "run", most_bytes=most_bytes)) == [1]
        said = (tmp_path / "said.txt").read_text()
        assert "free disk" in " ".join(said.split()) and "Traceback" not in said, said
        (tmp_path / "said.txt").unlink()
        assert_nothing_partial(tmp_path)
    assert exit_codes(start(command, tmp_path, "run")) == [0]
    assert_same_results(tmp_path, undisturbed[0])


def test_a_backfill_two_runs_and_a_forecast_at_once_beside_an_open_session(undisturbed, tmp_path):
    years = ["2018", "2019", "2020"]
    write_project(tmp_path, threshold_mm=3.0)
    assert exit_codes(*(start(materialize_year, tmp_path, year) for year in years)) == [0, 0, 0]
    with instance(tmp_path) as dagster:
        assert dagster.get_materialized_partitions(dg.AssetKey(["town", "fields"])) == set(years)
    assert exit_codes(start(command, tmp_path, "run")) == [0]
    with connect(load_project(tmp_path)) as session:
        write_settings(tmp_path)
        commands = [start(command, tmp_path, *each) for each in (["run"], ["run"], ["forecast", "--at", "2020-06-01"])]
        while any(each.is_alive() for each in commands):
            assert session.sql("SELECT count(*) FROM town_features").fetchall() == [(3648,)]
            assert session.sql("SELECT count(*) FROM scores").fetchall() == [(6,)]
            time.sleep(0.2)
        assert exit_codes(*commands) == [0, 0, 0], (tmp_path / "said.txt").read_text()
        pd.testing.assert_series_equal(
            session.sql("FROM town_predictions").df()["probability"], predictions(undisturbed[0])["probability"]
        )
    assert len(registry(tmp_path).versions()) == 2 and len(list(tmp_path.glob("forecasts/town/*.json"))) == 1


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def flip_a_bit(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
def test_a_damaged_or_foreign_model_is_refused_and_never_run(tmp_path, suffix):
    X = np.random.default_rng(0).standard_normal((100, 2))
    Neighbours().fit(X, X[:, 0]).save(tmp_path / "other")
    Logistic().fit(X, X[:, 0] > 0).save(tmp_path / "model")
    path, other = (tmp_path / f"{name}{suffix}" for name in ("model", "other"))
    whole = path.read_bytes()
    contents = [whole[:-20], other.read_bytes(), pickle.dumps(Payload(tmp_path / "ran")), b"[]"]
    for content in contents + [flip_a_bit(whole)] * (suffix != ".json"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"model{suffix} is damaged"):
            Logistic.load(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def test_damage_to_a_version_or_a_table_is_named_and_its_remedy_works(atmos, undisturbed, copied):
    version = registry(copied).champion().folder
    path = version / "operational/logistic/calibration_6h.json"
    path.write_text(path.read_text().replace('"dispersion": ', '"dispersion": 1'))
    outcome = atmos(copied, "forecast")
    assert outcome.code == 1 and "v0001 is damaged" in outcome.text and not list(copied.glob("forecasts/town/*"))
    shutil.rmtree(version)
    table = copied / ".atmos/precip/town/inputs.parquet"
    content = table.read_bytes()
    table.write_bytes(content[:5000] + bytes(8) + content[5008:])
    (copied / ".atmos/precip/town/stamps/logistic.json").write_text("{")
    assert "inputs.parquet is damaged" in atmos(copied, "run").text
    table.unlink()
    assert redone(atmos(copied, "run")) >= {"inputs", "logistic"}
    assert_same_results(copied, undisturbed[0])


def test_an_unforeseen_failure_stops_no_other_site(atmos, copied, monkeypatch):
    with (copied / "atmos.toml").open("a") as file:
        file.write((copied / "atmos.toml").read_text().partition("[precip.town]")[2].join(["[precip.other]", ""]))
    monkeypatch.setattr(training, "climatology", lambda pipeline: 1 / 0)
    outcome = atmos(copied, "run", "other", "town")
    assert outcome.code == 1 and "climatology failed: ZeroDivisionError" in outcome.text
    assert "town: tested" in outcome.text and "ZeroDivisionError" in atmos(copied, "status").text
