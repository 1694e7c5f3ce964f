"""Recognise a field's physical quantity by its name and units, and know what values it can take."""

import re
from dataclasses import dataclass

import numpy as np

from atmos_dagster.sources.fields import unit_spelling

# quantity: (names, {units: (factor, offset) to the unit of the range}, possible range)
_SPEED = {"m/s": (1, 0), "ms-1": (1, 0)}
_KELVIN = {"k": (1, 0), "degk": (1, 0), "kelvin": (1, 0), "degc": (1, 273.15), "c": (1, 273.15), "celsius": (1, 273.15)}
_HPA = {"pa": (0.01, 0), "pascals": (0.01, 0), "hpa": (1, 0), "mb": (1, 0), "millibars": (1, 0)}
_METRES = {"m": (1, 0), "gpm": (1, 0), "m2s-2": (1 / 9.80665, 0), "m2/s2": (1 / 9.80665, 0)}
_MIXING = {"kg/kg": (1, 0), "kgkg-1": (1, 0), "1": (1, 0), "g/kg": (0.001, 0), "gkg-1": (0.001, 0)}
_RAIN = {"mm": (1, 0), "kgm-2": (1, 0), "m": (1000, 0), "kg/m2/s": (21_600, 0), "kgm-2s-1": (21_600, 0)}
QUANTITIES: dict[str, tuple[str, dict, tuple[float, float]]] = {
    "pressure": ("slp|msl|mslp|psl|prmsl", _HPA, (800, 1150)),
    "surface_pressure": ("sp|ps|pres|psfc", _HPA, (250, 1150)),
    "height": ("hgt|z|zg|gh", _METRES, (-2000, 70_000)),
    "temperature": ("t|ta|tas|air|temp|temperature", _KELVIN, (140, 350)),
    "relative_humidity": ("r|rh|rhum|hurs?", {"%": (1, 0), "percent": (1, 0)}, (-30, 200)),
    "specific_humidity": ("q|shum|huss?", _MIXING, (-0.005, 0.06)),
    "eastward_wind": ("u|uwnd|uas?", _SPEED, (-250, 250)),
    "northward_wind": ("v|vwnd|vas?", _SPEED, (-250, 250)),
    "rain": (r"(?:precip|rain|prcp)\w*|prate|tp|cp|pr", _RAIN, (-1, 5000)),
}


@dataclass(frozen=True)
class Quantity:
    name: str
    level_hpa: int  # 0 near the surface
    factor: float
    offset: float

    def standard(self, values: np.ndarray) -> np.ndarray:
        return values * np.float32(self.factor) + np.float32(self.offset)

    def impossible(self, values: np.ndarray) -> np.ndarray:
        lowest, highest = QUANTITIES[self.name][2]
        return (self.standard(values) < lowest) | (self.standard(values) > highest)


def recognise(field: str, units: str) -> Quantity | None:
    """`z850` in m**2 s**-2 is a height at 850 hPa. An unrecognised field is still used, as it is."""
    spelling = unit_spelling(units)
    for name, (names, conversions, _) in QUANTITIES.items():
        match = re.fullmatch(rf"(?:{names})(?:_gauss)?_?(?:(\d{{3,4}})|\d{{1,2}}m?)?", field)
        if match and spelling in conversions:
            return Quantity(name, int(match[1] or 0), *conversions[spelling])
    return None
