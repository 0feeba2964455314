"""`ModelSpec`: everything that the pipeline needs to know about a model. This module imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from nightshelf.models.search_space import SearchRange, SearchSpace, resolve_search_space
from nightshelf.schemas.model_configs import ModelConfig, TableRequirements

if TYPE_CHECKING:
    from nightshelf.models.scorer import Scorer

DEFAULT_PRESET = "default"
BLEND_NAME = "blend"

type ExampleKind = Literal["interactions", "pairs", "triples", "model_scores"]


@dataclass(frozen=True, kw_only=True)
class ModelTraits:
    """The fields of a spec that the registry reads from its source, without importing the model or torch.

    Attributes:
        name: The model's name in settings, `run.json` and MLflow.
        tie_break_rank: The gate gives a tie to the model with the lower rank, so simpler models have lower ones.
        example_kind: What the model is trained on. "interactions": the dataset itself, in the scorer's `fit`.
            "pairs" or "triples": sampled examples, in the training loop. "model_scores": other models' scores.
        requires_repeats: Whether the model competes only if the setting `repeats` is true.
        is_baseline: Whether the terminal and the report label the model as a baseline.
        is_personalized: False if all users get the same scores, which turns off the check for collapsed lists.
    """

    name: str
    tie_break_rank: int = 100
    example_kind: ExampleKind = "interactions"
    requires_repeats: bool = False
    is_baseline: bool = False
    is_personalized: bool = True

    @property
    def is_network(self) -> bool:
        """Whether the training loop fits the model. Its config is then a `NetworkConfig`."""
        return self.example_kind in ("pairs", "triples")

    @property
    def is_ensemble(self) -> bool:
        """Whether the model combines the other models, and is therefore trained after them."""
        return self.example_kind == "model_scores"


@dataclass(frozen=True, kw_only=True)
class ModelSpec[ConfigT: ModelConfig](ModelTraits):
    """The registration of a model. Its module assigns it to `SPEC`.

    Attributes:
        config_class: The frozen dataclass of the model's hyperparameters.
        presets: Configs by preset name. "default" is required.
        builder: Creates an untrained scorer from a config, the user count and the item count.
        search_space: What `nightshelf tune` searches, by dotted config key.
        describe_limitation: Given the config and the item count, returns a limit that applied, or None.
    """

    config_class: type[ConfigT]
    presets: Mapping[str, ConfigT]
    builder: Callable[[ConfigT, int, int], Scorer]
    search_space: SearchSpace = field(default_factory=dict)
    describe_limitation: Callable[[ConfigT, int], str | None] | None = None

    def __post_init__(self) -> None:
        config_name = getattr(self.config_class, "name", None)
        if config_name != self.name:
            raise ValueError(f"{self.config_class.__name__}.name must be {self.name!r}, got {config_name!r}")
        if DEFAULT_PRESET not in self.presets:
            raise ValueError(f"presets of {self.name!r} must include {DEFAULT_PRESET!r}, got {list(self.presets)}")

    @property
    def default_config(self) -> ConfigT:
        return self.presets[DEFAULT_PRESET]

    def get_table_requirements(self, config: ConfigT) -> TableRequirements:
        """Return the sampled tables that training `config` reads."""
        return config.get_table_requirements()

    def get_search_space(self, config: ConfigT) -> dict[str, SearchRange]:
        """Return the ranges to search around `config`, by dotted key, in the order of its fields."""
        return resolve_search_space(self.search_space, config)

    def get_limitation(self, config: ConfigT, item_count: int) -> str | None:
        """Return the limit that applied to a model with `config` and `item_count` items, or None."""
        return self.describe_limitation(config, item_count) if self.describe_limitation else None
