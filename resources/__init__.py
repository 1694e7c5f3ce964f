"""What the assets reach outside themselves. `build_defs` accepts a replacement for each."""

from pathlib import Path
from typing import TYPE_CHECKING

import dagster as dg

from atmos_dagster.config import Project, Services, load_project

if TYPE_CHECKING:
    import pandas as pd


class Archives(dg.ConfigurableResource):
    """The public archives: where they are, and how gently to ask them."""

    psl_url: str
    ghcn_url: str
    modis_caliop_url: str
    gfs_url: str
    gfs_keys: list[str]
    pause_seconds: float
    attempts: int

    def for_project(self, project: Project) -> Project:
        return project.model_copy(update={"services": Services(**self.model_dump())})


class Warehouse(dg.ConfigurableResource):
    """The project's tables as DuckDB views, as `atmos sql` has them."""

    folder: str

    def query(self, sql: str) -> "pd.DataFrame":
        from atmos_dagster.warehouse import connect

        with connect(load_project(Path(self.folder)), sql) as connection:
            return connection.sql(sql).df()
