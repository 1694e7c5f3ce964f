"""The settings of a cloud top retrieval."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from atmos_dagster.config.base import NotEmpty, OneOrMore, Patterns, Seed, Settings

MODIS_CALIOP = "modis-caliop"
Counts = Annotated[tuple[PositiveInt, ...], OneOrMore, NotEmpty]
Shares = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], OneOrMore, NotEmpty]


class PaperSizes(Settings):
    """The paper gives the first three and the patience; the grids are ours."""

    tuning_rows: int = Field(100_000, ge=100)
    elimination_trees: PositiveInt = 1000
    batch_size: PositiveInt = 250
    patience: PositiveInt = 300
    epochs: PositiveInt = 3000
    subset_sizes: Counts = (5, 10, 20, 40, 80, 160)
    trees: Counts = (100, 300)
    variables_per_split: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], OneOrMore, NotEmpty] = (0.2, 0.33)
    depths: Counts = (15, 30)
    widths: Counts = (30, 100)
    learning_rates: Shares = (0.01,)
    momenta: Shares = (0.5, 0.9)
    weight_decays: Shares = (0.0, 1e-4)


class Retrieval(Settings):
    matchups: Patterns | None = None
    sheet: str | None = None
    target: str | None = None
    predictors: Patterns | None = None
    group: str | None = None
    test_groups: Annotated[tuple[str | int, ...], OneOrMore, NotEmpty] | None = None
    instrument: str | None = None
    caliop: Patterns | None = None
    swaths: Patterns | None = None
    nwp: Patterns | None = None
    max_km: float = Field(3.0, gt=0, le=100)
    max_minutes: float = Field(5.0, gt=0, le=180)
    retrieve: Patterns | None = None
    recipe: Literal["default", "paper"] = "default"
    seed: Seed = 0
    paper: PaperSizes = PaperSizes()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.matchups or self.caliop):
            raise ValueError("give `matchups`, or `caliop`, `swaths` and `nwp` to collocate")
        if (self.caliop or self.swaths) and not (self.caliop and self.swaths and self.nwp):
            raise ValueError("collocation needs all of `caliop`, `swaths` and `nwp`")
        if self.retrieve and self.recipe == "paper":
            raise ValueError('the paper\'s models use inputs that no swath holds; `retrieve` needs recipe = "default"')
        return self
