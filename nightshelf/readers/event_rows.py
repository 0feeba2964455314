"""Parses a file's text values into events, and assigns a reason to each row that is dropped.

The stages are DuckDB relations: `source_rows` (one file), `raw_events`, `parsed_events` and `classified_events`.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import duckdb

from nightshelf.readers import event_types, file_loading, id_normalization, timestamps
from nightshelf.readers.columns import ColumnRequest
from nightshelf.schemas.conventions import ID_ROLES, Conventions
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import DEFAULT_COLUMNS, Settings
from nightshelf.storage.erasure import ForgottenUsers
from nightshelf.storage.location import Location

# The reasons for dropping a row. They are stored in `run.json` and in the table `rejected`.
MALFORMED = "malformed"
UNREADABLE_TIME = "unreadable_time"
UNREADABLE_WEIGHT = "unreadable_weight"
WEIGHT_NOT_POSITIVE = "weight_not_positive"
OTHER_TYPE = "other_type"
RETURN = "return"
OUTLIER_DATE = "stray_date"
AFTER_DATE = "on_or_after_the_date"
FORGOTTEN = "forgotten"

# Identifies a set of kept events, whatever their order.
DIGEST_SQL = "count(*) || ':' || coalesce(sum(hash(hash(user_id, item_id, event_time, strength))), 0)"
EMPTY_DIGEST = "0:0"

_TITLE_NAMES = ("title", "product_name", "product_title", "item_name", "lineitem_name", "description", "name")

_MACROS = r"""
-- Full-width, Arabic-Indic and Persian digits, with their signs.
CREATE MACRO to_ascii_digits(cell) AS CASE WHEN strlen(cell) = length(cell) THEN cell ELSE translate(
    cell, '０１２３４５６７８９٠١٢٣٤٥٦٧٨٩۰۱۲۳۴۵۶۷۸۹．，＋－（）％',
    '012345678901234567890123456789.,+-()%') END;
-- Only a weight's sign matters, so separators are dropped, whichever of them marks the decimals.
CREATE MACRO parse_sign(cell) AS sign(nullif(coalesce(
    try_cast(cell AS DOUBLE),
    try_cast(regexp_replace(
        regexp_replace(replace(cell, '−', '-'), '[\s\pZ\p{Sc},.''’%]', '', 'g'), '^\((.*)\)$|^(.*)-$', '-\1\2'
    ) AS DOUBLE)), 'NaN'));
CREATE MACRO parse_quantity(cell) AS least(1e6, greatest(1e-3, coalesce(
    abs(try_cast(cell AS DOUBLE)),
    try_cast(regexp_replace(regexp_replace(cell, ',(\d\d?\D*)$', '.\1'), '[^\d.]', '', 'g') AS DOUBLE),
    1)));
-- As a strength, a weight has diminishing returns: one order of 80,000 units mustn't outweigh a thousand customers.
CREATE MACRO parse_strength(cell) AS log2(1 + parse_quantity(cell));
"""  # noqa: RUF001


@contextmanager
def open_event_database(settings: Settings) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a temporary database with the parsing macros and the empty table `raw_events`."""
    with file_loading.open_database(settings.time_zone) as db:
        db.execute(_MACROS + id_normalization.MACROS + timestamps.MACROS)
        columns = ("user_id", "item_id", "time", "weight", "event_type", "title", "line")
        db.execute(f"CREATE TABLE raw_events ({', '.join(f'{column} TEXT' for column in columns)}, file_index INT)")
        yield db


def build_column_request(settings: Settings) -> ColumnRequest:
    """Return the request for the event log's columns."""
    configured_columns = settings.get_configured_columns()
    if settings.event_types:
        configured_columns.setdefault("type", DEFAULT_COLUMNS["type"][0])
    return ColumnRequest(
        default_names=DEFAULT_COLUMNS,
        configured_columns=configured_columns,
        required_roles=("user", "item"),
        setting_template="--{}-column",
        encoding=settings.encoding,
        separator=settings.separator,
    )


def add_file(
    db: duckdb.DuckDBPyConnection,
    file: Location,
    settings: Settings,
    file_index: int = 0,
    find_titles: bool = False,
) -> file_loading.LoadedFile | None:
    """Append a file's rows to the table `raw_events`.

    Args:
        db: A database from `open_event_database`.
        file: One result of `list_data_files`.
        settings: The log's columns and text format.
        file_index: The value of the column `file_index`.
        find_titles: Whether to read titles from a column with a common name if `title_column` is not set.

    Returns:
        The columns that were found, or None for an empty file.
    """
    loaded = _load_source_rows(db, file, settings, find_titles)
    weight = "NULL" if settings.weights == "ignore" else "to_ascii_digits(read_text(weight))"
    db.execute(
        f"INSERT INTO raw_events SELECT read_id(user), read_id(item), read_text(time), {weight}, "
        f"lower(read_text(type)), read_text(title), line, {file_index} FROM source_rows"
    )
    return loaded


def _load_source_rows(
    db: duckdb.DuckDBPyConnection, file: Location, settings: Settings, find_titles: bool
) -> file_loading.LoadedFile | None:
    request = build_column_request(settings)
    if find_titles and not settings.title_column:
        with suppress(InputError):  # an optional column must not make the file unreadable
            loaded = file_loading.load_file(
                db, file, replace(request, default_names={**request.default_names, "title": _TITLE_NAMES})
            )
            if loaded:
                loaded.columns.pop("title", None)
            return loaded
    return file_loading.load_file(db, file, request)


def parse_rows(
    db: duckdb.DuckDBPyConnection,
    settings: Settings,
    conventions: Conventions,
    has_time_column: bool,
    return_types: Sequence[str],
) -> None:
    """Replace the table `raw_events` with `parsed_events`, which adds `event_time`, `strength` and `parse_error`.

    Args:
        db: A database from `open_event_database`.
        settings: The log's time format, weights, event types and missing ids.
        conventions: The id spellings and the date order.
        has_time_column: Whether a missing time is an error.
        return_types: The result of `list_return_types` for the whole log.
    """
    type_weights = {name: weight for name, weight in settings.event_types.items() if weight}
    type_factor = "coalesce($weights[list_position($types, event_type)], 0)" if type_weights else "1"
    weight_factor = "parse_strength(weight)" if settings.weights == "strength" else "1"
    event_time_query, parameters = timestamps.build_event_time_query(db, settings, conventions.date_order)
    if type_weights:
        parameters |= {"types": list(type_weights), "weights": list(type_weights.values())}
    parameters["return_types"] = list(return_types)
    parameters["removal_types"] = event_types.list_removal_types(list_type_names(db, "raw_events"), settings)
    id_columns = []
    for role in ID_ROLES:
        spelling = conventions.get_spelling(role)
        normalized = id_normalization.build_id_sql(f"{role}_id", spelling)
        if settings.missing_ids:
            parameters[f"missing_{role}s"] = [spelling.normalize_id(text) for text in settings.missing_ids]
            normalized = f"CASE WHEN NOT list_contains($missing_{role}s, {normalized}) THEN {normalized} END"
        id_columns.append(f"{normalized} AS {role}_id")
    db.execute(
        f"""
        CREATE TABLE parsed_events AS
        SELECT *, ({f"{type_factor} * {weight_factor}" if settings.weighted else "NULL"})::FLOAT AS strength, CASE
            WHEN line IS NOT NULL THEN '{MALFORMED}'
            WHEN user_id IS NULL THEN 'no_user'
            WHEN item_id IS NULL THEN 'no_item'
            WHEN list_contains($return_types::TEXT[], event_type) THEN '{RETURN}'
            WHEN {type_factor} = 0 OR list_contains($removal_types::TEXT[], event_type) THEN '{OTHER_TYPE}'
            WHEN weight IS NOT NULL AND parse_sign(weight) IS NULL THEN '{UNREADABLE_WEIGHT}'
            WHEN parse_sign(weight) <= 0 THEN '{WEIGHT_NOT_POSITIVE}'
            WHEN NOT $has_time_column THEN NULL
            WHEN time IS NULL THEN 'no_time'
            WHEN event_time IS NULL OR event_time NOT BETWEEN '1800-01-01' AND '9000-01-01' THEN '{UNREADABLE_TIME}'
        END AS parse_error
        FROM (SELECT * REPLACE ({", ".join(id_columns)}) FROM ({event_time_query}))
        """,
        parameters | {"has_time_column": has_time_column},
    )
    db.execute("DROP TABLE raw_events")


def list_type_names(db: duckdb.DuckDBPyConnection, relation: str, condition: str = "true") -> list[str]:
    """Return the distinct event types of the rows of `relation` that meet the SQL `condition`."""
    rows = db.execute(f"SELECT DISTINCT event_type FROM {relation} WHERE event_type NOTNULL AND {condition}")
    return [name for (name,) in rows.fetchall()]


def classify_rows(
    db: duckdb.DuckDBPyConnection, settings: Settings, date: dt.date, last_day: dt.date, forgotten: ForgottenUsers
) -> None:
    """Create the view `classified_events`: `parsed_events` with a `reason`, which is null for the kept events.

    Args:
        db: The database on which `parse_rows` has run.
        settings: The log's time zone and separator.
        date: The run's date. Only earlier events are kept.
        last_day: The last valid day of the log. Later rows are outliers.
        forgotten: The users whose rows are dropped.
    """
    is_forgotten_sql = "false"
    if forgotten.digests:
        is_forgotten_sql = "coalesce(user_id, line) IN (FROM forgotten_ids)"
        # A malformed line is split in each way that its format might have meant.
        separators = [
            r"[,;|\t\n]",
            r'[",:{}]',
            r"\s",
            *([rf"\Q{settings.separator}\E"] if settings.separator else []),
        ]
        db.execute(
            """
            CREATE TABLE forgotten_ids AS SELECT DISTINCT text FROM (
                SELECT text, unnest(list_id_spellings(cell)) AS spelling FROM (
                    SELECT DISTINCT user_id AS text, user_id AS cell FROM parsed_events UNION ALL
                    SELECT line, trim(unnest(regexp_split_to_array(line, separator)), ' "')
                    FROM (SELECT line FROM parsed_events WHERE line IS NOT NULL),
                        (SELECT unnest($separators) AS separator)
                )
            ) WHERE sha256($salt || spelling) IN (SELECT unnest($digests))
            """,
            {"salt": forgotten.salt, "digests": list(forgotten.digests), "separators": separators},
        )
    db.execute(
        f"""
        CREATE VIEW classified_events AS
        SELECT *, coalesce(CASE WHEN {is_forgotten_sql} THEN '{FORGOTTEN}' END, parse_error, CASE
            WHEN event_time >= {_build_midnight_sql(settings, last_day + dt.timedelta(days=1))}
                THEN '{OUTLIER_DATE}'
            WHEN event_time >= {_build_midnight_sql(settings, date)} THEN '{AFTER_DATE}'
        END) AS reason FROM parsed_events
        """
    )


def _build_midnight_sql(settings: Settings, date: dt.date) -> str:
    """Return the cutoff as an epoch, since DuckDB would choose the later of two midnights at a clock change."""
    return f"make_timestamptz({int(settings.get_cutoff_time(date).timestamp()) * 1_000_000}::BIGINT)"
