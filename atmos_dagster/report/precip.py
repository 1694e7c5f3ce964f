"""The verification report of a precipitation site."""

from typing import Any

import pandas as pd

from atmos_dagster.files import read_json
from atmos_dagster.pipeline import Result
from atmos_dagster.precip import importance
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.report import precip_figures as figures
from atmos_dagster.report.page import write_page
from atmos_dagster.tables import read_table


def verdict(champions: list[dict[str, Any]]) -> str:
    better = [row["lead_hours"] for row in champions if row["brier_skill_low"] > 0]
    unproven = [row["lead_hours"] for row in champions if row["lead_hours"] not in better]
    if not unproven:
        return "The forecasts beat climatology at every lead."
    if not better:
        return "The forecasts are not clearly better than climatology at any lead. Do not rely on them."
    return (
        f"The forecasts beat climatology at {', '.join(map(str, better))} h, "
        f"but not clearly at {', '.join(map(str, unproven))} h."
    )


def write(pipeline: SitePipeline) -> Result:
    site, metrics = pipeline.site, read_json(pipeline.report_folder / "metrics.json")
    predictions = read_table(pipeline.report_folder / "predictions.parquet")
    champions = [row for row in metrics["scores"] if row["champion"]]
    relied_on = importance.measure(pipeline)
    images = {
        "skill": figures.skill(pd.DataFrame(metrics["scores"]), pd.DataFrame(metrics["champion_by_season"])),
        "reliability": figures.reliability_and_roc(predictions[predictions["champion"]]),
    }
    images["places"], images["fields"] = figures.what_matters(relied_on, site.latitude, site.longitude)
    experiments = read_json(pipeline.folder / "experiments.json") if "experiments" in pipeline.steps else None
    if "mlp" in site.models:
        notes = read_json(pipeline.models_folder / "mlp" / "learner_0.json")["notes"]
        search = experiments["structures"][: len(site.mlp.structures)] if experiments else notes["search"]
        images["learning"] = figures.learning(notes["curves"], search)
    if experiments:
        images["sweep"] = figures.sweep(experiments["sweep"])
    stamps = [pipeline.stamp(name) for name in ("truth_gaps", "fields_gaps")]
    waived = [pipeline.stamp(name) for name in pipeline.site.warn_only]
    path = write_page(
        pipeline.report_folder / "index.html",
        "precip.html",
        **metrics,
        verdict=verdict(champions),
        champions=champions,
        images=images,
        experiments=experiments,
        rbf_table=read_json(pipeline.folder / "rbf_table.json") if "rbf" in site.models else [],
        importance_model=relied_on.family,
        predictors=site.predictors,
        truth=", ".join(site.truths),
        truth_is_reanalysis=not site.has_gauge,
        timezone=pipeline.survey.timezone,
        warnings=[stamp.summary for stamp in waived if stamp and not stamp.passed],
        gaps=[stamp.summary for stamp in stamps if stamp],
    )
    evaluation = pipeline.stamp("evaluation")
    metadata = {"verdict": verdict(champions), "simulated": metrics["simulated"], **metrics["test"]}
    return Result(
        path.relative_to(pipeline.project.folder).as_posix(), [path], metadata, evaluation.chart if evaluation else None
    )
