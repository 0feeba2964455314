from nightshelf.testing import ModelContractTests


class TestAls(ModelContractTests):
    model_name = "als"
