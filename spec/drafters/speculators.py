"""What the folders of vLLM's speculators have in common, whatever their algorithm."""

import copy
import re

from spec.target.architectures.parts.checkpoint_tensors import Tensors
from spec.target.files.checkpoint import Checkpoint
from spec.target.files.model_file import Settings

ALGORITHM = "speculators_model_type"
_FOR_TRAINING = re.compile(r"(model\.)?(t2d|verifier_.*)")


def flattened(checkpoint: Checkpoint) -> Checkpoint:
    """With the section that has its layers' sizes at the top level, as in any other folder."""
    config, flat = checkpoint.config, copy.copy(checkpoint)
    layer = config.section("transformer_layer_config").values
    flat.config = Settings(config.source, config.values | layer)
    return flat


def for_drafting(tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if not _FOR_TRAINING.fullmatch(name)}
