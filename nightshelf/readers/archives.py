"""Detects a file's format from its content, and unpacks compressed files and archives to temporary files."""

import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any, Literal

import chardet
import pyarrow as pa

from nightshelf.readers.auxiliary_files import is_auxiliary_file, is_auxiliary_path
from nightshelf.schemas.errors import InputError
from nightshelf.storage.location import Location

type Format = Literal["text", "parquet", "xlsx", "delta"]

UNPACKING_ERRORS = (EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error, ZstdError)

_MAX_COMPRESSION_RATIO = 200
_RATIO_CHECK_MIN_BYTES = 128 << 20  # up to this unpacked size, any ratio is accepted
_MAX_NESTING_DEPTH = 4
_MAX_MEMBER_COUNT = 10_000
_HEAD_BYTES = 4096
_CHUNK_BYTES = 1 << 20
_FORMATS_BY_MIME_TYPE = {
    "application/gzip": "gzip",
    "application/x-bzip2": "bz2",
    "application/x-lz4": "lz4",
    "application/x-xz": "xz",
    "application/zstd": "zstd",
    "application/x-tar": "tar",
    "application/zip": "zip",
    "application/vnd.apache.parquet": "parquet",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "zip",
}
_CODECS = ("brotli", "bz2", "gzip", "lz4", "xz", "zstd")
_FORMATS_BY_SUFFIX: dict[str, Format] = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx"}
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".avro", ".orc", ".snappy", ".lzo", ".deflate")
# chardet reports these for content that has no signature, such as text that is padded with NULs.
_TEXT_MIME_TYPES = ("text/", "application/octet-stream", "application/json", "application/xml")


@dataclass(frozen=True)
class Member:
    """A Delta table or an uncompressed file: either the configured file, or a temporary copy of its content."""

    content: Location
    path: str  # the configured path, followed by the path inside an archive
    format: Format

    def __str__(self) -> str:
        return self.path


def iterate_members(file: Location) -> Iterator[Member]:
    """Yield `file` itself or the data files inside it. Each member is readable until the next is requested."""
    return _Unpacker(file).iterate_members(file, file.path, depth=0)


class _Unpacker:
    """Unpacks one file, and limits its total size at all levels of nesting to stop a decompression bomb."""

    def __init__(self, file: Location) -> None:
        self._file = file
        self._unpacked_bytes = 0
        self._member_count = 0

    def iterate_members(self, content: Location, path: str, depth: int) -> Iterator[Member]:
        if depth > _MAX_NESTING_DEPTH:
            raise InputError(f"{self._file} has over {_MAX_NESTING_DEPTH} nested levels of compression. Unpack it.")
        with content.open() as source:
            head = source.read(_HEAD_BYTES)
            source.seek(0)
            format_name = "brotli" if path.endswith(".br") and not depth else _detect_format(head, path)
            if format_name == "zip" and _is_workbook(source, path):
                yield Member(content, path, "xlsx")
            elif format_name in ("zip", "tar"):
                entries = _iterate_zip(source, path) if format_name == "zip" else _iterate_tar(source)
                yield from self._iterate_archive(entries, path, depth)
            elif format_name in _CODECS:
                # The position in the outermost file gives a running ratio, which stops a large bomb early.
                get_packed_bytes = self._file.get_size if depth else source.tell
                with self._extract_stream(_decompress_file(source, format_name), get_packed_bytes) as extracted:
                    yield from self.iterate_members(extracted, path, depth + 1)
            else:
                is_parquet = format_name == "parquet"
                yield Member(content, path, "parquet" if is_parquet else _resolve_unrecognized_format(head, path))

    def _iterate_archive(self, entries: Iterator[tuple[str, IO[bytes]]], path: str, depth: int) -> Iterator[Member]:
        for name, stream in entries:
            self._member_count += 1
            if self._member_count > _MAX_MEMBER_COUNT:
                raise InputError(f"{self._file} holds over {_MAX_MEMBER_COUNT:,} files. Unpack it.")
            relative_path = "/" + PurePosixPath(name.replace("\\", "/")).as_posix().lstrip("/")
            if "/_delta_log/" in relative_path or "/.hoodie/" in relative_path or name.endswith(".metadata.json"):
                raise InputError(f"{self._file} holds a Delta, Iceberg or Hudi table. Unpack it.")
            if is_auxiliary_path(relative_path):
                continue
            with self._extract_stream(stream, self._file.get_size) as extracted:
                if not is_auxiliary_file(extracted, relative_path):
                    yield from self.iterate_members(extracted, path + relative_path, depth + 1)

    @contextmanager
    def _extract_stream(self, stream: IO[bytes], get_packed_bytes: Callable[[], int]) -> Iterator[Location]:
        """Copy `stream` to a temporary file. To prevent path traversal, its name is not the member's."""
        max_bytes = _RATIO_CHECK_MIN_BYTES
        with tempfile.NamedTemporaryFile() as output:
            while chunk := stream.read(_CHUNK_BYTES):
                self._unpacked_bytes += len(chunk)
                if self._unpacked_bytes > max_bytes:
                    max_bytes = _MAX_COMPRESSION_RATIO * get_packed_bytes()
                if self._unpacked_bytes > max_bytes:
                    raise InputError(
                        f"{self._file} expands to over {_RATIO_CHECK_MIN_BYTES >> 20} MB and over "
                        f"{_MAX_COMPRESSION_RATIO} times its size. If that is intended, unpack it."
                    )
                output.write(chunk)
            output.flush()
            yield Location(output.name)


def _detect_format(head: bytes, path: str) -> str:
    mime_type = chardet.detect(head, include_encodings=["utf-8"], no_match_encoding=None)["mime_type"]
    if not mime_type or mime_type.startswith(_TEXT_MIME_TYPES):
        return "text"
    if mime_type not in _FORMATS_BY_MIME_TYPE:
        raise _create_unsupported_error(path, mime_type)
    return _FORMATS_BY_MIME_TYPE[mime_type]


def _resolve_unrecognized_format(head: bytes, path: str) -> Format:
    """Return the format of content that has no known signature.

    If it has no line break either, the suffix decides, so that the error names the expected format.
    """
    suffix = PurePosixPath(path.lower().removesuffix(".gz")).suffix
    is_text = b"\n" in head or b"\r" in head
    if b"\0" in head and head.startswith(b"ORC"):  # Hive gives its files no suffix
        raise _create_unsupported_error(path, "ORC")
    if suffix in _UNSUPPORTED_SUFFIXES and (b"\0" in head or not is_text):
        raise _create_unsupported_error(path, suffix)
    return "text" if is_text else _FORMATS_BY_SUFFIX.get(suffix, "text")


def _create_unsupported_error(path: str, format_name: str) -> InputError:
    return InputError(
        f"{path} is not CSV, TSV, Parquet, JSON Lines or xlsx, but {format_name}. Export it as one of those."
    )


def _decompress_file(source: Any, codec: str) -> Any:
    return lzma.open(source) if codec == "xz" else pa.CompressedInputStream(source, codec)  # type: ignore[arg-type]


def _is_workbook(source: Any, path: str) -> bool:
    with zipfile.ZipFile(source) as archive:
        names = archive.namelist()
    if "xl/workbook.bin" in names:
        raise _create_unsupported_error(path, "xlsb")
    return "xl/workbook.xml" in names


def _iterate_zip(source: Any, path: str) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(source) as archive:
        for entry in archive.infolist():
            if entry.is_dir():
                continue
            try:
                stream = archive.open(entry)
            except RuntimeError:  # NotImplementedError is one too
                raise InputError(f"{path} is encrypted, or uses an unsupported zip method. Unpack it.") from None
            with stream:
                yield entry.filename, stream


def _iterate_tar(source: Any) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(fileobj=source, mode="r:") as archive:
        for entry in archive:
            if entry.isfile() and (stream := archive.extractfile(entry)):
                yield entry.name, stream
