"""Phi-3 and Phi-4, which store Q, K and V as one matrix, and gate and up as another."""

import math

from shapes.layout import Config, Layout, Role, head_dim, kv_heads, rope_parameters

MODEL_TYPES = ("phi3",)


def describe(config: Config) -> Layout:
    layout = Layout.decoder("phi3", config, tied=config.get("tie_word_embeddings", False))
    heads, width, hidden = config["num_attention_heads"], head_dim(config), layout.hidden
    rope = rope_parameters(config)
    trained = rope.get("original_max_position_embeddings") or config["original_max_position_embeddings"]
    layout.metadata |= {
        "rope.dimension_count": int(width * rope.get("partial_rotary_factor", 1)),
        "rope.scaling.original_context_length": trained,
        "attention.sliding_window": config.get("sliding_window") or 0,
    }
    if rope.get("long_factor"):
        stretch = max(config["max_position_embeddings"] / trained, 1)
        layout.metadata["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(stretch, trained))
        layout.constant("rope_factors_long.weight", rope["long_factor"])
        layout.constant("rope_factors_short.weight", rope["short_factor"])
    for block in layout.blocks():
        block.norms("attn_norm", "ffn_norm")
        block.linear("attn_qkv", (heads + 2 * kv_heads(config)) * width, hidden)
        block.linear("attn_output", hidden, heads * width)
        block.linear("ffn_up", 2 * config["intermediate_size"], hidden)
        block.linear("ffn_down", hidden, config["intermediate_size"], role=Role.WIDENED)
    return layout
