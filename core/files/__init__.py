"""Users' data files in, and sheets and results out. A format's library is imported when such a file is read."""

from biols.files.reading import naming, read_data
from biols.files.samples import check_sample_ids
from biols.files.writing import atomic_write, sample_ids, write_csv, write_sheet

__all__ = ["atomic_write", "check_sample_ids", "naming", "read_data", "sample_ids", "write_csv", "write_sheet"]
