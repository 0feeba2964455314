"""Loads a text file as CSV or JSON Lines, and verifies the encoding of the values that are read."""

import duckdb

from nightshelf.readers import csv_files, decoding, json_lines
from nightshelf.readers.archives import Member
from nightshelf.readers.columns import ColumnRequest, ColumnSelection, MissingColumnError
from nightshelf.schemas.errors import InputError


def load_text(
    db: duckdb.DuckDBPyConnection, member: Member, request: ColumnRequest
) -> tuple[ColumnSelection | None, str | None]:
    """Insert the requested columns into `source_rows`.

    Returns:
        The loaded columns, or None for an empty file; and the encoding, if it was detected and is not Unicode.
    """
    sample = csv_files.read_sample(member.content)
    primary = decoding.Decoding(request.encoding or decoding.detect_unicode_encoding(sample))
    is_json = json_lines.is_json(sample.decode(primary.encoding, "ignore"), member.path)
    load_rows = json_lines.load_json if is_json else csv_files.load_csv
    try:
        with decoding.open_text(member.content, primary) as text:
            return load_rows(db, text, member, request), None
    except UnicodeError:
        if request.encoding or not primary.encoding.startswith("utf-8"):
            raise InputError(
                f"{member} {decoding.describe_invalid_byte(member.content, primary.encoding)}"
            ) from None
    fallback = decoding.choose_fallback_decoding(member.content)
    try:
        with decoding.open_text(member.content, fallback) as text:
            selection = load_rows(db, text, member, request)
    except UnicodeError:
        raise InputError(f"{member} {decoding.describe_invalid_byte(member.content, 'utf-8')}") from None
    except MissingColumnError as error:
        _reject_misdecoded_text(
            db, member, fallback, "SELECT unnest($header) AS text", {"header": list(error.header)}
        )
        raise
    columns = ", ' ', ".join(f'"{role}"' for role in request.default_names)
    query = f"SELECT replace(concat({columns}), '{csv_files.QUOTED_SPACE}', ' ') AS text FROM source_rows"
    _reject_misdecoded_text(db, member, fallback, query, {})
    return selection, fallback.encoding if fallback.encoding == decoding.WINDOWS_1252 else None


def _reject_misdecoded_text(
    db: duckdb.DuckDBPyConnection,
    member: Member,
    fallback: decoding.Decoding,
    query: str,
    parameters: dict[str, object],
) -> None:
    """Raise `InputError` if the column `text` of `query` matches `fallback.invalid_pattern`."""
    parameters = parameters | {"pattern": fallback.invalid_pattern}
    if row := db.execute(f"FROM ({query}) WHERE regexp_matches(text, $pattern) LIMIT 1", parameters).fetchone():
        raise InputError(
            f"{member} {fallback.error_message} As {fallback.encoding}, it has {row[0].strip()[:80]!r}."
        )
