"""The project's own Dagster instance, and the web UI on it."""

import fcntl
import json
import os
import socket
import sys
from pathlib import Path
from string import Template
from typing import NoReturn

from atmos_dagster.config import Project
from atmos_dagster.errors import InputError
from atmos_dagster.files import fingerprint, write_text

LOOPBACK = "127.0.0.1"
SETTINGS = Template("""\
telemetry:
  enabled: false
nux:
  enabled: false
compute_logs:  # capturing the terminal would start two more processes for each run
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
python_logs:
  python_log_level: INFO
  managed_python_loggers: [atmos_dagster]
concurrency:
  runs:
    tag_concurrency_limits:  # one training at a time bounds memory, and leaves room for forecasts
      - {key: atmos/lane, value: {applyLimitPerUniqueValue: true}, limit: $runs_in_a_lane}
      - {key: dagster/backfill, limit: 2}
""")


def dagster_home(project: Project) -> Path:
    """The instance's folder, one for each database. Its `dagster.yaml` is written once, and is then the user's."""
    name, text = "dagster", SETTINGS.substitute(runs_in_a_lane=8 if project.cluster else 1)  # workers bound memory
    if project.cluster:
        url = project.cluster.database.replace("postgresql", "postgresql+psycopg2", 1)
        name = f"dagster-{fingerprint(url)[:6]}"
        text += f"storage:\n  postgres:\n    postgres_url: {json.dumps(url)}\n"
    if not (path := project.state_folder / name / "dagster.yaml").exists():
        write_text(path, text)
    return path.parent


def claim_daemon(project: Project) -> None:
    """Two daemons would each launch every run. The lock is kept across `become_ui`, and freed when the UI ends."""
    descriptor = os.open(dagster_home(project) / "daemon.lock", os.O_CREAT | os.O_RDWR)
    os.set_inheritable(descriptor, True)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise InputError(f"`atmos ui` is already running for {project.folder}. Use that one, or stop it.") from None


def require_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise InputError(f"Port {port} cannot be used ({error.strerror}). Choose another with --port.") from None


def become_ui(project: Project, port: int) -> NoReturn:
    """Replace this process with Dagster's web server and daemon, so that signals reach them."""
    environment = os.environ | {
        "ATMOS_PROJECT": str(project.folder),
        "DAGSTER_HOME": str(dagster_home(project)),
        "DAGSTER_DISABLE_TELEMETRY": "1",  # Dagster misses its settings file if the path has brackets
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "PYTHONWARNINGS": "ignore",
    }
    options = ["--host", LOOPBACK, "--port", str(port), "--log-level", "warning", "--code-server-log-level", "warning"]
    os.chdir(dagster_home(project))  # away from the user's own modules and .env file
    os.execve(
        sys.executable,
        [sys.executable, "-m", "dagster", "dev", "-m", "atmos_dagster.definitions", *options],
        environment,
    )
