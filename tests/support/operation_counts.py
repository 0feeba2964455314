"""Measures torch's work in tensor elements, which unlike time is the same on every machine."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _ElementCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.element_count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.element_count += sum(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))
        return result


def count_elements(function):
    """Call `function` and return the number of elements in the results of its torch operations."""
    with _ElementCounter() as counter:
        function()
    return counter.element_count
