"""Parses a log's time column in SQL. Apart from the date order, each value is read on its own."""

import datetime as dt
from contextlib import suppress
from itertools import product
from typing import Any

import duckdb

from nightshelf.readers.zone_names import AMBIGUOUS_NAMES, get_zone_offsets
from nightshelf.schemas.conventions import DateOrder
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.setting_types import UNIX_TIME_FORMAT
from nightshelf.schemas.settings import Settings

MIN_UNIX_SECONDS = 1e8  # March 1973. A smaller number is a counter or a part of a date.

_TIME_OF_DAY_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTH_FORMATS = ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y", "%b %d %Y")
# Of C's ctime and Twitter, of web servers' access logs, and ISO dates with a 12-hour clock.
_DATETIME_FORMATS = ("%b %d %H:%M:%S %Y", "%d/%b/%Y:%H:%M:%S", "%Y/%m/%dT%H:%M:%S", "%Y/%m/%dT%H:%M:%S.%f")
_NUMERIC_DATE_PATTERN = r"^(\d{1,2})[/.-](\d{1,2})[/.-]\d{2}"
_DATE_ORDERS = {"day_first": "%d/%m", "month_first": "%m/%d"}
# Rows that contradict the date order are dropped as unreadable up to this fraction of those that confirm it.
_MAX_CONFLICTING_FRACTION = 0.001
_WEEKDAY_PATTERN = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +"
# The groups are the end of the clock, the zone, and a year that follows the zone.
_ZONE_PATTERN = (
    r"(?i)(:\d\d(?:\.\d+)?(?: [AP]M)?) ?((?:GMT|UTC)?[+-]\d\d(?::?\d\d)?|Z|UT|[A-Z]{3,5})( \d{4})?(?: \(.*\))?$"
)

MACROS = rf"""
-- The first case is a fast path with no regular expression.
CREATE MACRO is_number(cell) AS CASE
    WHEN contains(cell, ':') THEN false ELSE regexp_full_match(cell, '[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?') END;
-- Seconds, milliseconds, microseconds or nanoseconds: whichever gives a year before 5000.
-- No macro uses try(), which takes 100 times as long on a row that fails.
CREATE MACRO from_unix(x) AS make_timestamptz((x * CASE
    WHEN abs(x) < 1e11 THEN 1e6 WHEN abs(x) < 1e14 THEN 1e3 WHEN abs(x) < 1e17 THEN 1 WHEN abs(x) < 1e20 THEN 1e-3
END)::BIGINT);
-- As Unix times, dates like 20110403 and a spreadsheet's days from 1980 to 2064 would be before 1977 or after 2500.
CREATE MACRO parse_number(cell, number) AS CASE
    WHEN prefix(cell, '0') THEN NULL
    WHEN number BETWEEN 29221 AND 60000
        THEN (TIMESTAMP '1899-12-30' + to_seconds(round(number * 86400)))::TIMESTAMPTZ
    WHEN number BETWEEN 19e6 AND 21e6 OR number BETWEEN 19e10 AND 21e10 OR number BETWEEN 19e12 AND 21e12
        THEN try_strptime(split_part(cell, '.', 1), ['%Y%m%d', '%Y%m%d%H%M', '%Y%m%d%H%M%S'])::TIMESTAMPTZ
    WHEN abs(number) >= {MIN_UNIX_SECONDS} THEN from_unix(number) END;
CREATE MACRO normalize_offset(cell) AS
    regexp_replace(regexp_replace(cell, ' ([+-]\d\d:?\d\d)$', '\1'), '([T ]\d\d:\d\d)(Z|[+-])', '\1:00\2');
-- A zone abbreviation is left to `get_zone_text`. The first case is the commonest, and needs no regular expression.
CREATE MACRO parse_iso(cell) AS CASE
    WHEN strlen(cell) = 19 AND cell LIKE '____-__-_____:__:__' THEN try_cast(cell AS TIMESTAMP)::TIMESTAMPTZ
    WHEN regexp_matches(cell, '^\d{{4}}(.*([^A-Za-z]|\dZ| UTC|/[A-Za-z_]+))$')
    THEN coalesce(try_cast(cell AS TIMESTAMPTZ), try_cast(normalize_offset(cell) AS TIMESTAMPTZ)) END;
CREATE MACRO normalize_date_separators(cell) AS
    regexp_replace(cell, '^(\d+)[.-](\d+)[.-](\d+),?', '\1/\2/\3');
CREATE MACRO get_zone_text(cell) AS upper(regexp_extract(cell, '{_ZONE_PATTERN}', 2));
CREATE MACRO get_local_text(cell) AS
    regexp_replace(regexp_replace(cell, '{_WEEKDAY_PATTERN}', ''), '{_ZONE_PATTERN}', '\1\3');
CREATE MACRO parse_offset(cell) AS to_minutes(CASE WHEN contains(cell, '-') THEN -1 ELSE 1 END * (
    60 * try_cast(regexp_extract(cell, '[+-](\d\d)', 1) AS INT)
    + coalesce(try_cast(regexp_extract(cell, '[+-]\d\d:?(\d\d)', 1) AS INT), 0)));
-- DuckDB's %Y parses 11 as the year 11.
CREATE MACRO null_if_before_1800(event_time) AS
    nullif(greatest(event_time, TIMESTAMP '1800-01-01'), TIMESTAMP '1800-01-01');
"""


def decide_date_order(
    db: duckdb.DuckDBPyConnection, settings: Settings, previous: DateOrder | None
) -> DateOrder | None:
    """Return the order of day and month in dates like 03/04/2011 in `raw_events`, or None if it has no such date.

    The setting `date_order` comes first, then the `previous` run's order, then the evidence of the log.
    """
    if settings.date_order or settings.time_format:
        return settings.date_order
    ((example, row_count, day_first_count, month_first_count, dotted_count),) = db.execute(
        r"""
        SELECT min(date), sum(row_count),
            coalesce(sum(row_count) FILTER (first BETWEEN 13 AND 31 AND second BETWEEN 1 AND 12), 0),
            coalesce(sum(row_count) FILTER (second BETWEEN 13 AND 31 AND first BETWEEN 1 AND 12), 0),
            coalesce(sum(row_count) FILTER (regexp_matches(date, '^\d+\.')), 0)
        FROM (
            SELECT *, try_cast(regexp_extract(date, $date, 1) AS INT) AS first,
                try_cast(regexp_extract(date, $date, 2) AS INT) AS second
            FROM (
                SELECT split_part(CASE WHEN time < 'A' THEN time ELSE get_local_text(time) END, ' ', 1) AS date,
                    count(*) AS row_count
                FROM raw_events WHERE regexp_matches(time, $weekday_and_date) GROUP BY ALL
            ) WHERE regexp_matches(date, $date)
        )
        """,
        {
            "date": _NUMERIC_DATE_PATTERN,
            "weekday_and_date": _NUMERIC_DATE_PATTERN.replace("^", "^(?:[A-Za-z]+,? +)?"),
        },
    ).fetchall()
    if example is None:
        return None
    counts: dict[DateOrder, int] = {"day_first": day_first_count, "month_first": month_first_count}

    def is_consistent(order: DateOrder) -> bool:
        conflicting_count = sum(counts.values()) - counts[order]
        return (
            conflicting_count <= max(1, _MAX_CONFLICTING_FRACTION * counts[order])
            and 2 * conflicting_count < row_count
        )

    advice = "Pass --date-order day_first or --date-order month_first."
    if previous:
        if is_consistent(previous):
            return previous
        raise InputError(
            f"The last published run read times like {example!r} as {previous}, but {day_first_count:,} rows now "
            f"have the day first and {month_first_count:,} the month first. {advice}"
        )
    if 2 * dotted_count > row_count and is_consistent("day_first"):
        return "day_first"
    majority_order = max(counts, key=counts.__getitem__)
    if day_first_count != month_first_count and is_consistent(majority_order):
        return majority_order
    if row_count == 1 and db.execute("FROM raw_events WHERE time IS NOT NULL LIMIT 1 OFFSET 1").fetchone():
        return None  # a single such row among times in another format is dropped as unreadable
    raise InputError(
        f"Times like {example!r} can be read with the day or the month first, and the log doesn't determine "
        f"which. {advice}"
    )


def build_event_time_query(
    db: duckdb.DuckDBPyConnection, settings: Settings, order: DateOrder | None
) -> tuple[str, dict[str, Any]]:
    """Return a query for the table `raw_events` with the added column `event_time`, and the query's parameters."""
    offsets = get_zone_offsets(settings.time_zone)
    zone_parameters = {"zone_names": list(offsets), "zone_offsets": list(offsets.values())}
    if settings.time_format == UNIX_TIME_FORMAT:
        return "SELECT *, from_unix(try_cast(time AS DOUBLE)) AS event_time FROM raw_events", {}
    if settings.time_format:
        return _build_format_query(db, settings.time_format, zone_parameters)
    numeric_date_formats = [f"{_DATE_ORDERS[order]}/{year}" for year in ("%y", "%Y")] if order else []
    formats = [
        "".join(parts)
        for parts in product([*numeric_date_formats, *_NAMED_MONTH_FORMATS, "%Y/%m/%d"], _TIME_OF_DAY_FORMATS)
    ]
    formats += _DATETIME_FORMATS
    # Each stage computes its columns only for the rows that the cheaper stage before it left unparsed.
    query = """
        WITH fast_path AS (
            SELECT *, CASE
                WHEN is_number(time) THEN parse_number(time, try_cast(replace(time, ',', '.') AS DOUBLE))
                ELSE coalesce(parse_iso(time), null_if_before_1800(try_strptime(time, $first_format))::TIMESTAMPTZ)
            END AS fast_path_time FROM raw_events
        ), split AS (
            SELECT *, CASE WHEN fast_path_time IS NULL THEN get_local_text(time) END AS local_text,
                CASE WHEN fast_path_time IS NULL THEN get_zone_text(time) END AS zone_text
            FROM fast_path
        ), localized AS (
            SELECT *, CASE WHEN local_text IS NOT NULL THEN coalesce(
                null_if_before_1800(try_strptime(local_text, $first_format)),
                try_strptime(normalize_date_separators(local_text), $formats)
            ) END AS local_time FROM split
        )
        SELECT * EXCLUDE (fast_path_time, local_text, zone_text, local_time), CASE
            WHEN local_time IS NULL THEN fast_path_time
            WHEN zone_text = '' THEN local_time::TIMESTAMPTZ
            ELSE make_timestamptz(epoch_us(
                local_time
                - parse_offset(coalesce($zone_offsets[list_position($zone_names, zone_text)], zone_text))
            ))
        END AS event_time FROM localized
    """
    return query, {"first_format": _find_first_row_format(db, formats), "formats": formats} | zone_parameters


def _build_format_query(
    db: duckdb.DuckDBPyConnection, time_format: str, zone_parameters: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    parameters: dict[str, Any] = {"format": time_format.replace("%Z", "%z")}
    try:
        db.execute("SELECT try_strptime('', $format)", parameters)
    except duckdb.Error as error:
        raise InputError(f"Setting time_format: {str(error).splitlines()[0].rpartition(': ')[2]}.") from None
    text = "time"
    if "%Z" in time_format:
        offset = "$zone_offsets[list_position($zone_names, regexp_extract(time, $zone_pattern))]"
        text = f"regexp_replace(time, $zone_pattern, {offset})"
        parameters |= zone_parameters
        parameters["zone_pattern"] = rf"\b({'|'.join(zone_parameters['zone_names'])})\b"
    event_time = f"try_strptime({text}, $format)::TIMESTAMPTZ"
    if not time_format.startswith("%Y"):  # typed times of Parquet files and workbooks arrive in ISO 8601
        event_time = f"coalesce({event_time}, CASE WHEN NOT is_number(time) THEN parse_iso(time) END)"
    return f"SELECT *, {event_time} AS event_time FROM raw_events", parameters


def _find_first_row_format(db: duckdb.DuckDBPyConnection, formats: list[str]) -> str:
    """Return the format of the first row. It is tried first, as a failed parse is slower than a successful one."""
    for (time,) in db.execute(
        "SELECT get_local_text(time) FROM raw_events WHERE time IS NOT NULL LIMIT 1"
    ).fetchall():
        for time_format, separator in product(formats, "/.-"):
            candidate = time_format.replace("/", separator)
            with suppress(ValueError):
                dt.datetime.strptime(time, candidate)  # noqa: DTZ007
                return candidate
    return formats[0]


def reject_ambiguous_zones(db: duckdb.DuckDBPyConnection, settings: Settings) -> None:
    """Raise `InputError` if several rows of the table `parsed_events` have an ambiguous zone such as CST."""
    names = sorted({*AMBIGUOUS_NAMES} - {*get_zone_offsets(settings.time_zone)})
    ((example, row_count),) = db.execute(
        "SELECT min(time), count(*) FROM parsed_events WHERE event_time IS NULL AND regexp_matches(time, ?)",
        [rf"\b({'|'.join(names)})\b"],
    ).fetchall()
    if row_count > 1:
        raise InputError(
            f"{settings.events} has {row_count:,} times like {example!r}, whose zone abbreviation has several "
            f"meanings, none of them in time_zone {settings.time_zone.key}. Set time_zone to the region that is "
            "meant, such as America/Chicago or Asia/Kolkata, or export times with a numeric offset."
        )
