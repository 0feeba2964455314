"""Message text that the terminal output, the report and the settings template share."""

from collections.abc import Mapping
from typing import Any

from nightshelf.schemas.log_summary import EventTypeRoles, LogSummary
from nightshelf.schemas.settings import Settings

_SPLIT_DESCRIPTIONS = {
    "last_days": "the last {days}",
    "last_basket": "each user's last basket",
    "hash": "a tenth of the pairs",
}
_MIN_NOTABLE_REPEAT_FRACTION = 0.05
_MAX_LISTED_FEE_COUNT = 10


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or the regular plural, such as "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_holdout(method: str, settings: dict[str, Any]) -> str:
    """Describe the events that the split `method` holds out. `settings` are those of `run.json`."""
    day_count = settings["tables"]["holdout_days"]
    return _SPLIT_DESCRIPTIONS[method].format(days="day" if day_count == 1 else f"{day_count} days")


def describe_fees(fees: Mapping[str, str | None]) -> str:
    """Name the items that are excluded as fees. `fees` holds the title of each by its id."""
    names = [f"{item} ({title})" if title else item for item, title in fees.items()]
    rest = f" and {len(names) - _MAX_LISTED_FEE_COUNT:,} more" if len(names) > _MAX_LISTED_FEE_COUNT else ""
    return f"Fees and adjustments are left off the lists: {', '.join(names[:_MAX_LISTED_FEE_COUNT])}{rest}."


def list_log_messages(log_summary: LogSummary, settings: Settings) -> list[str]:
    """Return a message on each property of a log for which the user may want to change a setting."""
    messages = []
    if encoding := log_summary.guessed_encoding:
        messages.append(f"The text isn't UTF-8, and is read as {encoding}. --encoding names another.")
    if dropped_count := log_summary.dropped.get("weight_not_positive"):
        messages.append(
            f"Weights of zero or less drop {dropped_count / log_summary.rows_read:.1%} of the rows, as returns. "
            'If they are events like the others, set weights = "ignore".'
        )
    if repeat_fraction := log_summary.repeat_share:
        message = f"{repeat_fraction:.1%} of the events are repeats of an item that the user had before."
        if repeat_fraction >= _MIN_NOTABLE_REPEAT_FRACTION and not settings.repeats:
            message += " Lists exclude what the user has consumed; repeats = true allows it."
        messages.append(message)
    if len(log_summary.event_types) > 1:
        descriptions = (
            f"{count:,} {name} ({_describe_type(name, log_summary.type_roles)})"
            for name, count in log_summary.event_types.items()
        )
        messages.append(f"Event types: {', '.join(descriptions)}.")
    if log_summary.fees and settings.block_fees:
        messages.append(f"{describe_fees(log_summary.fees)} --no-block-fees allows them.")
    return messages


def _describe_type(name: str, roles: EventTypeRoles | None) -> str:
    if roles and name in roles.return_types:
        return "cancels a purchase"
    if roles and name in roles.dropped_types:
        return "dropped"
    purpose = "evidence" if roles and name in roles.non_target_types else "target"
    return purpose if roles and name in roles.non_consuming_types else f"{purpose}; excludes its item"
