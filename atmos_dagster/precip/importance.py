"""Which fields and places a model relies on: how far its probability moves when they come from another time."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from atmos_dagster.precip.cases import Cases
from atmos_dagster.precip.encoder import Encoder
from atmos_dagster.precip.features import read_fields
from atmos_dagster.precip.model import Model
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.precip.timing import HOUR
from atmos_dagster.sources.fields import east_of

SAMPLED_CASES = 200
MOST_PLACES, PATCHES_EACH_WAY = 150, 9


@dataclass(frozen=True)
class Importance:
    """Mean absolute shifts in probability, with a column for each lead."""

    family: str
    by_field: pd.DataFrame
    by_place: pd.DataFrame  # indexed by latitude and longitude


def _with_merged_places(catalogue: pd.DataFrame, longitude: float) -> pd.DataFrame:
    """Each place costs a prediction from the whole grid, so a large grid is taken in patches."""
    if catalogue["place"].nunique() <= MOST_PLACES:
        return catalogue
    places = catalogue.assign(longitude=longitude + east_of(catalogue["longitude"], longitude))[
        ["latitude", "longitude"]
    ]
    patches = places.groupby([pd.cut(places[axis], PATCHES_EACH_WAY) for axis in places]).transform("mean")
    return catalogue.assign(**patches)


def measure(pipeline: SitePipeline) -> Importance:
    """Ask the network if there is one: it is quick, and usually the blend's largest part. No truth is used."""
    family = next(name for name in ("mlp", "logistic", "rbf", "forest", "knn") if name in pipeline.site.models)
    model, encoder = (Model.load(pipeline.models_folder, family), Encoder.load(pipeline.models_folder / "encoder"))
    cases, fields = Cases(pipeline), read_fields(pipeline)
    tested = cases.issued[cases.is_test]
    offsets = encoder.needed_hours
    apart = (offsets[-1] - offsets[0]) // pipeline.survey.step_hours + 1  # so that no two cases share an analysis
    issued = tested[:: max(apart, len(tested) // SAMPLED_CASES) | 1]  # an odd stride visits every hour of the day
    sample = fields.values.reindex(np.concatenate([issued + hours * HOUR for hours in offsets]))
    values = sample.to_numpy()
    # Each case swaps with another, all its analyses together, so that the changes stay real ones.
    order = np.random.default_rng(0).permutation(len(issued))
    donors = values[np.concatenate([order + at * len(issued) for at in range(len(offsets))])]

    def probabilities(swapped: np.ndarray) -> np.ndarray:
        mixed = pd.DataFrame(
            np.where(swapped & ~np.isnan(values + donors), donors, values), sample.index, sample.columns
        )
        scores = model.scores(encoder.transform(replace(fields, values=mixed)).loc[issued])
        return np.array([each.predict(scores[:, at]).probability for at, each in enumerate(model.calibrations)])

    usual = probabilities(np.zeros(values.shape[1], bool))
    catalogue = _with_merged_places(fields.catalogue, pipeline.site.longitude)

    def shifts(keys: list[str]) -> pd.DataFrame:
        groups = catalogue.groupby(keys, sort=False)
        numbers = groups.ngroup().to_numpy()
        moved = [np.abs(probabilities(numbers == at) - usual).mean(axis=1) for at in range(len(groups))]
        return pd.DataFrame(moved, groups.size().index, model.lead_hours)

    return Importance(family, shifts(["field"]), shifts(["latitude", "longitude"]))
