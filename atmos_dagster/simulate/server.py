"""A loopback stand-in for PSL's subset service and plain files, with the failures seen in them."""

import math
import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.simulate.atmosphere import Atmosphere
from atmos_dagster.simulate.psl_files import write_file
from atmos_dagster.sources import psl

Fault = Literal[
    "429", "429-retry-after", "502", "403", "cut-off", "silently-cut-off", "page", "notice", "hang", "stall", "fill",
    "short", "masked-time",
]  # fmt: skip
LEVELS_HPA = (1000, 925, 850, 700, 600, 500, 400, 300, 250, 200, 150, 100, 70, 50, 30, 20, 10)
REFUSALS = {"429": 429, "429-retry-after": 429, "502": 502, "403": 403, "page": 200}


class RefusedError(Exception):
    """Holds the reply's status."""


def _box(file: str, query: dict[str, str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The latitudes and longitudes that THREDDS would cut, and its labels for the longitudes."""
    latitudes, longitudes = psl.grid_of(file)
    west, east, south, north = (float(query[side]) for side in ("west", "east", "south", "north"))
    if east < west or north < south:
        raise RefusedError(400)
    # An edge selects the cell that holds it.
    rows = latitudes[np.abs(latitudes - north).argmin() : np.abs(latitudes - south).argmin() + 1]
    if file == psl.RAIN_FILE and len(rows) == 1:
        raise RefusedError(500)
    cell = longitudes[1]
    first, last = (math.floor(edge % 360 / cell + 0.5) for edge in (west, east))
    first = min(first, len(longitudes) - 1)  # just west of 0, it takes the last column
    steps = cell * np.arange((last - first) % len(longitudes) + 1)
    columns = first * cell + steps
    return rows, columns, west % 360 + steps if columns[-1] >= 360 else columns


def _subset(file: str, year: int, query: dict[str, str], fault: Fault | None) -> bytes:
    latitudes, longitudes, labels = _box(file, query)
    stamps = psl.stamps_of(year)
    first, last = (pd.Timestamp(query[key].rstrip("Z")) for key in ("time_start", "time_end"))
    stamps = stamps[(stamps >= first) & (stamps <= last)][: 100 if fault == "short" else None]
    atmosphere = Atmosphere(stamps, latitudes, longitudes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "subset.nc"
        write_file(path, file, atmosphere, LEVELS_HPA[:8] if query["var"] in ("rhum", "shum") else LEVELS_HPA)
        if not np.array_equal(labels, longitudes):
            with netCDF4.Dataset(path, "a") as written:
                written["lon"][:] = labels
        if fault in ("fill", "masked-time"):
            dataset = xr.load_dataset(path, decode_times=False)
            if fault == "fill":
                dataset[query["var"]][:] = np.nan
            else:
                dataset["time"] = dataset["time"].where(np.arange(len(stamps)) != 40).variable
            dataset.to_netcdf(path)
        return path.read_bytes()


def _serve(address_pipe: Connection, faults: dict[int, Fault], files: dict[str, bytes], log: Path | None) -> None:
    requests_seen = 0

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            nonlocal requests_seen
            fault = faults.get(requests_seen)
            requests_seen += 1
            if log:
                with log.open("a") as file:
                    file.write(f"{time.time()} {self.path}\n")
            if fault == "hang":
                self.rfile.read()  # until the client leaves
                return
            status, body = self._answer(fault)
            self.send_response(status)
            if fault == "429-retry-after":
                self.send_header("Retry-After", "1")
            if fault != "silently-cut-off":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if fault in ("cut-off", "silently-cut-off", "stall") else body)
            if fault == "stall":
                self.rfile.read()

        def _answer(self, fault: Fault | None) -> tuple[int, bytes]:
            address = urlsplit(self.path)
            if fault == "notice":
                return 200, b"Down for maintenance, sorry\nBack on 2027-01-05, 10:00\n"
            if fault in REFUSALS:
                return REFUSALS[fault], b"<html>The service is not available.</html>"
            if Path(address.path).name in files:
                return 200, files[Path(address.path).name]
            match = re.fullmatch(r"/(.+)\.(\d{4})\.nc", address.path)
            if (
                not match
                or match[1] not in (*psl.PREDICTOR_FILES, psl.RAIN_FILE)
                or int(match[2]) > psl.LAST_STAMP.year
            ):
                return 404, b"No such file"
            try:
                return 200, _subset(match[1], int(match[2]), dict(parse_qsl(address.query)), fault)
            except RefusedError as error:
                return error.args[0], b"The box cannot be cut"

        def log_message(self, format: str, *args: object) -> None:
            """Requests go to `log`, not to the terminal."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address_pipe.send(f"http://127.0.0.1:{server.server_port}")
        server.serve_forever()


@contextmanager
def loopback_archive(
    faults: dict[int, Fault] | None = None, files: dict[str, bytes] | None = None, log: Path | None = None
) -> Iterator[str]:
    """Yield an address to use as `psl_url` and `ghcn_url`.

    `faults` maps a request's number, from 0, to how it fails; `files` maps names to content;
    `log` gets a line for each request. The server has its own process, as netCDF is not thread-safe.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(sender, faults or {}, files or {}, log), daemon=True)
    process.start()
    sender.close()
    try:
        yield receiver.recv()
    finally:
        process.kill()
        process.join()
