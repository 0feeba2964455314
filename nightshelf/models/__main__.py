"""Prints the installed models' traits as JSON. The DAG runs this module to create a task for each model."""

import json
from dataclasses import fields

from nightshelf.models.model_registry import get_model_traits, list_model_names
from nightshelf.models.spec import ModelTraits


def print_models() -> None:
    """Print a JSON array with an object for each model, in tie-break order."""
    models = [
        {trait.name: getattr(get_model_traits(name), trait.name) for trait in fields(ModelTraits)}
        for name in list_model_names()
    ]
    print(json.dumps(models))


if __name__ == "__main__":
    print_models()
