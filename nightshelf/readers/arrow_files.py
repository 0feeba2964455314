"""Loads Parquet files and other Arrow sources into the table `source_rows`."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightshelf.readers.archives import Member
from nightshelf.readers.columns import (
    ColumnRequest,
    ColumnSelection,
    FieldPath,
    MissingColumnError,
    check_column_count,
)
from nightshelf.schemas.errors import InputError

type Field = pa.Field[pa.DataType]


def load_parquet(db: duckdb.DuckDBPyConnection, member: Member, request: ColumnRequest) -> ColumnSelection | None:
    """Insert the requested columns into `source_rows`, and return them, or None if the file has no rows."""
    with member.content.open() as source:
        parquet = pq.ParquetFile(source)
        if not parquet.metadata.num_rows:
            return None
        check_column_count(parquet.metadata.num_columns, member)

        def read_batches(paths: Sequence[FieldPath]) -> Iterator[pa.RecordBatch]:
            return parquet.iter_batches(columns=list(dict.fromkeys(".".join(path) for path in paths)))

        return load_arrow(db, parquet.schema_arrow, read_batches, member, request)


def load_arrow(
    db: duckdb.DuckDBPyConnection,
    schema: pa.Schema,
    read_batches: Callable[[Sequence[FieldPath]], Iterable[pa.RecordBatch]],
    file: object,
    request: ColumnRequest,
) -> ColumnSelection:
    """Insert the requested columns of an Arrow source into `source_rows`.

    Args:
        db: The database that has the table.
        schema: The source's schema. A struct's fields are addressed by dotted names.
        read_batches: Returns batches that hold at least the given paths.
        file: The source's name in error messages.
        request: The columns to load.

    Returns:
        The columns that were loaded.
    """
    check_column_count(len(schema), file)
    fields = _flatten_schema(schema)
    nested_names = list(fields)[len(set(schema.names)) :]
    header = schema.names if request.is_numbered else [*schema.names, *nested_names]
    try:
        indices = request.find_indices(header, file)
    except MissingColumnError as error:
        error.header = [name for name, (_, field) in fields.items() if _is_scalar(field)]
        raise
    selected = {role: fields[header[index]] for role, index in indices.items()}
    for role, (path, field) in selected.items():
        if schema.names.count(path[0]) > 1:
            raise InputError(f"{file} has several columns named {path[0]!r}. Rename all but one.")
        if not _is_scalar(field):
            raise InputError(
                f"The column {header[indices[role]]!r} of {file} must hold plain text, numbers or times."
            )
    paths = [path for path, _ in selected.values()]
    role_schema = pa.schema(pa.field(role, field.type) for role, (_, field) in selected.items())
    batches = (
        pa.record_batch([_extract_field(batch, path) for path in paths], schema=role_schema)
        for batch in read_batches(paths)
    )
    columns = ", ".join(f'{_cast_to_text(field)} AS "{field.name}"' for field in role_schema)
    db.register("batches", pa.RecordBatchReader.from_batches(role_schema, batches))
    db.execute(f"INSERT INTO source_rows BY NAME SELECT {columns} FROM batches")
    db.unregister("batches")
    return ColumnSelection(header, indices)


def _flatten_schema(schema: pa.Schema) -> dict[str, tuple[FieldPath, Field]]:
    """Index the fields by dotted name, breadth first, so that a literal dotted name shadows a nested one."""
    fields: dict[str, tuple[FieldPath, Field]] = {}
    level: list[tuple[FieldPath, Field]] = [((field.name,), field) for field in schema]
    while level:
        for path, field in level:
            fields.setdefault(".".join(path), (path, field))
        level = [
            ((*path, child.name), child)
            for path, field in level
            if isinstance(field.type, pa.StructType)
            for child in field.type
        ]
    return fields


def _is_scalar(field: Field) -> bool:
    return not pa.types.is_nested(field.type) and "pandas." not in f"{field.type}{field.metadata}"


def _extract_field(batch: pa.RecordBatch, path: FieldPath) -> pa.Array[pa.Scalar[pa.DataType]]:
    column = batch.column(path[0])
    for name in path[1:]:
        column = pc.struct_field(column, [name])
    return column


def _cast_to_text(field: Field) -> str:
    column = f'"{field.name}"'
    if pa.types.is_floating(field.type):  # pandas writes a missing number as NaN
        return f"nullif({column}, 'NaN')"
    if pa.types.is_timestamp(field.type) and field.type.tz:  # formatting in UTC is much faster
        return f"make_timestamp(epoch_us({column})) || 'Z'"
    if pa.types.is_decimal(field.type):
        return rf"regexp_replace({column}::TEXT, '\.0+$', '')"
    if pa.types.is_fixed_size_binary(field.type):  # ASCII loses its NUL padding; other bytes stay escaped
        return rf"regexp_replace({column}::TEXT, '^([^\\]*)(\\x00)+$', '\1')"
    return f"decode({column})" if field.type in (pa.binary(), pa.large_binary(), pa.binary_view()) else column
