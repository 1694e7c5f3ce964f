"""What the settings of both products share."""

from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt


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
    ghcn_url: str = Field("https://noaa-ghcn-pds.s3.amazonaws.com/csv/by_station", pattern="^https?://")
    modis_caliop_url: str = Field("http://spfrnd.de/data/ctp/ctp_training_data.npz", pattern="^https?://")
    pause_seconds: float = Field(5.0, ge=0)
    attempts: PositiveInt = 7
