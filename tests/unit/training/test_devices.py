"""The requirements of GPU training. This file needs only torch, numpy and pytest; run it with --noconftest."""

from dataclasses import dataclass, replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nightshelf.evaluation.metrics import evaluate_scorer
from nightshelf.models.model_registry import build_model, get_model_traits
from nightshelf.models.network import Network
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from nightshelf.training.batches import ShuffledBatches
from nightshelf.training.loop import StepRunner
from nightshelf.training.optimizer import Optimizer
from nightshelf.training.trainer import Trainer
from tests.support.datasets import (
    build_clustered_dataset,
    build_dataset,
    build_training_data,
    split_cluster_targets,
)
from tests.support.model_configs import MODEL_CONFIGS, NETWORK_CONFIG_NAMES, shrink_config

RAGGED_DATASET = build_dataset([[3, 0, 5, 1, 6], [2], [6, (2, 3)], [], [1, 3, 4, 0], [7, 1]] * 12, 9)
SYNCHRONIZING_OPERATIONS = {"aten::_local_scalar_dense", "aten::nonzero", "aten::is_nonzero"}
CUDA = torch.device("cuda")
for_each_network = pytest.mark.parametrize("name", NETWORK_CONFIG_NAMES)
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@dataclass(frozen=True)
class TrainingSetup:
    network: Network
    batches: ShuffledBatches
    runner: StepRunner


class OperationRecorder(TorchDispatchMode):
    """Records the name and the result shape of each torch operation."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation.name(), getattr(result, "shape", None)))
        return result


def create_training_setup(name, padded, dataset=RAGGED_DATASET):
    torch.manual_seed(0)
    config = replace(shrink_config(MODEL_CONFIGS[name], 1), embedding_std=0.5)
    if config.name == "comet":
        config = replace(config, dropout=0)
    data = build_training_data(RAGGED_DATASET)
    source = data.triples if get_model_traits(config.name).example_kind == "triples" else data.pairs
    network = build_model(config, len(dataset.user_ids), len(dataset.item_ids)).to(dataset.device)
    batches = ShuffledBatches(dataset, source.load_partition(0, 0), config.training, padded)
    optimizer = Optimizer(network, config.training, dataset.device)
    return TrainingSetup(network, batches, StepRunner(network, batches, config.training, optimizer))


def create_cuda_training_data(dataset):
    return replace(build_training_data(dataset), dataset=dataset.to(CUDA))


@for_each_network
def test_padding_changes_no_logit_or_gradient(name):
    def compute_step_outputs(padded):
        setup = create_training_setup(name, padded)
        inputs = setup.batches.get_step_inputs(torch.tensor([1]))
        logits = setup.network.double()(inputs.batch)
        logits.sin().sum().backward()
        gradients = [weight.grad.to_dense() for weight in setup.network.parameters() if weight.grad is not None]
        return {"logits": logits, "offsets": inputs.logit_offsets, "gradients": gradients}

    torch.testing.assert_close(compute_step_outputs(padded=True), compute_step_outputs(padded=False))


@for_each_network
def test_padded_steps_have_static_shapes_and_never_synchronize(name, monkeypatch):
    for module in ("matrix", "network", "comet"):
        monkeypatch.setattr(f"nightshelf.models.{module}.prefers_sparse_gradient", lambda *_: False)  # as on a GPU
    setup = create_training_setup(name, padded=True)
    setup.runner.run_step()  # initializes the optimizer's state
    operations_by_step = []
    for _ in range(1, len(setup.batches)):
        with OperationRecorder() as recorder:
            setup.runner.run_step()
        operations_by_step.append(recorder.operations)
    assert all(operations == operations_by_step[0] for operations in operations_by_step)
    assert SYNCHRONIZING_OPERATIONS.isdisjoint(operation for operation, _ in operations_by_step[0])


@pytest.mark.parametrize("name", ["deepicf-paper", "deepicf-paper-attention", "comet-paper"])
def test_block_batches_train_in_mixed_precision(name, monkeypatch):
    monkeypatch.setattr("nightshelf.training.loop.create_autocast", lambda _: torch.autocast("cpu"))
    weights = (
        Trainer(build_training_data(RAGGED_DATASET), seed=0).fit(shrink_config(MODEL_CONFIGS[name], 1)).weights
    )
    assert all(weight.isfinite().all() for weight in weights.values())


@pytest.mark.parametrize("name", ["ease-default", "conet-default", "comet-default", "blend-default"])
def test_create_scorer_moves_all_tensors_to_the_datasets_device(name, monkeypatch):
    dataset, _ = build_clustered_dataset()
    checkpoint = Trainer(build_training_data(dataset), seed=0).fit(shrink_config(MODEL_CONFIGS[name], 1))
    # The meta device represents any other device. It holds no values, so `prepare` cannot run on it.
    monkeypatch.setattr(type(checkpoint.create_scorer(dataset)), "prepare", lambda scorer, dataset: None)
    scorer = checkpoint.create_scorer(dataset.to(torch.device("meta")))
    assert {tensor.device.type for tensor in (*scorer.parameters(), *scorer.buffers())} == {"meta"}


@requires_cuda
@for_each_network
def test_cuda_graph_matches_eager_steps(name):
    dataset = RAGGED_DATASET.to(CUDA)
    eager = create_training_setup(name, padded=True, dataset=dataset)
    eager.runner.run_step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(1, len(eager.batches)):
            eager.runner.run_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    captured = create_training_setup(name, padded=True, dataset=dataset)
    assert len(list(captured.runner.run_all_steps(1, lambda: None))) == len(eager.batches)
    assert captured.runner.total_loss.item() == pytest.approx(eager.runner.total_loss.item(), rel=0.02)


@requires_cuda
@pytest.mark.parametrize(
    "name", [name for name in MODEL_CONFIGS if name not in ("trending-default", "buy_again-default")]
)
def test_model_learns_on_cuda_and_scores_the_same_on_the_cpu(name):
    cpu_dataset, _ = build_clustered_dataset()
    validation_targets, test_targets = split_cluster_targets()
    data = create_cuda_training_data(cpu_dataset)
    checkpoint = (
        Trainer(data, seed=0).tune(shrink_config(MODEL_CONFIGS[name], 15), validation_targets, 4).checkpoint
    )
    cuda_scorer = checkpoint.create_scorer(data.dataset)
    assert evaluate_scorer(cuda_scorer, data.dataset, test_targets, 4).recall > 0.8
    cuda_lists = compute_top_n(cuda_scorer, data.dataset, torch.arange(8), RankingPolicy(4))
    cpu_lists = compute_top_n(checkpoint.create_scorer(cpu_dataset), cpu_dataset, torch.arange(8), RankingPolicy(4))
    torch.testing.assert_close(cuda_lists.scores, cpu_lists.scores, rtol=1e-2, atol=1e-2)


@requires_cuda
def test_tune_resumes_on_cuda(tmp_path):
    dataset, targets = build_clustered_dataset()
    trainer = Trainer(create_cuda_training_data(dataset), seed=0, resume_directory=tmp_path)
    trainer.tune(shrink_config(MODEL_CONFIGS["comet-default"], 2), targets, 4)
    assert trainer.tune(shrink_config(MODEL_CONFIGS["comet-default"], 15), targets, 4).ndcg > 0.8


@requires_cuda
def test_checkpoint_of_a_cuda_model_holds_cpu_tensors():
    dataset, _ = build_clustered_dataset()
    checkpoint = Trainer(create_cuda_training_data(dataset), seed=0).fit(
        shrink_config(MODEL_CONFIGS["conet-default"], 2)
    )
    assert all(weight.is_cpu for weight in checkpoint.weights.values())
