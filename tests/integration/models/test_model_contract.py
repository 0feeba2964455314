"""The shipped contract tests, on every preset of every built-in model."""

import pytest

from nightshelf.testing import ModelContractTests
from tests.support.model_configs import MODEL_CONFIGS, shrink_config


class TestBuiltInModels(ModelContractTests):
    @pytest.fixture(scope="class", params=MODEL_CONFIGS)
    @classmethod
    def config(cls, request):
        return MODEL_CONFIGS[request.param]

    @classmethod
    def limit_training(cls, config, epoch_count):
        return shrink_config(config, epoch_count)
