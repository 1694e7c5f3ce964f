"""From a name in `atmos.toml` to its pipeline."""

from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.config import Project
from atmos_dagster.pipeline import Pipeline
from atmos_dagster.precip.site import SitePipeline


def pipeline_of(project: Project, name: str) -> Pipeline:
    return SitePipeline(project, name) if name in project.precip else CloudPipeline(project, name)
