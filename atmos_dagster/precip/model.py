"""Trained models as they are stored, and their use on new fields."""

import pkgutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from atmos_dagster.config import load_project
from atmos_dagster.errors import InputError
from atmos_dagster.files import joint_hash, read_json, write_json
from atmos_dagster.learn.base import Learner
from atmos_dagster.precip.amounts import Calibration, Distribution
from atmos_dagster.precip.encoder import Encoder
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.precip.timing import HOUR
from atmos_dagster.sources.fields import Fields

LEARNERS = {
    "mlp": "mlp:MLP",
    "regional": "mlp:MLP",
    "rbf": "rbf:RBF",
    "forest": "forest:Forest",
    "knn": "neighbours:Neighbours",
    "logistic": "linear:Logistic",
    "climatology": "groups:GroupMeans",
}
CHAMPIONS_FILE = "champions.json"


def learner_class(family: str) -> type[Learner]:
    """Imported on demand, so that only the networks pay for JAX."""
    return pkgutil.resolve_name(f"atmos_dagster.learn.{LEARNERS[family]}")


def months(issued: pd.DatetimeIndex) -> np.ndarray:
    return issued.month.to_numpy()[:, None]


def by_lead(outputs: Sequence[np.ndarray], leads: int) -> np.ndarray:
    """Learners' outputs side by side, less any side tasks, as (row, lead, 1 model, occurrence or log amount)."""
    return np.column_stack(outputs)[:, : 2 * leads].reshape(-1, leads, 1, 2)


@dataclass(frozen=True)
class Outlook:
    """One model's forecasts for one lead."""

    family: str
    lead_hours: int
    issued: pd.DatetimeIndex
    distribution: Distribution
    cutoff: float

    def table(self, heavy_mm: Sequence[float]) -> pd.DataFrame:
        probability = self.distribution.probability
        columns = {"issued": self.issued, "lead_hours": self.lead_hours, "model": self.family}
        columns |= {"probability": probability, "says_wet": probability >= self.cutoff}
        return pd.DataFrame(columns | self.distribution.amount_columns(heavy_mm))


@dataclass(frozen=True)
class Model:
    """One family's learners, or a blend's members, with a calibration for each lead that it was trained for."""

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

    def scores(self, inputs: pd.DataFrame) -> np.ndarray:
        own = inputs.columns.str.startswith("r" if self.family == "regional" else "x")
        given = months(inputs.index) if self.family == "climatology" else inputs.to_numpy()[:, own]
        return by_lead([learner.predict(given) for learner in self.learners], len(self.lead_hours))

    def outlook(self, scores: np.ndarray, issued: pd.DatetimeIndex, lead: int, trained_lead: int) -> Outlook:
        """A guided model sees the fields around the window, so it serves a longer lead from an earlier issue time."""
        at = self.lead_hours.index(trained_lead)
        calibration, earlier = self.calibrations[at], issued - (lead - trained_lead) * HOUR
        return Outlook(self.family, lead, earlier, calibration.predict(scores[:, at]), calibration.notes_["cutoff"])


def fitted(models: Path, families: Iterable[str]) -> list[str]:
    """Those that the data allowed."""
    return [name for name in families if (models / name / "model.json").exists()]


def model_files(models: Path, champions: Collection[str]) -> list[Path]:
    """The files of the encoder, the champions and climatology, which are of use only together."""
    members = [member for family in champions for member in read_json(models / family / "model.json")["members"]]
    families = {*champions, *members, "climatology"}
    files = [*models.glob("encoder.*"), *(file for name in families for file in (models / name).glob("[!.]*"))]
    return sorted(file for file in files if file.suffix != ".parquet")


class Champions:
    """The champion of each lead, and climatology, as stored in a folder."""

    def __init__(self, models: Path) -> None:
        self.chosen, self.encoder = read_json(models / CHAMPIONS_FILE), Encoder.load(models / "encoder")
        self.families = {int(lead): family for lead, family in self.chosen["champions"].items()}
        self._models = {name: Model.load(models, name) for name in {*self.families.values(), "climatology"}}
        members = {member for model in self._models.values() for member in model.members}
        self._models |= {name: Model.load(models, name) for name in members - set(self._models)}

    def outlooks(self, inputs: pd.DataFrame, families: Iterable[tuple[int, str]] | None = None) -> list[Outlook]:
        """For the encoder's `inputs`: by each lead's champion, or by the given (lead, family)."""
        scores: dict[str, np.ndarray] = {}
        found = []
        for lead, family in families or self.families.items():
            names = self._models[family].members or [family]
            for name in set(names) - set(scores):
                scores[name] = self._models[name].scores(inputs)
            trained_lead = self.chosen["trained_leads"][str(lead)]
            joined = np.concatenate([scores[name] for name in names], axis=2)
            found.append(self._models[family].outlook(joined, inputs.index, lead, trained_lead))
        return found

    def table(self, fields: Fields) -> pd.DataFrame:
        """The forecasts for each time in `fields` at an hour that the models were trained for."""
        tables = [
            each.table(self.chosen["heavy_mm"])[each.issued.hour.isin(self.chosen["issue_hours"][str(each.lead_hours)])]
            for each in self.outlooks(self.encoder.transform(fields))
        ]
        return pd.concat(tables).sort_values(["issued", "lead_hours"], ignore_index=True)


def predict(project: Path | str, site: str, fields: Fields) -> pd.DataFrame:
    """The forecasts of a site's evaluated champions, which never saw the test period."""
    loaded = load_project(project)
    pipeline = SitePipeline(loaded, loaded.select([site])[0])
    folder = pipeline.models_folder
    with pipeline.lock("evaluation", shared=True):
        chosen = read_json(folder / CHAMPIONS_FILE) if (folder / CHAMPIONS_FILE).exists() else None
        if not chosen or chosen["version"] != joint_hash(model_files(folder, chosen["champions"].values())):
            raise InputError(f"{pipeline.where}: its models are missing or half retrained. Run {pipeline.run_command}.")
        return Champions(folder).table(fields)
