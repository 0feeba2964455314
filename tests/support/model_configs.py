"""Every preset of every built-in model, and the configs that select other equations."""

from dataclasses import replace

from nightshelf.models.blend import BlendConfig
from nightshelf.models.model_registry import get_model_spec, list_model_names, list_plugin_names
from nightshelf.schemas.model_configs import NetworkConfig, TrainingConfig

MODEL_CONFIGS = {
    f"{name}-{preset}": config
    for name in list_model_names()
    if name not in list_plugin_names()
    for preset, config in get_model_spec(name).presets.items()
}
MODEL_CONFIGS |= {
    "deepicf-paper-attention": replace(MODEL_CONFIGS["deepicf-paper"], pooling="attention"),
    "deepicf-default-attention": replace(MODEL_CONFIGS["deepicf-default"], pooling="attention", attention_beta=0.5),
    "conet-paper-mean": replace(MODEL_CONFIGS["conet-paper"], pooling="mean"),
    "convncf-linear-bpr": replace(
        MODEL_CONFIGS["convncf-paper"], dimensions=16, layers=(), training=TrainingConfig(loss="bpr", negatives=1)
    ),
    "comet-narrow": replace(MODEL_CONFIGS["comet-paper"], dimensions=64, history_cap=3),
    "blend-default": BlendConfig.from_weights(
        {MODEL_CONFIGS["ease-default"]: 0.5, MODEL_CONFIGS["convncf-default"]: 0.5}
    ),
}
NETWORK_CONFIG_NAMES = [name for name, config in MODEL_CONFIGS.items() if isinstance(config, NetworkConfig)]


def shrink_config(config, epochs):
    """Return `config` with at most the size that a tiny dataset needs, and `epochs` epochs in each stage."""
    if isinstance(config, BlendConfig):
        return BlendConfig.from_weights(
            {shrink_config(member, epochs): config.weights[member.name] for member in config.list_members()}
        )
    if not isinstance(config, NetworkConfig):
        return config.list_variants()[0]
    training = replace(config.training, epochs=epochs)
    if config.name == "convncf" and config.filters > 8:  # a pair costs a million operations at the paper's size
        config = replace(config, dimensions=16)
    if config.name == "comet":
        config = replace(config, history_cap=min(config.history_cap, 8))
    warm_start = config.warm_start and replace(config.warm_start, epochs=epochs)
    return replace(config.list_variants()[0], warm_start=warm_start, training=training)
