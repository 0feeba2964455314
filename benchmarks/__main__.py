"""`make bench`: training and scoring throughput against baselines, in one process and at the papers' sizes."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from benchmarks import logs, timing
from benchmarks.recbole_rates import RecBoleModel, write_recbole_log
from nightshelf.models.allocator import retain_freed_memory
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.model_registry import get_model_spec
from nightshelf.models.network import Network

_SECONDS_PER_MEASUREMENT = 2
_NAIVE_BATCH_SIZES = (32, 256, 1024)


@dataclass(frozen=True)
class Comparison:
    """The throughput of nightshelf and of a baseline on one workload, in units per second."""

    workload: str
    baseline_name: str
    rate: float
    baseline_rate: float


def run_comparisons(dataset: InteractionDataset, directory: Path) -> Iterator[Comparison]:
    """Measure every workload on `dataset`, which `directory` must hold in RecBole's format."""

    def build_paper_network(name: str, **changes: Any) -> Network[Any]:
        return timing.build_network(replace(get_model_spec(name).presets["paper"], **changes), dataset)

    seconds = _SECONDS_PER_MEASUREMENT
    cnn_settings = {"cnn_channels": [1] + [32] * 6, "cnn_kernels": [2] * 6, "cnn_strides": [2] * 6}
    mlp_settings = {"mf_train": False, "mlp_embedding_size": 64, "mlp_hidden_size": [64, 64, 32]}
    model_pairs = {
        "DeepICF": (build_paper_network("deepicf"), RecBoleModel(directory, "FISM", {"embedding_size": 16})),
        "DeepICF+a": (
            build_paper_network("deepicf", pooling="attention"),
            RecBoleModel(directory, "NAIS", {"embedding_size": 16, "weight_size": 16}),
        ),
        "ConvNCF": (
            build_paper_network("convncf"),
            RecBoleModel(directory, "ConvNCF", cnn_settings | {"dropout_prob": 0}),
        ),
        "CoNet": (
            build_paper_network("conet"),
            RecBoleModel(directory, "NeuMF", mlp_settings | {"dropout_prob": 0}),
        ),
    }
    for label in ("DeepICF", "DeepICF+a", "ConvNCF"):
        network, baseline = model_pairs[label]
        rate = timing.measure_training_rate(network, dataset, seconds)
        baseline_rate = baseline.measure_training_rate(seconds)
        yield Comparison(f"Training {label}", f"RecBole's {baseline.name}", rate, baseline_rate)
    for label in ("CoNet", "COMET"):
        network = build_paper_network(label.lower())
        baseline_rate = max(
            timing.measure_naive_training_rate(network, dataset, seconds, batch_size)
            for batch_size in _NAIVE_BATCH_SIZES
        )
        rate = timing.measure_training_rate(network, dataset, seconds)
        yield Comparison(f"Training {label}", "A plain loop", rate, baseline_rate)
    for label, (network, baseline) in model_pairs.items():
        rate = timing.measure_scoring_rate(network, dataset, seconds)
        baseline_rate = baseline.measure_scoring_rate(seconds)
        yield Comparison(f"Scoring {label}", f"RecBole's {baseline.name}", rate, baseline_rate)


def main() -> None:
    retain_freed_memory()  # it applies to the baselines too
    dataset = logs.build_dataset(logs.generate_events(event_count=130_000, user_count=1000, item_count=1700))
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Workload | Baseline | nightshelf, per second | Baseline, per second | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        write_recbole_log(dataset, Path(directory))
        for row in run_comparisons(dataset, Path(directory)):
            rates = f"{row.rate:,.0f} | {row.baseline_rate:,.0f} | {row.rate / row.baseline_rate:.1f}×"
            print(f"| {row.workload} | {row.baseline_name} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
