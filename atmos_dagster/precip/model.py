"""Trained models as they are stored, and their use on new fields."""

import pkgutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from atmos_dagster.config import load_project
from atmos_dagster.files import joint_hash, read_json, write_json
from atmos_dagster.learn.base import Learner
from atmos_dagster.precip.amounts import QUANTILES, Calibration
from atmos_dagster.precip.encoder import Encoder
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.sources.fields import Fields

LEARNERS = {
    "mlp": "mlp:MLP",
    "rbf": "rbf:RBF",
    "forest": "forest:Forest",
    "knn": "neighbours:Neighbours",
    "logistic": "linear:Logistic",
    "climatology": "groups:GroupMeans",
}


def learner_class(family: str) -> type[Learner]:
    """Imported on demand, so that only the networks pay for JAX."""
    return pkgutil.resolve_name(f"atmos_dagster.learn.{LEARNERS[family]}")


def months(issued: pd.DatetimeIndex) -> np.ndarray:
    return issued.month.to_numpy()[:, None]


def by_lead(outputs: Sequence[np.ndarray], leads: int) -> np.ndarray:
    """Learners' outputs side by side, less any side tasks, as (row, lead, 1 model, occurrence or log amount)."""
    return np.column_stack(outputs)[:, : 2 * leads].reshape(-1, leads, 1, 2)


def quantile_column(level: float) -> str:
    return f"p{round(100 * level):02}_mm"


@dataclass(frozen=True)
class Model:
    """One family's learners, or a blend's members, with a calibration for each lead."""

    family: str
    lead_hours: list[int]
    calibrations: list[Calibration]
    learners: Sequence[Learner] = ()
    members: Sequence[str] = ()

    def save(self, models: Path) -> list[Path]:
        folder = models / self.family
        description = {"lead_hours": self.lead_hours, "learners": len(self.learners), "members": list(self.members)}
        files = [write_json(folder / "model.json", description)]
        for lead, calibration in zip(self.lead_hours, self.calibrations, strict=True):
            files += calibration.save(folder / f"calibration_{lead}h")
        for at, learner in enumerate(self.learners):
            files += learner.save(folder / f"learner_{at}")
        return files

    @classmethod
    def load(cls, models: Path, family: str, with_learners: bool = True) -> Self:
        folder = models / family
        saved = read_json(folder / "model.json")
        calibrations = [Calibration.load(folder / f"calibration_{lead}h") for lead in saved["lead_hours"]]
        learners = [
            learner_class(family).load(folder / f"learner_{at}") for at in range(saved["learners"] * with_learners)
        ]
        return cls(family, saved["lead_hours"], calibrations, learners, saved["members"])

    def scores(self, inputs: np.ndarray, issued: pd.DatetimeIndex) -> np.ndarray:
        given = months(issued) if self.family == "climatology" else inputs
        return by_lead([learner.predict(given) for learner in self.learners], len(self.lead_hours))

    def forecasts(self, scores: np.ndarray, issued: pd.DatetimeIndex, heavy_mm: Sequence[float]) -> pd.DataFrame:
        """A row for each lead and issue time, lead by lead."""
        tables = []
        for at, (lead, calibration) in enumerate(zip(self.lead_hours, self.calibrations, strict=True)):
            forecast = calibration.predict(scores[:, at])
            columns = {"issued": issued, "lead_hours": lead, "model": self.family, "probability": forecast.probability}
            columns |= {"says_wet": forecast.probability >= calibration.notes_["cutoff"], "amount_mm": forecast.mean_mm}
            columns |= {quantile_column(level): forecast.quantile_mm(level) for level in QUANTILES}
            columns |= {f"probability_{mm:g}mm".replace(".", "p"): forecast.exceeds(mm) for mm in heavy_mm}
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)


def stored_version(models: Path, champions: Collection[str]) -> str:
    """A hash of the encoder and the champions' files, which are of use only together."""
    members = [member for family in champions for member in read_json(models / family / "model.json")["members"]]
    files = [
        *models.glob("encoder.*"),
        *(file for name in {*champions, *members} for file in (models / name).glob("[!.]*")),
    ]
    return joint_hash(files)


def predict(project: Path | str, site: str, fields: Fields) -> pd.DataFrame:
    """The forecasts of a site's champions for each time in `fields` at an hour that they were trained for."""
    loaded = load_project(project)
    pipeline = SitePipeline(loaded, loaded.select([site])[0])
    folder = pipeline.models_folder
    with pipeline.lock():
        chosen = pipeline.read_champions(
            "champions.json", lambda each: stored_version(folder, each["champions"].values())
        )
        inputs = Encoder.load(folder / "encoder").transform(fields)
        tables = []
        for family in sorted(set(chosen["champions"].values())):
            model = Model.load(folder, family)
            members = [Model.load(folder, member) for member in model.members] or [model]
            scores = np.concatenate([member.scores(inputs.to_numpy(), inputs.index) for member in members], axis=2)
            table = model.forecasts(scores, inputs.index, chosen["heavy_mm"])
            for lead, rows in table.groupby("lead_hours"):
                if chosen["champions"][str(lead)] == family:
                    tables.append(rows[rows["issued"].dt.hour.isin(chosen["issue_hours"][str(lead)])])
    return pd.concat(tables).sort_values(["issued", "lead_hours"], ignore_index=True)
