"""The paper's searches over the network's structure. They use the training years alone."""

import logging
from typing import Any

import numpy as np

from atmos_dagster.files import write_json
from atmos_dagster.learn.folds import Folds
from atmos_dagster.learn.mlp import MLP
from atmos_dagster.pipeline import Result
from atmos_dagster.precip.cases import Cases
from atmos_dagster.precip.scores import errors_at_best_cutoff
from atmos_dagster.precip.site import SitePipeline

log = logging.getLogger(__name__)

SWEEP = [[nodes] for nodes in range(1, 11)]
TARGETS = ("occurrence", "amount")


def _search(cases: Cases, at: int, target: str, folds: Folds, **changes: Any) -> list[dict[str, Any]]:
    site, lead = cases.pipeline.site, cases.leads[at]
    network = MLP(**site.mlp.model_dump() | changes, seed=site.seed)
    log.info(
        "%s: %d structures x %d folds, %s at %d h",
        cases.pipeline.name,
        len(network.structures),
        len(folds),
        target,
        lead,
    )
    outcome = cases.targets[:, at, TARGETS.index(target)]
    network.fit(cases.inputs[: len(outcome)], outcome, folds)
    wet = cases.wet[cases.is_training, at]
    return [
        {"lead_hours": lead, "target": target, "folds": len(folds)}
        | described
        | errors_at_best_cutoff(held_out, wet, held_out, wet)
        for described, held_out in zip(network.notes_["search"], network.candidates_[:, :, 0], strict=True)
    ]


def run(pipeline: SitePipeline) -> Result:
    """Cross-validate at the first lead; at later leads train each structure once, as the paper does."""
    cases = Cases(pipeline)
    searches = [
        _search(cases, at, target, cases.folds.last() if at else cases.folds)
        for at in range(len(cases.leads))
        for target in TARGETS
    ]
    sweep = _search(cases, 0, "occurrence", cases.folds, structures=SWEEP)
    winners = [rows[int(np.argmin([row["validation_loss"] for row in rows]))]["structure"] for rows in searches]
    found = {"structures": [row for rows in searches for row in rows], "sweep": sweep, "winners": winners}
    lines = {name: [row[name] for row in sweep] for name in ("training_loss", "validation_loss")}
    return Result(
        f"best structure at {cases.leads[0]} h: {winners[0]}",
        [write_json(pipeline.folder / "experiments.json", found)],
        {
            "rows": int(cases.is_training.sum()),
            "structures": len(searches[0]),
            "folds": len(cases.folds),
            "winner": str(winners[0]),
            "simulated": cases.notes["simulated"],
        },
        {"x_label": "Hidden nodes", "y_label": "Loss", "x": [nodes for (nodes,) in SWEEP], "lines": lines},
    )
