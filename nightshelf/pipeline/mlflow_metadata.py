"""The params and tags of the MLflow runs that train a model."""

from typing import Any

from nightshelf.models.model_registry import dump_model_config
from nightshelf.pipeline.context import RunContext
from nightshelf.schemas.model_configs import ModelConfig


def build_run_params(context: RunContext, config: ModelConfig) -> dict[str, Any]:
    """Return the nested values that determine the model's weights, besides the log."""
    return {
        "model": config.name,
        "seed": context.settings.seed,
        "tables": context.settings.tables.model_dump(),
        **dump_model_config(config),
    }


def build_run_tags(context: RunContext, step_name: str, model_name: str) -> dict[str, str]:
    """Return the tags that link an MLflow run to a step of the pipeline's run."""
    return {
        "nightshelf.step": step_name,
        "nightshelf.model": model_name,
        "nightshelf.date": str(context.run.date),
        "nightshelf.run_id": context.run.id,
    }
