"""Chooses an export's format and compression from `--format` and the name of its file."""

from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from nightshelf.schemas.errors import InputError

type FileType = Literal["csv", "tsv", "jsonl", "parquet"]

_FILE_TYPES: dict[str, FileType] = {
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
}
_COMPRESSIONS: dict[str, Literal["gzip", "zstd"]] = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".zst": "zstd",
    ".zstd": "zstd",
}
_UNSUPPORTED_CONTAINERS = {
    *(".7z", ".rar", ".tar", ".tgz", ".zip"),
    *(".br", ".bz2", ".deflate", ".lz4", ".lzma", ".lzo", ".snappy", ".xz", ".z"),
}
_UNSUPPORTED_FILE_TYPES = {
    *(".numbers", ".ods", ".xls", ".xlsb", ".xlsm", ".xlsx"),
    *(".arrow", ".avro", ".feather", ".h5", ".hdf5", ".ipc", ".msgpack", ".npy", ".npz", ".orc", ".pickle", ".pkl"),
    *(".db", ".duckdb", ".sql", ".sqlite", ".sqlite3"),
    *(".docx", ".htm", ".html", ".md", ".pdf", ".psv", ".toml", ".xml", ".yaml", ".yml"),
}


class ExportFormat(NamedTuple):
    file_type: FileType
    compression: Literal["gzip", "zstd"] | None  # of a text file


def choose_export_format(file_name: str, requested_type: FileType | None) -> ExportFormat:
    """Infer the format from the extensions of `file_name`. An extension of no known format, like `.txt`, is CSV.

    Args:
        file_name: The name of the output file.
        requested_type: The value of `--format`, which overrides the extension.

    Raises:
        InputError: If `file_name` names a format or a compression that can't be written.
    """
    path = PurePosixPath(file_name.lower())
    compression = _COMPRESSIONS.get(path.suffix)
    extension = PurePosixPath(path.stem).suffix if compression else path.suffix
    if extension in _UNSUPPORTED_CONTAINERS or (extension in _UNSUPPORTED_FILE_TYPES and not requested_type):
        raise InputError(
            f"export can't write {extension} files. End --output with .parquet, or with .csv, .tsv or .jsonl and "
            "optionally .gz or .zst."
        )
    file_type = requested_type or _FILE_TYPES.get(extension, "csv")
    if file_type == "parquet" and compression:
        raise InputError(f"Parquet is compressed internally. Remove {path.suffix} from --output.")
    return ExportFormat(file_type, compression)
