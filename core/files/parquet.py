"""Parquet files, and Arrow tables."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from biols.errors import InputError
from biols.files.table import Table, check_table_size


def read_parquet(path: Path) -> Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_table_size(file.metadata.num_rows, file.metadata.num_columns)
            _refuse_nested(file.schema_arrow)
            names = file.schema_arrow.names
            one_at_a_time = (_cells(file.read([name], use_threads=False).column(0)) for name in names)
            return Table.of(names, one_at_a_time, np.arange(file.metadata.num_rows) + 1)
    except pa.ArrowException as error:
        raise InputError(f"This is not a readable Parquet file ({error}).") from error


def arrow_table(table: pa.Table, rows: int, *, whole: bool) -> Table:
    """From memory. With `whole`, nested columns are passed over and no row is dropped."""
    flat = [index for index, field in enumerate(table.schema) if not (whole and pa.types.is_nested(field.type))]
    _refuse_nested(table.select(flat).schema)
    header, cells = [table.column_names[index] for index in flat], [_cells(table.column(index)) for index in flat]
    return Table(tuple(header), tuple(cells), np.arange(rows)) if whole else Table.of(header, cells, np.arange(rows))


def _refuse_nested(schema: pa.Schema) -> None:
    for field in schema:
        if pa.types.is_nested(field.type):
            raise InputError(f"column {field.name!r} holds {field.type}. Give each number its own column.")


def _cells(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.combine_chunks()
    if pa.types.is_decimal(column.type):
        return column.cast(pa.string()).cast(pa.float64()).combine_chunks()  # the direct cast is off in the last bit
    return column.cast(pa.string()).fill_null("").combine_chunks()
