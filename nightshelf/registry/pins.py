"""Keeps the champion's alias consistent with the operators' pins and with the latest release's rules."""

from dataclasses import dataclass

from nightshelf.registry.model_edits import apply_rules, erase_forgotten_users
from nightshelf.registry.store import Registry
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.published import PUBLISHED_ITEMS
from nightshelf.scoring.list_constraints import get_constraint_limits
from nightshelf.scoring.list_rules import ListRules
from nightshelf.storage.blocked_items import read_blocked_items
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.pin_state import PinState
from nightshelf.storage.releases import Release
from nightshelf.storage.workspace import Workspace


@dataclass(frozen=True)
class ChampionAliasManager:
    """Moves MLflow's champion alias, and keeps the workspace's `PinState` consistent with it."""

    workspace: Workspace
    registry: Registry

    def synchronize_with_alias(self) -> PinState:
        """Store an alias that an operator moved in MLflow as a pin, and return the resulting state."""
        with self.workspace.lock():
            stored = PinState.load(self.workspace)
            state = stored.with_alias(self.registry.get_champion_version())
            if state.champion_version and state.champion_version != stored.champion_version:
                self._apply_live_rules(state.champion_version)
            state.save(self.workspace)
        return state

    def set_champion(self, version: str) -> None:
        """Move the alias to a version that was just published, unless an operator has pinned another."""
        with self.workspace.lock():
            state = PinState.load(self.workspace)
            alias_version = self.registry.get_champion_version()
            if alias_version != version:  # otherwise an interrupted publication has already moved it
                state = state.with_alias(alias_version)
            if state.pinned_version in (None, version):
                self._apply_live_rules(version)  # first, so that the alias never serves a blocked item
                self.registry.set_champion(version)
                state = state.model_copy(update={"champion_version": version})
            elif alias_version:
                self._apply_live_rules(alias_version)
            state.save(self.workspace)

    def pin_version(self, version: str) -> None:
        """Pin a registered version in place of any other pin, and move the alias to it."""
        if not self.registry.has_version(version):
            raise InputError(f"The model {self.registry.name} has no version {version}.")
        with self.workspace.lock():
            champion_version = self.synchronize_with_alias().champion_version
            PinState(champion_version=champion_version, pinned_version=version).save(self.workspace)
            self.set_champion(version)

    def pin_model(self, model_name: str | None) -> None:
        """Pin a model in place of any other pin. None removes every pin."""
        with self.workspace.lock():
            champion_version = self.synchronize_with_alias().champion_version
            PinState(champion_version=champion_version, pinned_model=model_name).save(self.workspace)

    def _apply_live_rules(self, version: str) -> None:
        """Make a version obey the rules of the latest lists, every block by command and every `forget`."""
        erase_forgotten_users(self.registry, version, read_forgotten_users(self.workspace))
        latest = self.workspace.read_latest_manifest()
        if latest is None:
            return
        items = Release(self.workspace, latest).get_table(PUBLISHED_ITEMS).read()
        blocked = {*latest.lists.blocked, *read_blocked_items(self.workspace)}
        apply_rules(self.registry, version, ListRules(items, get_constraint_limits(latest.settings), blocked))
