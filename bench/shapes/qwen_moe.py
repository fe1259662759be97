"""Qwen3-MoE."""

from shapes.layout import Config, Layout, Role, head_dim, kv_heads

MODEL_TYPES = ("qwen3_moe",)


def add_experts(layout: Layout, config: Config) -> None:
    """Gives every layer its experts. The hybrids that follow Qwen3 add a shared one, with a gate."""
    count = config.get("num_local_experts") or config["num_experts"]
    width, shared = config["moe_intermediate_size"], config.get("shared_expert_intermediate_size")
    layout.metadata |= {
        "expert_count": count,
        "expert_used_count": config["num_experts_per_tok"],
        "expert_feed_forward_length": width,
    }
    if shared:
        layout.metadata["expert_shared_feed_forward_length"] = shared
    for block in layout.blocks():
        block.experts(count, width)
        if shared:
            block.ffn(shared, "_shexp")
            block.linear("ffn_gate_inp_shexp", layout.hidden, role=Role.FLOAT_MATRIX)


def describe(config: Config) -> Layout:
    layout = Layout.decoder("qwen3moe", config, tied=config.get("tie_word_embeddings", False))
    layout.yarn(config)
    for block in layout.blocks():
        block.norms("attn_norm", "ffn_norm")
        block.attention(config["num_attention_heads"], kv_heads(config), head_dim(config), qk_norm=True)
    add_experts(layout, config)
    return layout
