"""A site's daily forecast, the check on its input, and its scoreboard."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import dagster as dg

from atmos_dagster.assets.steps import asset_key
from atmos_dagster.clock import DAY, HOUR
from atmos_dagster.config import Project, identifier
from atmos_dagster.forecast.issue import Issuer
from atmos_dagster.forecast.logbook import Forecast, ForecastError, Logbook
from atmos_dagster.precip.site import GFS_ARCHIVE_START, SitePipeline
from atmos_dagster.resources import Archives

DAYS = dg.DailyPartitionsDefinition(GFS_ARCHIVE_START, end_offset=1)
INPUT_CHECK = "input_in_range"
SHOWN = ("lead_hours", "window_start", "window_end", "probability", "amount_mm", "p05_mm", "p95_mm", "gfs_mm")


def _table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    rounded = [{key: round(each, 3) if isinstance(each, float) else each for key, each in row.items()} for row in rows]
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rounded])


def forecast_metadata(forecasts: list[Forecast]) -> dict[str, Any]:
    windows = [window for each in forecasts for window in each["windows"]]
    return {key: forecasts[-1][key] for key in ("issued", "input", "input_age_hours", "model_version", "simulated")} | {
        "windows": _table([{key: window[key] for key in SHOWN} for window in windows]),
        "verified_on_gfs": all(window["verified_on_gfs"] for window in windows),
        "notes": " ".join(note for each in forecasts for note in each["notes"]),
    }


def scoreboard_metadata(logbook: Logbook) -> dict[str, Any]:
    rows, page = logbook.scoreboard()["rows"], dg.MetadataValue.path(logbook.folder.parent / "index.html")
    truth = "the gauge" if logbook.pipeline.site.has_gauge else "GFS's first six hours of rain, not a gauge"
    scores = {"scores": _table(rows)} if rows else {}
    return {"verified_windows": sum(row["windows"] for row in rows), "truth": truth, "page": page, **scores}


def input_check(site: str, refusal: str | None) -> dg.AssetCheckEvaluation:
    """For when no check runs: the forecast has failed, or was issued outside a run."""
    return dg.AssetCheckEvaluation(asset_key(site, "forecast"), INPUT_CHECK, not refusal, description=refusal)


def events_of(issuer: Issuer) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """What runs would have recorded of forecasts that were issued without one."""
    site = issuer.logbook.pipeline.name
    for forecast in (each for each in issuer.new if each["issued"] >= str(GFS_ARCHIVE_START)):
        day = forecast["issued"][:10]
        yield dg.AssetMaterialization(
            asset_key(site, "forecast"), metadata=forecast_metadata([forecast]), partition=day
        )
    if issuer.new:
        yield dg.AssetMaterialization(asset_key(site, "scoreboard"), metadata=scoreboard_metadata(issuer.logbook))
    if issuer.new or issuer.logbook.refusal:
        yield input_check(site, issuer.logbook.refusal)


def forecast_assets(project: Project, site: str) -> tuple[list[dg.AssetsDefinition], list[dg.AssetChecksDefinition]]:
    forecast_key, scoreboard_key, group = (
        asset_key(site, "forecast"),
        asset_key(site, "scoreboard"),
        f"{identifier(site)}_live",
    )

    def pipeline(archives: Archives) -> SitePipeline:
        return SitePipeline(archives.for_project(project), site)

    @dg.asset(
        key=forecast_key,
        deps=[asset_key(site, "registry")],
        group_name=group,
        partitions_def=DAYS,
        output_required=False,
        freshness_policy=dg.FreshnessPolicy.time_window(fail_window=DAY + 6 * HOUR, warn_window=DAY + 2 * HOUR),
    )
    def forecast(context: dg.AssetExecutionContext, archives: Archives) -> Iterator[dg.MaterializeResult]:
        """The day's forecast by the champion. A day is issued once; a cycle that is not out yet is tried again."""
        issuer = Issuer(pipeline(archives))
        try:
            forecasts = issuer.on_day(date.fromisoformat(context.partition_key))
        except ForecastError as error:
            if error.setback == "waiting":
                context.log.warning(str(error))
                return
            if error.setback == "implausible":
                context.instance.report_runless_asset_event(input_check(site, str(error)))
            raise
        finally:
            issuer.publish()
        yield dg.MaterializeResult(metadata=forecast_metadata(forecasts))

    @dg.asset_check(asset=forecast_key, name=INPUT_CHECK)
    def input_in_range(archives: Archives) -> dg.AssetCheckResult:
        """The input is not far outside the training years' range. If it is, no forecast is made."""
        refused = Logbook(pipeline(archives)).refusal
        return dg.AssetCheckResult(passed=not refused, description=refused)

    @dg.asset(
        key=scoreboard_key,
        deps=[forecast_key],
        group_name=group,
        freshness_policy=dg.FreshnessPolicy.time_window(fail_window=3 * DAY, warn_window=2 * DAY),
    )
    def scoreboard(archives: Archives) -> dg.MaterializeResult:
        """Past forecasts scored against the truth, beside climatology and GFS's own rain; and the forecast page."""
        issuer = Issuer(pipeline(archives))
        issuer.publish()
        return dg.MaterializeResult(metadata=scoreboard_metadata(issuer.logbook))

    @dg.asset_check(asset=scoreboard_key)
    def live_record(archives: Archives) -> dg.AssetCheckResult:
        """The truth can be read and keeps arriving, and the forecasts are not clearly worse than climatology."""
        board = Logbook(pipeline(archives)).scoreboard()
        errors = [each for each in (board["error"], board["alarm"]) if each]
        return dg.AssetCheckResult(
            passed=not (errors or board["warnings"]),
            severity=dg.AssetCheckSeverity.ERROR if errors else dg.AssetCheckSeverity.WARN,
            description=" ".join([*errors, *board["warnings"]]),
        )

    return [forecast, scoreboard], [input_in_range, live_record]
