"""The verification report of a cloud top retrieval."""

from typing import Any

from atmos_dagster.cloud.evaluation import BASELINES
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.files import read_json
from atmos_dagster.pipeline import Result
from atmos_dagster.report import cloud_figures as figures
from atmos_dagster.report.page import write_page
from atmos_dagster.tables import read_table


def verdict(best: dict[str, Any]) -> str:
    height = "" if best["mae_m"] is None else f", or {best['mae_m']:,.0f} m,"
    return (
        f"Cloud tops are retrieved to {best['mae_hpa']:.0f} hPa{height} on average, and the 90% interval holds the "
        f"truth {best['coverage']:.0%} of the time."
    )


def write(pipeline: CloudPipeline) -> Result:
    metrics, eliminated = (
        read_json(pipeline.report_folder / "metrics.json"),
        read_json(pipeline.folder / "elimination.json"),
    )
    predictions = read_table(pipeline.report_folder / "predictions.parquet")
    champion, best = predictions[predictions["champion"]], next(row for row in metrics["scores"] if row["champion"])
    images = {
        "density": figures.density(champion, predictions[predictions["model"] == BASELINES[0]]),
        "breakdowns": figures.breakdowns(predictions[predictions["champion"] | predictions["model"].isin(BASELINES)]),
        "elimination": figures.elimination(eliminated),
    }
    evaluation, *checks = map(pipeline.stamp, ("evaluation", "independent_predictors", "readable_files"))
    path = write_page(
        pipeline.report_folder / "index.html", "cloud.html", **metrics, verdict=verdict(best), best=best, images=images,
        kept=len(eliminated["kept"]), warnings=[each.summary for each in checks if each and not each.passed],
    )  # fmt: skip
    metadata = {"verdict": verdict(best), "simulated": metrics["simulated"], "rows": best["rows"]}
    return Result(
        path.relative_to(pipeline.project.folder).as_posix(), [path], metadata, evaluation.chart if evaluation else None
    )
