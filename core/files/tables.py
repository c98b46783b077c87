"""Read a table in the format that its file's name gives."""

from pathlib import Path

from biols.dataset import MAX_NUMBERS
from biols.errors import InputError
from biols.files.delimited import read_delimited
from biols.files.parquet import read_parquet
from biols.files.table import HeaderTest, Table
from biols.files.workbooks import read_workbook

MAX_BYTES = 8 * MAX_NUMBERS


def read_table(path: Path, is_header: HeaderTest) -> Table:
    """Errors name the row and the column; run this under `biols.files.naming(path)` to have the file named too."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{size:,} bytes is past the limit of {MAX_BYTES:,}.")
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".tab" | ".txt":
            return read_delimited(path, is_header)
        case ".xlsx" | ".xlsm":
            return read_workbook(path, is_header)
        case ".parquet" | ".pq":
            return read_parquet(path)
    raise InputError("This kind of file is not read. Tables must be .csv, .tsv, .xlsx or .parquet files.")
