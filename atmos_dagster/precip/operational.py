"""The operational model: the evaluated champions, with the choices that validation made, refitted on later data.

Only the newest cases are held out, so that the model that passes the registry's test is the very one that forecasts.
"""

import copy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.files import read_json, write_json
from atmos_dagster.pipeline import Result
from atmos_dagster.precip import cases, training
from atmos_dagster.precip.model import CHAMPIONS_FILE, Model, model_files
from atmos_dagster.precip.site import SitePipeline

LARGEST_HOLDOUT_SHARE = 0.1
SMALLEST_SHARE_OF_BLEND = 0.1


def _holdout_from(evaluated: cases.Cases) -> pd.Timestamp:
    """Counted in days that have cases, as the record may have a gap where the reanalysis ends."""
    days = evaluated.issued.normalize().unique()
    count = min(evaluated.pipeline.project.operations.holdout_days, int(LARGEST_HOLDOUT_SHARE * len(days)))
    return max(days[-count], evaluated.test_from)


def _weighted_members(models: Path) -> list[str]:
    """A member with next to no say is not worth the time to refit, nor the space to keep."""
    blend = Model.load(models, "blend")
    weights = np.sum([each.member_weights() for each in blend.calibrations], axis=0)
    return [
        name
        for name, weight in zip(blend.members, weights, strict=True)
        if weight >= SMALLEST_SHARE_OF_BLEND * weights.sum()
    ]


def _with_choices_made(pipeline: SitePipeline, families: list[str], holdout_from: pd.Timestamp) -> SitePipeline:
    """The site with a later test period, no searches left to do, and another folder for its models."""
    site, changes = pipeline.site, {"test_from": holdout_from.date(), "models": tuple(families)}
    notes = {name: read_json(pipeline.models_folder / name / "learner_0.json")["notes"] for name in families}
    if "mlp" in families:
        changes["mlp"] = site.mlp.model_copy(update={"structures": (tuple(notes["mlp"]["structure"]),)})
    if "rbf" in families:
        chosen = pd.DataFrame(notes["rbf"]["search"]).iloc[notes["rbf"]["chosen"]]
        keys = {"bases": "basis", "widths": "width", "centres": "centres", "sizes": "size"}
        changes["rbf"] = site.rbf.model_copy(
            update={key: tuple(chosen[of].unique().tolist()) for key, of in keys.items()}
        )
    refitted = copy.copy(pipeline)
    refitted.site, refitted.models_folder = site.model_copy(update=changes), pipeline.operational_folder
    refitted.inputs_path = pipeline.operational_folder / "inputs.parquet"
    return refitted


def stored_files(models: Path) -> list[Path]:
    """What `Champions` reads."""
    return [models / CHAMPIONS_FILE, *model_files(models, read_json(models / CHAMPIONS_FILE)["champions"].values())]


def refit(pipeline: SitePipeline) -> Result:
    evaluated, folder = cases.Cases(pipeline), pipeline.operational_folder
    chosen, holdout_from = read_json(pipeline.models_folder / CHAMPIONS_FILE), _holdout_from(evaluated)
    shutil.rmtree(folder, ignore_errors=True)
    blend = ["blend"] if "blend" in chosen["champions"].values() else []
    members = _weighted_members(pipeline.models_folder) if blend else []
    families = sorted({*chosen["champions"].values(), *members} - {"blend", "climatology"})
    refitted = _with_choices_made(pipeline, families, holdout_from)
    cases.encode(refitted)
    results = [getattr(training, name)(refitted) for name in ("climatology", *families, *blend)]
    refitted.inputs_path.unlink()
    del chosen["version"]
    write_json(folder / CHAMPIONS_FILE, chosen | {"holdout_from": holdout_from})
    summary = f"{', '.join(families) or 'climatology'} refitted on the cases before {holdout_from:%Y-%m-%d}"
    return Result(summary, stored_files(folder), results[-1].metadata, results[-1].chart)
