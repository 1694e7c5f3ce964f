"""Settings, as read from a project's `atmos.toml`."""

from atmos_dagster.config.base import Services
from atmos_dagster.config.cloud import Retrieval
from atmos_dagster.config.precip import GHCN_PREFIX, PAPER_STRUCTURES, R1, GaugeSettings, Region, Site, parse_day_ends
from atmos_dagster.config.project import (
    FILE_NAME,
    Project,
    folder_name,
    identifier,
    load_project,
    parse_project,
    read_settings,
)

__all__ = [
    "FILE_NAME", "GHCN_PREFIX", "PAPER_STRUCTURES", "R1", "GaugeSettings", "Project", "Region", "Retrieval",
    "Services", "Site", "folder_name", "identifier", "load_project", "parse_day_ends", "parse_project", "read_settings",
]  # fmt: skip
