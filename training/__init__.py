"""The trainer, the training loop, batches, losses, the optimizer, and incremental and distributed training."""
