"""Contract tests and small datasets for the authors of models. This package requires pytest."""

import pytest

pytest.register_assert_rewrite("nightshelf.testing.model_contract")

from nightshelf.testing.model_contract import ModelContractTests  # noqa: E402 - it must follow the registration

__all__ = ["ModelContractTests"]
