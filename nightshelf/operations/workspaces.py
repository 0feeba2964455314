"""Opens the workspace and the registry that an operation works on."""

from collections.abc import Callable

from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.environment import get_tracking_uri
from nightshelf.pipeline.run_setup import open_existing_workspace
from nightshelf.registry.pins import ChampionAliasManager
from nightshelf.registry.store import Registry
from nightshelf.schemas.manifest import PublishResult
from nightshelf.schemas.settings import Settings

type PipelineRunner = Callable[[RunContext], PublishResult]  # `run_pipeline`, or a wrapper that shows progress


def open_alias_manager(settings: Settings) -> ChampionAliasManager:
    """Open an existing workspace, with the registered model that its latest release used."""
    workspace = open_existing_workspace(settings)
    latest = workspace.read_latest_manifest()
    registered_name = latest.name if latest else settings.name
    return ChampionAliasManager(workspace, Registry(workspace, registered_name, get_tracking_uri()))
