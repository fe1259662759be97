"""DeepSeek-V3, and GLM-4.5, which has the same experts under ordinary attention."""

import gguf

from shapes.layout import Block, Config, Layout, Role, head_dim, kv_heads, rope_parameters

MODEL_TYPES = ("deepseek_v3", "kimi_k2", "glm4_moe")


def add_experts(layout: Layout, config: Config) -> None:
    experts, width = config["n_routed_experts"], config["moe_intermediate_size"]
    layout.metadata |= {
        "leading_dense_block_count": config["first_k_dense_replace"],
        "expert_count": experts,
        "expert_used_count": config["num_experts_per_tok"],
        "expert_shared_count": config["n_shared_experts"],
        "expert_feed_forward_length": width,
        "expert_group_count": config["n_group"],
        "expert_group_used_count": config["topk_group"],
        "expert_gating_func": gguf.ExpertGatingFuncType.SIGMOID.value,
        "expert_weights_scale": float(config["routed_scaling_factor"]),
        "expert_weights_norm": config["norm_topk_prob"],
    }
    for block in layout.blocks():
        if block.index < config["first_k_dense_replace"]:
            block.ffn(config["intermediate_size"])
        else:
            block.experts(experts, width)
            block.add("exp_probs_b.bias", Role.BIAS, experts)
            block.ffn(width * config["n_shared_experts"], "_shexp")


def add_latent_attention(block: Block, config: Config) -> None:
    heads, hidden, latent = config["num_attention_heads"], block.layout.hidden, config["kv_lora_rank"]
    plain, rotated, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    if rank := config["q_lora_rank"]:
        block.linear("attn_q_a", rank, hidden)
        block.norms("attn_q_a_norm", width=rank)
        block.linear("attn_q_b", heads * (plain + rotated), rank)
    else:
        block.linear("attn_q", heads * (plain + rotated), hidden)
    block.linear("attn_kv_a_mqa", latent + rotated, hidden)
    block.norms("attn_kv_a_norm", width=latent)
    block.linear("attn_k_b", heads, latent, plain)
    block.linear("attn_v_b", heads, value, latent)
    block.linear("attn_output", hidden, heads * value)


def describe_deepseek(config: Config) -> Layout:
    layout = Layout.decoder("deepseek2", config, tied=config.get("tie_word_embeddings", False))
    latent, rotated = config["kv_lora_rank"], config["qk_rope_head_dim"]
    layout.metadata |= {
        "vocab_size": layout.vocabulary,
        "attention.head_count_kv": 1,
        "attention.kv_lora_rank": latent,
        "attention.key_length": latent + rotated,
        "attention.value_length": latent,
        "attention.key_length_mla": config["qk_nope_head_dim"] + rotated,
        "attention.value_length_mla": config["v_head_dim"],
        "rope.dimension_count": rotated,
    }
    if config["q_lora_rank"]:
        layout.metadata["attention.q_lora_rank"] = config["q_lora_rank"]
    layout.yarn(config)
    if multiplier := rope_parameters(config).get("mscale_all_dim"):
        layout.metadata["rope.scaling.yarn_log_multiplier"] = 0.1 * multiplier
    for block in layout.blocks():
        block.norms("attn_norm", "ffn_norm")
        add_latent_attention(block, config)
    return layout


def describe_glm(config: Config) -> Layout:
    layout = Layout.decoder("glm4moe", config, tied=config.get("tie_word_embeddings", False))
    rotated = rope_parameters(config).get("partial_rotary_factor", 0.5)
    layout.metadata["rope.dimension_count"] = int(head_dim(config) * rotated)
    bias, qk_norm = config.get("attention_bias", False), config.get("use_qk_norm", False)
    for block in layout.blocks():
        block.norms("attn_norm", "post_attention_norm")
        block.attention(config["num_attention_heads"], kv_heads(config), head_dim(config), bias=bias, qk_norm=qk_norm)
    return layout


def describe(config: Config) -> Layout:
    layout = describe_glm(config) if config["model_type"] == "glm4_moe" else describe_deepseek(config)
    add_experts(layout, config)
    return layout
