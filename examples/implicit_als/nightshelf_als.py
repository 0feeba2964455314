"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky 2008), from the `implicit` library."""

from dataclasses import dataclass

import torch
from scipy.sparse import csr_matrix
from torch import Tensor, nn

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import compute_dot_products
from nightshelf.models.scorer import Estimator
from nightshelf.models.search_space import create_log_range_rule, get_half_and_double_choices
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import ModelConfig, bounded_field


@dataclass(frozen=True, kw_only=True)
class AlsConfig(ModelConfig):
    """The keys of `[recipes.als]`."""

    name = "als"

    factors: int = bounded_field(32, ge=1)
    regularization: float = bounded_field(10.0, gt=0)
    alpha: float = bounded_field(4.0, gt=0)  # the confidence of an interaction; an unobserved pair has 1
    iterations: int = bounded_field(15, ge=1)


class Als(Estimator):
    """Scores a pair by the dot product of the user's factors and the item's."""

    user_tables = ("user_factors",)
    item_tables = ("item_factors",)

    def __init__(self, config: AlsConfig, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self.config = config
        self.user_factors = nn.Buffer(torch.zeros(user_count, config.factors))
        self.item_factors = nn.Buffer(torch.zeros(item_count, config.factors))

    def fit(self, dataset: InteractionDataset) -> None:
        # Imported here, so that Spark executors and model servers do not load them.
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):  # implicit runs its own threads
            model = AlternatingLeastSquares(
                factors=self.config.factors,
                regularization=self.config.regularization,
                alpha=self.config.alpha,
                iterations=self.config.iterations,
                num_threads=torch.get_num_threads(),
                random_state=int(torch.randint(2**31, ())),
            )
            model.fit(_build_confidence_matrix(dataset), show_progress=False)
        self.user_factors.copy_(torch.from_numpy(model.user_factors))
        self.item_factors.copy_(torch.from_numpy(model.item_factors))

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        return compute_dot_products(self.user_factors[users], self.item_factors[candidates])


def _build_confidence_matrix(dataset: InteractionDataset) -> csr_matrix:
    """Return the users × items matrix of event strengths, which are 1 unless the settings weight events."""
    by_user = dataset.by_user.to(torch.device("cpu"))
    strengths = torch.ones(len(by_user.column_indices)) if by_user.strengths is None else by_user.strengths
    shape = (len(dataset.user_ids), len(dataset.item_ids))
    return csr_matrix(
        (strengths.numpy(), by_user.column_indices.numpy(), by_user.offsets.numpy()), shape=shape, copy=True
    )


SPEC = ModelSpec(
    name="als",
    config_class=AlsConfig,
    presets={"default": AlsConfig()},
    builder=Als,
    search_space={
        "factors": get_half_and_double_choices,
        "regularization": create_log_range_rule(10),
        "alpha": create_log_range_rule(10),
    },
)
