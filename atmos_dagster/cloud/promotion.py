"""Register the evaluated champion, and test it against the one in use on rows that neither has learned from."""

import numpy as np
import pandas as pd

from atmos_dagster.cloud.model import CHAMPION_FILE, Retriever, model_files
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.rows import Rows
from atmos_dagster.files import fingerprint, read_json
from atmos_dagster.pipeline import Result
from atmos_dagster.registry import CASES_FILE, Decision, Version, challenge
from atmos_dagster.tables import row_hashes, write_hashes

TRAINING_FILE = "training_rows.npy"
FEWEST_ROWS_TO_COMPARE = 30


def _mean_error_hpa(model: Retriever, rows: Rows, block: np.ndarray) -> float:
    inputs = rows.inputs[block][:, [rows.predictors.index(name) for name in model.about["predictors"]]]
    pressure_hpa = model.pressure_hpa(inputs, rows.table["surface_hpa"].to_numpy()[block])[:, 1]
    return float(np.abs(pressure_hpa - rows.observed_hpa[block]).mean())


def _decide(champion: Version | None, challenger: Retriever, purpose: str, rows: Rows) -> Decision:
    if champion is None:
        return Decision(True, "it is the first")
    held = Retriever(champion.checked_folder())
    if champion.about["purpose"] != purpose or not set(held.about["predictors"]) <= set(rows.predictors):
        return Decision(True, f"its predictors, imager or split are not those of version {champion.number}")
    # The split moves a little as files arrive, so the champion may have learned from some of today's test rows.
    theirs = pd.DataFrame(rows.inputs[rows.is_test], columns=rows.predictors)[held.about["predictors"]]
    block = rows.is_test & ~rows.table["group"].isin(champion.about["training_groups"]).to_numpy()
    block[rows.is_test] &= ~np.isin(row_hashes(theirs), np.load(champion.folder / TRAINING_FILE))
    enough = block.sum() >= FEWEST_ROWS_TO_COMPARE
    errors = (_mean_error_hpa(challenger, rows, block), _mean_error_hpa(held, rows, block)) if enough else None
    return challenge(champion, "MAE, hPa,", f"{block.sum():,} test rows", errors, 1)


def register(pipeline: CloudPipeline) -> Result:
    rows, models = Rows(pipeline), pipeline.models_folder
    challenger, training = Retriever(models), ~rows.is_test
    stored = [
        models / CHAMPION_FILE,
        *model_files(models, challenger.about["champion"], challenger.about["has_cloud_mask"]),
    ]
    hashes = row_hashes(pd.DataFrame(rows.inputs, copy=False))[training]
    files = {file.relative_to(models).as_posix(): file for file in stored}
    files |= {CASES_FILE: pipeline.cases_path, TRAINING_FILE: write_hashes(models / TRAINING_FILE, hashes)}
    settings = pipeline.settings.pick("target", "predictors", "group", "test_groups", "seed")
    purpose = fingerprint(settings, challenger.about["instruments"], rows.notes["simulated"])
    about = {
        "purpose": purpose,
        "simulated": rows.notes["simulated"],
        "training_groups": sorted(set(rows.table["group"][training])) if rows.notes["split"] == "group" else [],
    }
    scores = {"test_mae_hpa": read_json(pipeline.report_folder / "metrics.json")["champion_mae_hpa"]}
    return pipeline.register(files, about, _decide(pipeline.registry.champion(), challenger, purpose, rows), scores)
