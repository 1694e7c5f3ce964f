"""Training steps on Celery workers, with Redis as the queue. It needs the extra `cluster`."""

import json
import os
import socket
import time
from typing import Any

import dagster as dg
import psycopg2
import redis
from celery import signals
from celery.worker import state
from dagster_celery import celery_executor
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from atmos_dagster.config.base import Cluster
from atmos_dagster.errors import InputError


def _celery_settings(cluster: Cluster) -> dict[str, Any]:
    """A step stays on the queue until it ends, and goes to another worker once its own has been silent too long."""
    options = {"visibility_timeout": cluster.lost_after_seconds, "unacked_mutex_expire": 10, "max_retries": 3}
    options |= {"unacked_restore_interval": 2, "unacked_restore_throttle": 1}
    own = {"task_acks_late": True, "worker_prefetch_multiplier": 1, "broker_transport_options": options}
    return {"broker": cluster.broker, "backend": cluster.broker, "config_source": own}


def executor(cluster: Cluster) -> dg.ExecutorDefinition:
    return celery_executor.configured(_celery_settings(cluster), name="celery")


def _connect(cluster: Cluster) -> redis.Redis:
    try:
        (client := redis.Redis.from_url(cluster.broker, socket_connect_timeout=10)).ping()
    except redis.RedisError as error:
        raise InputError(f"Redis cannot be reached ({error}). Start it, or correct `broker` in [cluster].") from None
    return client


def require_database(cluster: Cluster) -> None:
    try:
        psycopg2.connect(cluster.database, connect_timeout=10).close()
    except psycopg2.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"PostgreSQL cannot be used ({cause}). Start it, or correct `database` in [cluster]."
        ) from None


def require_workers(cluster: Cluster) -> None:
    """A run with none would wait in silence."""
    _connect(cluster)
    if not make_app(_celery_settings(cluster)).control.ping(timeout=5, limit=1):
        raise InputError("No worker answers. Start `atmos worker` in the project's folder on each machine.")


def work(cluster: Cluster) -> None:
    """Run one step at a time, as a step uses every core."""
    client, app = _connect(cluster), make_app(_celery_settings(cluster))
    create_task(app)

    @signals.heartbeat_sent.connect(weak=False)
    def renew_claim(**_: Any) -> None:
        """Celery counts the timeout from a step's start, and would give a long one to a second worker."""
        own = {request.id for request in state.reserved_requests}
        for tag, message in client.hscan_iter("unacked") if own else ():
            if json.loads(message)[0]["headers"].get("id") in own:
                client.zadd("unacked_index", {tag: time.time()}, xx=True)

    name = f"{os.getpid()}@{socket.gethostname()}"
    app.worker_main(["--quiet", "worker", "--concurrency=1", "--without-mingle", "--without-gossip", "-n", name])
