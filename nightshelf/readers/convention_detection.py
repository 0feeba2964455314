"""Decides a log's id spellings and date order, starting from the decisions of the latest published run."""

import duckdb
from pydantic import BaseModel

from nightshelf.readers import id_normalization, timestamps
from nightshelf.schemas.conventions import Conventions, DateOrder
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.tables import EVENTS
from nightshelf.storage.releases import Release

PROFILE_DOCUMENT_NAME = "survey"  # under which a run stores its `LogProfile`


class _StoredDateOrder(BaseModel):
    """The only field of a stored `LogProfile` that is needed from a run that recorded no conventions."""

    date_order: DateOrder | None = None


def decide_conventions(
    db: duckdb.DuckDBPyConnection, settings: Settings, previous_release: Release | None
) -> Conventions:
    """Return the conventions for the table `raw_events`.

    Args:
        db: The database that has the table.
        settings: The log's settings.
        previous_release: The latest release, if any. Its decisions are kept, so that a new row never changes how
            older rows are parsed.
    """
    if settings.generated_log:  # its ids are already normalized, and its times are typed
        return Conventions()
    previous = _read_conventions(db, previous_release) if previous_release else Conventions()
    return Conventions(
        user=id_normalization.infer_spelling_from_log(db, "user", previous.user),
        item=id_normalization.infer_spelling_from_log(db, "item", previous.item),
        date_order=timestamps.decide_date_order(db, settings, previous.date_order),
    )


def _read_conventions(db: duckdb.DuckDBPyConnection, release: Release) -> Conventions:
    """Return the conventions that `release` recorded, or else infer them from its stored events."""
    if recorded := release.manifest.input.conventions:
        return recorded
    stored_profile = release.run.read_document(PROFILE_DOCUMENT_NAME, _StoredDateOrder)
    events = release.run.get_table(EVENTS)
    return Conventions(
        user=id_normalization.infer_spelling_from_stored_events(db, "user", events),
        item=id_normalization.infer_spelling_from_stored_events(db, "item", events),
        date_order=stored_profile.date_order if stored_profile else None,
    )
