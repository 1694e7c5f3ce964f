"""The datasets in a predictor file: one in netCDF, and any number in GRIB or a zip, whatever the file is called."""

import shutil
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import xarray as xr

from atmos_dagster.errors import InputError
from atmos_dagster.sources import layout

GRIB, ZIP, NETCDF = b"GRIB", b"PK\x03\x04", (b"CDF", b"\x89HDF")
MAX_UNPACKED_BYTES = 50_000_000_000
STAMPED_WHEN_KNOWN = ("instant", "accum", "avg", "max", "min", "diff")  # GRIB's kinds of step


def _signature(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4)


def _grib_datasets(file: Path, path: Path, scratch: Path) -> list[xr.Dataset]:
    import cfgrib  # loading ecCodes is slow, and most sites have no GRIB
    from eccodes import CodesInternalError

    options = {"time_dims": ["valid_time"], "errors": "raise", "indexpath": f"{scratch}/{file.name}.{{short_hash}}.idx"}
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            datasets = cfgrib.open_datasets(str(file), options, decode_times=False, decode_timedelta=False, cache=False)
    except (CodesInternalError, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path} cannot be read as GRIB ({error}). It may be cut off: fetch it again.") from None
    for variable in (each for dataset in datasets for each in dataset.data_vars.values()):
        if variable.attrs.get("GRIB_stepType") in STAMPED_WHEN_KNOWN:
            variable.attrs["cell_methods"] = "time: point"
    return datasets


def _unpacked(path: Path, scratch: Path) -> list[Path]:
    """The netCDF and GRIB members, under names of our own so that none can point out of the folder."""
    files = []
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} is above the limit of 50 GB unpacked. Unpack it, and name its files.")
            for number, member in enumerate(archive.infolist()):
                with archive.open(member) as packed:
                    if (signature := packed.read(4)).startswith((GRIB, *NETCDF)):
                        files.append(scratch / f"{number}.{Path(member.filename).name[-100:]}")
                        with files[-1].open("wb") as file:
                            file.write(signature)
                            shutil.copyfileobj(packed, file)
    except (EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a zip ({error}). It may be cut off: fetch it again.") from None
    if not files:
        raise InputError(f"{path} is a zip with no netCDF or GRIB in it. Leave it out of `predictors`.")
    return files


@contextmanager
def open_datasets(path: Path) -> Iterator[list[xr.Dataset]]:
    """With their times undecoded, and always in the same order."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        datasets = []
        try:
            for file in _unpacked(path, scratch) if _signature(path) == ZIP else [path]:
                if _signature(file) == GRIB:
                    datasets += _grib_datasets(file, path, scratch)
                else:
                    datasets.append(stack.enter_context(layout.open_netcdf(file)))
        except InputError as error:
            raise InputError(str(error).replace(f"{scratch}/", f"{path}, member ")) from None
        yield datasets
