"""All that the rest of the program may know of an architecture."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spec.kernels.backend import Rows
from spec.target.architectures.parts.checkpoint_config import Keys, common_keys
from spec.target.architectures.parts.checkpoint_tensors import Tensors
from spec.target.architectures.parts.config import Config, read_config
from spec.target.architectures.parts.layers import FedLayer, Layer
from spec.target.architectures.parts.weights import Weights
from spec.target.files.model_file import ModelFile, Settings

Block = Sequence[Layer | FedLayer]  # a mixer, and then layers that take each row by itself
SideInputs = Callable[[Sequence[int], Rows], list[Rows]]  # of tokens and their embeddings


def _as_named(model: ModelFile, config: Config, checkpoint: Settings) -> Tensors:
    return model.tensors


def _as_stored(model: ModelFile) -> ModelFile:
    return model


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The defaults are those of a plain transformer."""

    name: str  # a GGUF's general.architecture
    model_types: tuple[str, ...]  # its names in a Hugging Face config.json
    blocks: Callable[[Weights], Iterable[Block]]
    # Reads its sizes, and what each layer stores.
    config: Callable[[ModelFile], Config] = read_config
    # Makes what its `FedLayer`s take, if its tokens have more than one embedding.
    side_inputs: Callable[[Weights], SideInputs | None] = lambda _: None
    # What config.json may leave out, as transformers then assumes it.
    checkpoint_defaults: Mapping[str, Any] = field(default_factory=dict)
    # Translates config.json into GGUF's keys, without the architecture's prefix.
    checkpoint_keys: Callable[[Settings], Keys] = common_keys
    # GGUF's names for modules or tensors, in a layer or not, beyond those that most checkpoints share.
    checkpoint_names: Mapping[str, str] = field(default_factory=dict)
    # Gives a checkpoint's tensors, which have GGUF's names already, GGUF's order and values.
    checkpoint_tensors: Callable[[ModelFile, Config, Settings], Tensors] = _as_named
    # Brings the layouts that converters have used over time to the one that `blocks` reads.
    standardised: Callable[[ModelFile], ModelFile] = _as_stored
    scales_embedding: bool = False  # by the square root of its width
    ties_by_default: bool = False  # its head to its embedding, when config.json does not say
    has_heads: bool = False  # its models are published with heads that draft, which the hub is asked for
    projector: str | None = None  # the type of image encoder that it takes
