"""Qwen3-VL, dense or with experts: Qwen3, to whose first blocks an image adds its deep-stack features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from spec.kernels.backend import Rows
from spec.kernels.operations import ScalingSpec
from spec.target.architectures import qwen3
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys, expert_keys, image_rope_keys
from spec.target.architectures.parts.checkpoint_tensors import Tensors
from spec.target.architectures.parts.config import Config, ExpertSizes, read_config
from spec.target.architectures.parts.layers import FedLayer
from spec.target.architectures.parts.record import Architecture, Block
from spec.target.architectures.parts.rope import image_rope
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile, Settings
from spec.target.files.tensor_views import transposed


def _blocks(weights: Weights) -> Iterator[Block]:
    add = weights.backend.scaling(ScalingSpec(1))

    def with_features(index: int) -> FedLayer:
        def run(x: Rows, features: Sequence[Rows]) -> Rows:
            return add(x, features[index]) if index < len(features) else x

        return FedLayer(run)

    for index, block in enumerate(qwen3.blocks(weights, image_rope(weights))):
        yield [*block, with_features(index)]


def _keys(config: Settings, experts: Keys | None = None) -> Keys:
    stacked = config.section("vision_config").values.get("deepstack_visual_indexes")
    own = image_rope_keys(config, [24, 20, 20]) | (experts or {})
    own["n_deepstack_layers"] = np.uint32(len(stacked) if isinstance(stacked, list) else 0)
    return common_keys(config, own, None if experts else qwen3.HEAD_SIZE)


def _with_experts_by_output(model: ModelFile, config: Config, checkpoint: Settings) -> Tensors:
    """Published checkpoints' experts are [inputs, outputs]. transformers also saves them the other way."""
    assert config.experts
    count, inner, width = config.experts.count, config.experts.width, config.width
    turned = {
        "ffn_gate_up_exps.weight": (count, width, 2 * inner),
        "ffn_down_exps.weight": (count, inner, width),
    }
    stacks = {name: each for name, each in model.tensors.items() if name.endswith(tuple(turned))}
    if all(each.shape == turned[name.split(".", 2)[2]] for name, each in stacks.items()):
        return model.tensors | {name: transposed(each) for name, each in stacks.items()}
    return model.tensors


_DENSE = Architecture(
    name="qwen3vl",
    model_types=("qwen3_vl", "qwen3_vl_text"),
    blocks=_blocks,
    checkpoint_keys=_keys,
    projector="qwen3vl_merger",
)
ARCHITECTURES = [
    _DENSE,
    replace(
        _DENSE,
        name="qwen3vlmoe",
        model_types=("qwen3_vl_moe", "qwen3_vl_moe_text"),
        config=lambda model: read_config(model, experts=ExpertSizes.of(model)),
        checkpoint_keys=lambda config: _keys(config, expert_keys(config, "num_experts", True)),
        checkpoint_tensors=_with_experts_by_output,
    ),
]
