"""The UTC offsets of time zone abbreviations such as CEST."""

import datetime as dt
from zoneinfo import ZoneInfo

# DuckDB resolves an abbreviation to a region, often the wrong one (BST for Bangladesh, ART for Egypt).
_NAMES_BY_OFFSET = {
    "-10:00": "HST",
    "-09:00": "AKST HDT",
    "-08:00": "PST AKDT",
    "-07:00": "MST PDT",
    "-06:00": "MDT",
    "-05:00": "EST CDT COT PET",
    "-04:00": "EDT CLT",
    "-03:30": "NST",
    "-03:00": "ADT ART BRT CLST",
    "-02:30": "NDT",
    "+00:00": "Z UT UTC GMT WET",
    "+01:00": "BST CET MET MEZ WAT WEST",
    "+02:00": "CAT CEST EET MEST MESZ SAST",
    "+03:00": "EAT EEST IDT MSK TRT",
    "+05:00": "PKT",
    "+07:00": "ICT WIB",
    "+08:00": "AWST HKT MYT PHT SGT WITA",
    "+09:00": "JST KST WIT",
    "+09:30": "ACST",
    "+10:00": "AEST",
    "+10:30": "ACDT",
    "+11:00": "AEDT",
    "+12:00": "NZST",
    "+13:00": "NZDT",
}
# Regional meanings that the tz database has no abbreviation for, by a prefix of the zone's key.
_REGIONAL_OFFSETS = {
    ("America/", "US/", "Canada/"): {"CST": "-06:00", "AST": "-04:00"},
    ("Asia/Dhaka",): {"BST": "+06:00"},
    ("Asia/Dubai", "Asia/Muscat"): {"GST": "+04:00"},
    ("Asia/Riyadh", "Asia/Baghdad", "Asia/Qatar", "Asia/Kuwait", "Asia/Bahrain"): {"AST": "+03:00"},
}
AMBIGUOUS_NAMES = ("AST", "CST", "GST", "IST", "SST")


def get_zone_offsets(time_zone: ZoneInfo) -> dict[str, str]:
    """Return offsets like `+02:00` by abbreviation. An ambiguous one is included only if `time_zone` defines it."""
    offsets = {name: offset for offset, names in _NAMES_BY_OFFSET.items() for name in names.split()}
    for prefixes, regional_offsets in _REGIONAL_OFFSETS.items():
        if time_zone.key.startswith(prefixes):
            offsets |= regional_offsets
    year = dt.datetime.now(dt.UTC).year
    for month in (1, 7):
        local_time = dt.datetime(year, month, 15, tzinfo=time_zone)
        if (name := str(local_time.tzname())).isalpha():
            offsets[name.upper()] = f"{local_time:%:z}"
    return offsets
