"""The one Dagster graph that the CLI, the UI and the tests run."""

import os
from pathlib import Path
from typing import Any

import dagster as dg

from atmos_dagster.assets.steps import pipeline_assets
from atmos_dagster.config import Project, identifier, load_project
from atmos_dagster.resources import Archives, Warehouse


def build_defs(project: Project, resources: dict[str, Any] | None = None) -> dg.Definitions:
    """Assets, checks and a job for each site. `resources` replaces `archives` or `warehouse`."""
    graphs = [pipeline_assets(project, name) for name in project.names]
    return dg.Definitions(
        assets=[asset for assets, _ in graphs for asset in assets],
        asset_checks=[check for _, checks in graphs for check in checks],
        jobs=[
            dg.define_asset_job(
                job_name(name),
                dg.AssetSelection.groups(identifier(name)),
                description=f"Everything for {name}.",
            )
            for name in project.names
        ],
        resources={
            "archives": Archives(**project.services.model_dump()),
            "warehouse": Warehouse(folder=str(project.folder)),
        }
        | (resources or {}),
        # A process for each step would import JAX and scikit-learn anew, and they use every core as it is.
        executor=dg.in_process_executor,
    )


def job_name(site: str) -> str:
    return f"{identifier(site)}_job"


@dg.definitions
def defs() -> dg.Definitions:
    """The project named by ATMOS_PROJECT, else the demo."""
    if folder := os.environ.get("ATMOS_PROJECT"):
        return build_defs(load_project(folder))
    from atmos_dagster.simulate.demo import create_demo

    return build_defs(create_demo(Path("demo")))
