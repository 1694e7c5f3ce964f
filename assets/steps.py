"""An asset or an asset check for each step of a site's pipeline."""

import warnings
from collections.abc import Iterable

import dagster as dg

from atmos_dagster.assets.metadata import describe, score_table
from atmos_dagster.config import Project, identifier
from atmos_dagster.errors import InputError
from atmos_dagster.files import code_version, fingerprint
from atmos_dagster.pipeline import Pipeline, Step
from atmos_dagster.products import pipeline_of
from atmos_dagster.resources import Archives, Warehouse

warnings.filterwarnings("ignore", "Parameter `backfill_policy`", dg.BetaWarning)


def asset_key(site: str, step: str) -> dg.AssetKey:
    return dg.AssetKey([identifier(site), step])


def assets_of(pipeline: Pipeline, steps: Iterable[str]) -> list[dg.AssetKey]:
    """A check runs with the asset that it checks."""
    checked = {name: step.checks for name, step in pipeline.steps.items() if step.checks}
    return list(dict.fromkeys(asset_key(pipeline.name, checked.get(name, name)) for name in steps))


def _pipeline(project: Project, site: str, archives: Archives) -> Pipeline:
    """Made anew for each step, so that it sees the files as they are now."""
    pipeline = pipeline_of(archives.for_project(project), site)
    pipeline.download()
    return pipeline


def _partitions(pipeline: Pipeline) -> dg.StaticPartitionsDefinition:
    try:
        return dg.StaticPartitionsDefinition([str(part) for part in pipeline.parts])
    except InputError:  # one site's bad file must not hide the other sites; materializing it shows the message
        return dg.StaticPartitionsDefinition(["unknown"])


def _asset(pipeline: Pipeline, step: Step, partitions: dg.StaticPartitionsDefinition) -> dg.AssetsDefinition:
    site, needs = pipeline.name, [need for need in step.needs if not pipeline.steps[need].checks]

    @dg.asset(
        key=asset_key(site, step.name),
        description=step.description,
        deps=[asset_key(site, need) for need in (*needs, *step.after)],
        group_name=identifier(site),
        kinds=set(step.kinds),
        code_version=code_version(*step.code),
        partitions_def=partitions if step.partitioned else None,
        backfill_policy=dg.BackfillPolicy.single_run() if step.partitioned else None,
        op_tags={"dagster/priority": "-1" if step.name == "fields" else "0"},  # check the truth before a long download
    )
    def materialize(
        context: dg.AssetExecutionContext, archives: Archives, warehouse: Warehouse
    ) -> dg.MaterializeResult:
        current = _pipeline(pipeline.project, site, archives)
        if step.partitioned and not (context.has_partition_key or context.has_partition_key_range):
            # A sensor names no partitions: years and files may have arrived since the definitions were loaded.
            for part in current.stale().get(step.name, ()):
                described = describe(current.run(step.name, [part]), current.project.folder, plot=False)
                context.log_event(dg.AssetMaterialization(context.asset_key, metadata=described, partition=str(part)))
            stamps = current.run(step.name)
        else:
            keys = set(context.partition_keys if step.partitioned else ())
            stamps = current.run(step.name, [part for part in current.parts if str(part) in keys] if keys else None)
        metadata = describe(stamps, current.project.folder)
        if step.name == "evaluation":
            metadata["scores"] = score_table(warehouse, site)
        return dg.MaterializeResult(
            metadata=metadata, data_version=dg.DataVersion(fingerprint([each.version for each in stamps]))
        )

    return materialize


def _check(pipeline: Pipeline, step: Step, of: str) -> dg.AssetChecksDefinition:
    @dg.asset_check(
        asset=asset_key(pipeline.name, of), name=step.name, description=step.description, blocking=step.blocking
    )
    def check(archives: Archives) -> dg.AssetCheckResult:
        current = _pipeline(pipeline.project, pipeline.name, archives)
        if parts := current.stale().get(of):
            # A check reads every part, and one part may be materialized alone. Later steps wait for the rest.
            waiting = (
                f"Not checked yet: {len(parts)} of {len(current.parts)} {current.part_noun} are still to be "
                "materialized."
            )
            return dg.AssetCheckResult(passed=False, severity=dg.AssetCheckSeverity.WARN, description=waiting)
        (stamp,) = current.run(step.name)
        severity = dg.AssetCheckSeverity.ERROR if step.blocking else dg.AssetCheckSeverity.WARN
        return dg.AssetCheckResult(
            passed=stamp.passed, severity=severity, description=stamp.summary, metadata=stamp.metadata
        )

    return check


def pipeline_assets(project: Project, site: str) -> tuple[list[dg.AssetsDefinition], list[dg.AssetChecksDefinition]]:
    pipeline = pipeline_of(project, site)
    steps, partitions = pipeline.steps.values(), _partitions(pipeline)
    return (
        [_asset(pipeline, step, partitions) for step in steps if not step.checks],
        [_check(pipeline, step, step.checks) for step in steps if step.checks],
    )
