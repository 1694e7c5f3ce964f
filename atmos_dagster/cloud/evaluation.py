"""Choose the champion on validation data, then score every model and baseline on the test rows."""

from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster.cloud import scores
from atmos_dagster.cloud.model import CHAMPION_FILE, model_files
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.rows import Rows
from atmos_dagster.files import joint_hash, read_json, write_json
from atmos_dagster.pipeline import Result
from atmos_dagster.sources.caliop import CLASSES
from atmos_dagster.sources.profiles import Profiles
from atmos_dagster.tables import read_table, write_table

BASELINES = ("t11_matching", "operational")
CONTEXT = [
    "part",
    "row_in_file",
    "group",
    "observed_hpa",
    "observed_m",
    "cloud_class",
    "optical_depth",
    "latitude",
    "sunz",
]


def _heights_m(pipeline: CloudPipeline, table: pd.DataFrame) -> pd.Series:
    """Above sea level, by each row's own profile. Only one file's profiles are held at a time."""
    heights = np.full(len(table), np.nan, np.float32)
    for part, at in table.groupby("part").indices.items():
        matchups = read_table(pipeline.part_path("matchups", part)).set_index("row_in_file")
        if (profiles := Profiles.of_matchups(matchups)) is not None:
            own = profiles.take(matchups.index.get_indexer(table["row_in_file"].iloc[at]))
            heights[at] = own.height_at(table["pressure_hpa"].to_numpy()[at])
    return pd.Series(heights)


def _predictions(rows: Rows, champion: str) -> pd.DataFrame:
    pipeline, test = rows.pipeline, rows.table[rows.is_test].set_index("row")
    tables = [read_table(pipeline.models_folder / step / "predictions.parquet") for step in pipeline.model_steps]
    tables += [
        pd.DataFrame({"row": test.index, "model": name, "pressure_hpa": test[f"{name}_hpa"].to_numpy()}).dropna()
        for name in BASELINES
    ]
    table = pd.concat(tables, ignore_index=True).join(test[CONTEXT], on="row")
    own_m = table["row"].map(test["operational_m"]).where(table["model"] == "operational")
    table = table.assign(
        champion=table["model"] == champion,
        height_m=own_m.fillna(_heights_m(pipeline, table)),
        cloud_class=table["cloud_class"].map(dict(enumerate(CLASSES))),
        simulated=rows.notes["simulated"],
    )
    return table[["row", "model", "champion", "pressure_hpa", "p05_hpa", "p95_hpa", "height_m", *CONTEXT, "simulated"]]


def _scores(table: pd.DataFrame) -> dict[str, Any]:
    blocks, has_interval = scores.blocks_of(table["group"]), table["p05_hpa"].notna().all()
    covered = table["observed_hpa"].between(table["p05_hpa"], table["p95_hpa"])
    return {
        "rows": len(table),
        **scores.error_scores((table["pressure_hpa"] - table["observed_hpa"]).to_numpy(), blocks, "hpa"),
        **scores.error_scores((table["height_m"] - table["observed_m"]).to_numpy(), blocks, "m"),
        "coverage": float(covered.mean()) if has_interval else None,
        "interval_width_hpa": float((table["p95_hpa"] - table["p05_hpa"]).mean()) if has_interval else None,
    }


def evaluate(pipeline: CloudPipeline) -> Result:
    rows, folder = Rows(pipeline), pipeline.models_folder
    summaries = {step: read_json(folder / step / "summary.json") for step in pipeline.model_steps}
    validation = {
        entry["model"]: entry["validation_mae_hpa"] for each in summaries.values() for entry in each["models"]
    }
    champion = min(validation, key=lambda name: validation[name])
    predictions = _predictions(rows, champion)
    table = [
        {
            "model": name,
            "champion": name == champion,
            "subset": subset,
            "validation_mae_hpa": validation.get(name),
            **_scores(chosen),
        }
        for name, own in predictions.groupby("model", sort=False)
        for subset in ("all", *CLASSES)
        if len(chosen := own if subset == "all" else own[own["cloud_class"] == subset])
    ]
    mask = None if pipeline.is_paper else read_json(folder / "cloud_mask" / "summary.json")
    instruments = [pipeline.settings.instrument.lower()] if pipeline.settings.instrument else rows.notes["instruments"]
    best = next(row for row in table if row["champion"])
    metrics = {
        "name": pipeline.name,
        "simulated": rows.notes["simulated"],
        "recipe": pipeline.settings.recipe,
        "champion": champion,
        "champion_mae_hpa": best["mae_hpa"],
        "champion_coverage": best["coverage"],
        "data": rows.notes
        | {
            "instruments": instruments,
            "rows_training": int((~rows.is_test).sum()),
            "rows_test": int(rows.is_test.sum()),
        },
        "test_groups": sorted(set(rows.table["group"][rows.is_test])) if rows.notes["split"] == "group" else [],
        "cloud_mask": mask,
        "paper": summaries if pipeline.is_paper else None,
        "scores": table,
    }
    files = [
        write_json(pipeline.report_folder / "metrics.json", metrics),
        write_table(pipeline.report_folder / "predictions.parquet", predictions),
        write_table(pipeline.folder / "scores.parquet", pd.DataFrame(table).assign(simulated=metrics["simulated"])),
    ]
    if not pipeline.is_paper:
        about = {key: rows.notes[key] for key in ("predictors", "expressions", "simulated")}
        about |= {
            "champion": champion,
            "instruments": instruments,
            "has_cloud_mask": bool(mask),
            "version": joint_hash(model_files(folder, champion, bool(mask))),
        }
        files.append(write_json(folder / CHAMPION_FILE, about))
    own = predictions[predictions["champion"]]
    by_pressure = (
        (own["pressure_hpa"] - own["observed_hpa"]).abs().groupby(own["observed_hpa"] // 100 * 100 + 50).mean()
    )
    return Result(
        f"{champion}: MAE {best['mae_hpa']:.1f} hPa{' (simulated data)' * metrics['simulated']}",
        files,
        {"rows": len(predictions)}
        | {key: metrics[key] for key in ("champion", "champion_mae_hpa", "champion_coverage", "simulated")},
        {
            "x_label": "Observed pressure, hPa",
            "y_label": "Test MAE, hPa",
            "x": by_pressure.index.tolist(),
            "lines": {champion: by_pressure.tolist()},
        },
    )
