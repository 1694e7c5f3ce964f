"""Named columns from a user's table: CSV, a workbook, Parquet or npz."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from atmos_dagster.errors import InputError
from atmos_dagster.sources import workbook
from atmos_dagster.sources.cells import UNKNOWN_WORDS, find_table, read_content
from atmos_dagster.sources.fields import plain_name

SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".npz", *workbook.SUFFIXES)
MAX_VALUES = 1_000_000_000
FILLS = (-999, -9999, -32767, -32768)


def _npz(path: Path) -> pd.DataFrame:
    """A matrix `x` gives the columns x0, x1 and so on."""
    with np.load(path) as arrays:
        columns = {name: arrays[name].squeeze() for name in arrays}
    flat = {name: each for name, each in columns.items() if each.ndim == 1}
    return pd.DataFrame(
        flat
        | {
            f"{name}{at}": column
            for name, each in columns.items()
            if each.ndim == 2
            for at, column in enumerate(each.T)
        }
    )


def _values_in(path: Path) -> int:
    """From the file's directory alone. An npz is counted as if in single precision."""
    if path.suffix.lower() == ".parquet":
        metadata = pq.read_metadata(path)
        return metadata.num_rows * metadata.num_columns
    with zipfile.ZipFile(path) as archive:
        return sum(each.file_size for each in archive.infolist()) // 4


def read_columns(path: Path, sheet: str | None = None) -> pd.DataFrame:
    """Every column, under its plain name. The index is what an error should call each row."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".npz") and _values_in(path) > MAX_VALUES:
            raise InputError(f"{path} is above the limit of {MAX_VALUES:,} values. Split it, or drop unused columns.")
        table = pd.read_parquet(path) if suffix == ".parquet" else _npz(path) if suffix == ".npz" else None
    except (ValueError, EOFError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise InputError(
            f"{path} cannot be read as a table ({error}). Save it again, with columns of one length."
        ) from None
    if table is None:
        table = find_table(read_content(path, sheet), path, dated=False).cells()
    else:
        table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
    return table.rename(columns=lambda name: plain_name(str(name)))


def column(table: pd.DataFrame, name: str, path: Path) -> pd.Series:
    matches = [at for at, each in enumerate(table) if each == plain_name(name)]
    if len(matches) != 1:
        cause = "several columns" if matches else "no column"
        raise InputError(f"{path} has {cause} {name!r}. Its columns are: {', '.join(table.columns[:40])}.")
    return table.iloc[:, matches[0]]


def numbers(table: pd.DataFrame, name: str, path: Path) -> np.ndarray:
    """A column as float32, with NaN for unknown. "a - b" is the difference of two."""
    first, minus, second = name.partition(" - ")
    if minus and plain_name(name) not in table:
        return numbers(table, first, path) - numbers(table, second, path)
    cells = column(table, name, path)
    if not pd.api.types.is_numeric_dtype(cells):
        text = cells.astype(str).fillna("").str.lower()
        marked = text.str.contains("[.,]")
        if marked.any() and text[marked].str.fullmatch(r"[1-9][.,]\d{3}").all() and text.str.fullmatch(r"\d{3}").any():
            raise InputError(
                f"{path}, row {marked.idxmax()}: {name} is {text[marked.idxmax()]!r}, which could be about one or "
                "about a thousand. Save the numbers without thousands separators."
            )
        text = text.str.replace(r"(?<=\d)[ '’](?=\d{3}\b)", "", regex=True)
        text = text.mask(text.str.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+,\d+"), text.str.replace(".", ""))
        # A comma is a decimal comma unless the column also has points, when it can only separate thousands.
        if text.str.contains(".", regex=False).any():
            plain = text.mask(text.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"), text.str.replace(",", ""))
        else:
            plain = text.str.replace(",", ".")
        cells = pd.to_numeric(plain, errors="coerce")
        for row in text.index[cells.isna() & ~text.isin(UNKNOWN_WORDS)][:1]:
            raise InputError(f"{path}, row {row}: {name} is {text[row]!r}, which is not a number. Correct or empty it.")
    values = cells.to_numpy(np.float32, na_value=np.nan)
    return np.where(np.isin(values, FILLS) | ~(np.abs(values) < 1e19), np.float32("nan"), values)


def first_of(table: pd.DataFrame, names: Sequence[str], path: Path) -> np.ndarray | None:
    return next((numbers(table, name, path) for name in names if name in table), None)
