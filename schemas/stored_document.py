"""The base class of the JSON documents that a workspace stores."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


def store_as(key: str) -> Any:
    """Return the annotation for an attribute whose stored JSON key is `key`."""
    return Field(validation_alias=key, serialization_alias=key)


class StoredDocument(BaseModel):
    """An immutable document. It dumps the keys that it was given, unknown ones too, so a copy equals its source."""

    model_config = ConfigDict(
        frozen=True, extra="allow", validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)
