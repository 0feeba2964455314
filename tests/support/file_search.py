"""Searches a directory tree for a string, also inside compressed Parquet files."""

import pyarrow.parquet as pq


def find_files_containing(directory, text):
    """Return the files below `directory` that have `text` in their bytes or in a Parquet value."""

    def contains_text(path):
        if text.encode() in path.read_bytes():
            return True
        return path.suffix == ".parquet" and text in str(pq.ParquetFile(path).read().to_pydict())

    return [path for path in directory.rglob("*") if path.is_file() and contains_text(path)]
