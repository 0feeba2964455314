"""Reads the two optional input files: the catalogue and the user table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import duckdb
import pyarrow as pa

from nightshelf.readers import catalogue_attributes, file_loading, id_checks, id_matching, id_normalization
from nightshelf.readers.columns import ColumnRequest, Columns
from nightshelf.readers.id_matching import IdMatch, LogIds
from nightshelf.schemas.conventions import IdRole
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.messages import format_count
from nightshelf.schemas.settings import DEFAULT_COLUMNS, Settings
from nightshelf.schemas.tables import CATALOGUE, USER_TABLE
from nightshelf.storage.erasure import ForgottenUsers
from nightshelf.storage.location import Location

_AVAILABLE_VALUES = (
    *("true", "t", "yes", "y", "available", "active", "instock", "lowstock", "limitedavailability", "onlineonly"),
    *("preorder", "presale", "backorder", "onbackorder", "madetoorder", "availablefororder"),
)
_UNAVAILABLE_VALUES = (
    *("false", "f", "no", "n", "unavailable", "notavailable", "inactive", "outofstock", "soldout"),
    *("discontinued", "draft", "archived", "instoreonly", ""),
)
_STOCK_TEXT_SQL = (
    r"regexp_replace(lower(coalesce(read_text(available), '')), '^https?://schema\.org/|[ _-]', '', 'g')"
)
_IS_AVAILABLE_SQL = f"""CASE WHEN {_STOCK_TEXT_SQL} IN {_AVAILABLE_VALUES} THEN true
    WHEN {_STOCK_TEXT_SQL} IN {_UNAVAILABLE_VALUES} THEN false
    ELSE nullif(try_cast(regexp_replace(trim_text(available), '[,+>]', '', 'g') AS DOUBLE), 'NaN') > 0 END"""
# More unreadable stock values than this mean that the column has another vocabulary, or another meaning.
_MAX_UNREADABLE_STOCK_FRACTION = 0.1

_CATALOGUE_NAMES = {
    "title": ("title", "name"),
    "category": ("category",),
    "available": ("available", "availability", "in_stock", "stock"),
}
# A variant names its product in a `group` column that they share, or in a `parent` column that holds its id.
_EXTENDED_CATALOGUE_NAMES = _CATALOGUE_NAMES | {
    "category": ("category", "categories"),
    "group": ("item_group_id", "handle", "url_handle"),
    "parent": ("parent", "parent_sku", "parent_id"),
}
# The columns that may hold the log's ids when the default column doesn't.
_OTHER_ID_NAMES = {
    "item": "id sku variant_sku product_id variant_id stock_code product_code item_code article_id barcode "
    "variant_barcode ean gtin upc isbn asin mpn",
    "user": "id customer_id client_id member_id account_id email username",
}
_MIN_MATCH_RATIO_TO_DEFAULT_ID_COLUMN = 1.5
_FILE_NAMES = {"item": "catalogue", "user": "user table"}


@dataclass
class MetadataTables:
    """The catalogue and the user table. A file that is not configured gives an empty table."""

    catalogue: pa.Table = field(default_factory=CATALOGUE.schema.empty_table)
    users: pa.Table = field(default_factory=USER_TABLE.schema.empty_table)
    matches: dict[str, IdMatch] = field(default_factory=dict)  # by the setting that names the file
    messages: list[str] = field(default_factory=list)  # for the operator


def read_metadata_tables(
    settings: Settings, forgotten: ForgottenUsers, get_log_ids: Callable[[IdRole], LogIds] = lambda _: LogIds()
) -> MetadataTables:
    """Read the catalogue and the user table, and normalize their ids to the log's spelling.

    Args:
        settings: The files' paths and columns.
        forgotten: The users to omit.
        get_log_ids: Returns the log's user or item ids. It is called only for a file that is configured.

    Raises:
        InputError: A file is unreadable, or its ids differ from the log's only in spelling.
    """
    result = MetadataTables()
    if settings.catalogue:
        with _open_rows(settings, settings.catalogue, "item", get_log_ids("item")) as (db, columns):
            result.messages += _check_stock_values(db, columns)
            result.catalogue = _merge_items(db).rename_columns(CATALOGUE.schema.names)
            _record_id_match(result, "catalogue", db, settings, "item", columns["item"])
    if settings.users:
        with _open_rows(settings, settings.users, "user", get_log_ids("user")) as (db, columns):
            if forgotten.digests:
                db.execute(
                    "DELETE FROM file_rows WHERE id IN (SELECT id FROM ("
                    "SELECT id, unnest(list_id_spellings(id)) AS spelling FROM file_rows"
                    ") WHERE sha256(? || spelling) IN (SELECT unnest(?)))",
                    [forgotten.salt, list(forgotten.digests)],
                )
            result.users = db.sql("SELECT id AS user_id FROM file_ids ORDER BY id").to_arrow_table()
            _record_id_match(result, "users", db, settings, "user", columns["user"])
    return result


def read_catalogue_titles(settings: Settings, log_ids: LogIds) -> pa.Table:
    """Return `id` and `title` of the catalogue's items. Errors are left to `read_metadata_tables`."""
    if settings.catalogue:
        with suppress(InputError), _open_rows(settings, settings.catalogue, "item", log_ids) as (db, _):
            return _merge_items(db).select(["id", "title"])
    return pa.table({"id": pa.array([], pa.string()), "title": pa.array([], pa.string())})


def _record_id_match(
    result: MetadataTables,
    key: str,
    db: duckdb.DuckDBPyConnection,
    settings: Settings,
    role: IdRole,
    column: str | int,
) -> None:
    match = id_matching.measure_match(db, "file_ids", column)
    if not match.log_ids:
        return
    description = match.describe_overlap(_FILE_NAMES[role], role)
    if match.is_misspelled and "id_spelling" not in settings.accept:
        raise InputError(
            f"{description} Export the ids of both files as text, spelled alike. "
            "If they are different ids, set accept = ['id_spelling']."
        )
    result.matches[key] = match
    result.messages.append(description)


def _merge_items(db: duckdb.DuckDBPyConnection) -> pa.Table:
    """Return one row for each item: available if any of its rows is, with missing values taken from its product."""
    items = db.sql(
        """
        WITH groups AS (
            SELECT group_key, min(title) AS title, min(category) AS category FROM file_rows GROUP BY ALL
        ),
        parents AS (
            SELECT parent_key, min(title) AS title, min(category) AS category
            FROM (SELECT unnest(keys) AS parent_key, title, category FROM file_rows) GROUP BY ALL
        )
        SELECT id, coalesce(min(own.title), min(groups.title), min(parents.title)) AS title,
            coalesce(min(own.category), min(groups.category), min(parents.category)) AS category,
            bool_or(coalesce(is_available, CASE WHEN stock IS NOT NULL THEN false END)),
            min(price), list_sort(list_distinct(flatten(list(attributes))))
        FROM file_rows AS own LEFT JOIN groups USING (group_key) LEFT JOIN parents USING (parent_key)
        WHERE id IS NOT NULL GROUP BY id ORDER BY id
        """
    )
    return pa.table(items)


def _check_stock_values(db: duckdb.DuckDBPyConnection, columns: Columns) -> list[str]:
    """Return a message on unreadable stock values if they are few, and raise `InputError` if they are many."""
    ((value_count, unreadable_count, example),) = db.execute(
        "SELECT count(*), count_if(is_available IS NULL), min(stock) FILTER (is_available IS NULL) "
        "FROM file_rows WHERE stock IS NOT NULL"
    ).fetchall()
    if not unreadable_count:
        return []
    message = (
        f"The catalogue's column {columns['available']!r} has {example[:40]!r}. "
        "It takes true or false, yes or no, or a number in stock."
    )
    if unreadable_count == value_count or unreadable_count > max(1, _MAX_UNREADABLE_STOCK_FRACTION * value_count):
        raise InputError(message)
    return [f"{message} Counted as unavailable: {format_count(unreadable_count, 'row')}."]


@contextmanager
def _open_rows(
    settings: Settings, path: str, role: IdRole, log_ids: LogIds
) -> Iterator[tuple[duckdb.DuckDBPyConnection, Columns]]:
    """Yield a database with the table `file_rows` and the view `file_ids`, and the columns that were read."""
    with file_loading.open_database(settings.time_zone) as db:
        db.execute(id_normalization.MACROS)
        id_matching.register_log_ids(db, log_ids)
        db.execute(
            "CREATE TABLE file_rows (id TEXT, title TEXT, category TEXT, stock TEXT, is_available BOOL, "
            "group_key TEXT, parent_key TEXT, keys TEXT[], price DOUBLE, attributes TEXT[])"
        )
        columns: Columns = {}
        for file in file_loading.list_data_files(path):
            columns |= _add_file(db, file, settings, role, log_ids)
        if not db.execute("FROM file_rows LIMIT 1").fetchone():
            raise InputError(f"{path} has no rows.")
        missing_ids = [log_ids.spelling.normalize_id(text) for text in settings.missing_ids or ()]
        db.execute("UPDATE file_rows SET id = NULL WHERE list_contains(?::TEXT[], id)", [missing_ids])
        db.execute(
            "CREATE VIEW file_ids AS SELECT id, count(*) AS row_count FROM file_rows WHERE id NOTNULL GROUP BY id"
        )
        id_checks.reject_rounded_ids(db, "file_ids", columns[role], path)
        yield db, columns


def _add_file(
    db: duckdb.DuckDBPyConnection, file: Location, settings: Settings, role: IdRole, log_ids: LogIds
) -> Columns:
    """Append a file to `file_rows`, and return the columns that were read."""
    request, columns = _load_id_column(db, file, settings, role, log_ids)
    if not columns:
        return {}
    is_configured = role in request.configured_columns
    columns = _load_other_columns(
        db, file, replace(request, configured_columns=request.configured_columns | {role: columns[role]}), role
    )
    if malformed_row := db.execute("SELECT line FROM source_rows WHERE line IS NOT NULL").fetchone():
        raise InputError(f"{file} has a row that can't be split into its columns: {malformed_row[0][:80]!r}.")
    if role == "item" and settings.category_cap and "category" not in columns:
        raise InputError(
            f"{file} has no column 'category', which category_cap needs. Choose with catalogue_columns.category."
        )
    id_aliases = [role, *(name for name in columns if name.startswith("key_"))]
    id_alias = role if is_configured else _choose_id_column(db, id_aliases)
    column_sql = {name: f'read_text("{name}")' if name in columns else "NULL" for name in _EXTENDED_CATALOGUE_NAMES}
    db.execute(
        f"""
        INSERT INTO file_rows SELECT {id_matching.build_join_key_sql(f'"{id_alias}"', log_ids.spelling)},
            {column_sql["title"]}, {column_sql["category"]}, {column_sql["available"]},
            {_IS_AVAILABLE_SQL if "available" in columns else "NULL"}, {column_sql["group"]},
            regexp_replace({column_sql["parent"]}::TEXT, '^id:', ''),  -- WooCommerce adds it if there is no SKU
            [{", ".join(f'read_text("{alias}")' for alias in id_aliases)}],
            {catalogue_attributes.build_price_sql(columns)}, {catalogue_attributes.build_attributes_sql(columns)}
        FROM source_rows
        """
    )
    return columns | {role: columns[id_alias]}


def _choose_id_column(db: duckdb.DuckDBPyConnection, id_aliases: list[str]) -> str:
    """Return the first of `id_aliases`, unless another's column matches far more of the log's ids."""
    default_alias = id_aliases[0]
    # Beside a column with a more specific name, `id` numbers the rows, and matches small integers by chance.
    other_aliases = [alias for alias in id_aliases[1:] if alias != "key_id"]
    if not other_aliases:
        return default_alias
    counts = {alias: id_matching.count_fuzzy_matches(db, alias) for alias in (default_alias, *other_aliases)}
    best_alias = max(counts, key=counts.__getitem__)
    return (
        best_alias
        if counts[best_alias] > _MIN_MATCH_RATIO_TO_DEFAULT_ID_COLUMN * counts[default_alias]
        else default_alias
    )


def _load_id_column(
    db: duckdb.DuckDBPyConnection, file: Location, settings: Settings, role: IdRole, log_ids: LogIds
) -> tuple[ColumnRequest, Columns]:
    """Return a request that reads `file`, and the columns that it finds. The log's id column is tried first."""
    log_column = settings.get_configured_columns().get(role)
    id_names = [*([log_column] if isinstance(log_column, str) else []), *DEFAULT_COLUMNS[role], "id"]
    if len(log_ids.ids):
        id_names += _OTHER_ID_NAMES[role].split()
    section = "catalogue_columns" if role == "item" else "users_columns"
    column_settings = settings.catalogue_columns if role == "item" else settings.users_columns
    request = ColumnRequest(
        default_names={role: id_names, **(_CATALOGUE_NAMES if role == "item" else {})},
        configured_columns=column_settings.model_dump(exclude_none=True),
        required_roles=(role,),
        setting_template=f"{section}.{{}}",
        encoding=settings.encoding,
    )
    if settings.separator:  # the log's separator, which this file may or may not use
        with suppress(InputError):
            separated_request = replace(request, separator=settings.separator)
            loaded = file_loading.load_file(db, file, separated_request)
            if loaded and id_matching.count_fuzzy_matches(db, role):
                return separated_request, loaded.columns
    loaded = file_loading.load_file(db, file, request)
    return request, loaded.columns if loaded else {}


def _load_other_columns(
    db: duckdb.DuckDBPyConnection, file: Location, request: ColumnRequest, role: IdRole
) -> Columns:
    """Load `source_rows` with the columns of variants, other ids and attributes too, unless they cause an error."""
    other_ids = {f"key_{name}": (name,) for name in _OTHER_ID_NAMES[role].split()}
    names = {**request.default_names, **(_EXTENDED_CATALOGUE_NAMES if role == "item" else {}), **other_ids}
    try:
        loaded = file_loading.load_file(db, file, replace(request, default_names=names))
    except InputError:
        names = dict(request.default_names)
        loaded = file_loading.load_file(db, file, request)
    assert loaded is not None
    if role == "user" or request.is_numbered:
        return loaded.columns
    attribute_names = catalogue_attributes.build_attribute_names(loaded.header, loaded.columns.values())
    try:
        loaded = file_loading.load_file(db, file, replace(request, default_names={**names, **attribute_names}))
    except InputError:  # an optional column must not make the file unreadable
        loaded = file_loading.load_file(db, file, replace(request, default_names=names))
    assert loaded is not None
    return loaded.columns
