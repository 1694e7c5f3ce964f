"""What the settings of both products share."""

import re
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, field_validator

SIMULATED_GFS = "simulated"
GFS_KEYS = (
    "gfs.{date}/{hour}/atmos/gfs.t{hour}z.pgrb2.0p25.f{step}",
    "gfs.{date}/{hour}/products/atmos/grib2/0p25/gfs.t{hour}z.pres_a.0p25.f{step}.grib2",  # GFS v17 may use this
)
FEWEST_CORRECTION_SAMPLES = 12


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def ascending(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


OneOrMore = BeforeValidator(_as_list)
NotEmpty = Field(min_length=1)
Ascending = AfterValidator(ascending)
Patterns = Annotated[tuple[Annotated[str, NotEmpty], ...], OneOrMore, NotEmpty]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Structure = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], NotEmpty]


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def pick(self, *names: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(names))


class Services(Settings):
    psl_url: str = Field("https://psl.noaa.gov/thredds/ncss/grid/Datasets/ncep.reanalysis", pattern="^https?://")
    ghcn_url: str = Field("https://www.ncei.noaa.gov/pub/data/ghcn/daily/by_station", pattern="^https?://")
    modis_caliop_url: str = Field("http://spfrnd.de/data/ctp/ctp_training_data.npz", pattern="^https?://")
    gfs_url: str = Field("https://noaa-gfs-bdp-pds.s3.amazonaws.com", pattern=f"^https?://|^{SIMULATED_GFS}$")
    gfs_keys: Patterns = GFS_KEYS
    pause_seconds: float = Field(5.0, ge=0)
    attempts: PositiveInt = 7

    @field_validator("gfs_keys")
    @classmethod
    def _name_one_file(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        if any(set(re.findall(r"\{(.*?)\}", key)) != {"date", "hour", "step"} for key in keys):
            raise ValueError("each key needs {date}, {hour} and {step}, and nothing else in braces")
        return keys


class Operations(Settings):
    """How a project runs unattended."""

    automatic: bool = True
    catch_up_days: int = Field(30, ge=0, le=366)
    sensor_seconds: PositiveInt = 30
    settle_seconds: float = Field(60, ge=0)
    retrain_after_days: PositiveInt = 30
    retrain_after_share: float = Field(0.1, gt=0)
    holdout_days: int = Field(180, ge=14)
    keep_versions: PositiveInt = 5
    correction_samples: int = Field(36, ge=0, le=1000)

    @field_validator("correction_samples")
    @classmethod
    def _are_enough(cls, count: int) -> int:
        if 0 < count < FEWEST_CORRECTION_SAMPLES:
            raise ValueError(f"give at least {FEWEST_CORRECTION_SAMPLES}, or 0 for no correction")
        return count


class Cluster(Settings):
    """Where Celery's queue and Dagster's history are, for a project on a shared folder."""

    broker: str = Field(pattern="^rediss?://")
    database: str = Field(pattern="^postgresql://")
    lost_after_seconds: int = Field(120, ge=5)
