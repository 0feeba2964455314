"""Decides what each event type of a log means: a purchase, a weaker signal, a return, or nothing."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from nightshelf.schemas.errors import InputError
from nightshelf.schemas.event_roles import EventRole
from nightshelf.schemas.log_summary import EventTypeRoles
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.suggestions import suggest_name

# Each must match a whole name, in lower case and without punctuation or spaces.
_OBJECT_NOUN_PATTERN = "(order|orders|item|items|product|products|purchase|transaction)?"
_PURCHASE_PATTERN = re.compile(
    rf"(inapp|ecommerce|online|offline|store|instore|repeat|re|pre|back)?{_OBJECT_NOUN_PATTERN}"
    rf"(purchase[ds]?|buy|bought|order(ed|s)?|transactions?|sales?|sold|paid){_OBJECT_NOUN_PATTERN}"
    r"|(order|checkout|purchase|payment)(completed?|placed)|(completed?|placed?)(order|purchase|payment)"
)
_RETURN_PATTERN = re.compile(
    rf"{_OBJECT_NOUN_PATTERN}(refund(ed|s)?|return(ed|s)?|cancel(l?ed|lation)?|chargeback){_OBJECT_NOUN_PATTERN}"
)
_CART_NOUN_PATTERN = "(cart|basket|bag|wishlist|favou?rites?)"
_REMOVAL_PATTERN = re.compile(
    rf"{_OBJECT_NOUN_PATTERN}(removed?|deleted?){_OBJECT_NOUN_PATTERN}(from)?{_CART_NOUN_PATTERN}"
    rf"|{_CART_NOUN_PATTERN}{_OBJECT_NOUN_PATTERN}(removed?|removal|deleted?)"
    r"|(item|product)removed|unlike|dislike|unfavou?rite"
)
_INTENT_PATTERN = re.compile(rf".*({_CART_NOUN_PATTERN}|checkout).*|(item|product)added|fav|like|saved?")


def list_return_types(type_names: Collection[str], settings: Settings) -> list[str]:
    """Return those of a whole log's `type_names` that cancel a purchase.

    The usual names count only in a log of purchases: at a library, a `return` undoes nothing.
    """
    if settings.return_types is not None:
        return [name for name in type_names if name in settings.return_types]
    if not settings.consumed_types and not _match_names(_PURCHASE_PATTERN, type_names):
        return []
    named_types = {
        *_list_assigned_types(settings),
        *(name for name, weight in settings.event_types.items() if weight),
    }
    return [name for name in _match_names(_RETURN_PATTERN, type_names) if name not in named_types]


def list_removal_types(type_names: Iterable[str], settings: Settings) -> list[str]:
    """Return those of `type_names` that undo a signal, and that no setting names. Their rows are dropped."""
    named_types = {*_list_assigned_types(settings), *settings.event_types, *(settings.return_types or ())}
    return [name for name in _match_names(_REMOVAL_PATTERN, type_names) if name not in named_types]


def assign_type_roles(
    kept_types: Collection[str], all_types: Collection[str], settings: Settings
) -> EventTypeRoles | None:
    """Return the roles of a log's event types, or None if it has no types.

    Args:
        kept_types: The types of the kept events.
        all_types: The types of all rows.
        settings: Its lists of types replace the usual names.

    Raises:
        InputError: A setting lists types, and no kept event has any of them.
    """
    for key in ("consumed_types", "target_types"):
        names = getattr(settings, key)
        if names and set(names).isdisjoint(kept_types):
            advice = f"The log's are {', '.join(sorted(kept_types)[:12])}" if kept_types else "Set type_column"
            raise InputError(
                f"Setting {key}: no event has the type {names[0]!r}{suggest_name(names[0], kept_types)}. {advice}."
            )
    if not all_types:
        return None
    default_types = _match_names(_PURCHASE_PATTERN, kept_types) or kept_types
    consumed_types = set(default_types if settings.consumed_types is None else settings.consumed_types)
    target_types = set(settings.target_types or consumed_types or default_types)
    non_consuming_types = set(kept_types) - consumed_types
    return_types = list_return_types(all_types, settings)
    return EventTypeRoles(
        non_consuming_types=sorted(non_consuming_types),
        non_target_types=sorted(set(kept_types) - target_types),
        intent_types=sorted(
            _match_names(
                _INTENT_PATTERN, non_consuming_types.difference(_match_names(_REMOVAL_PATTERN, non_consuming_types))
            )
        ),
        return_types=sorted(return_types),
        dropped_types=sorted(set(all_types) - set(kept_types) - set(return_types)),
    )


def build_roles_sql(roles: EventTypeRoles | None) -> tuple[str, dict[str, Any]]:
    """Return SQL for a row's `EventRole` bits, or null for the default, and its parameters."""
    if roles is None or not roles.differ_by_type:
        return "NULL::TINYINT", {}
    sql = f"""(
        if(list_contains($non_consuming_types::TEXT[], event_type), 0, {EventRole.CONSUMED.value})
        + if(list_contains($non_target_types::TEXT[], event_type), 0, {EventRole.TARGET.value})
        + if(list_contains($intent_types::TEXT[], event_type), {EventRole.INTENT.value}, 0)
    )::TINYINT"""
    return sql, roles.model_dump(include={"non_consuming_types", "non_target_types", "intent_types"})


def _list_assigned_types(settings: Settings) -> list[str]:
    return [*(settings.consumed_types or ()), *(settings.target_types or ())]


def _match_names(pattern: re.Pattern[str], type_names: Iterable[str]) -> list[str]:
    return [name for name in type_names if pattern.fullmatch(re.sub(r"[\W_]", "", name))]
