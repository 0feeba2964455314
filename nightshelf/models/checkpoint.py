"""The checkpoint: a trained model, independent of any dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from nightshelf.models.blend import BlendConfig
from nightshelf.models.dataset import InteractionDataset, lookup_indices
from nightshelf.models.model_registry import build_model
from nightshelf.models.scorer import Scorer
from nightshelf.schemas.model_configs import ModelConfig


@dataclass(frozen=True)
class Checkpoint:
    """A model's config and weights, with the vocabularies that index its tables."""

    config: ModelConfig
    user_ids: Sequence[str]
    item_ids: Sequence[str]
    weights: Mapping[str, Tensor]
    trained_through: int  # the time of the newest training event, in microseconds; 0 for a log without times

    @classmethod
    def from_scorer(cls, config: ModelConfig, scorer: Scorer, dataset: InteractionDataset) -> Self:
        """Create the checkpoint of `scorer`, which was trained on `dataset`. Its weights are on the CPU."""
        weights = {name: tensor.cpu().contiguous() for name, tensor in scorer.state_dict().items()}
        return cls(config, dataset.user_ids, dataset.item_ids, weights, dataset.last_event_time)

    @classmethod
    def from_members(cls, config: BlendConfig, members: Sequence[Self]) -> Self:
        """Combine checkpoints into a blend's checkpoint.

        Args:
            config: The blend's config. Checkpoints of models that it has no weight for are omitted.
            members: Checkpoints that were trained on the same dataset.
        """
        weights = {
            f"{_get_member_prefix(member.config)}{name}": tensor
            for member in members
            if member.config.name in config.weights
            for name, tensor in member.weights.items()
        }
        return replace(members[0], config=config, weights=weights)

    def list_members(self) -> list[Self]:
        """Split a blend's checkpoint into those of its members."""
        members = []
        for config in self.config.list_members():
            prefix = _get_member_prefix(config)
            weights = {
                name.removeprefix(prefix): tensor
                for name, tensor in self.weights.items()
                if name.startswith(prefix)
            }
            members.append(replace(self, config=config, weights=weights))
        return members

    def load_into(self, scorer: Scorer, dataset: InteractionDataset) -> None:
        """Copy the weights into an untrained network, for incremental training.

        Args:
            scorer: A network that was built for the vocabularies of `dataset`. The rows of ids that the
                checkpoint lacks keep their initial values.
            dataset: The dataset by whose ids the table rows are matched.
        """
        user_rows, item_rows = self.map_rows(dataset)
        rows_by_table = dict.fromkeys(scorer.user_tables, user_rows) | dict.fromkeys(scorer.item_tables, item_rows)
        weights = {**self.weights}
        for name, rows in rows_by_table.items():
            initial_values = scorer.get_parameter(name).data.cpu()
            weights[name] = weights[name][rows].where(rows[:, None] >= 0, initial_values)
        scorer.load_state_dict(weights)

    def create_scorer(self, dataset: InteractionDataset) -> Scorer:
        """Return the model, prepared for `dataset` and on its device. Table rows are matched to it by id."""
        scorer = build_model(self.config, len(self.user_ids), len(self.item_ids))
        scorer.load_state_dict({name: weight.detach() for name, weight in self.weights.items()}, assign=True)
        if dataset.user_ids != self.user_ids or dataset.item_ids != self.item_ids:
            scorer.reindex_tables(*self.map_rows(dataset))
        scorer.to(dataset.device).prepare(dataset)
        return scorer

    def map_rows(self, dataset: InteractionDataset) -> tuple[Tensor, Tensor]:
        """Return the checkpoint's row for each user of `dataset`, and that for each item. A new id has -1."""
        return lookup_indices(dataset.user_ids, self.user_ids), lookup_indices(dataset.item_ids, self.item_ids)


def _get_member_prefix(config: ModelConfig) -> str:
    return f"members.{config.name}."
