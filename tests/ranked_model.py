"""A Llama that likes a best, then b, c and so on, whatever it has read, and in which each byte is one token.

The logit of a is 26, and each later letter has one less, so what a penalty or a ban must do is plain arithmetic.
"""

import hashlib
import json

import gguf
import numpy as np
import safetensors.numpy

WIDTH = 32
END = 256
TEMPLATE = "{% for message in messages %}<{{ message.role }}>{{ message.content }}|{% endfor %}>"
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
OTHERS = [byte for byte in range(256) if byte not in PRINTABLE]
ALPHABET = [chr(byte if byte in PRINTABLE else 256 + OTHERS.index(byte)) for byte in range(256)]


def weights(size, favourite=None, loud=None):
    """`favourite` is a token that beats a. `loud` is (a letter, "k" or "v", the size of its cached key or value)."""
    embedding, head = np.zeros((2, size, WIDTH), np.float32)
    embedding[:, 0] = 1
    head[ord("a") : ord("z") + 1, 0] = np.arange(26, 0, -1) / WIDTH**0.5
    if favourite is not None:
        head[favourite, 0] = 30 / WIDTH**0.5
    tensors = {"model.embed_tokens": embedding, "lm_head": head, "model.norm": np.ones(WIDTH, np.float32)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}"] = np.ones(WIDTH, np.float32)
    for name in [f"self_attn.{letter}_proj" for letter in "qkvo"] + ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]:
        tensors[f"model.layers.0.{name}"] = np.zeros((WIDTH, WIDTH), np.float32)
    if loud:
        letter, part, magnitude = loud
        embedding[ord(letter), 1] = 1  # The norm makes each of its two ones a 4. The last channel hardly rotates.
        tensors[f"model.layers.0.self_attn.{part}_proj"][-1, 1] = magnitude / 4
    return {f"{name}.weight": values for name, values in tensors.items()}


def write_folder(folder, generation=None, **options):
    folder.mkdir()
    safetensors.numpy.save_file(weights(END + 1, **options), folder / "model.safetensors")
    level = {"type": "ByteLevel", "add_prefix_space": False}
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "vocab_size": END + 1, "max_position_embeddings": 2048}
    for name, content in {
        "config": sizes | {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 1},
        "tokenizer": {
            "added_tokens": [{"id": END, "content": "<end>", "special": True, "normalized": False}],
            "pre_tokenizer": level,
            "decoder": level,
            "model": {"type": "BPE", "vocab": {text: n for n, text in enumerate(ALPHABET)}, "merges": []},
        },
        "tokenizer_config": {"eos_token": "<end>", "chat_template": TEMPLATE},
        "generation_config": {"do_sample": False} | (generation or {}),
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2))
    return folder


def write_gguf(path, keys=None, added=None, template=TEMPLATE, **options):
    """`added` gives the types of the tokens from END + 1 on, by their text."""
    types = dict.fromkeys(ALPHABET, 1) | {"<end>": gguf.TokenType.CONTROL} | (added or {}) | {"þÿ": 1}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(list(types))
    writer.add_token_types([int(kind) for kind in types.values()])
    writer.add_token_merges(["þ ÿ"])
    writer.add_eos_token_id(END)
    writer.add_chat_template(template)
    for key, value in ({"general.sampling.temp": 0.0} | (keys or {})).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    for name, values in weights(len(types), **options).items():
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_ollama(store, **layers):
    """The model `ollama:x`. Returns the environment that finds it."""
    manifest = store / "manifests/registry.ollama.ai/library/x/latest"
    manifest.parent.mkdir(parents=True)
    (store / "blobs").mkdir()

    def layer(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (store / f"blobs/sha256-{digest}").write_bytes(data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    listed = [layer("model", write_gguf(store / "x.gguf").read_bytes())]
    listed += [layer(kind, (data if kind == "system" else json.dumps(data)).encode()) for kind, data in layers.items()]
    manifest.write_text(json.dumps({"schemaVersion": 2, "config": layer("config", b"{}"), "layers": listed}))
    return {"OLLAMA_MODELS": str(store)}


def ask(server, text="?", **fields):
    """The status and the body of a chat completion."""
    with server.open("/v1/chat/completions", {"messages": [{"role": "user", "content": text}]} | fields) as response:
        return response.status, json.load(response)
