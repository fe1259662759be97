"""Nemotron-H and Nemotron 3, from a config with a hybrid_override_pattern."""

from shapes.layout import Block, Config, Layout, Role, kv_heads

MODEL_TYPES = ("nemotron_h",)


def add_mamba(block: Block, config: Config) -> None:
    hidden, heads, groups = block.layout.hidden, config["mamba_num_heads"], config["n_groups"]
    values = heads * config["mamba_head_dim"]
    mixed = values + 2 * groups * config["ssm_state_size"]
    block.linear("ssm_in", values + mixed + heads, hidden)
    block.linear("ssm_conv1d", mixed, config["conv_kernel"], role=Role.FLOAT_MATRIX, bias=config["use_conv_bias"])
    block.add("ssm_dt.bias", Role.BIAS, heads)
    block.add("ssm_a", Role.NEGATIVE_RATE, heads, 1)
    block.add("ssm_d", Role.NORM, heads, 1)
    block.add("ssm_norm.weight", Role.NORM, groups, values // groups)
    block.linear("ssm_out", hidden, values)


def add_experts(block: Block, config: Config) -> None:
    hidden, count, width = block.layout.hidden, config["n_routed_experts"], config["moe_intermediate_size"]
    latent = config.get("moe_latent_size")
    block.linear("ffn_gate_inp", count, hidden, role=Role.FLOAT_MATRIX)
    block.constant("exp_probs_b.bias", [0.0] * count)
    if latent:
        block.linear("ffn_latent_down", latent, hidden)
        block.linear("ffn_latent_up", hidden, latent)
    block.linear("ffn_up_exps", count, width, latent or hidden, role=Role.EXPERTS)
    block.linear("ffn_down_exps", count, latent or hidden, width, role=Role.WIDENED_EXPERTS)
    block.ffn(config["moe_shared_expert_intermediate_size"], "_shexp", gated=False)


def describe(config: Config) -> Layout:
    pattern, has_experts = config["hybrid_override_pattern"], "num_experts_per_tok" in config
    head_dim = config.get("head_dim") or config["attention_head_dim"]
    architecture = "nemotron_h_moe" if has_experts else "nemotron_h"
    layout = Layout.decoder(architecture, config | {"head_dim": head_dim}, config.get("tie_word_embeddings", False))
    width = config["moe_intermediate_size" if has_experts else "intermediate_size"]
    layout.metadata |= {
        "attention.head_count_kv": [kv_heads(config) if kind == "*" else 0 for kind in pattern],
        "feed_forward_length": [width if kind in "-E" else 0 for kind in pattern],
        "attention.layer_norm_epsilon": float(config["layer_norm_epsilon"]),
        "attention.layer_norm_rms_epsilon": float(config["layer_norm_epsilon"]),
        "rope.scaling.finetuned": False,
        "ssm.conv_kernel": config["conv_kernel"],
        "ssm.state_size": config["ssm_state_size"],
        "ssm.group_count": config["n_groups"],
        "ssm.time_step_rank": config["mamba_num_heads"],
        "ssm.inner_size": config["mamba_num_heads"] * config["mamba_head_dim"],
    }
    if has_experts:
        layout.metadata |= {
            "expert_count": config["n_routed_experts"],
            "expert_used_count": config["num_experts_per_tok"],
            "expert_shared_count": config["n_shared_experts"],
            "expert_feed_forward_length": width,
            "expert_shared_feed_forward_length": config["moe_shared_expert_intermediate_size"],
            "expert_weights_norm": config["norm_topk_prob"],
            "expert_weights_scale": float(config["routed_scaling_factor"]),
            "expert_group_count": config["n_group"],
            "expert_group_used_count": config["topk_group"],
        }
    if config.get("moe_latent_size"):
        layout.metadata["moe_latent_size"] = config["moe_latent_size"]
    for block, kind in zip(layout.blocks(), pattern, strict=True):
        block.norms("attn_norm")
        if kind == "M":
            add_mamba(block, config)
        elif kind == "*":
            block.attention(config["num_attention_heads"], kv_heads(config), head_dim)
        elif kind == "E":
            add_experts(block, config)
        else:
            block.ffn(width, gated=False)
    return layout
