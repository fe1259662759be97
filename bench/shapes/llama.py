"""Llama, and the families that differ from it in a few settings: Mistral, Mixtral, SmolLM3 and Granite."""

import math

from shapes.layout import Config, Layout, head_dim, kv_heads, rope_parameters

MODEL_TYPES = ("llama", "mistral", "mixtral", "smollm3", "granite")


def llama3_rope_divisors(rope: Config, width: int) -> list[float]:
    """Llama 3 slows the long wavelengths by `factor`, keeps the short ones, and blends those between."""
    divisors = []
    for pair in range(width // 2):
        turns = rope["original_max_position_embeddings"] / (2 * math.pi * rope["rope_theta"] ** (2 * pair / width))
        kept = (turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"])
        kept = min(max(kept, 0), 1)
        divisors.append(1 / (kept + (1 - kept) / rope["factor"]))
    return divisors


def describe(config: Config) -> Layout:
    family, experts = config["model_type"], config.get("num_local_experts")
    architecture = family if family in ("smollm3", "granite") else "llama"
    layout = Layout.decoder(architecture, config, tied=config.get("tie_word_embeddings", family == "smollm3"))
    layout.metadata["rope.dimension_count"] = head_dim(config)
    layout.yarn(config)
    if (rope := rope_parameters(config))["rope_type"] == "llama3":
        layout.constant("rope_freqs.weight", llama3_rope_divisors(rope, head_dim(config)))
    if experts:
        layout.metadata |= {"expert_count": experts, "expert_used_count": config["num_experts_per_tok"]}
    if family == "granite":
        layout.metadata |= {
            "attention.scale": float(config["attention_multiplier"]),
            "embedding_scale": float(config["embedding_multiplier"]),
            "residual_scale": float(config["residual_multiplier"]),
            "logit_scale": float(config["logits_scaling"]),
        }
    for block in layout.blocks():
        block.norms("attn_norm", "ffn_norm")
        block.attention(config["num_attention_heads"], kv_heads(config), head_dim(config))
        if experts:
            block.experts(experts, config["intermediate_size"])
        else:
            block.ffn(config["intermediate_size"])
    return layout
