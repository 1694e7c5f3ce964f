"""Which predictors matter: the paper's recursive feature elimination."""

import numpy as np

from atmos_dagster.cloud.features import PREFIX
from atmos_dagster.cloud.paper import tuning_rows
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.rows import Rows
from atmos_dagster.files import write_json
from atmos_dagster.learn.elimination import eliminate
from atmos_dagster.learn.folds import Folds
from atmos_dagster.pipeline import Result

OUTER_FOLDS = 3
# The default recipe keeps every predictor, and eliminates on a small scale only to inform the report.
ROWS, TREES, SIZES = 8000, 30, (2, 4, 6, 9, 13, 20, 40, 80)


def run(pipeline: CloudPipeline) -> Result:
    rows, settings = Rows(pipeline), pipeline.settings
    if pipeline.is_paper:
        sample, sizes, trees = tuning_rows(rows)[0], settings.paper.subset_sizes, settings.paper.elimination_trees
        groups = np.arange(len(sample)) % OUTER_FOLDS
    else:
        sample, sizes, trees = rows.training_sample(ROWS), SIZES, TREES
        groups = rows.groups[sample]
    folds, splits = Folds.by_group(groups, OUTER_FOLDS), "best" if pipeline.is_paper else "random"
    found = eliminate(rows.inputs[sample], rows.observed_hpa[sample], folds, sizes, trees, settings.seed, splits)
    names = [name.removeprefix(PREFIX) for name in rows.predictors]
    saved = {
        "sizes": found.sizes,
        "rmse_hpa": found.rmse.tolist(),
        "importance": dict(zip(names, found.importance.tolist(), strict=True)),
        "kept": found.kept.tolist(),
    }
    return Result(
        f"{len(found.kept)} of {len(names)} predictors do best, {names[found.kept[0]]} first",
        [write_json(pipeline.folder / "elimination.json", saved)],
        {
            "rows": len(sample),
            "best_subset": ", ".join(names[at] for at in found.kept),
            "simulated": rows.notes["simulated"],
        },
        {
            "x_label": "Predictors",
            "y_label": "Validation RMSE, hPa",
            "x": found.sizes,
            "lines": {"rmse": saved["rmse_hpa"]},
        },
    )
