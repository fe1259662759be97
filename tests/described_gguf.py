"""Writes a transformers model under the metadata that bench/shapes gives, so that GGUF is tested with no converter."""

import json

import gguf
import numpy as np

import gguf_models
import shaped_gguf
import shapes

ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}


def layout_of(model):
    return shapes.describe(model.config.to_dict())


def split_experts(name, values):
    """transformers holds a layer's experts in two stacks, the first with gate above up."""
    if name.endswith("experts.gate_up_proj"):
        gate, up = np.split(values, 2, axis=1)
        return {
            name.replace("gate_up_proj", "gate_proj.weight"): gate,
            name.replace("gate_up_proj", "up_proj.weight"): up,
        }
    return {name + ".weight" if name.endswith("experts.down_proj") else name: values}


def tensors_of(model, layout, rearrange=split_experts):
    """By GGUF's names. `rearrange` turns one of transformers' tensors into those that are stored."""
    names = gguf.get_tensor_name_map(ARCHITECTURES[layout.architecture], layout.layers)
    tensors = {tensor.name: np.float32(tensor.values) for tensor in layout.tensors if tensor.values}
    state = model.state_dict()
    if model.config.tie_word_embeddings:
        del state["lm_head.weight"]
    for name, values in state.items():
        for part, array in rearrange(name.replace("correction_bias", "correction.bias"), values.numpy()).items():
            tensors[names.get_name(part, try_suffixes=(".weight", ".bias"))] = np.ascontiguousarray(array)
    assert {name: array.shape for name, array in tensors.items()} == {each.name: each.shape for each in layout.tensors}
    return tensors


def write(path, layout, tensors, types=None):
    """Tensors are F32, but for those whose name has a key of `types` in it."""
    writer = gguf.GGUFWriter(path, layout.architecture)
    shaped_gguf.add_metadata(writer, layout)
    gguf_models.add_tokenizer(writer, layout.vocabulary)
    for name, values in tensors.items():
        kind = next((kind for part, kind in (types or {}).items() if part in name), gguf_models.F32)
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_model(path, model, rearrange=split_experts):
    layout = layout_of(model)
    return write(path, layout, tensors_of(model, layout, rearrange))


def write_header(path, layout, quant="q8_0"):
    """A sparse file of any size."""
    shaped_gguf.write_layout(layout, quant, path, header_only=True, tokenizer=False)
    return path


def edit_config(folder, without=(), **changes):
    path = folder / "config.json"
    config = {key: value for key, value in json.loads(path.read_text()).items() if key not in without}
    path.write_text(json.dumps(config | changes))
    return folder


def refusal(plimsoll, path):
    """The error's code and message."""
    done = plimsoll.run("score", path, "--tokens", "1,2", "--json")
    assert done.returncode == 4, done.stderr
    error = json.loads(done.stdout)["error"]
    return error["code"], error["message"]


def plan_of(plimsoll, path, *flags):
    """Whether or not it fits this machine."""
    done = plimsoll.run("plan", path, *flags, "--json")
    assert done.returncode in (0, 3), done.stderr
    return json.loads(done.stdout)
