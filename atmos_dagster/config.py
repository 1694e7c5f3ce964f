"""A project's `atmos.toml`, checked and frozen."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import available_timezones

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, field_validator, model_validator

from atmos_dagster.errors import InputError
from atmos_dagster.files import read_text

FILE_NAME = "atmos.toml"
R1 = "ncep-r1"
GHCN_PREFIX = "ghcn:"

Unit = Literal["mm", "cm", "m", "in", "0.1mm"]
Family = Literal["mlp", "rbf", "forest", "knn", "logistic"]
Basis = Literal["gaussian", "thin-plate"]
WidthRule = Literal["mean", "max"]
CentreRule = Literal["samples", "values", "k-means"]


def parse_day_ends(text: str) -> timedelta:
    """How long after the start of day D the value dated D ends."""
    match = re.fullmatch(r"(\d{1,2}):([0-5]\d)( next day)?", text.strip().lower())
    if not match or int(match[1]) * 60 + int(match[2]) > 24 * 60:
        raise ValueError('write it as "07:00", "24:00" or "09:00 next day"')
    offset = timedelta(days=bool(match[3]), hours=int(match[1]), minutes=int(match[2]))
    if not offset:
        raise ValueError('"00:00" would end a day before it begins; write "24:00" for the calendar day')
    return offset


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _ascending(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


OneOrMore = BeforeValidator(_as_list)
NotEmpty = Field(min_length=1)
Ascending = AfterValidator(_ascending)
Structure = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], NotEmpty]


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Services(Settings):
    psl_url: str = Field("https://psl.noaa.gov/thredds/ncss/grid/Datasets/ncep.reanalysis", pattern="^https?://")
    ghcn_url: str = Field("https://noaa-ghcn-pds.s3.amazonaws.com/csv/by_station", pattern="^https?://")
    pause_seconds: float = Field(5.0, ge=0)
    attempts: PositiveInt = 7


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


# The paper counts 21 structures but lists none: 5, 10 or 20 nodes a layer, and nine of the three-layer ones.
_NODES = (5, 10, 20)
PAPER_STRUCTURES = (
    *((first,) for first in _NODES),
    *((first, second) for first in _NODES for second in _NODES),
    *((first, rest, rest) for first in _NODES for rest in _NODES),
)
PAPER_RECIPE: dict[str, Any] = {
    "folds": 10,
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
    "forest": {"trees": 20, "min_leaf": 1},
}


class GaugeSettings(Settings):
    """What a gauge file leaves open."""

    day_ends: str | None = None
    timezone: str | None = None
    unit: Unit | None = None
    time_column: str | None = None
    amount_column: str | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    missing_values: Annotated[tuple[float | str, ...], OneOrMore] = ()
    presumed_zero: Literal["dry", "unknown"] = "dry"

    @field_validator("day_ends")
    @classmethod
    def _is_a_time(cls, text: str | None) -> str | None:
        if text is not None:
            parse_day_ends(text)
        return text

    @field_validator("timezone")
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
    variables: Annotated[tuple[str, ...], OneOrMore, NotEmpty] | None = None
    levels_hpa: Annotated[tuple[PositiveInt, ...], OneOrMore, NotEmpty] | None = None


class Site(Region, GaugeSettings):
    predictors: Annotated[tuple[str, ...], OneOrMore, NotEmpty] = (R1,)
    truth: str = Field(R1, min_length=1)
    years: tuple[Annotated[int, Field(ge=1800)], Annotated[int, Field(le=2200)]] | None = None
    window_hours: int | None = Field(None, ge=1, le=240)
    lead_hours: (
        Annotated[
            tuple[Annotated[int, Field(ge=1, le=720)], ...], OneOrMore, Field(min_length=1, max_length=24), Ascending
        ]
        | None
    ) = None
    threshold_mm: float = Field(2.54, ge=0.05)
    heavy_mm: Annotated[tuple[float, ...], OneOrMore, Ascending] | None = None
    test_from: date | None = None
    recipe: Literal["default", "paper"] = "default"
    models: Annotated[tuple[Family, ...], OneOrMore, NotEmpty, Ascending] = _ascending(get_args(Family))
    folds: int = Field(5, ge=2, le=20)
    seed: int = Field(0, ge=0, lt=2**31)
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
        if self.station is not None and not re.fullmatch(r"[A-Z0-9_-]{11}", self.station):
            raise ValueError('a GHCN station id has 11 characters, as in truth = "ghcn:USC00273850"')
        return self

    @property
    def station(self) -> str | None:
        is_station = self.truth.lower().startswith(GHCN_PREFIX)
        return self.truth[len(GHCN_PREFIX) :].strip().upper() if is_station else None

    @property
    def downloads_fields(self) -> bool:
        return self.predictors == (R1,)

    def pick(self, *names: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(names))


def identifier(site_name: str) -> str:
    """A site's name as Dagster and SQL accept it."""
    return site_name.replace("-", "_").lower()


class Project(Settings):
    folder: Path
    services: Services = Services()
    precip: dict[str, Site] = {}

    @field_validator("precip")
    @classmethod
    def _names_are_plain(cls, sites: dict[str, Site]) -> dict[str, Site]:
        for name in sites:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,59}", name):
                raise ValueError(f"name the site {name!r} with letters a-z, digits, _ and -, a letter first")
        if len({identifier(name) for name in sites}) < len(sites):
            raise ValueError("two site names differ only in letter case or in - and _; rename one")
        return sites

    @property
    def state_folder(self) -> Path:
        return self.folder / ".atmos"

    def select(self, names: list[str] | None) -> list[str]:
        """The named sites, or all of them."""
        path = self.folder / FILE_NAME
        if not self.precip:
            raise InputError(f"{path} has no site. Add one with `atmos init . --site NAME --lat LAT --lon LON`.")
        for name in names or []:
            if name not in self.precip:
                raise InputError(f"{path} has no site {name!r}. Its sites are: {', '.join(self.precip)}.")
        return list(dict.fromkeys(names or self.precip))


def _explain(error: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in error["loc"])
    if error["type"] == "extra_forbidden":
        tables = (Site, Services, MlpSettings, RbfSettings, ForestSettings)
        known = ["precip", "services", *(name for table in tables for name in table.model_fields)]
        close = [
            name for name in difflib.get_close_matches(error["loc"][-1].lower(), known) if name != error["loc"][-1]
        ]
        return f"{key}: unknown key; " + (f"did you mean {close[0]}?" if close else "see docs/settings.md.")
    if error["type"] == "missing":
        return f"{key}: missing; add it."
    given = "" if isinstance(error["input"], dict) else f" = {error['input']!r}"
    return f"{key}{given}: {error['msg'].removeprefix('Value error, ')}."


def parse_project(text: str, folder: Path) -> Project:
    path = folder / FILE_NAME
    try:
        given = tomllib.loads(text)
        if "folder" in given:
            raise InputError(f"{path}: folder: unknown key; a project's folder is the one that holds this file.")
        return Project(folder=folder.resolve(), **given)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Put text in quotes, and use / in paths.") from None
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: " + "\n  ".join(_explain(each) for each in error.errors())) from None


def load_project(folder: Path | str = ".") -> Project:
    path = Path(folder).resolve() / FILE_NAME
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. Change to a project's folder, or start one with `atmos init` or `atmos demo`."
        )
    return parse_project(read_text(path), path.parent)
