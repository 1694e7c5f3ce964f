"""Choose each lead's champion on validation data, then score every model on the test period."""

from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster.files import joint_hash, write_json
from atmos_dagster.pipeline import Result
from atmos_dagster.precip import scores
from atmos_dagster.precip.amounts import QUANTILES, is_wet, quantile_column
from atmos_dagster.precip.cases import Cases
from atmos_dagster.precip.ingest import period
from atmos_dagster.precip.model import CHAMPIONS_FILE, Model, fitted, model_files
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.precip.timing import HOUR
from atmos_dagster.precip.training import read_scores
from atmos_dagster.tables import write_table

SEASONS = ("Dec–Feb", "Mar–May", "Jun–Aug", "Sep–Nov")


def _heavy_mm(pipeline: SitePipeline) -> list[float]:
    usual = (5, 10, 25) if pipeline.survey.window_hours < 24 else (10, 25, 50)
    return [mm for mm in pipeline.site.heavy_mm or usual if mm > pipeline.site.threshold_mm]


def _predictions(cases: Cases, models: dict[str, Model], champions: dict[int, str]) -> pd.DataFrame:
    labels, tables = cases.labels[cases.is_test], []
    for name, model in models.items():
        model_scores = read_scores(cases, model.members or [name])[cases.is_test]
        for lead, trained_lead in cases.pipeline.survey.trained_leads.items():
            table = model.outlook(model_scores, labels.index, lead, trained_lead).table(_heavy_mm(cases.pipeline))
            table.insert(3, "champion", champions[lead] == name)
            truth = {kind: labels[f"{kind}_{trained_lead}h"].to_numpy() for kind in ("window_end", "observed_mm")}
            tables.append(table.assign(**truth)[table["issued"] >= cases.test_from])
    table = pd.concat(tables).dropna(subset="observed_mm").reset_index(drop=True)
    return table.assign(observed_wet=is_wet(table["observed_mm"].to_numpy(), cases.pipeline.site.threshold_mm))


def _brier_losses(rows: pd.DataFrame) -> np.ndarray:
    return ((rows["probability"] - rows["observed_wet"]) ** 2).to_numpy()


def _test_scores(rows: pd.DataFrame, reference: pd.DataFrame) -> dict[str, Any]:
    wet, observed_mm = rows["observed_wet"].to_numpy(), rows["observed_mm"].to_numpy()
    losses, error_mm = (_brier_losses(rows), _brier_losses(reference)), rows["amount_mm"] - observed_mm
    low, high = scores.skill_interval(*losses, rows["issued"])
    pinball = [scores.pinball_loss(rows[quantile_column(level)].to_numpy(), observed_mm, level) for level in QUANTILES]
    return {
        "cases": len(rows),
        "wet_cases": int(wet.sum()),
        "brier": losses[0].mean(),
        "brier_skill": scores.skill(*losses),
        "brier_skill_low": low,
        "brier_skill_high": high,
        "auc": scores.area_under_roc(rows["probability"].to_numpy(), wet),
        **scores.yes_no_scores(rows["says_wet"].to_numpy(), wet),
        "mae_mm": error_mm.abs().mean(),
        "rmse_mm": np.sqrt((error_mm**2).mean()),
        "bias_mm": error_mm.mean(),
        "pinball_mm": np.mean(pinball),
        "share_above_p95": (observed_mm > rows["p95_mm"]).mean(),
    }


def _season_scores(rows: pd.DataFrame, reference: pd.DataFrame) -> list[dict[str, Any]]:
    seasons = (rows["issued"].dt.month % 12 // 3).to_numpy()
    return [
        {
            "season": SEASONS[season],
            "cases": int(within.sum()),
            "wet_cases": int(rows["observed_wet"][within].sum()),
            "brier_skill": scores.skill(_brier_losses(rows)[within], _brier_losses(reference)[within]),
        }
        for season in np.unique(seasons)
        for within in [seasons == season]
    ]


def _metrics(cases: Cases, models: dict[str, Model], predictions: pd.DataFrame) -> dict[str, Any]:
    pipeline, table, seasons = cases.pipeline, [], []
    groups = dict(list(predictions.groupby(["lead_hours", "model"])))
    for lead, trained_lead in pipeline.survey.trained_leads.items():
        reference, at = groups[lead, "climatology"], cases.leads.index(trained_lead)
        reference_brier = models["climatology"].calibrations[at].notes_["validation_brier"]
        for name, model in models.items():
            rows, notes = groups[lead, name], model.calibrations[at].notes_
            described = {
                "lead_hours": lead,
                "model": name,
                "champion": bool(rows["champion"].iloc[0]),
                "cutoff": notes["cutoff"],
            }
            described["validation_brier_skill"] = 1 - notes["validation_brier"] / reference_brier
            table.append(described | _test_scores(rows, reference))
            if described["champion"]:
                seasons += [{"lead_hours": lead} | each for each in _season_scores(rows, reference)]
    begun = predictions["issued"] - (predictions["window_end"] - pipeline.survey.window_hours * HOUR)
    return {
        "site": pipeline.name,
        "simulated": cases.notes["simulated"],
        **pipeline.site.pick("latitude", "longitude", "recipe", "method", "threshold_mm", "folds"),
        "window_hours": pipeline.survey.window_hours,
        "lead_hours": pipeline.survey.lead_hours,
        "hours_begun_at_issue": max(0, begun.max() / HOUR),
        "training": {"cases": int(cases.is_training.sum()), **period(cases.issued[cases.is_training])},
        "test": {"cases": int(cases.is_test.sum()), **period(cases.issued[cases.is_test])},
        "champion_mean_brier_skill": np.mean([row["brier_skill"] for row in table if row["champion"]]),
        "scores": table,
        "champion_by_season": seasons,
    }


def evaluate(pipeline: SitePipeline) -> Result:
    cases = Cases(pipeline)
    models = {
        name: Model.load(pipeline.models_folder, name, with_learners=False)
        for name in fitted(pipeline.models_folder, pipeline.model_names)
    }
    # Persistence needs the gauge's last value, which arrives too late to forecast with.
    contenders = [model for name, model in models.items() if name != "persistence"]
    briers = np.array([[each.notes_["validation_brier"] for each in model.calibrations] for model in contenders])
    champions, issue_hours, trained_leads = {}, {}, pipeline.survey.trained_leads
    for lead, trained_lead in trained_leads.items():
        at = cases.leads.index(trained_lead)
        champions[lead] = contenders[briers[:, at].argmin()].family
        trained_at = cases.issued[cases.is_training & ~np.isnan(cases.observed_mm[:, at])]
        issue_hours[lead] = np.unique((trained_at - (lead - trained_lead) * HOUR).hour).tolist()
    predictions = _predictions(cases, models, champions)
    metrics = _metrics(cases, models, predictions)
    simulated = metrics["simulated"]
    chosen: dict[str, Any] = {"champions": champions, "issue_hours": issue_hours, "heavy_mm": _heavy_mm(pipeline)}
    chosen["trained_leads"] = trained_leads
    chosen["version"] = joint_hash(model_files(pipeline.models_folder, champions.values()))
    files = [
        write_json(pipeline.models_folder / CHAMPIONS_FILE, chosen),
        write_json(pipeline.report_folder / "metrics.json", metrics),
        write_table(pipeline.report_folder / "predictions.parquet", predictions.assign(simulated=simulated)),
        write_table(pipeline.folder / "scores.parquet", pd.DataFrame(metrics["scores"]).assign(simulated=simulated)),
    ]
    skill = {name: [row["brier_skill"] for row in metrics["scores"] if row["model"] == name] for name in models}
    mean_skill = float(metrics["champion_mean_brier_skill"])
    metadata = {
        "rows": len(predictions),
        "champion_mean_brier_skill": mean_skill,
        "simulated": simulated,
        **period(predictions["issued"]),
    }
    return Result(
        f"champions' mean Brier skill {mean_skill:.3f}{' (simulated data)' * simulated}",
        files,
        metadata | {f"champion_{lead}h": name for lead, name in champions.items()},
        {"x_label": "Lead, h", "y_label": "Test Brier skill", "x": list(trained_leads), "lines": skill},
    )
