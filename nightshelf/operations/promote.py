"""The operation `promote`."""

from nightshelf.models.model_registry import get_model_traits
from nightshelf.operations.workspaces import open_alias_manager
from nightshelf.registry.aliases import translate_mlflow_errors
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.operation_results import PromoteResult
from nightshelf.schemas.settings import Settings


@translate_mlflow_errors()
def promote_model(settings: Settings, version: int | None, model_name: str | None, release: bool) -> PromoteResult:
    """Override the gate, or end an override. Exactly one of the three choices must be given.

    Args:
        settings: Name the workspace, and the models that may be pinned.
        version: The registered version that scores from now on, with no training.
        model_name: The model that is trained and published from now on.
        release: Whether to remove the pin.
    """
    if [version is not None, model_name is not None, release].count(True) != 1:
        raise InputError("Give promote one of a version, --model NAME or --release.")
    if model_name is not None:
        model_name = model_name.strip().lower()
        get_model_traits(model_name)  # it suggests the nearest name for an unknown one
        if model_name not in settings.models:
            raise InputError(f"{model_name} is not among the setting models: {', '.join(settings.models)}.")
    alias_manager = open_alias_manager(settings)
    if version is None:
        alias_manager.pin_model(model_name)
        return PromoteResult(pinned_version=None, pinned_model=model_name)
    alias_manager.pin_version(str(version))
    return PromoteResult(pinned_version=str(version), pinned_model=None)
