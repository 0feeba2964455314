from dataclasses import replace

import pytest
import torch

from nightshelf.models.model_registry import get_model_spec
from nightshelf.training.loop import TrainingCallback
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_clustered_dataset, build_training_data
from tests.support.model_configs import shrink_config

DATASET, TARGETS = build_clustered_dataset()
DATA = build_training_data(DATASET)


class EpochRecorder(TrainingCallback):
    """Records each step's stage and epoch, and raises `KeyboardInterrupt` during `interrupted_epoch`."""

    def __init__(self, interrupted_epoch=None):
        self.interrupted_epoch = interrupted_epoch
        self.epochs = []

    def on_step(self, stage, epoch, completed_steps, step_count):
        self.epochs.append((stage, epoch))
        if (stage, epoch) == self.interrupted_epoch and completed_steps == 3:
            raise KeyboardInterrupt


@pytest.mark.parametrize("interrupted_epoch", [("warm_start", 2), ("network", 1), ("network", 2)])
def test_trainer_resumes_to_the_same_weights_after_an_interruption(tmp_path, interrupted_epoch):
    config = get_model_spec("comet").default_config
    config = replace(
        config, warm_start=replace(config.warm_start, epochs=3), training=replace(config.training, epochs=3)
    )
    with pytest.raises(KeyboardInterrupt):
        Trainer(DATA, 0, EpochRecorder(interrupted_epoch), tmp_path).tune(config, TARGETS, 4)

    recorder = EpochRecorder()
    resumed = Trainer(DATA, 0, recorder, tmp_path).tune(config, TARGETS, 4).checkpoint
    expected = Trainer(DATA, 0).tune(config, TARGETS, 4).checkpoint
    assert recorder.epochs[0] == interrupted_epoch
    assert resumed.config == expected.config
    torch.testing.assert_close(resumed.weights, expected.weights, rtol=0, atol=0)


def test_trainer_resumes_on_the_cpu_from_state_saved_on_cuda(tmp_path, monkeypatch):
    config = replace(shrink_config(get_model_spec("conet").default_config, 2), warm_start=None)
    with monkeypatch.context() as patch:
        # `torch.save` records each storage's device as this tag, which is all that differs in a GPU's file.
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:63")
        Trainer(DATA, 0, resume_directory=tmp_path).fit(shrink_config(config, 1))
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(tmp_path / "network.pt")

    recorder = EpochRecorder()
    resumed = Trainer(DATA, 0, recorder, tmp_path).fit(config)
    assert set(recorder.epochs) == {("network", 2)}
    torch.testing.assert_close(resumed.weights, Trainer(DATA, 0).fit(config).weights, rtol=0, atol=0)
