"""Detects a text file's encoding. A row may cause an error, but never changes how the other rows decode."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TextIO

import chardet

from nightshelf.storage.location import Location

WINDOWS_1252 = "cp1252"

_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LATIN_ENCODINGS = (WINDOWS_1252, "cp1250", "iso8859-2", "cp1254", "cp1257")
_MIN_CONFIDENCE_RATIO = 2  # of another Latin encoding to Windows-1252
_MAX_PHRASE_COUNT = 2_000
_PHRASE = re.compile(rb"[A-Za-z \x80-\xff]+")
# In Windows-1252, a word's final É or ß before a symbol (CAFÉ®) is valid UTF-8 by accident.
_UTF8_SEQUENCE = re.compile(rb"(?!((?<=[A-Z])\xc9|\xdf).(?![a-z]))[\xc2-\xf4][\x80-\xbf]")
# chardet mistakes Italian's final accents for Czech or Polish consonants.
_FINAL_ACCENT = re.compile(rb"[\xe0\xe8\xec\xf2\xf9\xc0\xc8\xcc\xd2\xd9](?![A-Za-z\x80-\xff])")
# What other encodings turn into as Windows-1252: runs of non-ASCII characters, and symbols inside words.
_MOJIBAKE_PATTERN = (
    r"[^\x00-\x7f]{3}|[ÂÃ][^\x00-\x7fÀ-ÿ]|[ÄÅ][^\x00-\x7fÀ-ÿ’][a-z]|\pL[¹³¿¾±¶¼£¥¯]\pL|[£¥¯¦]\p{Ll}{2}"
)
_ENCODING_OPTION = "the file's encoding with --encoding (the setting `encoding`)"


class Decoding(NamedTuple):
    """How to decode a file, and how to recognize that the encoding was wrong."""

    encoding: str
    errors: str = "strict"
    invalid_pattern: str | None = None  # an RE2 pattern for the cells that `encoding` may have decoded wrongly
    error_message: str = ""  # the error message for such a cell, without the file's name


def open_text(file: Location, decoding: Decoding) -> TextIO:
    """Open `file` as text, with universal newlines."""
    return io.TextIOWrapper(file.open(), decoding.encoding, decoding.errors)  # type: ignore[type-var]


def detect_unicode_encoding(head: bytes) -> str:
    """Return the UTF encoding that a file's first bytes suggest. Only decoding the file confirms it."""
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if b"\0" not in head:
        return "utf-8"
    result = chardet.detect(head, include_encodings=_UNICODE_ENCODINGS, no_match_encoding=None, compat_names=False)
    encoding = result["encoding"] or "utf-8"
    # NULs that pad fixed-width cells resemble UTF-16, but its line breaks are then missing.
    is_padded = b"\n" in head and "\n" not in head.decode(encoding, "replace")
    return "utf-8" if is_padded else encoding


def choose_fallback_decoding(file: Location) -> Decoding:
    """Decide, from all of its non-ASCII text, how to decode a file that is not valid UTF-8."""
    phrases: dict[bytes, None] = {}
    for phrase in _iterate_non_ascii_phrases(file):
        if _is_utf8(phrase):
            # An invalid byte in a column that is not read does no harm.
            return Decoding("utf-8", "replace", "\N{REPLACEMENT CHARACTER}", describe_invalid_byte(file, "utf-8"))
        if len(phrases) < _MAX_PHRASE_COUNT:
            phrases[phrase] = None
    encoding = _detect_latin_encoding(list(phrases))
    if encoding == WINDOWS_1252:
        error_message = (
            f"is neither UTF-8 nor Windows-1252. Name {_ENCODING_OPTION}, such as cp1250, cp1251 or shift_jis."
        )
        return Decoding(WINDOWS_1252, invalid_pattern=_MOJIBAKE_PATTERN, error_message=error_message)
    error_message = f"is not UTF-8, and is more likely {encoding} than cp1252. Name {_ENCODING_OPTION}."
    pattern = f"{_MOJIBAKE_PATTERN}|[{_find_differing_characters(encoding)}]"
    return Decoding(WINDOWS_1252, invalid_pattern=pattern, error_message=error_message)


def describe_invalid_byte(file: Location, encoding: str) -> str:
    """Return an error message, without the file's name, for the first line that `encoding` can't decode."""
    # surrogateescape does not cover UTF-16 and UTF-32, and U+FFFD may be in valid text.
    is_wide = codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))
    pattern = re.compile("\N{REPLACEMENT CHARACTER}" if is_wide else "[\udc80-\udcff]")
    line_number = 1
    with (
        suppress(UnicodeError),
        open_text(file, Decoding(encoding, "replace" if is_wide else "surrogateescape")) as text,
    ):
        line_number = next((number for number, line in enumerate(text, 1) if pattern.search(line)), 1)
    return f"has a byte on line {line_number} that is not valid {encoding}. Correct it, or name {_ENCODING_OPTION}."


def _iterate_non_ascii_phrases(file: Location) -> Iterator[bytes]:
    with open_text(file, Decoding("latin-1")) as text:
        for line in text:
            if not line.isascii():
                yield from (phrase for phrase in _PHRASE.findall(line.encode("latin-1")) if not phrase.isascii())


def _is_utf8(phrase: bytes) -> bool:
    if phrase.startswith(codecs.BOM_UTF8):
        return True
    return bool(_UTF8_SEQUENCE.search(phrase)) and phrase.decode("utf-8", "ignore").encode() == phrase


def _detect_latin_encoding(phrases: list[bytes]) -> str:
    sample = b"\n".join(
        phrase
        for phrase in phrases
        if re.search(rb"[A-Za-z]", phrase) and not _FINAL_ACCENT.sub(b"", phrase).isascii()
    )
    if not sample:
        return WINDOWS_1252
    # Turkish letters have the bytes of Icelandic's ð, þ and ý, which seldom come without its accented vowels.
    western = sample.decode(WINDOWS_1252, "replace").lower()
    if set(western) & set("ðþý") and not set(western) & set("áæéíóú"):
        return "cp1254"
    results = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_LATIN_ENCODINGS, compat_names=False
    )
    confidences = {result["encoding"]: result["confidence"] for result in results}
    best = results[0]["encoding"]
    if best and confidences[best] > _MIN_CONFIDENCE_RATIO * confidences.get(WINDOWS_1252, 0):
        return best
    return WINDOWS_1252


def _find_differing_characters(encoding: str) -> str:
    """Return the Windows-1252 characters whose bytes mean something else in `encoding`."""
    high_bytes = bytes(range(0x80, 0x100))
    pairs = zip(high_bytes.decode(WINDOWS_1252, "replace"), high_bytes.decode(encoding, "replace"), strict=True)
    return "".join(western for western, other in pairs if western != other)
