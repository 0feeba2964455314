"""The base classes of model configs: a model's name with its frozen hyperparameters.

These are standard-library dataclasses so that the networks load where only torch and numpy are installed.
pydantic validates them when settings are read, and takes each field's bounds from its metadata.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Literal, Self


def bounded_field(default: Any, **bounds: float) -> Any:
    """Declare a config field with pydantic's constraints: `ge`, `gt`, `le`, `lt` or `min_length`."""
    return field(default=default, metadata=bounds)


@dataclass(frozen=True, kw_only=True)
class _StrictConfig:
    """Makes pydantic reject unknown keys and non-finite numbers."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(_StrictConfig):
    """The hyperparameters of one stage of the training loop. docs/settings.md describes each field."""

    loss: Literal["log", "bpr", "softmax"] = "log"
    negatives: int = bounded_field(4, ge=1, le=256)
    shared_negatives: int = bounded_field(0, ge=0)
    seen: Literal["all", "earlier"] = "all"  # the user's items that are masked among the shared negatives
    epochs: int = bounded_field(50, ge=1)
    patience: int = bounded_field(5, ge=1)
    epoch_share: float = bounded_field(1.0, gt=0, le=1)
    max_examples: int | None = bounded_field(None, ge=1)
    recency: float = bounded_field(0.0, ge=0)  # an example is sampled with weight recency_rank ** -recency
    batch_size: int = bounded_field(256, ge=1)
    max_steps: int | None = bounded_field(None, ge=1)
    block_items: int | None = bounded_field(None, ge=1)  # the item count of a block batch
    learning_rate: float = bounded_field(1e-3, gt=0)
    layer_pace: float = bounded_field(1.0, gt=0)  # the learning rate multiplier of non-embedding layers
    weight_decay: float = bounded_field(1e-6, ge=0)
    decay_steps: int | None = bounded_field(None, ge=1)
    decoupled_decay: bool = False  # as in AdamW; else the decay is an L2 penalty in the loss
    row_updates: bool = False
    detrend: bool = False
    average_weights: bool = False

    def __post_init__(self) -> None:
        if self.row_updates and not self.decoupled_decay:
            raise ValueError("decoupled_decay = false needs row_updates = false")
        if self.block_items and (self.loss != "log" or self.shared_negatives or self.detrend):
            raise ValueError(
                "block_items needs the log loss, shared_negatives = 0 and detrend = false. "
                "Otherwise set block_items = false"
            )

    def scale_weight_decay(self, example_count: int) -> Self:
        """Scale `weight_decay` so that a pass over the examples decays no more than `decay_steps` batches do."""
        fraction = min(1, self.decay_steps * self.batch_size / max(example_count, 1)) if self.decay_steps else 1
        return replace(self, weight_decay=self.weight_decay * fraction)


@dataclass(frozen=True, kw_only=True)
class TripleSampling:
    """How the triples (user, item, partner) of the table `y_uij` are sampled. Step records store these fields."""

    partners: int
    negatives: int
    partner_draw: Literal["uniform", "pair_counts"]


@dataclass(frozen=True, kw_only=True)
class TableRequirements:
    """The sampled tables that training one config reads. A table that no config reads is not built."""

    negative_count: int = 0  # for each interaction, in the table `negatives`
    triple_sampling: TripleSampling | None = None
    reads_event_history: bool = False  # without it, `by_user` stands for the events of a log of purchases


@dataclass(frozen=True, kw_only=True)
class ModelConfig(_StrictConfig):
    """The base class of model configs. A subclass sets `name`, and its fields must be hashable JSON values."""

    name: ClassVar[str]

    def list_variants(self) -> list[Self]:
        """Return the configs that validation selects from. The first wins a tie."""
        return [self]

    def list_members(self) -> list["ModelConfig"]:
        """Return the configs that are trained to produce this model: its own, or a blend's members'."""
        return [self]

    def get_table_requirements(self) -> TableRequirements:
        """Return the sampled tables that training this config reads."""
        return TableRequirements()

    def to_dict(self) -> dict[str, Any]:
        """Return the stored layout. Override it together with `to_field_values` if that differs from the fields."""
        return asdict(self)

    @classmethod
    def to_field_values(cls, stored_values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert the layout of `to_dict` to values by field name, which are then validated."""
        return dict(stored_values)


@dataclass(frozen=True, kw_only=True)
class ScoreFeatureConfig(ModelConfig):
    """The weights of the time and repeat features. Validation fits those that are "auto"."""

    _INITIAL_WEIGHTS: ClassVar[dict[str, float]] = {
        "trend_weight": 1.0,
        "novelty_weight": 0.25,
        **dict.fromkeys(["had_weight", "often_weight", "lately_weight", "loyalty_weight"], 0.5),
    }

    trend_weight: float | Literal["auto"] = 0.0
    novelty_weight: float | Literal["auto"] = 0.0  # of how little exposure the user has had to the item
    # The weights of the repeat features, which apply with `repeats = true`.
    had_weight: float | Literal["auto"] = "auto"  # the user has had the item
    often_weight: float | Literal["auto"] = "auto"  # in how many of the user's baskets
    lately_weight: float | Literal["auto"] = "auto"  # how recently
    loyalty_weight: float | Literal["auto"] = "auto"  # the item's mean basket count per user

    def list_auto_features(self) -> list[str]:
        """Return the names of the weight fields that are "auto"."""
        return [key for key in self._INITIAL_WEIGHTS if getattr(self, key) == "auto"]

    def get_feature_weights(self) -> dict[str, float]:
        """Return the weights by field name, with an initial value for each that is "auto"."""
        auto_keys = self.list_auto_features()
        return {
            key: initial_weight if key in auto_keys else getattr(self, key)
            for key, initial_weight in self._INITIAL_WEIGHTS.items()
        }

    def without_features(self) -> Self:
        """Return a copy in which every feature weight is zero."""
        zeros: dict[str, Any] = dict.fromkeys(self._INITIAL_WEIGHTS, 0.0)
        return replace(self, **zeros)


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(ScoreFeatureConfig):
    """The hyperparameters that all networks share."""

    dimensions: int = bounded_field(64, ge=2)
    embedding_std: float = bounded_field(0.01, gt=0)
    layers: tuple[int, ...] = ()
    start_as_dot: bool = False  # initialize the network to compute the dot product
    validation_negatives: int | None = bounded_field(None, ge=1, le=1000)
    warm_start: TrainingConfig | None = None
    training: TrainingConfig = TrainingConfig()

    def __post_init__(self) -> None:
        if any(units < 2 for units in self.layers):
            raise ValueError(f"each of layers needs 2 units or more, not {min(self.layers)}")

    def list_pair_stages(self) -> list[TrainingConfig]:
        """Return the training stages that read the negatives table."""
        return [stage for stage in (self.warm_start, self.training) if stage]

    def get_table_requirements(self) -> TableRequirements:
        negative_count = max((stage.negatives for stage in self.list_pair_stages()), default=0)
        return TableRequirements(negative_count=negative_count)


@dataclass(frozen=True, kw_only=True)
class HistoryNetworkConfig(NetworkConfig):
    """The hyperparameters of a network whose input includes histories."""

    history: Literal["all", "earlier"] = "all"  # "earlier": only the items before the target's basket
    history_cap: int = bounded_field(50, ge=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.history == "earlier" and any(stage.block_items for stage in self.list_pair_stages()):
            # In a block, a negative has no time, so only a positive's history would be truncated.
            raise ValueError('history = "earlier" needs block_items = false')
