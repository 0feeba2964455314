"""Saves a training stage's state after each epoch, so that an interrupted stage resumes to the same weights."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn


@dataclass
class TrainingProgress:
    """The early-stopping state. Epochs are numbered from 1, and `epoch` is the latest one."""

    epoch: int = 0
    best_epoch: int = 0
    best_metric: float = -math.inf
    best_weights: dict[str, Any] | None = None


@dataclass(frozen=True)
class ResumeState:
    """The file that holds the state of `network` and `optimizer`. If `path` is None, nothing is saved."""

    path: Path | None
    network: nn.Module
    optimizer: nn.Module

    def restore(self) -> TrainingProgress:
        """Load any saved state into `network` and `optimizer`, and return the progress to continue from."""
        if self.path is None or not self.path.exists():
            return TrainingProgress()
        state = torch.load(self.path, map_location="cpu", weights_only=True)
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        return TrainingProgress(**state["progress"])

    def save(self, progress: TrainingProgress) -> None:
        """Replace the file atomically with the current state and `progress`."""
        if self.path is None:
            return
        state = {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "progress": vars(progress),
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = self.path.with_suffix(".partial")
        torch.save(state, temporary_path)
        temporary_path.replace(self.path)
