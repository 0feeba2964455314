"""Connects publishing to MLflow and to the report. Both are imported only when a hook is called."""

from dataclasses import dataclass

from nightshelf.registry.aliases import translate_mlflow_errors
from nightshelf.schemas.manifest import RunManifest
from nightshelf.storage.releases import Release
from nightshelf.storage.workspace import Workspace


@dataclass(frozen=True)
class WorkspaceHooks:
    """Implements `PublishingHooks`."""

    workspace: Workspace
    tracking_uri: str | None

    def set_champion(self, manifest: RunManifest) -> None:
        from nightshelf.registry.pins import ChampionAliasManager
        from nightshelf.registry.store import Registry

        with translate_mlflow_errors():
            registry = Registry(self.workspace, manifest.name, self.tracking_uri)
            ChampionAliasManager(self.workspace, registry).set_champion(manifest.model.version)

    def mark_withdrawn(self, manifest: RunManifest) -> None:
        from nightshelf.report.page import write_report

        write_report(Release(self.workspace, manifest), withdrawn=True)
