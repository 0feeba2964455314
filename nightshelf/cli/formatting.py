"""Formats and escapes values for terminal output."""

import datetime as dt
import glob
import shlex
from pathlib import Path

from nightshelf.storage.location import Location


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters other than newlines, so that a terminal does not interpret them."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1] for character in text
    )


def format_path(location: Location) -> str:
    """Return the path relative to the working directory if it is below it, and otherwise in full."""
    if location.on_s3:
        return location.path
    path = Path(location.path)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def format_command(*arguments: str) -> str:
    """Return the shell command that runs nightshelf with `arguments`."""
    return shlex.join(["nightshelf", *arguments])


def format_parquet_query(directory: Location) -> str:
    """Return a DuckDB query for the first rows of the `top_n` table in `directory`."""
    pattern = f"{glob.escape(format_path(directory))}/*.parquet".replace("'", "''")
    return f"SELECT user_id, rank, item_id, score FROM '{pattern}' ORDER BY user_id, rank LIMIT 20;"


def format_age(day: dt.date, today: dt.date) -> str:
    """Describe `day` relative to `today`, such as "yesterday" or "3 days ago"."""
    days = (today - day).days
    return {-1: "tomorrow", 0: "today", 1: "yesterday"}.get(days, f"{days:,} days ago")


def format_item(item_id: str, title: str | None) -> str:
    """Return an item's id and title on one line, with control characters escaped."""
    text = f"{item_id} {title}" if title and title != item_id else item_id
    return escape_control_characters(text).replace("\n", "\\n")
