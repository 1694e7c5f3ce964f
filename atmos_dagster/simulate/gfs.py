"""A loopback stand-in for NOAA's GFS bucket: the simulated atmosphere as GRIB2, with indexes and byte ranges."""

import re
import threading
from collections.abc import Callable
from datetime import datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

import eccodes
import numpy as np
import pandas as pd

from atmos_dagster import clock
from atmos_dagster.simulate.atmosphere import SURFACE_HPA, Atmosphere
from atmos_dagster.sources.gfs import BUCKET_HOURS, time_text
from atmos_dagster.sources.gfs_names import PARAMETERS, RAIN, SIGMA, Record
from atmos_dagster.sources.grib import SIMULATED_CENTRE, SIMULATED_PROCESS
from atmos_dagster.sources.psl import LEVELS_HPA

KEY = re.compile(r"/gfs\.(\d{8})/(\d\d)/atmos/gfs\.t\2z\.pgrb2\.0p25\.f(\d{3})(\.idx)?")
FIELDS = {"UGRD": "uwnd", "VGRD": "vwnd", "RH": "rhum", "SPFH": "shum", "HGT": "hgt", "TMP": "air", "PRMSL": "slp"}
RECORDS = (
    Record("PRMSL", "mean sea level"),
    *(Record(name, f"{level} mb") for level in LEVELS_HPA for name in FIELDS if name != "PRMSL"),
    *(Record(name, SIGMA) for name in ("RH", "UGRD", "VGRD")),
)
SURFACES = {"mb": (100, 0, 100), "sigma level": (104, 4, 10_000)}  # WMO's type, scale factor and multiplier
HEADER_BYTES = 256
PUBLISHED_AFTER = 4 * clock.HOUR
DRIFT_PER_HOUR = 0.08  # a forecast shows the weather of this many hours too late


def encode(record: Record, cycle: datetime, step_hours: int, values: np.ndarray) -> bytes:
    """A global field, from 90 N and 0 E, as one message."""
    degrees, (number, _, unit) = 360 / values.shape[1], record.level.partition(" ")
    keys = {
        "centre": SIMULATED_CENTRE, "productDefinitionTemplateNumber": 8 * (record == RAIN),
        "generatingProcessIdentifier": SIMULATED_PROCESS, "dataDate": int(f"{cycle:%Y%m%d}"),
        "dataTime": 100 * cycle.hour, "Nj": values.shape[0], "Ni": values.shape[1],
        "latitudeOfFirstGridPointInDegrees": 90, "latitudeOfLastGridPointInDegrees": -90,
        "longitudeOfFirstGridPointInDegrees": 0, "longitudeOfLastGridPointInDegrees": 360 - degrees,
        "iDirectionIncrementInDegrees": degrees, "jDirectionIncrementInDegrees": degrees, "bitsPerValue": 16,
        **dict(zip(("discipline", "parameterCategory", "parameterNumber"), PARAMETERS[record.name], strict=True)),
    }  # fmt: skip
    if unit in SURFACES:
        kind, scale, multiplier = SURFACES[unit]
        keys |= {"typeOfFirstFixedSurface": kind, "scaleFactorOfFirstFixedSurface": scale}
        keys["scaledValueOfFirstFixedSurface"] = round(float(number) * multiplier)
    if record == RAIN:
        keys |= {"typeOfStatisticalProcessing": 1, "stepRange": f"{step_hours - BUCKET_HOURS}-{step_hours}"}
    else:
        keys["forecastTime"] = step_hours
    handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    try:
        for key, value in keys.items():
            eccodes.codes_set(handle, key, value)
        eccodes.codes_set_values(handle, values.ravel())
        return eccodes.codes_get_message(handle)
    finally:
        eccodes.codes_release(handle)


class SimulatedGfs:
    """Serves every cycle from four hours after its time, at `url`, on a grid of `degrees`.

    Set `withheld` to the cycles that it lacks, `cut_off` to those whose messages end early, and `distort` to change
    values. `requests` lists each path and range asked for.
    """

    def __init__(self, degrees: float = 1.25, drift: float = DRIFT_PER_HOUR) -> None:
        self.drift, self.honours_ranges = drift, True
        self._grid = np.linspace(90, -90, round(180 / degrees) + 1), np.arange(0, 360, degrees)
        self.withheld: Callable[[datetime], bool] = lambda cycle: False
        self.cut_off: Callable[[datetime], bool] = lambda cycle: False
        self.distort: Callable[[Record, np.ndarray], np.ndarray] = lambda record, values: values
        self.requests: list[tuple[str, str | None]] = []
        self._lock = threading.Lock()
        archive = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with archive._lock:
                    status, body = archive.answer(self.path, self.headers["Range"])
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                """Requests go to `requests`, not to the terminal."""

        ThreadingHTTPServer.request_queue_size = 64
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _message(self, record: Record, cycle: datetime, step_hours: int) -> bytes:
        valid = pd.DatetimeIndex([cycle + step_hours * (1 + self.drift) * clock.HOUR])
        if record == RAIN:
            values = Atmosphere(valid - BUCKET_HOURS * clock.HOUR, *self._grid).rain_mm(showers=False)
        else:
            level_hpa = int(record.level[:-3]) if record.level.endswith(" mb") else SURFACE_HPA
            values = Atmosphere(valid, *self._grid).field(FIELDS[record.name], level_hpa)
        return encode(record, cycle, step_hours, self.distort(record, values[0]))

    def answer(self, path: str, byte_range: str | None) -> tuple[int, bytes]:
        self.requests.append((path, byte_range))
        if not (key := KEY.fullmatch(path)):
            return 404, b"NoSuchKey"
        cycle, step_hours = datetime.strptime(key[1] + key[2], "%Y%m%d%H"), int(key[3])
        if clock.now() < cycle + PUBLISHED_AFTER or self.withheld(cycle):
            return 404, b"NoSuchKey"
        records = [*RECORDS, RAIN] if step_hours and not step_hours % BUCKET_HOURS else RECORDS
        # Messages are padded to one size, so that only those asked for need be made.
        size = 2 * len(self._grid[0]) * len(self._grid[1]) + HEADER_BYTES
        if key[4]:
            return 200, "".join(
                f"{at + 1}:{at * size}:d={cycle:%Y%m%d%H}:{each.name}:{each.level}:{time_text(each, step_hours)}:\n"
                for at, each in enumerate(records)
            ).encode()
        is_part = bool(byte_range and self.honours_ranges)
        first, last = (
            map(int, str(byte_range).removeprefix("bytes=").split("-")) if is_part else (0, size * len(records))
        )
        messages = (self._message(each, cycle, step_hours) for each in records[first // size : last // size + 1])
        body = b"".join(each.ljust(size, b"\0") for each in messages)[first % size :][: last + 1 - first]
        return 206 if is_part else 200, body[: len(body) // 2] if self.cut_off(cycle) else body


@cache
def demo_url() -> str:
    """A server that lives as long as this process."""
    return SimulatedGfs().url
