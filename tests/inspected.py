"""Reads `inspect --json`, and counts what it should say with other people's libraries."""

import json

import gguf
import safetensors

OBSERVED_FIELDS = [
    "stored_tensor_bytes",
    "largest_stored_tensor_bytes",
    "materialized_parameter_bytes",
    "pinned_parameter_bytes",
    "largest_execution_group_bytes",
    "largest_adjacent_execution_groups_bytes",
    "expert_parameter_bytes",
    "lookup_table_bytes",
    "embedded_draft_layers",
    "parameter_count",
    "text_parameter_count",
    "active_parameter_count",
    "cache_elements",
    "indexer_elements",
    "state_elements",
]


def values(inspection):
    """The figures that are available."""
    return {name: inspection[name]["value"] for name in OBSERVED_FIELDS if inspection[name]["status"] == "available"}


def kinds(inspection):
    return {inspection[name].get("kind") for name in OBSERVED_FIELDS}


def layers_by_kind(inspection):
    return {kind["kind"]: kind["layers"] for kind in inspection["structure"]["layer_kinds"]}


def routed_parameters(inspection):
    return sum(layer["routed"]["parameters"] for layer in inspection["structure"]["layers"])


def largest_layer_parameters(inspection):
    layers = inspection["structure"]["layers"]
    return max(layer["dense"]["parameters"] + layer["routed"]["parameters"] for layer in layers)


def write_config(path, config):
    path.write_text(json.dumps(config))
    return path


def safetensors_bytes(folder):
    files = [safetensors.deserialize(path.read_bytes()) for path in folder.glob("*.safetensors")]
    return {name: len(tensor["data"]) for file in files for name, tensor in file}


def gguf_bytes(path):
    return {tensor.name: int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors}


def assert_stored(inspection, sizes):
    found = values(inspection)
    assert found["stored_tensor_bytes"] == sum(sizes.values())
    assert found["largest_stored_tensor_bytes"] == max(sizes.values())
    assert inspection["tensor_count"] == len(sizes)
