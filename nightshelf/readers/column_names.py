"""Ranks a log's column names as candidates for each role."""

import re
from typing import NamedTuple

from nightshelf.readers.columns import COMMON_COLUMN_NAMES

_TYPE_SUFFIX = re.compile(r":\w+$")  # RecBole's user_id:token
_USER = (
    "user|customer|cust|client|member|visitor|account|profile|reviewer|buyer|shopper|subscriber|person|contact"
    "|reader|viewer|listener|player|patron|household"
)
_ITEM = (
    "item|product|prod|sku|article|movie|film|track|song|album|artist|book|venue|business|game|app|video|news"
    "|content|course|listing|recipe|variant|goods"
)
_ID = "(id|uuid|guid|key|code|no|nr|num|number|hash)"
_PREFIX = "(dim|fk|src|external|ext|unique|master|parent|full|app|domain|lineitem|billing|shipping)?"
# Patterns for a name without its case and punctuation. They rank below COMMON_COLUMN_NAMES.
_PATTERNS = {
    "user": (
        rf"{_PREFIX}({_USER})(pseudo|unique|external)?{_ID}?",
        "uid|distinctid",
        rf"({_USER})?email(address)?",
    ),
    "item": (rf"{_PREFIX}({_ITEM})(variant)?({_ID}|sku)?", r"iid|ean|upc|gtin|barcode|isbn1[03]"),
    "time": (
        r"(event|order|purchase|transaction|invoice|sale|review|click|view|create|utc|unix)\w*(time(stamp)?|at|ts)",
        r"\w*(timestamp|datetime)\w*|ts",
        r"\w*(order|purchase|transaction|event|created)\w*",
        r"\w*(time|date|day|dt)\w*",
    ),
    "weight": (rf"({_ITEM}|order)?(quantity|qty)(ordered|purchased|sold)?",),
    "type": ("eventname|(action|behaviou?r|interaction)(type)?",),
    "title": (rf"({_ITEM})(name|title)",),
}
# These are used as an id only if no column that matches the patterns above has enough values.
_FALLBACK_PATTERNS = {
    "user": (rf"({_USER})name|(anonymous|device|cookie){_ID}", rf"(user)?session{_ID}?"),
    "item": (rf"{_PREFIX}({_ITEM})(name|title)|lineitemname", "title|description"),
}
# Times that belong to the user, the item or a later change, and not to the event.
_OTHER_TIME = re.compile(
    "cancel|refund|return|updat|modif|delet|ship|deliver|fulfil|birth|dob|expir|regist|signup|releas|publish|export"
    "|load|sync|first|last"
)
_MEASURE = re.compile("order|invoice|transaction|price|amount|total|cost|rating|score|count|index|row|unnamed|^$")


class NameRank(NamedTuple):
    """The sort key of a column name. A lower rank is more likely to have the role."""

    is_fallback: bool
    position: int
    depth: int  # of a dotted path


def rank_name(name: str, role: str) -> NameRank | None:
    """Return the rank of the column `name` as a candidate for `role`, or None if it is not a candidate."""
    if role == "time" and is_non_event_time(name):
        return None
    segments = [_normalize_name(segment) for segment in _TYPE_SUFFIX.sub("", name).split(".")]
    # properties.sku is named by its last segment, and user.id by its last two.
    spellings = {segments[-1], "".join(segments[-2:])}
    patterns = [*COMMON_COLUMN_NAMES[role], *_PATTERNS[role]]
    if role == "time":  # any name of an event's full time is likelier than a bare date or clock time
        patterns.sort(key=lambda pattern: pattern in ("date", "time", _PATTERNS[role][-1]))
    for position, pattern in enumerate([*patterns, *_FALLBACK_PATTERNS.get(role, ())]):
        if any(re.fullmatch(pattern, spelling) for spelling in spellings):
            return NameRank(position >= len(patterns), position, len(segments))
    return None


def has_known_name(name: str) -> bool:
    """Return whether the column `name` is a candidate for any role."""
    return any(rank_name(name, role) for role in COMMON_COLUMN_NAMES)


def is_non_event_time(name: str) -> bool:
    """Return whether `name` denotes a time other than the event's, such as a delivery or a signup."""
    return bool(_OTHER_TIME.search(_normalize_name(name)))


def is_measure_or_order(name: str) -> bool:
    """Return whether `name` denotes a quantity, an order or a row, and therefore not a user or an item."""
    return bool(_MEASURE.search(_normalize_name(name)))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
