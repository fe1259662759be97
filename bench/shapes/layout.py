"""What a model's GGUF file holds, apart from its weights and its tokenizer.

A family is a module of this package with `MODEL_TYPES`, a tuple of the `model_type` values that it reads, and
`describe(config) -> Layout`. The config is a config.json with its `text_config` merged into the top level. llama.py is
an example.
"""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

Config = dict[str, Any]
# Written as bool, uint32, float32 or string, by the Python type; the integers of a list as int32.
Value = bool | int | float | str | Sequence[bool] | Sequence[int] | Sequence[float]


class Role(enum.Enum):
    """Decides a tensor's type and its random values. Matrices have a deviation of 1 / sqrt(columns)."""

    MATRIX = enum.auto()  # The file's usual type.
    WIDENED = enum.auto()  # V and down projections, to which Q4_K_M and its like give more bits in some layers.
    EXPERTS = enum.auto()  # A stack of routed experts: (experts, rows, columns).
    WIDENED_EXPERTS = enum.auto()
    EMBEDDING = enum.auto()  # A table of which a token reads one row.
    HEAD = enum.auto()  # The output matrix, or the embedding that is tied to it.
    FLOAT_MATRIX = enum.auto()  # Routers and convolutions. This role and those below are always F32.
    NORM = enum.auto()  # Near 1.
    BIAS = enum.auto()  # Near 0.
    NEGATIVE_RATE = enum.auto()  # A recurrence's decay, stored as -exp(A_log).
    CONSTANT = enum.auto()  # Given values that are no parameters, such as RoPE's factors.


@dataclasses.dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # Outermost first, as in PyTorch.
    role: Role
    values: tuple[float, ...] = ()  # Of a constant.


@dataclasses.dataclass
class Layout:
    architecture: str
    vocabulary: int
    hidden: int
    layers: int
    # Keys lack the architecture's prefix: "attention.head_count".
    metadata: dict[str, Value] = dataclasses.field(default_factory=dict)
    tensors: list[Tensor] = dataclasses.field(default_factory=list)

    @classmethod
    def decoder(cls, architecture: str, config: Config, tied: bool, final_norm: str = "output_norm") -> "Layout":
        """Starts a layout with the embedding, the final norm, the head, and the settings that most families share."""
        layout = cls(architecture, config["vocab_size"], config["hidden_size"], config["num_hidden_layers"])
        layout.metadata = {
            "block_count": layout.layers,
            "context_length": config["max_position_embeddings"],
            "embedding_length": layout.hidden,
            "attention.head_count": config["num_attention_heads"],
            "attention.head_count_kv": kv_heads(config),
            "attention.key_length": head_dim(config),
            "attention.value_length": head_dim(config),
            "attention.layer_norm_rms_epsilon": float(config.get("rms_norm_eps") or config.get("norm_eps", 1e-5)),
            "rope.freq_base": float(rope_parameters(config).get("rope_theta", 10000)),
        }
        if "intermediate_size" in config:
            layout.metadata["feed_forward_length"] = config["intermediate_size"]
        layout.add("token_embd.weight", Role.HEAD if tied else Role.EMBEDDING, layout.vocabulary, layout.hidden)
        layout.add(f"{final_norm}.weight", Role.NORM, layout.hidden)
        if not tied:
            layout.add("output.weight", Role.HEAD, layout.vocabulary, layout.hidden)
        return layout

    def add(self, name: str, role: Role, *shape: int) -> None:
        self.tensors.append(Tensor(name, shape, role))

    def constant(self, name: str, values: Sequence[float]) -> None:
        self.tensors.append(Tensor(name, (len(values),), Role.CONSTANT, tuple(values)))

    def blocks(self) -> list["Block"]:
        return [Block(self, index) for index in range(self.layers)]

    def yarn(self, config: Config) -> None:
        """Records YaRN's settings, if the config uses it."""
        rope = rope_parameters(config)
        if rope.get("rope_type") == "yarn":
            self.metadata["rope.scaling.type"] = "yarn"
            self.metadata["rope.scaling.factor"] = float(rope["factor"])
            self.metadata["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]


@dataclasses.dataclass(frozen=True)
class Block:
    """Adds one layer's tensors to a layout. Names lack the "blk.N." prefix."""

    layout: Layout
    index: int

    def add(self, name: str, role: Role, *shape: int) -> None:
        self.layout.add(f"blk.{self.index}.{name}", role, *shape)

    def constant(self, name: str, values: Sequence[float]) -> None:
        self.layout.constant(f"blk.{self.index}.{name}", values)

    def norms(self, *names: str, width: int | None = None) -> None:
        for name in names:
            self.add(f"{name}.weight", Role.NORM, width or self.layout.hidden)

    def linear(self, name: str, *shape: int, role: Role = Role.MATRIX, bias: bool = False) -> None:
        self.add(f"{name}.weight", role, *shape)
        if bias:
            self.add(f"{name}.bias", Role.BIAS, *shape[:-1])

    def attention(self, heads: int, kv_heads: int, head_dim: int, *, bias: bool = False, qk_norm: bool = False) -> None:
        """Q, K, V and the output projection. `bias` is for the first three."""
        hidden = self.layout.hidden
        self.linear("attn_q", heads * head_dim, hidden, bias=bias)
        self.linear("attn_k", kv_heads * head_dim, hidden, bias=bias)
        self.linear("attn_v", kv_heads * head_dim, hidden, role=Role.WIDENED, bias=bias)
        self.linear("attn_output", hidden, heads * head_dim)
        if qk_norm:
            self.norms("attn_q_norm", "attn_k_norm", width=head_dim)

    def ffn(self, width: int, suffix: str = "", *, gated: bool = True) -> None:
        """A dense feed-forward network, or with the suffix "_shexp" a shared expert."""
        for name in ("ffn_gate", "ffn_up") if gated else ("ffn_up",):
            self.linear(name + suffix, width, self.layout.hidden)
        self.linear("ffn_down" + suffix, self.layout.hidden, width, role=Role.WIDENED)

    def experts(self, count: int, width: int, *, gated: bool = True, bias: bool = False) -> None:
        """The router and the routed experts."""
        hidden = self.layout.hidden
        self.linear("ffn_gate_inp", count, hidden, role=Role.FLOAT_MATRIX, bias=bias)
        for name in ("ffn_gate_exps", "ffn_up_exps") if gated else ("ffn_up_exps",):
            self.linear(name, count, width, hidden, role=Role.EXPERTS, bias=bias)
        self.linear("ffn_down_exps", count, hidden, width, role=Role.WIDENED_EXPERTS, bias=bias)


def kv_heads(config: Config) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def head_dim(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def rope_parameters(config: Config) -> Config:
    """RoPE's settings in transformers 5's spelling, whichever the config uses."""
    rope: Config = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    rope |= config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_type": rope.get("type", "default")} | rope
