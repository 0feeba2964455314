"""Reads a catalogue's price and its other columns, which become item features."""

from collections.abc import Collection, Sequence

from nightshelf.readers.columns import Columns

_PRICE_NAMES = ("price", "unit_price", "variant_price", "regular_price", "sale_price", "list_price")
_ROLE_PREFIX = "attribute_"
_MAX_ATTRIBUTE_COLUMN_COUNT = 40
_MAX_VALUE_LENGTH = 200  # a longer value is prose


def build_attribute_names(header: Sequence[str], used_names: Collection[object]) -> dict[str, Sequence[str]]:
    """Return the `default_names` of a request for the price, and for each column that isn't in `used_names`."""
    names = [name for name in header if name and name not in used_names and header.count(name) == 1]
    price_names = [name for name in names if name.strip().lower().replace(" ", "_") in _PRICE_NAMES]
    other_names = [name for name in names if name not in price_names][:_MAX_ATTRIBUTE_COLUMN_COUNT]
    attribute_names = {f"{_ROLE_PREFIX}{index}": (name,) for index, name in enumerate(other_names)}
    return {"price": price_names[:1], **attribute_names}


def build_price_sql(columns: Columns) -> str:
    """Return SQL for the price in `source_rows`, without its currency. It is null if it isn't a positive number."""
    if "price" not in columns:
        return "NULL"
    first_number = r"regexp_extract(price, '^[^\d-]*(\d[\d.,\s\pZ]*)', 1)"
    # The last comma or point is the decimal mark, unless three digits follow it.
    digits = rf"regexp_replace(regexp_replace({first_number}, '[.,](\d\d?\D*)$', '#\1'), '[^\d#]', '', 'g')"
    price = f"coalesce(try_cast(price AS DOUBLE), try_cast(replace({digits}, '#', '.') AS DOUBLE))"
    return f"CASE WHEN {price} > 0 AND isfinite({price}) THEN {price} END"


def build_attributes_sql(columns: Columns) -> str:
    """Return SQL for a row's tokens `role=value`. A value is split at `|`, `,`, `;` and `>`."""
    token_lists = [
        f"""list_transform(
            regexp_split_to_array(
                lower(CASE WHEN length("{role}") <= {_MAX_VALUE_LENGTH} THEN read_text("{role}") END),
                '\\s*[|,;>]\\s*'),
            lambda value: '{role.removeprefix(_ROLE_PREFIX)}=' || value)"""
        for role in columns
        if role == "category" or role.startswith(_ROLE_PREFIX)
    ]
    return f"flatten([{', '.join(token_lists)}]::TEXT[][])"
