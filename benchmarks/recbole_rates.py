"""Measures RecBole's training and scoring throughput, through its own data loader and trainer."""

import contextlib
import itertools
import logging
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data import Interaction, create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import InputType, get_model

from benchmarks.timing import measure_rate
from nightshelf.models.dataset import InteractionDataset

# RecBole was written for NumPy 1 and pandas 1.
vars(np).update(float_=np.float64, complex_=np.complex128, unicode_=np.str_)
logging.getLogger().setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="recbole")

_BATCH_SIZES = (64, 512, 4096)
_DATASET_NAME = "log"


def write_recbole_log(dataset: InteractionDataset, directory: Path) -> None:
    """Write the pairs of `dataset` to `directory`, as a RecBole atomic file."""
    pairs = torch.stack([dataset.by_user.get_row_indices(), dataset.by_user.column_indices], dim=1).numpy()
    path = directory / _DATASET_NAME / f"{_DATASET_NAME}.inter"
    path.parent.mkdir()
    np.savetxt(path, pairs, "%d", "\t", header="user_id:token\titem_id:token", comments="")


@dataclass(frozen=True)
class RecBoleModel:
    """A RecBole model on the log in `directory`. Each rate is measured at the fastest batch size."""

    directory: Path
    name: str
    settings: dict[str, Any]

    def measure_training_rate(self, seconds: float) -> float:
        """Return samples per second, from measurements of about `seconds` each. A BPR pair counts as two."""
        trainer, base_loader = self._create_trainer_and_loader()
        samples_per_row = 2 if trainer.model.input_type == InputType.PAIRWISE else 1

        def measure_at_batch_size(batch_size: int) -> float:
            trainer.config["train_batch_size"] = batch_size
            loader = type(base_loader)(trainer.config, base_loader._dataset, base_loader._sampler, shuffle=True)
            endless_batches = itertools.chain.from_iterable(itertools.repeat(loader))

            def train_batches(batch_count: int) -> int:
                batches = list(itertools.islice(endless_batches, batch_count))
                trainer._train_epoch(batches, 0)
                return samples_per_row * sum(map(len, batches))

            return measure_rate(train_batches, seconds)

        return max(map(measure_at_batch_size, _BATCH_SIZES))

    @torch.no_grad()
    def measure_scoring_rate(self, seconds: float) -> float:
        """Return pairs per second, through `full_sort_predict` if the model implements it."""
        trainer, _ = self._create_trainer_and_loader()
        model = trainer.model.eval()

        def score_catalogue(user_count: int) -> int:
            users = torch.randint(1, model.n_users, (user_count,))
            return len(model.full_sort_predict(Interaction({"user_id": users})))

        def score_pairs(batch_size: int, batch_count: int) -> int:
            bounds = {"user_id": model.n_users, "item_id": model.n_items}
            batch = Interaction({key: torch.randint(1, bound, (batch_size,)) for key, bound in bounds.items()})
            return sum(len(model.predict(batch)) for _ in range(batch_count))

        if "full_sort_predict" in vars(type(model)):
            return measure_rate(score_catalogue, seconds)
        return max(measure_rate(partial(score_pairs, batch_size), seconds) for batch_size in _BATCH_SIZES)

    def _create_trainer_and_loader(self) -> tuple[Any, Any]:
        settings = {
            "data_path": str(self.directory),
            "use_gpu": False,
            "eval_args": {"split": {"LS": "test_only"}},
            "train_neg_sample_args": {"distribution": "uniform", "sample_num": 4},
        }
        with contextlib.chdir(self.directory):  # RecBole writes logs to the working directory
            config = Config(self.name, _DATASET_NAME, config_dict=settings | self.settings)
            loader = data_preparation(config, create_dataset(config))[0]
            return Trainer(config, get_model(self.name)(config, loader._dataset)), loader
