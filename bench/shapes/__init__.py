"""Turns a model's config.json into the layout of its GGUF file. See layout.py for how to add a family."""

import importlib
import pkgutil
from collections.abc import Callable

from shapes.layout import Config, Layout


def families() -> dict[str, Callable[[Config], Layout]]:
    """Each family's `describe`, by model_type."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {name: module.describe for module in modules for name in getattr(module, "MODEL_TYPES", ())}


def text_config(config: Config) -> Config:
    """The language model's settings, over those of the multimodal model around it."""
    inner: Config = config.get("text_config", {})
    return {key: value for key, value in config.items() if key != "text_config"} | inner


def with_layers(config: Config, layers: int) -> Config:
    """The config cut to its first layers, or continued in the same pattern."""
    config = text_config(config)
    before = config["num_hidden_layers"]
    for key in ("layer_types", "layers_block_type", "hybrid_override_pattern", "no_rope_layers"):
        if config.get(key):
            config[key] = (config[key] * layers)[:layers]
    if config.get("num_kv_shared_layers"):
        config["num_kv_shared_layers"] = config["num_kv_shared_layers"] * layers // before
    return config | {"num_hidden_layers": layers}


def describe(config: Config) -> Layout:
    text, known = text_config(config), families()
    for name in (text.get("model_type"), config.get("model_type")):
        if name in known:
            return known[name](text)
    raise ValueError(f"no layout for the model type {text.get('model_type')}; there are: {', '.join(sorted(known))}")
