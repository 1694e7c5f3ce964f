"""The settings of a precipitation site."""

import re
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import available_timezones

from pydantic import Field, PositiveInt, field_validator, model_validator

from atmos_dagster.config.base import Ascending, NotEmpty, OneOrMore, Patterns, Seed, Settings, Structure, ascending

R1 = "ncep-r1"
GHCN_PREFIX = "ghcn:"
LONGEST_GUIDED_LEAD_HOURS = 72
MOST_LEADS = 24

Unit = Literal["mm", "cm", "m", "in", "0.1mm"]
Family = Literal["mlp", "rbf", "forest", "knn", "logistic", "regional"]
FallibleCheck = Literal["truth_steady", "truth_moving", "truth_dry_days", "in_step", "true_resolution"]
Basis = Literal["gaussian", "thin-plate"]
WidthRule = Literal["mean", "max"]
CentreRule = Literal["samples", "values", "k-means"]


def parse_day_ends(text: str) -> timedelta:
    """How long after the start of day D the value dated D ends."""
    match = re.fullmatch(r"(\d{1,2}):([0-5]\d)( next day)?", text.strip().lower())
    if not match or int(match[1]) * 60 + int(match[2]) > 24 * 60:
        raise ValueError('write it as "07:00", "24:00" or "09:00 next day"')
    return timedelta(days=bool(match[3]), hours=int(match[1]), minutes=int(match[2]))


class MlpSettings(Settings):
    structures: Annotated[tuple[Structure, ...], NotEmpty] = ((64,), (128, 64), (256, 128, 128))
    activation: Literal["gelu", "relu", "tanh", "sigmoid"] = "gelu"
    loss: Literal["cross-entropy", "squared"] = "cross-entropy"
    start: Literal["uniform", "gaussian"] = "uniform"
    optimiser: Literal["adam", "line-search"] = "adam"
    balanced: bool = False
    learning_rate: float = Field(0.002, gt=0)
    weight_decay: float = Field(1.0, ge=0)
    dropout: float = Field(0.2, ge=0, lt=1)
    batch_size: PositiveInt = 256
    epochs: PositiveInt = 60
    patience: PositiveInt = 6


class RbfSettings(Settings):
    bases: Annotated[tuple[Basis, ...], OneOrMore, NotEmpty] = get_args(Basis)
    widths: Annotated[tuple[WidthRule, ...], OneOrMore, NotEmpty] = ("mean",)
    centres: Annotated[tuple[CentreRule, ...], OneOrMore, NotEmpty] = ("k-means",)
    sizes: Annotated[tuple[Annotated[int, Field(ge=2, le=5000)], ...], OneOrMore, NotEmpty] = (100, 500, 1000)


class ForestSettings(Settings):
    trees: int = Field(60, ge=1, le=5000)
    min_leaf: PositiveInt = 10
    splits: Literal["best", "random"] = "random"


# The paper counts 21 structures but lists none: 5, 10 or 20 nodes a layer, and nine of the three-layer ones.
_NODES = (5, 10, 20)
PAPER_STRUCTURES = (
    *((first,) for first in _NODES),
    *((first, second) for first in _NODES for second in _NODES),
    *((first, rest, rest) for first in _NODES for rest in _NODES),
)
PAPER_RECIPE: dict[str, Any] = {
    "folds": 10,
    "models": ("mlp", "rbf", "forest", "knn", "logistic"),
    "mlp": {
        "structures": PAPER_STRUCTURES,
        "activation": "tanh",
        "loss": "squared",
        "start": "gaussian",
        "optimiser": "line-search",
        "balanced": True,
        "learning_rate": 0.1,
        "weight_decay": 0.0,
        "dropout": 0.0,
        "epochs": 30,
        "patience": 5,
    },
    "rbf": {"widths": get_args(WidthRule), "centres": get_args(CentreRule)},
    "forest": {"trees": 20, "min_leaf": 1, "splits": "best"},
}


class GaugeSettings(Settings):
    """What a gauge file leaves open."""

    day_ends: str | None = None
    timezone: str | None = None
    unit: Unit | None = None
    sheet: str | None = None
    time_column: str | None = None
    amount_column: str | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    missing_values: Annotated[tuple[float | str, ...], OneOrMore] = ()
    trace_values: Annotated[tuple[float | str, ...], OneOrMore] = ()
    where: Annotated[tuple[str, ...], OneOrMore] = ()
    tip_mm: float | None = Field(None, gt=0, le=25.4)
    amounts: Literal["per-period", "running"] | None = None
    period_hours: int | None = Field(None, ge=1, le=24)
    presumed_zero: Literal["dry", "unknown"] = "dry"

    @field_validator("day_ends")
    @classmethod
    def _is_a_time(cls, text: str | None) -> str | None:
        if text is not None:
            parse_day_ends(text)
        return text

    @field_validator("where")
    @classmethod
    def _name_a_column(cls, conditions: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.match(r"[^=]+=", each) for each in conditions):
            raise ValueError('write it as COLUMN=VALUE, such as "station=09901"')
        return conditions

    @field_validator("timezone", "local_timezone", check_fields=False)
    @classmethod
    def _is_a_zone(cls, name: str | None) -> str | None:
        if name is not None and name not in available_timezones():
            raise ValueError('use a name from the IANA list, such as "UTC" or "America/New_York"')
        return name


class Region(Settings):
    """Which part of the predictor files a site reads."""

    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(ge=-180, le=360)
    box: tuple[Annotated[int, Field(ge=1, le=40)], Annotated[int, Field(ge=1, le=40)]] = (13, 10)
    variables: Patterns | None = None
    levels_hpa: Annotated[tuple[PositiveInt, ...], OneOrMore, NotEmpty] | None = None
    daily_values: Literal["means", "instantaneous"] = "means"


class Site(Region, GaugeSettings):
    predictors: Patterns = (R1,)
    truth: Annotated[str, NotEmpty] | Annotated[tuple[Annotated[str, NotEmpty], ...], NotEmpty] = R1
    years: tuple[Annotated[int, Field(ge=1800)], Annotated[int, Field(le=2200)]] | None = None
    window_hours: int | None = Field(None, ge=1, le=240)
    lead_hours: (
        Annotated[
            tuple[Annotated[int, Field(ge=1, le=720)], ...],
            OneOrMore,
            Field(min_length=1, max_length=MOST_LEADS),
            Ascending,
        ]
        | None
    ) = None
    threshold_mm: float = Field(2.54, ge=0.05)
    heavy_mm: Annotated[tuple[float, ...], OneOrMore, Ascending] | None = None
    test_from: date | None = None
    method: Literal["extrapolated", "guided"] = "extrapolated"
    forecast_from: Literal["auto", "gfs", "files", "none"] = "auto"
    local_timezone: str | None = None
    warn_only: Annotated[tuple[FallibleCheck, ...], OneOrMore] = ()
    recipe: Literal["default", "paper"] = "default"
    models: Annotated[tuple[Family, ...], OneOrMore, NotEmpty, Ascending] = ascending(get_args(Family))
    folds: int = Field(5, ge=2, le=20)
    seed: Seed = 0
    mlp: MlpSettings = MlpSettings()
    rbf: RbfSettings = RbfSettings()
    forest: ForestSettings = ForestSettings()

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("recipe") != "paper":
            return given
        merged = PAPER_RECIPE | given
        for key, preset in PAPER_RECIPE.items():
            if isinstance(preset, dict) and isinstance(merged[key], dict):
                merged[key] = preset | merged[key]
        return merged

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.years and self.years[0] > self.years[1]:
            raise ValueError("years is [first, last], the earlier one first")
        if self.window_hours and 24 % self.window_hours and self.window_hours % 24:
            raise ValueError("window_hours must divide a day or be whole days, such as 6, 12, 24 or 48")
        if self.heavy_mm and self.heavy_mm[0] <= self.threshold_mm:
            raise ValueError("every heavy_mm must be above threshold_mm")
        if R1 in self.predictors and (len(self.predictors) > 1 or self.variables or self.levels_hpa):
            raise ValueError(f'"{R1}" gives the 19 fixed fields; other files, variables or levels_hpa need own files')
        if self.forecast_from == "files" and (self.downloads_fields or self.is_guided):
            raise ValueError(f'"{R1}" has ended and a guided forecast needs forecast fields, so neither can use files')
        if self.is_guided and max(*self.lead_hours or (), self.window_hours or 0, 0) > LONGEST_GUIDED_LEAD_HOURS:
            raise ValueError(f"guided forecasts reach {LONGEST_GUIDED_LEAD_HOURS} h; shorten lead_hours or the window")
        if self.models == ("regional",):
            raise ValueError('"regional" trains only on stations that report rain; list another of the models too')
        if len(self.truths) > 1 and any(each == R1 or each.lower().startswith(GHCN_PREFIX) for each in self.truths):
            raise ValueError(f'only files can be listed in truth; "{R1}" or a GHCN station stands alone')
        if self.station is not None and not re.fullmatch(r"[A-Z0-9_-]{11}", self.station):
            raise ValueError('a GHCN station id has 11 characters, as in truth = "ghcn:USC00273850"')
        return self

    @property
    def truths(self) -> tuple[str, ...]:
        return (self.truth,) if isinstance(self.truth, str) else self.truth

    @property
    def station(self) -> str | None:
        is_station = self.truths[0].lower().startswith(GHCN_PREFIX)
        return self.truths[0][len(GHCN_PREFIX) :].strip().upper() if is_station else None

    @property
    def has_gauge(self) -> bool:
        return self.truths != (R1,)

    @property
    def is_guided(self) -> bool:
        return self.method == "guided"

    @property
    def learns_gfs_fields_only(self) -> bool:
        return self.is_guided or self.forecast_from == "gfs"

    @property
    def downloads_fields(self) -> bool:
        return self.predictors == (R1,)
