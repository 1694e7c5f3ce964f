"""The paper's forests and networks, in every combination of sampling, filter and response.

They draw on a pool that leaves out two sets of whole groups: the test rows, on which all are compared, and a
validation set, which picks the champion and calibrates the intervals.
"""

import itertools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV

from atmos_dagster.cloud import splits
from atmos_dagster.cloud.model import HIGHEST_HPA, Scaler, as_quantiles
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.rows import Rows
from atmos_dagster.cloud.training import calibrated, finish
from atmos_dagster.files import read_json
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.mlp import MLP
from atmos_dagster.pipeline import Result

log = logging.getLogger(__name__)

THINNEST_KEPT = 0.5
SEARCH_FOLDS = 3
FEWEST_ROWS = 10
Predict = Callable[[np.ndarray], np.ndarray]  # from row numbers to hPa
Fit = Callable[[np.ndarray, np.ndarray, bool], Predict]  # from training rows, validation rows and "log response"


def _pool_and_validation(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    training = np.flatnonzero(~rows.is_test)
    held_out = Folds.by_group(rows.groups[training], 10).held_out[0]
    return training[~held_out], training[held_out]


def tuning_rows(rows: Rows) -> list[np.ndarray]:
    """A random sample of the pool, split 80/20."""
    settings = rows.pipeline.settings
    sample = np.random.default_rng(settings.seed).permutation(_pool_and_validation(rows)[0])[
        : settings.paper.tuning_rows
    ]
    return np.split(sample, [len(sample) * 4 // 5])


def _selected_inputs(rows: Rows) -> np.ndarray:
    inputs = rows.inputs[:, read_json(rows.pipeline.folder / "elimination.json")["kept"]]
    del rows.inputs
    return inputs


def _errors(predicted_hpa: np.ndarray, observed_hpa: np.ndarray) -> dict[str, float]:
    error = predicted_hpa - observed_hpa
    return {"mae_hpa": float(np.abs(error).mean()), "rmse_hpa": float(np.sqrt(np.mean(error**2)))}


def _compare(
    rows: Rows, family: str, fit: Fit, variants: list[tuple[bool, bool]], search: list[dict[str, Any]]
) -> Result:
    """Fit each sampling for each of `variants`: whether thin clouds are filtered out, and the response a log."""
    (pool, validation), tables, entries, skipped = _pool_and_validation(rows), [], [], []
    tuning, tuning_test = tuning_rows(rows)
    tuned = fit(tuning[: len(tuning) * 4 // 5], tuning[len(tuning) * 4 // 5 :], False)
    summary = {"search": search, "tuning_test": _errors(tuned(tuning_test), rows.observed_hpa[tuning_test])}
    del tuned
    for (filtered, logarithm), sampling in itertools.product(variants, splits.SAMPLINGS):
        name = " ".join([family, sampling, *["log"] * logarithm, *["filtered"] * filtered])
        drawn = pool[rows.table["optical_depth"].to_numpy()[pool] > THINNEST_KEPT] if filtered else pool
        training, own_validation, own_test = splits.sample(
            drawn, rows.table["cloud_class"].to_numpy(), sampling, rows.pipeline.settings.seed
        )
        if len(own_validation) < FEWEST_ROWS:
            skipped.append(name)
            continue
        log.info("%s: %s, on %d rows", rows.pipeline.name, name, len(training))
        predict = fit(training, own_validation, logarithm)
        held_out, on_test = (as_quantiles(predict(each)) for each in (validation, np.flatnonzero(rows.is_test)))
        _, table, entry = calibrated(rows, name, held_out, validation, on_test)
        tables.append(table)
        entries.append(
            entry
            | {"training_rows": len(training), "own_test": _errors(predict(own_test), rows.observed_hpa[own_test])}
        )
        del predict  # a forest can take gigabytes
    return finish(rows, family, tables, summary | {"models": entries, "skipped": skipped}, [])


def forest(pipeline: CloudPipeline) -> Result:
    rows, sizes = Rows(pipeline), pipeline.settings.paper
    X, y, tuning = _selected_inputs(rows), rows.observed_hpa, tuning_rows(rows)[0]
    grid = {"n_estimators": sizes.trees, "max_features": sizes.variables_per_split, "max_depth": sizes.depths}
    stock = RandomForestRegressor(min_samples_leaf=5, n_jobs=-1, random_state=pipeline.settings.seed)
    searched = GridSearchCV(stock, grid, scoring="neg_mean_squared_error", cv=SEARCH_FOLDS, refit=False).fit(
        X[tuning], y[tuning]
    )
    results = searched.cv_results_
    search = [
        {
            "trees": each["n_estimators"],
            "variables per split": each["max_features"],
            "depth": each["max_depth"],
            "rmse_hpa": round(float(np.sqrt(-score)), 4),
        }
        for each, score in zip(results["params"], results["mean_test_score"], strict=True)
    ]

    def fit(training: np.ndarray, _validation: np.ndarray, _logarithm: bool) -> Predict:
        model = clone(stock).set_params(**searched.best_params_).fit(X[training], y[training]).set_params(n_jobs=1)
        return lambda wanted: model.predict(X[wanted])

    return _compare(rows, "forest", fit, [(False, False), (True, False)], search)


def mlp(pipeline: CloudPipeline) -> Result:
    rows, sizes = Rows(pipeline), pipeline.settings.paper
    X, y, tuning = _selected_inputs(rows), rows.observed_hpa, tuning_rows(rows)[0]
    fixed: dict[str, Any] = {
        "activation": "tanh",
        "loss": "squared",
        "optimiser": "sgd",
        "seed": pipeline.settings.seed,
    } | sizes.pick("batch_size", "epochs", "patience")
    inputs, folds = (
        Scaler(pairs=0).fit(X[tuning]).transform(X[tuning]),
        Folds.by_group(np.arange(len(tuning)) % SEARCH_FOLDS, SEARCH_FOLDS),
    )
    search: list[dict[str, Any]] = []
    for rate, momentum, decay in itertools.product(sizes.learning_rates, sizes.momenta, sizes.weight_decays):
        tried: dict[str, Any] = {"learning_rate": rate, "momentum": momentum, "weight_decay": decay}
        network = MLP([[width] for width in sizes.widths], **fixed, **tried).fit(inputs, y[tuning], folds)
        for width, held_out in zip(sizes.widths, network.candidates_, strict=True):
            search.append({"width": width, **tried, "rmse_hpa": _errors(held_out[:, 0], y[tuning])["rmse_hpa"]})
    best = dict(search[int(np.argmin([each["rmse_hpa"] for each in search]))])
    structure, _ = [best.pop("width")], best.pop("rmse_hpa")

    def fit(training: np.ndarray, validation: np.ndarray, logarithm: bool) -> Predict:
        scaler, both = Scaler(pairs=0).fit(X[training]), np.concatenate([training, validation])
        trains = np.arange(len(both))[None] < len(training)
        model = MLP([structure], **fixed, **best).fit(
            scaler.transform(X[both]), np.log(y[both]) if logarithm else y[both], Folds(trains, ~trains)
        )

        def predict(wanted: np.ndarray) -> np.ndarray:
            outputs = model.predict(scaler.transform(X[wanted]))
            return np.exp(np.minimum(outputs, np.log(HIGHEST_HPA))) if logarithm else outputs

        return predict

    return _compare(rows, "mlp", fit, [(False, False), (False, True), (True, True)], search)
