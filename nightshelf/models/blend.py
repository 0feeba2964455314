"""The blend: an ensemble that adds the score features to a weighted sum of other models' log-odds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.model_registry import build_model, parse_model_config
from nightshelf.models.repeat_features import is_repeat
from nightshelf.models.score_features import add_score_features
from nightshelf.models.scorer import Scorer
from nightshelf.models.scorer_mixins import CandidateGenerator
from nightshelf.models.spec import ModelSpec
from nightshelf.models.trending import TrendingConfig
from nightshelf.schemas.model_configs import (
    ModelConfig,
    ScoreFeatureConfig,
)

# Format 1 stores null for each of these models that is not a member.
_ALWAYS_STORED_MEMBER_NAMES = ("trending", "buy_again", "ease", "deepicf", "conet", "convncf", "comet")


@dataclass(frozen=True, kw_only=True)
class BlendConfig(ScoreFeatureConfig):
    """The members and their weights, by model name. Both are empty until validation has fitted the weights."""

    name = "blend"

    trend_weight: float | Literal["auto"] = "auto"
    novelty_weight: float | Literal["auto"] = "auto"
    weights: dict[str, float] = field(default_factory=dict)
    members: dict[str, ModelConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.weights.keys() != self.members.keys():
            raise ValueError(f"weights has the models {list(self.weights)}, but members has {list(self.members)}")

    @classmethod
    def from_weights(cls, weights: Mapping[ModelConfig, float]) -> Self:
        """Create the config from each member's config and its weight."""
        return cls(
            weights={member.name: weight for member, weight in weights.items()},
            members={member.name: member for member in weights},
        )

    def list_members(self) -> list[ModelConfig]:
        return [self.members[name] for name in self.weights]

    def to_dict(self) -> dict[str, Any]:
        """Return the stored layout, in which each member's config is a top-level key."""
        values = super().to_dict()
        del values["members"]
        values |= dict.fromkeys(_ALWAYS_STORED_MEMBER_NAMES)
        return values | {name: member.to_dict() for name, member in self.members.items()}

    @classmethod
    def to_field_values(cls, stored_values: Mapping[str, Any]) -> dict[str, Any]:
        field_names = {config_field.name for config_field in fields(cls)}
        values = {key: value for key, value in stored_values.items() if key in field_names}
        values["members"] = {
            name: parse_model_config(name, member_values)
            for name, member_values in stored_values.items()
            if name not in field_names and member_values is not None
        }
        return values


class Blend(Scorer):
    """Combines `members`, which are scorers by model name, with the weights of `config`."""

    def __init__(
        self, config: BlendConfig, members: Mapping[str, Scorer], user_count: int, item_count: int
    ) -> None:
        super().__init__(user_count, item_count)
        self.config = config
        self.members = nn.ModuleDict(members)
        self._members = members  # `ModuleDict` loses the type of its values
        # Only these decide which users and items the blend can score: `trending` would accept all.
        members_with_tables = [member for member in members.values() if member.has_id_tables]
        self._evidence_members = members_with_tables or list(members.values())

    def prepare(self, dataset: InteractionDataset) -> None:
        super().prepare(dataset)
        for member in self._members.values():
            member.prepare(dataset)

    def compute_component_scores(self, users: Tensor, candidates: Tensor) -> list[Tensor]:
        """Return each member's log-odds, with zeros for the users that it cannot score."""
        return [
            member.compute_log_odds(users, candidates) * member.can_score(users)[:, None]
            for member in self._members.values()
        ]

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        total = torch.zeros(len(users), candidates.shape[1], device=users.device)
        for name, log_odds in zip(self._members, self.compute_component_scores(users, candidates), strict=True):
            total.add_(log_odds, alpha=self.config.weights[name])
        return add_score_features(total, self.config, self.full_dataset, users, candidates)

    def can_score(self, users: Tensor) -> Tensor:
        return torch.stack([member.can_score(users) for member in self._evidence_members]).any(0)

    def get_item_mask(self) -> Tensor:
        return torch.stack([member.get_item_mask() for member in self._evidence_members]).any(0)

    def has_user_evidence(self, users: Tensor) -> Tensor:
        by_member = [member.can_score(users) & member.has_user_evidence(users) for member in self._evidence_members]
        return torch.stack(by_member).any(0)

    def has_evidence(self, users: Tensor, candidates: Tensor) -> Tensor:
        """Return where any member has evidence. `trending` covers all items, for users with other evidence."""
        if TrendingConfig.name in self._members:
            evidence = super().has_evidence(users, candidates)
        else:
            by_member = [
                member.has_evidence(users, candidates)
                & member.can_score(users)[:, None]
                & member.get_item_mask()[candidates]
                for member in self._evidence_members
            ]
            evidence = torch.stack(by_member).any(0)
        return evidence if evidence.all() else evidence | is_repeat(self.full_dataset, users, candidates)

    def get_candidate_generator(self) -> CandidateGenerator | None:
        """Return the same blend with each slow member replaced by its own generator, if any member has one."""
        generators = {}
        for name, member in self._members.items():
            if generator := member.get_candidate_generator():
                generators[name] = generator
        if not generators:
            return None
        size = max(generator.size for generator in generators.values())
        if any(generator.is_fixed for generator in generators.values()):
            return CandidateGenerator(self.get_retrieval_scorer(), size, is_fixed=True)
        fast_blend = self._replace_members({name: generator.scorer for name, generator in generators.items()})
        return CandidateGenerator(fast_blend, size)

    def get_retrieval_scorer(self) -> Scorer:
        return self._replace_members(
            {name: member.get_retrieval_scorer() for name, member in self._members.items()}
        )

    def _replace_members(self, replacements: Mapping[str, Scorer]) -> Scorer:
        members = {**self._members, **replacements}
        if members == self._members:
            return self
        blend = Blend(self.config, members, len(self.known_users), len(self.known_items))
        blend.full_dataset = self.full_dataset
        return blend

    def reindex_tables(self, user_rows: Tensor, item_rows: Tensor) -> None:
        super().reindex_tables(user_rows, item_rows)
        for member in self._members.values():
            member.reindex_tables(user_rows, item_rows)


def _build_blend(config: BlendConfig, user_count: int, item_count: int) -> Blend:
    members = {member.name: build_model(member, user_count, item_count) for member in config.list_members()}
    return Blend(config, members, user_count, item_count)


SPEC = ModelSpec(
    name="blend",
    tie_break_rank=1000,
    example_kind="model_scores",
    config_class=BlendConfig,
    presets={"default": BlendConfig()},
    builder=_build_blend,
)
