"""Matrix factorization: the warm start of CoNet, ConvNCF and COMET, and ConvNCF's candidate generator."""

from typing import Self

from torch import Tensor, nn

from nightshelf.models.matrix import compute_dot_products
from nightshelf.models.network import Batch, EmbeddingTable, Network, UserScoreFunction
from nightshelf.schemas.model_configs import NetworkConfig


class Factorization[ConfigT: NetworkConfig](Network[ConfigT]):
    """`p_u · q_i`, on tables that another network owns."""

    pairs_per_tile = 1 << 23

    def __init__(self, config: ConfigT, p: nn.Embedding, q: nn.Embedding) -> None:
        super().__init__(config, len(p.weight), len(q.weight))
        self.p = p
        self.q = q

    def forward(self, batch: Batch) -> Tensor:
        score_items = self.create_score_function(batch.users)
        return batch.append_shared_logits(score_items(batch.items), score_items)

    def create_score_function(self, users: Tensor) -> UserScoreFunction:
        p = self.p(users)
        return lambda items: compute_dot_products(p, self.q(items))

    def get_factorization(self) -> Self:
        return self


class IdNetwork[ConfigT: NetworkConfig](Network[ConfigT]):
    """A network with a table of user embeddings, `p`, and one of item embeddings, `q`."""

    user_tables = ("p.weight",)
    item_tables = ("q.weight",)

    def __init__(self, config: ConfigT, user_count: int, item_count: int) -> None:
        super().__init__(config, user_count, item_count)
        self.p = EmbeddingTable(user_count, config.dimensions, config.embedding_std)
        self.q = EmbeddingTable(item_count, config.dimensions, config.embedding_std)

    def get_factorization(self) -> Factorization[ConfigT]:
        return Factorization(self.config, self.p, self.q).to(self.p.weight.device)
