"""Names cached work by its inputs and by the code that produces it, so that stale work is never resumed."""

import hashlib
import inspect
import json
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from nightshelf.models.model_registry import dump_model_config
from nightshelf.schemas.model_configs import ModelConfig

_FINGERPRINT_LENGTH = 12


def compute_fingerprint(packages: Sequence[str], inputs: Sequence[object]) -> str:
    """Return a short hash of source code and `inputs`.

    Args:
        packages: The subpackages of nightshelf whose source files are hashed.
        inputs: Values that are hashed as JSON, or as their `str` if they have no JSON form.
    """
    directories = (Path(str(files(f"nightshelf.{package}"))) for package in packages)
    sources = [path.read_text("utf-8") for directory in directories for path in sorted(directory.glob("*.py"))]
    return hashlib.sha256(json.dumps([sources, inputs], default=str).encode()).hexdigest()[:_FINGERPRINT_LENGTH]


def compute_training_fingerprint(config: ModelConfig, top_n: int) -> str:
    """Return a hash of what determines the training of `config`, including the module of a plugin's config."""
    try:
        model_source = inspect.getsource(sys.modules[type(config).__module__])
    except OSError, TypeError:  # the plugin is installed without its source
        model_source = ""
    return compute_fingerprint(
        ["models", "training", "evaluation"], [dump_model_config(config), top_n, model_source]
    )
