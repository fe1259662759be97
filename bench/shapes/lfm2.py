"""LFM2 and LFM2-MoE."""

import math

from shapes.layout import Config, Layout, Role, head_dim, kv_heads

MODEL_TYPES = ("lfm2", "lfm2_moe")


def adjusted_width(config: Config) -> int:
    """The real width of a dense model's networks."""
    width = int(config.get("block_ff_dim") or config["intermediate_size"])
    if not config.get("block_auto_adjust_ff_dim", True):
        return width
    multiplier, step = config.get("block_ffn_dim_multiplier", 1), int(config.get("block_multiple_of", 256))
    return 2 * width // 3 if multiplier is None else math.ceil(int(2 * width // 3 * multiplier) / step) * step


def describe(config: Config) -> Layout:
    has_experts = config["model_type"] == "lfm2_moe"
    tied = bool(config.get("tie_embedding", config.get("tie_word_embeddings", True)))
    layout = Layout.decoder("lfm2moe" if has_experts else "lfm2", config, tied, final_norm="token_embd_norm")
    kinds = config.get("layer_types")
    attends = [kinds[i] != "conv" if kinds else i in config["full_attn_idxs"] for i in range(layout.layers)]
    width = config["intermediate_size"] if has_experts else adjusted_width(config)
    dense_layers = config["num_dense_layers"] if has_experts else layout.layers
    layout.metadata |= {
        "attention.head_count_kv": [kv_heads(config) if each else 0 for each in attends],
        "feed_forward_length": width,
        "shortconv.l_cache": config["conv_L_cache"],
    }
    if has_experts:
        layout.metadata |= {
            "expert_count": config["num_experts"],
            "expert_used_count": config["num_experts_per_tok"],
            "expert_feed_forward_length": config["moe_intermediate_size"],
            "expert_gating_func": 2,  # The sigmoid.
            "leading_dense_block_count": dense_layers,
        }
    for block in layout.blocks():
        block.norms("attn_norm", "ffn_norm")
        if attends[block.index]:
            block.attention(config["num_attention_heads"], kv_heads(config), head_dim(config), qk_norm=True)
        else:
            block.linear("shortconv.in_proj", 3 * layout.hidden, layout.hidden)
            block.linear("shortconv.conv", layout.hidden, config["conv_L_cache"], role=Role.FLOAT_MATRIX)
            block.linear("shortconv.out_proj", layout.hidden, layout.hidden)
        if block.index < dense_layers:
            block.ffn(width)
        else:
            block.experts(config["num_experts"], config["moe_intermediate_size"])
            block.constant("exp_probs_b.bias", [0.0] * config["num_experts"])
    return layout
