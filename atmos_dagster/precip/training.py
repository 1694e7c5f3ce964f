"""A step for each model family: fit on the training years, calibrate on held-out folds, score the test period."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster.files import read_json, write_json
from atmos_dagster.learn.base import Learner
from atmos_dagster.pipeline import Result
from atmos_dagster.precip import scores as verification
from atmos_dagster.precip.amounts import Calibration
from atmos_dagster.precip.cases import Cases, as_targets
from atmos_dagster.precip.encoder import Encoder
from atmos_dagster.precip.features import read_fields
from atmos_dagster.precip.ingest import period
from atmos_dagster.precip.model import Model, by_lead, fitted, learner_class, months
from atmos_dagster.precip.regional import NETWORK, neighbours_rain, pooled_cases
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.tables import read_table, write_table

FOREST_ROWS_PER_TREE = 4000


def read_scores(cases: Cases, families: Sequence[str]) -> np.ndarray:
    """(row, lead, model, occurrence or log amount): held out for the training rows, NaN between the periods."""
    tables = [read_table(cases.pipeline.models_folder / family / "scores.parquet") for family in families]
    return np.concatenate(
        [by_lead([table.drop(columns="issued").to_numpy()], len(cases.leads)) for table in tables], axis=2
    )


def _finish(
    family: str, cases: Cases, scores: np.ndarray, learners: Sequence[Learner] = (), members: Sequence[str] = ()
) -> Result:
    pipeline, training = cases.pipeline, cases.is_training
    calibrations = [
        Calibration(pipeline.site.threshold_mm, as_given=family == "climatology").fit(
            scores[training, at], cases.observed_mm[training, at], cases.folds
        )
        for at in range(len(cases.leads))
    ]
    files = Model(family, cases.leads, calibrations, learners, members).save(pipeline.models_folder)
    if not members:
        names = [f"{kind}_{lead}h" for lead in cases.leads for kind in ("occurrence", "log_amount")]
        table = pd.DataFrame(scores.reshape(len(scores), -1), cases.issued, names).reset_index()
        files.append(write_table(pipeline.models_folder / family / "scores.parquet", table))
    briers = [each.notes_["validation_brier"] for each in calibrations]
    metadata: dict[str, Any] = {
        "rows": int(training.sum()),
        "simulated": cases.notes["simulated"],
        **period(cases.issued[training]),
    }
    for lead, calibration in zip(cases.leads, calibrations, strict=True):
        metadata |= {f"{name}_{lead}h": calibration.notes_[name] for name in ("validation_brier", "cutoff")}
    chart = {"x_label": "Lead, h", "y_label": "Validation Brier score", "x": cases.leads, "lines": {family: briers}}
    return Result(f"validation Brier score {np.mean(briers):.4f}", files, metadata, chart)


def _train(family: str, cases: Cases, tasks: list[tuple[Learner, np.ndarray]]) -> Result:
    """Each task is a learner and its targets; together they give both outputs of each lead, in order."""
    inputs = months(cases.issued) if family == "climatology" else cases.inputs
    training = inputs[: cases.is_training.sum()]
    learners = [learner.fit(training, targets.reshape(len(training), -1), cases.folds) for learner, targets in tasks]
    return _score(family, cases, inputs, learners)


def _score(family: str, cases: Cases, inputs: np.ndarray, learners: Sequence[Learner]) -> Result:
    scores, rows = np.full((len(inputs), len(cases.leads), 1, 2), np.nan), cases.is_training.sum()
    scores[cases.is_training] = by_lead([learner.validation_[:rows] for learner in learners], len(cases.leads))
    scores[cases.is_test] = by_lead([learner.predict(inputs[cases.is_test]) for learner in learners], len(cases.leads))
    return _finish(family, cases, scores, learners)


def _train_one(family: str, pipeline: SitePipeline) -> Result:
    cases = Cases(pipeline)
    return _train(family, cases, [(learner_class(family)(), cases.targets)])


def logistic(pipeline: SitePipeline) -> Result:
    return _train_one("logistic", pipeline)


def knn(pipeline: SitePipeline) -> Result:
    return _train_one("knn", pipeline)


def climatology(pipeline: SitePipeline) -> Result:
    return _train_one("climatology", pipeline)


def mlp(pipeline: SitePipeline) -> Result:
    cases, site = Cases(pipeline), pipeline.site
    settings, network = site.mlp.model_dump() | {"seed": site.seed}, learner_class("mlp")
    targets = cases.targets.reshape(len(cases.targets), -1)
    if site.recipe == "paper":
        winners = read_json(pipeline.folder / "experiments.json")["winners"]
        tasks = [
            (network(**settings | {"structures": [winner]}), each)
            for winner, each in zip(winners, targets.T, strict=True)
        ]
    else:
        # One network serves all leads, and learning where the weather goes teaches it more than rain alone can.
        tasks = [(network(**settings), np.column_stack([targets, cases.later_weather()]))]
    result = _train("mlp", cases, tasks)
    first: Any = tasks[0][0]
    metadata = result.metadata | {"structure": str(first.notes_["structure"])}
    return replace(result, metadata=metadata, chart=first.learning_chart())


def regional(pipeline: SitePipeline) -> Result:
    folder, encoder = pipeline.models_folder / "regional", Encoder.load(pipeline.models_folder / "encoder")
    shutil.rmtree(folder, ignore_errors=True)
    if encoder.rain_fields:
        cases, fields = Cases(pipeline), read_fields(pipeline)
        if (rain_mm := neighbours_rain(cases, encoder, fields)) is not None:
            network = learner_class("regional")(**NETWORK, seed=pipeline.site.seed)
            network.fit(*pooled_cases(cases, encoder, fields, rain_mm))
            return _score("regional", cases, cases.regional_inputs, [network])
    return Result("not trained: no network of stations reports rain", [write_json(folder / "skipped.json", None)])


def _rbf_table(network: Any, cases: Cases) -> Path:
    """Every candidate's errors on the test period, as in the paper's table. Nothing is chosen by them."""
    on_test = network.predict_candidates(cases.inputs[cases.is_test])
    rows = [
        {name: value for name, value in described.items() if name != "validation_mse"}
        | {
            "lead_hours": lead,
            "validation_mse": described["validation_mse"][2 * at],
            "chosen": network.notes_["chosen"][2 * at] == number,
        }
        | verification.errors_at_best_cutoff(
            network.candidates_[number][:, 2 * at],
            cases.wet[cases.is_training, at],
            on_test[number][:, 2 * at],
            cases.wet[cases.is_test, at],
        )
        for at, lead in enumerate(cases.leads)
        for number, described in enumerate(network.notes_["search"])
    ]
    return write_json(cases.pipeline.inputs_path.with_name("rbf_table.json"), rows)


def rbf(pipeline: SitePipeline) -> Result:
    cases, site = Cases(pipeline), pipeline.site
    network = learner_class("rbf")(**site.rbf.model_dump(), seed=site.seed)
    result = _train("rbf", cases, [(network, cases.targets)])
    return replace(result, files=[*result.files, _rbf_table(network, cases)])


def forest(pipeline: SitePipeline) -> Result:
    cases, site = Cases(pipeline), pipeline.site
    row_share = 1 if site.recipe == "paper" else min(0.5, FOREST_ROWS_PER_TREE / len(cases.targets))
    settings = site.forest.model_dump() | {"seed": site.seed, "row_share": row_share}
    return _train(
        "forest", cases, [(learner_class("forest")(**settings), each) for each in cases.targets.swapaxes(0, 1)]
    )


def persistence(pipeline: SitePipeline) -> Result:
    cases = Cases(pipeline)
    scores = as_targets(cases.labels["previous_mm"].to_numpy(), pipeline.site.threshold_mm)
    scores[np.isnan(scores[:, 0])] = np.nanmean(cases.targets, axis=(0, 1))
    return _finish("persistence", cases, np.tile(scores[:, None, None], (1, len(cases.leads), 1, 1)))


def blend(pipeline: SitePipeline) -> Result:
    cases, members = Cases(pipeline), fitted(pipeline.models_folder, pipeline.site.models)
    return _finish("blend", cases, read_scores(cases, members), members=members)
