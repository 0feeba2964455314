"""The two-stage recommender: fused candidates, then a small network that is trained on past windows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nightshelf.models.candidate_retriever import CandidateRetriever
from nightshelf.models.collaborative_scorer import CollaborativeScorer
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.ease import EaseConfig
from nightshelf.models.label_windows import LabelWindow, iterate_label_windows
from nightshelf.models.matrix import encode_pairs
from nightshelf.models.ranking_features import FEATURE_COUNT, RankingFeatures
from nightshelf.models.scorer import Estimator, Scorer
from nightshelf.models.scorer_mixins import CandidateGenerator
from nightshelf.models.search_space import create_log_range_rule, get_half_and_double_choices
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import ModelConfig, TableRequirements, bounded_field

_USERS_PER_BLOCK = 256
_PAIRS_PER_BLOCK = 1 << 24
_PAIRS_PER_TILE = 1 << 17
_MAX_USERS_PER_WINDOW = 2048
_LISTS_PER_BATCH = 64
_MAX_EPOCHS = 30
_MIN_LIST_COUNT = 20  # with fewer training lists, the fused score is kept
# Random items teach the network to rank them low, for when business rules or a blend ask it about one.
_RANDOM_CANDIDATE_COUNT = 16
_MIN_FEATURE_SCALE = 0.5


@dataclass(frozen=True, kw_only=True)
class RankerConfig(ModelConfig):
    """The hyperparameters of the ranker. docs/settings.md describes each field."""

    name = "ranker"

    candidates: int = bounded_field(200, ge=10, le=2000)
    windows: int = bounded_field(6, ge=1, le=50)
    window_decay: float = bounded_field(0.8, gt=0, le=1)
    hidden_units: int = bounded_field(32, ge=1)
    max_steps: int = bounded_field(400, ge=1)
    learning_rate: float = bounded_field(0.01, gt=0)
    l2: float = bounded_field(10.0, ge=0)
    ease_items: int = bounded_field(2048, ge=1)
    ease_l2: float = bounded_field(300.0, gt=0)

    def get_table_requirements(self) -> TableRequirements:
        return TableRequirements(reads_event_history=True)


@dataclass(frozen=True)
class TrainingLists:
    """N lists of C candidates, each with at least one target."""

    features: Tensor  # [N, C, FEATURE_COUNT]
    is_target: Tensor  # [N, C]
    is_candidate: Tensor  # [N, C] false for padding


class RankingNetwork(nn.Module):
    """Adds a linear term and one hidden layer to the first feature. Untrained, it returns that feature."""

    means: Tensor
    scales: Tensor

    def __init__(self, hidden_units: int) -> None:
        super().__init__()
        self.means = nn.Buffer(torch.zeros(FEATURE_COUNT))
        self.scales = nn.Buffer(torch.ones(FEATURE_COUNT))
        self.linear = nn.Parameter(torch.zeros(FEATURE_COUNT))
        self.hidden = nn.Linear(FEATURE_COUNT, hidden_units)
        self.output = nn.Parameter(torch.zeros(hidden_units))

    def forward(self, features: Tensor) -> Tensor:
        standardized = (features - self.means).div_(self.scales)
        scores: Tensor = (
            features[..., 0] + standardized @ self.linear + self.hidden(standardized).relu_() @ self.output
        )
        return scores

    def fit(self, lists: TrainingLists, list_weights: Tensor, config: RankerConfig) -> None:
        """Minimize the listwise softmax loss on `lists`, which are sampled in proportion to `list_weights` [N]."""
        deviations, means = torch.std_mean(lists.features[:: 1 + len(list_weights) // 1024], (0, 1))
        self.means.copy_(means)
        self.scales.copy_(deviations.clamp(min=_MIN_FEATURE_SCALE))
        targets = lists.is_target / lists.is_target.sum(1, keepdim=True).sqrt()
        step_count = min(config.max_steps, math.ceil(_MAX_EPOCHS * len(list_weights) / _LISTS_PER_BATCH))
        # The penalty is a prior, so it weighs less as the lists grow in number.
        weight_decay = config.l2 / float(list_weights.sum())
        optimizer = torch.optim.Adam(self.parameters(), config.learning_rate, weight_decay=weight_decay)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
        batches = list_weights.multinomial(step_count * _LISTS_PER_BATCH, replacement=True).view(step_count, -1)
        for batch in batches.to(targets.device):
            logits = self(lists.features.index_select(0, batch)).masked_fill(~lists.is_candidate[batch], -1e9)
            loss = -(logits.log_softmax(1) * targets[batch]).sum(1).mean()
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()


class Ranker(CollaborativeScorer, Estimator):
    """Ranks the candidates of `retriever` by their scores and by time, repeat and content features."""

    def __init__(self, config: RankerConfig, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self.config = config
        ease_config = EaseConfig(l2=(config.ease_l2,), max_items=config.ease_items)
        self.retriever = CandidateRetriever(ease_config, user_count, item_count)
        self.network = RankingNetwork(config.hidden_units)

    @property
    def has_id_tables(self) -> bool:
        return True  # in `retriever`

    def fit(self, dataset: InteractionDataset) -> None:
        """Train the network on past windows, each with a retriever that was fitted on the events before it."""
        blocks = []
        list_weights = []
        for window_index, window in enumerate(iterate_label_windows(dataset, self.config.windows)):
            for block in self.build_training_lists(window):
                blocks.append(block)
                list_weights += [self.config.window_decay**window_index] * len(block.features)
        if len(list_weights) >= _MIN_LIST_COUNT:
            lists = TrainingLists(
                features=torch.cat([block.features for block in blocks]),
                is_target=torch.cat([block.is_target for block in blocks]),
                is_candidate=torch.cat([block.is_candidate for block in blocks]),
            )
            self.network.fit(lists, torch.tensor(list_weights), self.config)
        self.retriever.fit(dataset)

    @torch.no_grad()
    def build_training_lists(self, window: LabelWindow) -> list[TrainingLists]:
        """Fit `retriever` on the dataset of `window`, and return the lists of a sample of its users, in blocks."""
        users = window.users.unique()
        if not len(users):
            return []
        users = users[torch.randperm(len(users))[:_MAX_USERS_PER_WINDOW]]
        self.retriever.fit(window.dataset)
        self.retriever.prepare(window.dataset)
        features = RankingFeatures(self.retriever)
        target_keys = encode_pairs(window.users, window.items)
        blocks = []
        for block in users.split(min(_USERS_PER_BLOCK, math.ceil(_PAIRS_PER_BLOCK / len(window.dataset.item_ids)))):
            candidates, is_candidate = self._retrieve_training_candidates(window.dataset, block)
            is_target = torch.isin(encode_pairs(block[:, None], candidates), target_keys) & is_candidate
            has_target = is_target.any(1)
            block_features = features.compute_features(block, candidates)
            blocks.append(
                TrainingLists(block_features[has_target], is_target[has_target], is_candidate[has_target])
            )
        return blocks

    def reindex_tables(self, user_rows: Tensor, item_rows: Tensor) -> None:
        super().reindex_tables(user_rows, item_rows)
        self.retriever.reindex_tables(user_rows, item_rows)

    def prepare(self, dataset: InteractionDataset) -> None:
        super().prepare(dataset)
        self.retriever.prepare(dataset)
        self._features = RankingFeatures(self.retriever)

    @torch.no_grad()
    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        tiles = candidates.split(max(1, _PAIRS_PER_TILE // len(users)), dim=1)
        return torch.cat([self.network(self._features.compute_features(users, tile)) for tile in tiles], dim=1)

    def get_item_mask(self) -> Tensor:
        """Include the items that are newer than the model, because their trends and content are known."""
        return self.full_dataset.popularity > 0

    def get_retrieval_scorer(self) -> Scorer:
        return self.retriever

    def get_candidate_generator(self) -> CandidateGenerator:
        return CandidateGenerator(self.retriever, self.config.candidates, is_fixed=True)

    def _retrieve_training_candidates(self, dataset: InteractionDataset, users: Tensor) -> tuple[Tensor, Tensor]:
        """Return each user's best items and some random ones [B, C], and whether each may be listed."""
        item_count = len(dataset.item_ids)
        scores = self.retriever.score(users, torch.arange(item_count, device=users.device)[None])
        excluded = dataset.excluded.get_histories(users)
        scores[excluded.batch_indices, excluded.column_indices] = -torch.inf
        scores.masked_fill_(dataset.popularity == 0, -torch.inf)
        best = scores.topk(min(self.config.candidates, item_count))
        # They are drawn among the items with events, because the others are known only from later events.
        known_items = dataset.popularity.nonzero()[:, 0]
        random_items = known_items[torch.randint(len(known_items), (len(users), _RANDOM_CANDIDATE_COUNT))]
        is_valid_random_item = scores.scatter_(1, best.indices, -torch.inf).gather(1, random_items).isfinite()
        return torch.cat([best.indices, random_items], 1), torch.cat(
            [best.values.isfinite(), is_valid_random_item], 1
        )


SPEC = ModelSpec(
    name="ranker",
    tie_break_rank=80,
    config_class=RankerConfig,
    presets={"default": RankerConfig()},
    builder=Ranker,
    search_space={
        "windows": get_half_and_double_choices,
        "hidden_units": get_half_and_double_choices,
        "learning_rate": create_log_range_rule(3),
        "l2": create_log_range_rule(10),
        "ease_l2": create_log_range_rule(10),
    },
)
