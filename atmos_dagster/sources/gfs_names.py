"""Which GFS record stands for a reanalysis's field, and how to put it in that field's unit."""

import re
from dataclasses import dataclass

import pandas as pd

from atmos_dagster.sources.fields import unit_spelling
from atmos_dagster.sources.quantities import QUANTITIES, recognise

PARAMETERS = {
    "TMP": (0, 0, 0), "DPT": (0, 0, 6), "SPFH": (0, 1, 0), "RH": (0, 1, 1), "PWAT": (0, 1, 3), "APCP": (0, 1, 8),
    "UGRD": (0, 2, 2), "VGRD": (0, 2, 3), "VVEL": (0, 2, 8), "PRES": (0, 3, 0), "PRMSL": (0, 3, 1), "HGT": (0, 3, 5),
    "TCDC": (0, 6, 1), "CAPE": (0, 7, 6),
}  # fmt: skip
LEVELS_HPA = {1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 70, *range(100, 1001, 50), 925, 975}
SIGMA, TWO_METRES = "0.995 sigma level", "2 m above ground"
# quantity: (GFS's name, its unit, its level near the surface)
_QUANTITIES = {
    "pressure": ("PRMSL", "pa", "mean sea level"),
    "surface_pressure": ("PRES", "pa", "surface"),
    "height": ("HGT", "gpm", "surface"),
    "temperature": ("TMP", "k", TWO_METRES),
    "relative_humidity": ("RH", "%", TWO_METRES),
    "specific_humidity": ("SPFH", "kg/kg", TWO_METRES),
    "eastward_wind": ("UGRD", "m/s", "10 m above ground"),
    "northward_wind": ("VGRD", "m/s", "10 m above ground"),
}
# Fields that the models use as they are. pattern: (GFS's name, its level, {unit: factor from GFS's unit})
_OTHERS: dict[str, tuple[str, str | None, dict[str, float]]] = {
    "d2m": ("DPT", TWO_METRES, {"k": 1}),
    "u100": ("UGRD", "100 m above ground", {"ms-1": 1}),
    "v100": ("VGRD", "100 m above ground", {"ms-1": 1}),
    r"(w|omega)_\d+": ("VVEL", None, {"pas-1": 1, "pa/s": 1, "pascal/s": 1}),
    "tcwv|pr_wtr": ("PWAT", "entire atmosphere (considered as a single layer)", {"kgm-2": 1, "kg/m2": 1}),
    "cape": ("CAPE", "surface", {"jkg-1": 1}),
    "tcc": ("TCDC", "entire atmosphere", {"(0-1)": 0.01}),
}
R1_NAMES = r"(hgt|air|rhum|shum|uwnd|vwnd|omega)(_\d+|_gauss)?|slp|pres|pr_wtr"
ERA5_NAMES = r"[ztqruvw]_\d+|z|msl|sp|[td]2m|[uv]100?|tcwv|cape|tcc"


@dataclass(frozen=True)
class Record:
    """As GFS's index spells it."""

    name: str
    level: str


@dataclass(frozen=True)
class Equivalent:
    """The field is the record times `factor`, plus `offset`."""

    record: Record
    factor: float
    offset: float = 0


RAIN = Record("APCP", "surface")


def equivalent(field: str, units: str, level_hpa: float) -> Equivalent | None:
    """None for rain, and for whatever else GFS's analysis lacks."""
    for pattern, (name, level, factors) in _OTHERS.items():
        if re.fullmatch(pattern, field):
            factor = factors.get(unit_spelling(units)) if level or level_hpa in LEVELS_HPA else None
            return None if factor is None else Equivalent(Record(name, level or f"{level_hpa:g} mb"), factor)
    quantity = recognise(field, units)
    if quantity is None or quantity.name not in _QUANTITIES:
        return None
    name, gfs_unit, level = _QUANTITIES[quantity.name]
    if level_hpa := level_hpa or quantity.level_hpa:
        if level_hpa not in LEVELS_HPA:
            return None
        level = f"{level_hpa:g} mb"
    elif field in ("uwnd", "vwnd", "rhum", "air"):
        level = SIGMA
    factor, offset = QUANTITIES[quantity.name][1][gfs_unit]
    return Equivalent(Record(name, level), factor / quantity.factor, (offset - quantity.offset) / quantity.factor)


def equivalents(catalogue: pd.DataFrame) -> dict[str, Equivalent | None]:
    """By field."""
    rows = catalogue.drop_duplicates("field").itertuples()
    return {row.field: equivalent(row.field, row.units, row.level_hpa) for row in rows}


def are_reanalysis_names(fields: list[str]) -> bool:
    return any(all(re.fullmatch(names, field) for field in fields) for names in (R1_NAMES, ERA5_NAMES))
