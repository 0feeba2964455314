"""The training configs and the search space that the networks' specs share."""

from dataclasses import replace

from nightshelf.models.search_space import (
    SearchSpace,
    create_log_range_rule,
    get_exponent_range,
    get_half_and_double_choices,
)
from nightshelf.schemas.model_configs import TrainingConfig

PAPER_TRAINING = TrainingConfig(batch_size=2048, learning_rate=0.003, patience=3, average_weights=True)
FACTORIZATION_TRAINING = TrainingConfig(
    loss="softmax",
    negatives=1,
    shared_negatives=512,
    epochs=12,
    patience=3,
    epoch_share=0.6,
    recency=0.6,
    batch_size=1024,
    max_steps=2048,
    learning_rate=0.01,
    weight_decay=0.4,
    decay_steps=200,
    decoupled_decay=True,
    row_updates=True,
    detrend=True,
    average_weights=True,
)
NETWORK_TRAINING = replace(
    FACTORIZATION_TRAINING,
    negatives=4,
    shared_negatives=64,
    epochs=4,
    patience=2,
    epoch_share=0.25,
    max_examples=1 << 15,
    batch_size=256,
    learning_rate=5e-4,
    decay_steps=None,
)
# A network whose only inputs are the two ids has no more information than its warm start, and overfits quickly.
FINE_TUNING = replace(NETWORK_TRAINING, epochs=3, learning_rate=1e-4)

NETWORK_SEARCH_SPACE: SearchSpace = {
    "dimensions": get_half_and_double_choices,
    "warm_start.learning_rate": create_log_range_rule(4),
    "warm_start.weight_decay": create_log_range_rule(8),
    "warm_start.recency": get_exponent_range,
    "training.learning_rate": create_log_range_rule(8),
    "training.weight_decay": create_log_range_rule(8),
    "training.recency": get_exponent_range,
}
