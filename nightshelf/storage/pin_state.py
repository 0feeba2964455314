"""The pins that operators set on a workspace's model. A pin overrides the gate."""

from typing import Annotated, Self

from nightshelf.schemas.stored_document import StoredDocument, store_as
from nightshelf.storage.workspace import Workspace


class PinState(StoredDocument):
    # MLflow keeps no history of an alias, so this is where nightshelf last set it. Any other position is a pin.
    champion_version: Annotated[str | None, store_as("crowned")] = None
    pinned_version: str | None = None
    pinned_model: str | None = None

    @classmethod
    def load(cls, workspace: Workspace) -> Self:
        if content := workspace.pin_file.read_json_or_none():
            return cls.model_validate(content)
        latest = workspace.read_latest_manifest()
        return cls(champion_version=latest.model.version if latest else None)

    def with_alias(self, alias_version: str | None) -> Self:
        """Return this state, or a pin on `alias_version` if an operator moved the alias there in MLflow."""
        if alias_version in (None, self.champion_version):
            return self
        return type(self)(champion_version=alias_version, pinned_version=alias_version)

    def save(self, workspace: Workspace) -> None:
        workspace.pin_file.write_json(self.model_dump())
