"""Read a table in the format that its file's name gives."""

import gzip
import tempfile
import zlib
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
        case ".gz":
            with tempfile.TemporaryDirectory(prefix="biols-") as folder:
                return read_delimited(_inflated(path, Path(folder, "table")), is_header)
        case ".csv" | ".tsv" | ".tab" | ".txt":
            return read_delimited(path, is_header)
        case ".xlsx" | ".xlsm":
            return read_workbook(path, is_header)
        case ".parquet" | ".pq":
            return read_parquet(path)
    raise InputError("This kind of file is not read. Tables must be .csv, .csv.gz, .tsv, .xlsx or .parquet files.")


def _inflated(path: Path, plain: Path) -> Path:
    try:
        with gzip.open(path) as packed, plain.open("wb") as file:
            while block := packed.read(2**24):
                if file.write(block) and file.tell() > MAX_BYTES:
                    raise InputError(f"It unpacks to more than the limit of {MAX_BYTES:,} bytes.")
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"This is not a readable gzip file ({error}).") from error
    return plain
