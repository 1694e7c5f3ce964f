"""The default recipe's models: fit by group, calibrate on the held-out groups, predict the test rows."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster.cloud.model import Scaler, as_quantiles, combine, within_atmosphere
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.rows import Rows, pressure_histogram
from atmos_dagster.cloud.steps import BLENDED
from atmos_dagster.files import write_json
from atmos_dagster.learn.base import Learner
from atmos_dagster.learn.boosting import Boosting
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.forest import Forest
from atmos_dagster.learn.intervals import QUANTILES, Intervals
from atmos_dagster.learn.jitter import fit_with_best_jitter
from atmos_dagster.learn.mlp import MLP
from atmos_dagster.pipeline import Result
from atmos_dagster.tables import read_table, write_table

PRESSURES = ["p05_hpa", "pressure_hpa", "p95_hpa"]
BINS_WITHOUT_OWN_INTERVAL = 6
FOREST_ROWS_PER_TREE = 30_000
MOST_ROWS_SHOWN = 40_000_000  # to the network, over all its epochs
MASK_ROWS, FEWEST_CLEAR_ROWS = 150_000, 100


def calibrated(
    rows: Rows, name: str, held_out: np.ndarray, validation: np.ndarray, on_test: np.ndarray
) -> tuple[Intervals, pd.DataFrame, dict[str, Any]]:
    """A model's intervals, test predictions and entry in the summary. `held_out` is for the rows `validation`."""
    validation_hpa = rows.observed_hpa[validation]
    has_own = bool((held_out[:, 0] != held_out[:, 2]).any())
    intervals = Intervals(1 if has_own else min(BINS_WITHOUT_OWN_INTERVAL, len(held_out)))
    intervals.fit(held_out, validation_hpa, rows.groups[validation])
    test = rows.table[rows.is_test]
    table = pd.DataFrame(
        within_atmosphere(intervals.predict(on_test), test["surface_hpa"].to_numpy()), columns=PRESSURES
    )
    entry = {"model": name, "validation_mae_hpa": float(np.abs(held_out[:, 1] - validation_hpa).mean())}
    return intervals, table.assign(row=test["row"].to_numpy(), model=name), entry


def finish(
    rows: Rows,
    step: str,
    tables: list[pd.DataFrame],
    summary: dict[str, Any],
    files: list[Path],
    chart: dict[str, Any] | None = None,
) -> Result:
    folder = rows.pipeline.models_folder / step
    best = min(summary["models"], key=lambda entry: entry["validation_mae_hpa"])
    return Result(
        f"validation MAE {best['validation_mae_hpa']:.1f} hPa",
        [
            write_table(folder / "predictions.parquet", pd.concat(tables)),
            write_json(folder / "summary.json", summary),
            *files,
        ],
        {
            "rows": int((~rows.is_test).sum()),
            "validation_mae_hpa": best["validation_mae_hpa"],
            "simulated": rows.notes["simulated"],
        },
        chart or pressure_histogram(tables[0]["pressure_hpa"].to_numpy(), "retrieved"),
    )


def _calibrate(
    rows: Rows, family: str, raw: np.ndarray, files: list[Path], chart: dict[str, Any] | None = None
) -> Result:
    """`raw` holds each training row's held-out quantiles and each test row's."""
    intervals, table, entry = calibrated(rows, family, raw[~rows.is_test], ~rows.is_test, raw[rows.is_test])
    files += intervals.save(rows.pipeline.models_folder / family / "intervals")
    return finish(rows, family, [table], {"models": [entry]}, files, chart)


def _fit(
    rows: Rows, name: str, training: np.ndarray, fit: Callable[[np.ndarray], Learner]
) -> tuple[Learner, np.ndarray, list[Path]]:
    """The fitted learner, its outputs for the test rows, and its files."""
    folder, scaler = rows.pipeline.models_folder / name, Scaler().fit(rows.inputs[training])
    learner = fit(scaler.transform(rows.inputs[training]))
    files = scaler.save(folder / "scaler") + learner.save(folder / "learner")
    return learner, learner.predict(scaler.transform(rows.inputs[rows.is_test])), files


def _train(rows: Rows, family: str, fit: Callable[[np.ndarray, np.ndarray, Folds], Learner]) -> Result:
    training_hpa = rows.observed_hpa[~rows.is_test]
    learner, on_test, files = _fit(rows, family, ~rows.is_test, lambda X: fit(X, training_hpa, rows.folds))
    raw = np.empty((len(rows.table), 3), np.float32)
    raw[~rows.is_test], raw[rows.is_test] = as_quantiles(learner.validation_), as_quantiles(on_test)
    files.append(
        write_table(rows.pipeline.models_folder / family / "raw.parquet", pd.DataFrame(raw, columns=PRESSURES))
    )
    return _calibrate(rows, family, raw, files, learner.learning_chart() if isinstance(learner, MLP) else None)


def network_for(rows: int, seed: int, **settings: Any) -> MLP:
    return MLP(
        learning_rate=0.003,
        weight_decay=0.03 * min(1, 10_000 / rows),  # a prior should count for less as the rows grow
        batch_size=int(np.clip(rows // 300, 64, 1024)),
        patience=8,
        seed=seed,
        **settings,
    )


def mlp(pipeline: CloudPipeline) -> Result:
    rows = Rows(pipeline)
    epochs = int(np.clip(MOST_ROWS_SHOWN // len(rows.table), 8, 40))
    settings = {"structures": ((64, 64), (96, 96, 48)), "quantiles": QUANTILES, "epochs": epochs}
    network, groups = network_for(len(rows.table), pipeline.settings.seed, **settings), rows.groups[~rows.is_test]
    return _train(rows, "mlp", lambda X, hpa, folds: fit_with_best_jitter(network, X, as_quantiles(hpa), folds, groups))


def forest(pipeline: CloudPipeline) -> Result:
    rows = Rows(pipeline)
    row_share = min(1, FOREST_ROWS_PER_TREE / len(rows.table))
    features = max(1 / 3, min(1.0, 3 / len(rows.predictors)))  # a random threshold needs rivals
    return _train(rows, "forest", Forest(40, row_share=row_share, features=features, seed=pipeline.settings.seed).fit)


def boosting(pipeline: CloudPipeline) -> Result:
    return _train(Rows(pipeline), "boosting", Boosting(seed=pipeline.settings.seed).fit)


def blend(pipeline: CloudPipeline) -> Result:
    raw = combine([read_table(pipeline.models_folder / name / "raw.parquet").to_numpy() for name in BLENDED])
    return _calibrate(Rows(pipeline), "blend", raw, [])


def cloud_mask(pipeline: CloudPipeline) -> Result:
    rows, summary = Rows(pipeline, clear_too=True), pipeline.models_folder / "cloud_mask" / "summary.json"
    cloudy, sample = rows.table["cloudy"].to_numpy(), rows.training_sample(MASK_ROWS)
    if (~cloudy[sample]).sum() < FEWEST_CLEAR_ROWS:
        return Result("not trained: too few clear rows", [write_json(summary, None)], {"rows": 0})
    network = network_for(len(sample), pipeline.settings.seed, structures=((48, 24),), epochs=25)
    folds = Folds.by_group(rows.groups[sample], 3)
    _, probability, files = _fit(rows, "cloud_mask", sample, lambda X: network.fit(X, cloudy[sample], folds))
    says_cloudy, truth = probability >= 0.5, cloudy[rows.is_test]
    scores = {
        "accuracy": float((says_cloudy == truth).mean()),
        "clouds_found": float(says_cloudy[truth].mean()),
        "clear_called_cloudy": None if truth.all() else float(says_cloudy[~truth].mean()),
    }
    metadata = {"rows": len(sample), "accuracy": scores["accuracy"], "simulated": rows.notes["simulated"]}
    return Result(
        f"right on {scores['accuracy']:.1%} of the test rows",
        [write_json(summary, scores), *files],
        metadata,
        network.learning_chart(),
    )
