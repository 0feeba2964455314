"""Streams a release's lists into one CSV, TSV, JSON Lines or Parquet file. It needs no JVM."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from nightshelf.operations.export_formats import ExportFormat
from nightshelf.readers.file_loading import open_database
from nightshelf.schemas.published import PUBLISHED_ITEMS, TOP_N
from nightshelf.storage.releases import Release

_RELEASE_COLUMNS = ("as_of_date", "model_name", "model_version", "run_id")
_ITEM_COLUMNS = ("rank", "item_id", "title", "score", "source", "is_repeat", "because_item_id")
_UNTRUSTED_COLUMNS = ("user_id", "item_id", "title", "because_item_id")
_ROWS_PER_BATCH = 1 << 16
# A spreadsheet evaluates a cell that begins like a formula, quoted or not. A signed number needs no escaping.
_FORMULA_PATTERN = r"^([\t\r]|\s*[=+@-])"
_NUMBER_PATTERN = r"^[+-]\d+(\.\d+)?$"
# Every cell is quoted, so that a spreadsheet whose delimiter is the semicolon doesn't split a title.
_COPY_OPTIONS = {
    "csv": "FORMAT csv, FORCE_QUOTE *",
    "tsv": "FORMAT csv, FORCE_QUOTE *, DELIMITER '\t'",
    "jsonl": "FORMAT json",
}


def write_export(release: Release, path: str, export_format: ExportFormat, per_user: bool, verbatim: bool) -> int:
    """Write the lists to the local `path`, in memory that doesn't depend on the number of users.

    Args:
        release: The published lists.
        path: The file to create.
        export_format: Its type and compression.
        per_user: Whether to write a row for each user, instead of one for each listed item.
        verbatim: Whether to leave unescaped the CSV and TSV cells that a spreadsheet would evaluate as formulas.

    Returns:
        The number of rows whose `user_id` or `item_id` was escaped.
    """
    items = release.get_table(PUBLISHED_ITEMS).read(columns=["item_id", "title"]).combine_chunks()
    is_delimited = export_format.file_type in ("csv", "tsv")
    wide_columns = {"item_id": "item"}
    if items["title"].null_count < len(items):
        wide_columns["title"] = "title"
    changed_row_count = 0

    def convert_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
        nonlocal changed_row_count
        titles = items["title"].take(pc.index_in(rows["item_id"], items["item_id"]))
        rows = rows.append_column("title", titles.combine_chunks())
        if is_delimited and not verbatim:
            rows, escaped_count = _escape_formulas(rows)
            changed_row_count += escaped_count
        if not per_user:
            return rows.select(["user_id", *_ITEM_COLUMNS, *_RELEASE_COLUMNS])
        if is_delimited:
            return _pivot_lists(rows, release.manifest.lists.top_n, wide_columns)
        return _nest_lists(rows)

    schema = convert_rows(pa.RecordBatch.from_pylist([], TOP_N.schema)).schema
    batches = map(convert_rows, _read_whole_lists(release))
    if export_format.file_type == "parquet":
        _write_parquet(batches, schema, path)
    elif is_delimited and per_user:
        _write_wide_text(batches, schema, path, export_format)
    else:
        _write_text(batches, schema, path, export_format)
    return changed_row_count


def _read_whole_lists(release: Release) -> Iterator[pa.RecordBatch]:
    """Yield batches that split no user's list. The files hold their rows in the order of `user_id` and `rank`."""
    for file in release.get_table(TOP_N).list_files():
        pending = pa.RecordBatch.from_pylist([], TOP_N.schema)
        with file.open() as source:
            parquet_file = pq.ParquetFile(source)
            # A reader over several row groups would keep them all buffered.
            groups = (
                parquet_file.iter_batches(_ROWS_PER_BATCH, [group]) for group in range(parquet_file.num_row_groups)
            )
            for batch in chain.from_iterable(groups):
                pending = pa.concat_batches([pending, batch.cast(TOP_N.schema)])
                if len(pending) > _ROWS_PER_BATCH:
                    last_list_start = int(_find_list_offsets(pending)[-2])
                    yield pending[:last_list_start]
                    pending = pending[last_list_start:]
        yield pending


def _find_list_offsets(rows: pa.RecordBatch) -> NDArray[np.int64]:
    """Return the index of each list's first row, followed by the row count."""
    return np.append(np.flatnonzero(rows["rank"].to_numpy() == 1), len(rows))


def _escape_formulas(rows: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    """Prefix formulas with `'`. Also return the number of rows whose `user_id` or `item_id` changed."""
    masks = {}
    for name in _UNTRUSTED_COLUMNS:
        cells = rows[name].cast(pa.string())
        masks[name] = pc.match_substring_regex(cells, _FORMULA_PATTERN)
        if masks[name].true_count:
            masks[name] = pc.and_not(masks[name], pc.match_substring_regex(cells, _NUMBER_PATTERN))
            escaped = pc.if_else(masks[name], pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
            rows = rows.set_column(rows.schema.get_field_index(name), name, escaped)
    return rows, pc.or_(masks["user_id"], masks["item_id"]).true_count


def _pivot_lists(rows: pa.RecordBatch, top_n: int, prefixes: dict[str, str]) -> pa.RecordBatch:
    """Return a row for each user, with a column `PREFIX_RANK` for each rank and each column in `prefixes`."""
    offsets = _find_list_offsets(rows)
    columns: dict[str, Any] = {name: rows[name].take(offsets[:-1]) for name in ("user_id", "as_of_date")}
    for rank in range(1, top_n + 1):
        indices = offsets[:-1] + rank - 1
        indices_or_null = pa.array(indices, pa.int64(), mask=indices >= offsets[1:])
        for name, prefix in prefixes.items():
            columns[f"{prefix}_{rank}"] = rows[name].take(indices_or_null)
    return pa.RecordBatch.from_pydict(columns)


def _nest_lists(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Return a row for each user, with the list in the column `items`."""
    offsets = _find_list_offsets(rows)
    entries = rows.select(list(_ITEM_COLUMNS)).to_struct_array()
    lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), entries)
    return rows.select(["user_id", *_RELEASE_COLUMNS]).take(offsets[:-1]).append_column("items", lists)


def _write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: str) -> None:
    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_wide_text(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: str, export_format: ExportFormat
) -> None:
    """Write with Arrow, which formats as DuckDB does but has no fixed cost for each of up to 2,002 columns."""
    delimiter = "\t" if export_format.file_type == "tsv" else ","
    options = pyarrow.csv.WriteOptions(delimiter=delimiter, quoting_style="all_valid")
    with (
        pa.output_stream(path, export_format.compression) as output,
        pyarrow.csv.CSVWriter(output, schema, write_options=options) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)


def _write_text(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: str, export_format: ExportFormat
) -> None:
    options = _COPY_OPTIONS[export_format.file_type]
    # DuckDB formats one batch at a time, which bounds its memory. The first, empty batch gives the header.
    with (
        open_database(ZoneInfo("UTC")) as database,
        tempfile.TemporaryDirectory() as directory,
        pa.output_stream(path, export_format.compression) as output,
    ):
        part_path = Path(directory, "part")
        for index, batch in enumerate(chain([pa.RecordBatch.from_pylist([], schema)], batches)):
            database.register("batch", pa.table(batch))
            header = "" if export_format.file_type == "jsonl" else f", HEADER {index == 0}"
            database.execute(f"COPY batch TO ? ({options}{header})", [str(part_path)])
            output.write(part_path.read_bytes())
