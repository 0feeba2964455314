"""The decisions on how a log is parsed. Each run records them, and the next run starts from them."""

import re
from typing import Literal

from pydantic import BaseModel

type IdRole = Literal["user", "item"]
type DateOrder = Literal["day_first", "month_first"]
# None: the log gave too little evidence. Such ids stay as written, and the next run decides again.
type SuffixRule = Literal["strip", "keep"] | None

ID_ROLES: tuple[IdRole, ...] = ("user", "item")
FLOAT_ID_PATTERN = r"-?[0-9]+\.0"


class IdSpelling(BaseModel, frozen=True):
    """Which suffixes of an id are artifacts of the export."""

    decimal_suffix: SuffixRule = None  # the `.0` of a whole number that was exported as a float
    quoted_space: SuffixRule = None  # a space before a closing quote

    def normalize_id(self, text: str) -> str:
        """Return `text` without surrounding whitespace, and without the suffixes that these rules strip."""
        has_significant_space = self.quoted_space == "keep" and text.endswith(" ")
        if has_significant_space:
            return f"{text.strip()} "
        if self.decimal_suffix == "strip":
            return strip_decimal_suffix(text.strip())
        return text.strip()


class Conventions(BaseModel, frozen=True):
    """The parsing decisions for one log."""

    user: IdSpelling = IdSpelling()
    item: IdSpelling = IdSpelling()
    date_order: DateOrder | None = None

    def get_spelling(self, role: IdRole) -> IdSpelling:
        """Return the spelling rules of the user ids or the item ids."""
        return self.user if role == "user" else self.item


def strip_decimal_suffix(text: str) -> str:
    """Remove the `.0` of an integer that was exported as a float. Return other text unchanged."""
    return text.removesuffix(".0") if re.fullmatch(FLOAT_ID_PATTERN, text) else text


def list_id_spellings(text: str) -> list[str]:
    """Return every spelling under which some run may have stored the id `text`, with `text` itself first."""
    base = strip_decimal_suffix(text.strip())
    spellings = [text, text.strip(), base]
    if re.fullmatch(FLOAT_ID_PATTERN, f"{base}.0"):
        spellings.append(f"{base}.0")
    return list(dict.fromkeys(spellings))
