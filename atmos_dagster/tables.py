"""Parquet files that carry notes, such as what their columns mean, in their metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from atmos_dagster.errors import DamagedError
from atmos_dagster.files import atomic

NOTES_KEY = b"atmos"
MANY_COLUMNS = 400
BUFFER_BYTES = 1 << 20


def write_table(path: Path, table: pd.DataFrame | pa.Table, **notes: Any) -> Path:
    arrow = table if isinstance(table, pa.Table) else pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
    arrow = arrow.replace_schema_metadata({NOTES_KEY: json.dumps(notes)})
    text_columns = [field.name for field in arrow.schema if pa.types.is_large_string(field.type)]
    with atomic(path) as temporary, pa.output_stream(temporary, None, BUFFER_BYTES) as stream:
        # Dictionaries, statistics and compression cost more than they save on thousands of float columns.
        compression = "none" if arrow.num_columns > MANY_COLUMNS else "snappy"
        options = {"use_dictionary": text_columns, "write_statistics": False, "compression": compression}
        pq.write_table(arrow, stream, write_page_checksum=True, **options)
    return path


@contextmanager
def open_table(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        raise error if getattr(error, "errno", None) else DamagedError(path) from None


def read_table(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    with open_table(path) as file:
        return file.read(columns).to_pandas()


def row_hashes(table: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(table, index=False)


def write_hashes(path: Path, hashes: pd.Series) -> Path:
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.save(file, hashes.to_numpy(np.uint64))
    return path


def notes_of(schema: pa.Schema) -> dict[str, Any]:
    return json.loads(schema.metadata[NOTES_KEY])


def read_notes(path: Path) -> dict[str, Any]:
    with open_table(path) as file:
        return notes_of(file.schema_arrow)
