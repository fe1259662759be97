"""gpt-oss. Its files name no window pattern: every other layer has the window."""

from shapes.layout import Config, Layout, Role, head_dim, kv_heads, rope_parameters

MODEL_TYPES = ("gpt_oss",)


def describe(config: Config) -> Layout:
    layout = Layout.decoder("gpt-oss", config, tied=False)
    heads, experts, width = config["num_attention_heads"], config["num_local_experts"], config["intermediate_size"]
    layout.metadata |= {
        "attention.sliding_window": config["sliding_window"],
        "expert_count": experts,
        "expert_used_count": config["num_experts_per_tok"],
        "expert_feed_forward_length": width,
    }
    layout.yarn(config)
    rope = rope_parameters(config)
    for key, kind in (("truncate", bool), ("beta_fast", float), ("beta_slow", float)):
        if key in rope:
            layout.metadata[f"rope.scaling.yarn_{key}"] = kind(rope[key])
    for block in layout.blocks():
        block.norms("attn_norm", "post_attention_norm")
        block.attention(heads, kv_heads(config), head_dim(config), bias=True)
        block.add("attn_output.bias", Role.BIAS, layout.hidden)
        block.add("attn_sinks.weight", Role.BIAS, heads)
        block.experts(experts, width, bias=True)
    return layout
