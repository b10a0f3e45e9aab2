"""The Parquet file in which a label set's store keeps a table that its metadata does not."""

import os
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

FILE_NAME = "biotensor-features.parquet"


def count_feature_rows(path: str) -> int:
    from pyarrow import parquet

    return int(parquet.read_metadata(path).num_rows)


def read_feature_file(path: str) -> "pa.Table":
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        return file.read()


def write_feature_file(store: Path, table: "pa.Table") -> None:
    """Replace the file of `store` atomically, which leaves any hard link to it unchanged."""
    from pyarrow import parquet

    temporary_path = store / f".{secrets.token_hex(8)}"
    try:
        with temporary_path.open("wb") as file:
            parquet.write_table(table, file, compression="zstd", use_dictionary=False)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(store / FILE_NAME)
    finally:
        temporary_path.unlink(missing_ok=True)
