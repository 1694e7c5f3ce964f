"""Celery workers with real Redis and PostgreSQL servers on loopback. `make test-cluster` runs this."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
import tenacity
from projects import CLOSED, instance, predictions, write_project

from atmos_dagster.config import load_project
from atmos_dagster.files import locked
from atmos_dagster.products import pipeline_of

pytestmark = pytest.mark.cluster
LOST_AFTER_SECONDS = 6


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@tenacity.retry(stop=tenacity.stop_after_delay(240), wait=tenacity.wait_fixed(0.5), reraise=True)
def until(condition):
    found = condition()
    assert found
    return found


@pytest.fixture
def spawn():
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), start_new_session=True, **options))
            stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
            return process

        yield start


@pytest.fixture
def servers(spawn):
    """The table [cluster]. PostgreSQL refuses to run as root, and Debian keeps it off the path."""
    found = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    assert found and shutil.which("redis-server"), "Install PostgreSQL and Redis."
    programs, redis_port, postgres_port = Path(found).parent, free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        owner = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        shutil.chown(folder, owner.get("user", os.geteuid()))
        subprocess.run([programs / "initdb", "-D", "data", "-U", "atmos", "-A", "trust", "-N"], check=True, **owner)
        control = [programs / "pg_ctl", "-D", "data", "-l", "log"]
        subprocess.run([*control, "-o", f"-F -h 127.0.0.1 -p {postgres_port} -k ''", "start"], check=True, **owner)
        spawn("redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", "", cwd=folder)
        yield (
            f'[cluster]\nbroker = "redis://127.0.0.1:{redis_port}/0"\nlost_after_seconds = {LOST_AFTER_SECONDS}\n'
            f'database = "postgresql://atmos@127.0.0.1:{postgres_port}/postgres"\n'
        )
        subprocess.run([*control, "-m", "immediate", "stop"], check=True, **owner)


def test_a_step_outlives_its_killed_worker_and_the_results_are_one_machines(atmos, tmp_path, servers, spawn):
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    for folder, services in ((alone, CLOSED), (shared, CLOSED + servers)):
        folder.mkdir()
        write_project(folder, services=services, forecast_from="none")
    assert "No worker answers" in atmos(shared, "run").text
    command = (sys.executable, "-m", "atmos_dagster")
    workers = {each.pid: each for each in (spawn(*command, "worker", cwd=shared) for _ in range(2))}
    assert atmos(alone, "run").code == 0

    def takers(step):
        """The workers that have begun a step, in order."""
        runs = dagster.get_run_ids(limit=1)
        events = dagster.all_logs(runs[0], dg.DagsterEventType.ENGINE_EVENT) if runs else []
        taken = [each.dagster_event.event_specific_data.metadata for each in events if each.step_key == f"town__{step}"]
        return [int(each["Celery worker"].value.partition("@")[0]) for each in taken if "Celery worker" in each]

    pipeline = pipeline_of(load_project(shared), "town")
    with instance(shared) as dagster:
        with locked(pipeline.folder / "locks/logistic"):  # holds that step open, as a long training would
            run = spawn(*command, "run", cwd=shared)
            (first,) = until(lambda: takers("logistic"))
            until(lambda: pipeline.stamp("climatology") and pipeline.stamp("persistence"))
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(LOST_AFTER_SECONDS + 4)
            assert takers("logistic") == [first]  # a live worker keeps its step, however long
            os.killpg(first, signal.SIGKILL)
        assert run.wait(240) == 0
        assert takers("logistic") == [first, *(set(workers) - {first})]
        assert [each.is_success for each in dagster.get_runs()] == [True]
        assert dagster.get_materialized_partitions(dg.AssetKey(["town", "fields"])) == {"2018", "2019", "2020"}
    assert not list(shared.rglob("*.db"))
    pd.testing.assert_frame_equal(predictions(shared), predictions(alone), check_exact=True)


@pytest.mark.parametrize(("command", "message"), [("worker", "correct `broker`"), ("run", "correct `database`")])
def test_servers_that_are_down_are_named(atmos, tmp_path, command, message):
    closed = '[cluster]\nbroker = "redis://127.0.0.1:9"\ndatabase = "postgresql://127.0.0.1:9/atmos"\n'
    outcome = atmos(write_project(tmp_path, services=CLOSED + closed), command)
    assert outcome.code == 1 and message in outcome.text
