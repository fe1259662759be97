"""Qwen2 and the dense Qwen3."""

from shapes.layout import Config, Layout, head_dim, kv_heads

MODEL_TYPES = ("qwen2", "qwen3")


def describe(config: Config) -> Layout:
    qwen3 = config["model_type"] == "qwen3"
    layout = Layout.decoder(config["model_type"], config, tied=config.get("tie_word_embeddings", False))
    layout.yarn(config)
    for block in layout.blocks():
        block.norms("attn_norm", "ffn_norm")
        block.attention(
            config["num_attention_heads"], kv_heads(config), head_dim(config), bias=not qwen3, qk_norm=qwen3
        )
        block.ffn(config["intermediate_size"])
    return layout
