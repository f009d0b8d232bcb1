"""A model's tensors in the groups that are placed together, and the memory that goes with each."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from spec.kernels.gpu_formats import matrix_bytes
from spec.kernels.native import native
from spec.kernels.operations import CacheShape, CacheTypes, DeltaShape, Heads
from spec.kernels.stored import StoredTensor
from spec.target.architectures.parts.config import Config
from spec.target.files.model_file import ModelFile

EMBEDDING, ATTENTION, FFN, EXPERTS, OUTPUT = "embedding", "attention", "ffn", "experts", "output"
_CACHE_BYTES = {"f16": 2.0, "q8_0": 34 / 32, "q4_0": 18 / 32}  # for each value
_DRAFT_ROWS = 64
_SLIDING_ROOM = 1024  # seats beyond a window: a pass's rows, and the pages at both ends
_ATTENTION_SCRATCH = 160 << 20
_GRAPH_OUTPUTS = 6  # times the largest, for all the graphs together


class Group(NamedTuple):
    """One fused operation's weights, or a mixer's with its cache. The output is the layer after the last."""

    layer: int
    kind: str


def loaded_bytes(tensor: StoredTensor, on_gpu: bool = False) -> int:
    size_of = matrix_bytes if on_gpu else native.packed_bytes
    return size_of(tensor.type, tensor.rows, tensor.shape[-1]) if tensor.rows > 1 else tensor.nbytes


def is_router(name: str) -> bool:
    return name.endswith("_gate_inp.weight")


def is_placed(name: str, tensor: StoredTensor) -> bool:
    """Routers and small tensors go with their group, whatever a pattern says."""
    small = tensor.rows == 1 or name.endswith(("_conv1d.weight", "_conv_base", "_norm.weight", ".bias"))
    return not small and not is_router(name)


class ModelSizes:
    def __init__(self, file: ModelFile, config: Config, cache_types: CacheTypes) -> None:
        self.file, self.config, self.cache_types = file, config, cache_types
        groups: dict[Group, dict[str, StoredTensor]] = defaultdict(dict)
        for name, tensor in file.tensors.items():
            groups[self.group_of(name)][name] = tensor
        self.groups = dict(sorted(groups.items()))
        self.weights, self._gpu_weights = (
            {g: sum(loaded_bytes(each, on_gpu) for each in groups[g].values()) for g in self.groups}
            for on_gpu in (False, True)
        )

    def weight_bytes(self, group: Group, on_gpu: bool) -> int:
        return (self._gpu_weights if on_gpu else self.weights)[group]

    def group_of(self, name: str) -> Group:
        if found := re.match(r"blk\.(\d+)\.(\w+)", name):
            routed = found[2].endswith("_exps")
            forward = found[2].startswith(("ffn_", "post_attention_norm", "exp_probs_b"))
            return Group(int(found[1]), EXPERTS if routed else FFN if forward else ATTENTION)
        # An embedding that is also the head goes with the output.
        return Group(-1, EMBEDDING) if self.file.only_looked_up(name) else Group(self.config.layers, OUTPUT)

    def main_type(self, group: Group) -> str:
        sizes = Counter[str]()
        for tensor in self.groups[group].values():
            sizes[tensor.type] += tensor.size
        return sizes.most_common(1)[0][0]

    def token_bytes(self, layer: int, on_gpu: bool) -> float:
        """A token's size in the cache that a layer reads."""
        if not (shape := self.config.cache_of(layer)):
            return 0.0
        least = _CACHE_BYTES["q8_0"] if on_gpu else 0
        types = self.cache_types[: shape.parts]
        return shape.heads * shape.size * sum(max(_CACHE_BYTES[name], least) for name in types)

    def state_bytes(self, layer: int) -> int:
        return 4 * shape.state_size if isinstance(shape := self.config.stores[layer], DeltaShape) else 0

    def sequence_bytes(self, layer: int, context: int, on_gpu: bool) -> float:
        """A layer's cache; or its recurrent state, with the updates that a draft's rows save."""
        if isinstance(shape := self.config.stores[layer], DeltaShape):
            return self.state_bytes(layer) + 8 * _DRAFT_ROWS * (shape.channels + shape.value_heads)
        if not isinstance(shape, CacheShape):
            return 0.0
        return self.token_bytes(layer, on_gpu) * (
            min(context, shape.window + _SLIDING_ROOM) if shape.window else context
        )

    def checkpoint_bytes(self, layer: int, on_gpu: bool) -> int:
        window = shape.window if isinstance(shape := self.config.stores[layer], CacheShape) else 0
        return self.state_bytes(layer) + round(window * self.token_bytes(layer, on_gpu))

    def read_tokens(self, layer: int, context: int) -> int:
        shape = self.config.cache_of(layer)
        return min(context, shape.window or context) if shape else context

    def cached_heads(self, layer: int | None = None) -> Heads:
        """The heads that attention runs on in a layer. For a recurrent one, or none, they are the largest."""
        config = self.config
        own = None if layer is None else config.cache_of(layer)
        shape = own or max(config.caches, key=lambda each: each.size, default=None)
        return Heads(config.heads.query, shape.heads, shape.size) if shape else config.heads

    def scratch_bytes(self, batch: int, on_gpu: bool) -> int:
        """An estimate of a pass's activations, which are float32 and live a few at a time."""
        config = self.config
        widths = [4 * config.mlp_width, 3 * config.heads.query * self.cached_heads().size]
        if config.experts:
            widths.append(config.experts.routing.used * (4 * config.experts.width + config.width))
        if config.delta:
            widths.append(5 * config.delta.channels)
        row, logits = 4 * (max(widths) + 4 * config.width), 4 * _DRAFT_ROWS * config.vocabulary_rows
        if not on_gpu:
            return batch * row + logits
        return max(batch, 8 * _DRAFT_ROWS) * row + _GRAPH_OUTPUTS * logits + _ATTENTION_SCRATCH


class DrafterSizes(NamedTuple):
    sizes: ModelSizes
    graph_rows: int = 0  # of logits, in a pass that may be recorded
    borrows: bool = False  # it runs some of the target's matrices
    tap_bytes: int = 0  # of a token
    tap_tokens: int = 0  # the most whose taps a slot keeps

    def expert_bytes(self, on_gpu: bool) -> int:
        """Of the experts that go to the CPU if any of the target's do."""
        experts = (group for group in self.sizes.groups if group.kind == EXPERTS and self.borrows)
        return sum(self.sizes.weight_bytes(group, on_gpu) for group in experts)

    def total_bytes(self, context: int, slots: int, on_gpu: bool) -> float:
        sizes, config = self.sizes, self.sizes.config
        context = min(context, config.context_length)
        states = slots * sum(sizes.sequence_bytes(layer, context, on_gpu) for layer in range(config.layers))
        logits = 4 * _GRAPH_OUTPUTS * self.graph_rows * config.vocabulary_rows
        taps = slots * self.tap_bytes * min(context, self.tap_tokens)
        return sum(sizes.weight_bytes(group, on_gpu) for group in sizes.groups) + states + logits + taps
