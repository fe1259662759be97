"""A whole model of a kind that is not supported is refused for what it is, and never called damaged."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy

import shaped_gguf

SHAPE = shaped_gguf.Shape("llama", 1, 32, 2, 2, 16, 32, 64)
MATRICES = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
TENSORS = {
    **{f"model.layers.0.{name}.weight": (32, 32) for name in MATRICES},
    **{
        f"model.{name}.weight": (32,)
        for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm")
    },
    **dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], (64, 32)),
}
SMOLVLM = {"model_type": "idefics3", "text_config": SHAPE.config()}


def write(folder, config, old, new):
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name.replace(old, new): np.ones(shape, np.float32) for name, shape in TENSORS.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def refusal(plimsoll, model):
    done = plimsoll.run("run", model, "--tokens", "1,2", "--json")
    error = json.loads(done.stdout)["error"]
    assert done.returncode == 4 and "again" not in error["message"]
    return error["code"], error["message"]


@pytest.mark.parametrize(
    ("config", "old", "new", "code", "cause"),
    [
        (SMOLVLM, "model.", "model.text_model.", "unsupported_architecture", "idefics3"),
        (SHAPE.config(), "lm_head", "score", "unsupported_architecture", "classifier"),
        (SHAPE.config(), "q_proj.weight", "q_proj.base_layer.weight", "unsupported_type", "base_layer"),
        (SHAPE.config(), "q_proj", "wq", "missing_tensor", "variant"),
    ],
)
def test_the_cause_is_named(plimsoll, tmp_path, config, old, new, code, cause):
    found, message = refusal(plimsoll, write(tmp_path, config, old, new))
    assert found == code and cause in message.replace(str(tmp_path), "")


def test_smolvlm_is_planned_for_another_engine(plimsoll, tmp_path):
    plan = plimsoll.json("plan", write(tmp_path, SMOLVLM, "model.", "model.text_model."), "--host-bandwidth", 50)
    assert plan["engine"] == "llama.cpp"


def test_a_gguf_of_lora_weights(plimsoll, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "x.gguf", "llama")
    writer.add_type("adapter")
    writer.add_tensor("blk.0.attn_q.weight.lora_a", np.ones((4, 32), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert "is an adapter" in refusal(plimsoll, tmp_path / "x.gguf")[1]
