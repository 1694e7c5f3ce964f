"""Turn fields into model inputs. Training and prediction share this one function."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from atmos_dagster.errors import InputError
from atmos_dagster.learn.base import Stored
from atmos_dagster.precip import surroundings
from atmos_dagster.precip.physics import Mesh, derive
from atmos_dagster.sources.fields import Fields, distance_km, unit_spelling
from atmos_dagster.sources.quantities import Quantity, recognise

VALUES_PER_CHUNK = 10_000_000
ROWS_FOR_COMPONENTS, VALUES_FOR_COMPONENTS = 8000, 80_000_000
MIN_SHARE_OF_TIMES = 0.2
MIN_SHARE_OF_COLUMNS = 0.5
LARGEST_DEVIATION = 6
LEADING_COMPONENTS = 8
MOST_GUIDING_STATES = 4
FEWEST_STATIONS = 8


@dataclass(frozen=True)
class _Field:
    columns: np.ndarray
    mesh: Mesh
    quantity: Quantity | None


def _clock(times: pd.DatetimeIndex) -> np.ndarray:
    year, day = 2 * np.pi * times.day_of_year / 365.25, 2 * np.pi * times.hour / 24
    return np.column_stack([2 * wave(angle) for angle in (year, day) for wave in (np.sin, np.cos)])


@dataclass(eq=False, repr=False)
class Encoder(Stored):
    """With `plain`, the standardised fields, as in the paper.

    Otherwise the fields are joined by those derived from them, and reduced to their values at the `near` points
    closest to the site and to `components` principal components of the whole box. The change in these since the
    analysis `previous_hours` earlier, the season and the hour complete the inputs.

    With `guide_hours`, the inputs for a time describe the fields at those offsets from it instead.
    With `on_stations`, and rain at enough of them, the site's view of the network follows as further columns.
    """

    latitude: float
    longitude: float
    previous_hours: int
    plain: bool = False
    near: int = 6
    components: int = 64
    guide_hours: Sequence[int] = ()
    on_stations: bool = False

    @property
    def needed_hours(self) -> list[int]:
        return list(self.guide_hours) or [-self.previous_hours, 0]

    @cached_property
    def catalogue(self) -> pd.DataFrame:
        return pd.DataFrame(self.notes_["catalogue"])

    @cached_property
    def _fields(self) -> list[_Field]:
        meshes: dict[tuple[str, ...], Mesh] = {}
        fields = []
        for name, rows in self.catalogue.groupby("field", sort=False):
            mesh = meshes.setdefault(
                tuple(rows["place"]), Mesh(rows["latitude"].to_numpy(), rows["longitude"].to_numpy())
            )
            fields.append(_Field(rows.index.to_numpy(), mesh, recognise(str(name), rows["units"].iloc[0])))
        return fields

    @cached_property
    def rain_fields(self) -> list[str]:
        """Those that the regional model can learn from."""
        rain = [each.columns for each in self._fields if each.quantity and each.quantity.name == "rain"]
        usable = [each for each in rain if np.array(self.notes_["used"])[each].sum() >= FEWEST_STATIONS]
        return [self.catalogue["field"][each[0]] for each in usable if self.on_stations and not self.plain]

    @property
    def stations(self) -> pd.DataFrame:
        return self.catalogue[self.catalogue["field"].isin(self.rain_fields)].drop_duplicates("place")

    def fit(self, fields: Fields) -> Self:
        """Learn scales and components from `fields`, which must hold training times only."""
        self.notes_ = {"catalogue": fields.catalogue_lists}
        for cached in ("catalogue", "_fields", "rain_fields"):
            self.__dict__.pop(cached, None)
        present = np.flatnonzero(~np.isnan(np.fmin.reduce(fields.values.to_numpy(), axis=1)))
        count = min(ROWS_FOR_COMPONENTS, VALUES_FOR_COMPONENTS // len(fields.catalogue))
        sample = fields.values.iloc[np.sort(present[np.random.default_rng(0).permutation(len(present))[:count]])]
        used = (sample.notna().mean() >= MIN_SHARE_OF_TIMES) & (sample.max() > sample.min())
        if not used.any():
            raise InputError("No predictor varies during the training period. Check `predictors` and `test_from`.")
        self.notes_["used"] = used.tolist()
        self.arrays_ = {
            "mean": sample.mean().fillna(0).to_numpy(np.float32),
            "scale": sample.std().where(used, 1).to_numpy(np.float32),
        }
        if not self.plain:
            self._fit_reduction(sample.to_numpy()[self._is_complete(sample.to_numpy())])
        return self

    def _fit_reduction(self, sample: np.ndarray) -> None:
        layers = self._layers(sample)
        wide = np.concatenate([values for values, _ in layers], axis=1)
        self.arrays_ |= {
            "wide_mean": wide.mean(axis=0, dtype=float).astype(np.float32),
            "wide_scale": wide.std(axis=0, dtype=float).astype(np.float32),
        }
        self.arrays_["wide_scale"][self.arrays_["wide_scale"] <= 1e-5 * np.abs(self.arrays_["wide_mean"])] = np.inf
        away_km = [distance_km(mesh.latitude, mesh.longitude, self.latitude, self.longitude) for _, mesh in layers]
        rank = np.concatenate([each.argsort(kind="stable").argsort() for each in away_km])
        standard = self._standardise(wide)
        count = min(self.components, *standard.shape)
        axes = randomized_svd(standard, count, n_iter=3, random_state=0)[2].T
        spread = np.maximum((standard @ axes).std(axis=0), 1e-3)
        # Halfway to whitening: minor components are heard, but not as loudly as the leading ones.
        self.arrays_ |= {
            "near": np.flatnonzero(rank < self.near),
            "axes": axes / np.sqrt(spread * spread[min(9, count - 1)]),
        }

    def leading_columns(self) -> list[str]:
        """The inputs that are the leading principal components."""
        if self.plain or self.guide_hours:
            return []
        return [
            f"x{len(self.arrays_['near']) + at}" for at in range(min(LEADING_COMPONENTS, self.arrays_["axes"].shape[1]))
        ]

    def _is_complete(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values).sum(axis=1, where=self.notes_["used"]) >= MIN_SHARE_OF_COLUMNS * sum(
            self.notes_["used"]
        )

    def _anomalies(self, values: np.ndarray) -> np.ndarray:
        """Standardised values. A gap takes its neighbours' anomaly, or none if the whole field is missing."""
        anomalies = np.where(
            self.notes_["used"], (values - self.arrays_["mean"]) / self.arrays_["scale"], np.float32("nan")
        )
        for field in self._fields if np.isnan(anomalies).any() else ():
            part = anomalies[:, field.columns]
            known, nearness = ~np.isnan(part), field.mesh.nearness.T
            anomalies[:, field.columns] = np.where(
                known, part, np.nan_to_num(part) @ nearness / np.maximum(known @ nearness, 1e-12)
            )
        return anomalies

    def _layers(self, values: np.ndarray) -> list[tuple[np.ndarray, Mesh]]:
        filled = self._anomalies(values) * self.arrays_["scale"] + self.arrays_["mean"]
        layers = []
        recognised: dict[Mesh, list[tuple[Quantity, np.ndarray]]] = {}
        for field in self._fields:
            part = filled[:, field.columns]
            if field.quantity and field.quantity.name == "rain":
                part = np.log1p(np.maximum(field.quantity.standard(part), 0) / 0.3)
            elif field.quantity:
                recognised.setdefault(field.mesh, []).append((field.quantity, part))
            layers.append((part, field.mesh))
        return layers + [(each, mesh) for mesh, known in recognised.items() for each in derive(known, mesh)]

    def _standardise(self, wide: np.ndarray) -> np.ndarray:
        wide -= self.arrays_["wide_mean"]
        wide /= self.arrays_["wide_scale"]
        return wide.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION, out=wide)

    def _state(self, values: np.ndarray) -> np.ndarray:
        if self.plain:
            return self._anomalies(values)[:, self.notes_["used"]]
        standard = self._standardise(np.concatenate([layer for layer, _ in self._layers(values)], axis=1))
        return np.concatenate([standard[:, self.arrays_["near"]], standard @ self.arrays_["axes"]], axis=1)

    def _fitting_values(self, fields: Fields) -> np.ndarray:
        given = self.catalogue.merge(fields.catalogue, "left", "column", suffixes=("", "_given"))
        absent = given.groupby("field", sort=False)["units_given"].count().loc[lambda count: count == 0]
        for name in absent.index[:1]:
            raise InputError(
                f"The model needs {name}, at places such as {given['place'].iloc[0]}, which the input lacks. "
                "Give it the fields and grid that it was trained on."
            )
        for row in given.dropna(subset="units_given").drop_duplicates("field").itertuples():
            if unit_spelling(row.units) != unit_spelling(row.units_given):
                raise InputError(
                    f"The model needs {row.field} in {row.units!r}, but the input has {row.units_given!r}. Convert it."
                )
        return fields.values.reindex(columns=self.catalogue["column"]).to_numpy(np.float32)

    def _around(self, times: pd.DatetimeIndex, states: np.ndarray) -> tuple[pd.DatetimeIndex, np.ndarray]:
        """The times that have a state at every offset, and those states side by side; many are averaged in runs."""
        origins = times - pd.Timedelta(hours=self.guide_hours[0])
        rows = np.array([times.get_indexer(origins + pd.Timedelta(hours=hours)) for hours in self.guide_hours])
        whole = (rows >= 0).all(axis=0)
        runs = np.array_split(rows[:, whole], min(len(rows), MOST_GUIDING_STATES))
        return origins[whole], np.column_stack([states[run].mean(axis=0) for run in runs])

    def _complete_chunks(self, fields: Fields) -> tuple[pd.DatetimeIndex, Iterator[np.ndarray]]:
        values = self._fitting_values(fields)
        rows = np.flatnonzero(self._is_complete(values))
        if not len(rows):
            raise InputError(
                "At no time does the input hold half of the model's columns. Give it the grid that it was trained on."
            )
        chunks = np.array_split(rows, -(-len(rows) * values.shape[1] // VALUES_PER_CHUNK))
        return fields.values.index[rows], (values[each] for each in chunks)

    def _with_change(self, times: pd.DatetimeIndex, states: np.ndarray) -> np.ndarray:
        previous = times.get_indexer(times - pd.Timedelta(hours=self.previous_hours))
        return np.column_stack([states, np.where(previous[:, None] < 0, 0, states - states[previous])])

    def views(self, fields: Fields, places: Iterable[int]) -> Iterator[pd.DataFrame]:
        """The regional model's inputs for each place: 0 is the site, and the `stations` follow."""
        times, chunks = self._complete_chunks(fields)
        layers = self._layers(np.concatenate(list(chunks)))
        standard = self._standardise(np.concatenate([values for values, _ in layers], axis=1))
        parts = np.split(standard, np.cumsum([values.shape[1] for values, _ in layers])[:-1], axis=1)
        layers = [(part, mesh) for part, (_, mesh) in zip(parts, layers, strict=True)]
        points = [(self.latitude, self.longitude), *self.stations[["latitude", "longitude"]].to_numpy()]
        for place in places:
            seen = self._with_change(times, surroundings.seen_from(layers, *points[place]))
            which = np.broadcast_to(2 * (np.arange(len(points)) == place), (len(times), len(points)))
            view = np.concatenate([seen, _clock(times), which], axis=1, dtype=np.float32)
            yield pd.DataFrame(view, times, copy=False).add_prefix("r")

    def transform(self, fields: Fields) -> pd.DataFrame:
        """Inputs for each time at which at least half of the fields are present."""
        times, chunks = self._complete_chunks(fields)
        inputs = np.concatenate([self._state(chunk) for chunk in chunks])
        if self.guide_hours:
            times, inputs = self._around(times, inputs)
        elif not self.plain:
            inputs = self._with_change(times, inputs)
        if not self.plain:
            inputs = np.concatenate([inputs, _clock(times)], axis=1, dtype=np.float32)
        table = pd.DataFrame(inputs, times, copy=False).add_prefix("x")
        return pd.concat([table, *self.views(fields, [0])], axis=1) if self.rain_fields else table
