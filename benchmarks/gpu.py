"""`python -m benchmarks.gpu`: each network's throughput on a GPU, on a generated log of a million events.

It needs only torch and numpy.
"""

import sys
from dataclasses import replace

import torch

from benchmarks import logs, timing
from nightshelf.models.model_registry import get_model_spec, get_model_traits, list_model_names

_SECONDS_PER_MEASUREMENT = 0.6
_BATCH_SIZE = 256


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    events = logs.generate_events(event_count=1_000_000, user_count=20_000, item_count=10_000)
    dataset = logs.build_dataset(events).to(torch.device("cuda"))
    seconds = _SECONDS_PER_MEASUREMENT
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Model | Samples/s | A plain loop | Ratio | Lists/s, `default` |\n|---|---|---|---|---|")
    for name in list_model_names():
        if not get_model_traits(name).is_network:
            continue
        spec = get_model_spec(name)
        config = spec.presets.get("paper", spec.default_config)
        config = replace(config, training=replace(config.training, batch_size=_BATCH_SIZE))
        rate = timing.measure_training_rate(timing.build_network(config, dataset), dataset, seconds)
        naive_rate = timing.measure_naive_training_rate(
            timing.build_network(config, dataset), dataset, seconds, _BATCH_SIZE
        )
        list_rate = timing.measure_top_n_rate(timing.build_network(spec.default_config, dataset), dataset, seconds)
        print(
            f"| `{name}` | {rate:,.0f} | {naive_rate:,.0f} | {rate / naive_rate:.1f}× | {list_rate:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
