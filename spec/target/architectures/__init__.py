"""One file of wiring for each architecture, over the layers in `layers`."""

from collections.abc import Callable, Collection

from spec.kernels.backend import Backend
from spec.support.errors import SpecError
from spec.target.architectures import deepseek2, llama, qwen2, qwen3, qwen35
from spec.target.architectures.config import DFLASH
from spec.target.architectures.decoder import Decoder
from spec.target.architectures.dflash import BlockNetwork
from spec.target.architectures.weights import Weights
from spec.target.files.model_file import ModelFile

ARCHITECTURES: dict[str, Callable[[Weights], Decoder]] = {
    "llama": llama.build,
    "qwen2": qwen2.build,
    "qwen3": qwen3.build,
    "qwen3moe": qwen3.build,
    "qwen35": qwen35.build,
    "qwen35moe": qwen35.build,
    "deepseek2": deepseek2.build,
}


def require_architecture(name: str, source: str) -> None:
    if name == DFLASH:
        raise SpecError(
            f"{source} is a DFlash drafter, which cannot run alone; name it with -md, and its target with -m"
        )
    if name == "clip":
        raise SpecError(f"{source} is an image encoder; name it with --mmproj, and its model with -m")
    if name not in ARCHITECTURES:
        raise SpecError(f"{source} has the architecture {name[:60]!r}; spec runs {', '.join(ARCHITECTURES)}")


def check_tensors(model: ModelFile) -> None:
    """Fail if a tensor is missing, unknown or of the wrong shape, without reading any matrix."""
    if model.architecture == DFLASH:
        BlockNetwork(weights := Weights.dry(model))
    else:
        require_architecture(model.architecture, model.name)
        ARCHITECTURES[model.architecture](weights := Weights.dry(model))
    weights.require_all_used()


def build_decoder(
    model: ModelFile,
    backend: Backend,
    on_loaded: Callable[[int], None],
    mapped: Collection[str],
    drafts: bool,
) -> Decoder:
    return ARCHITECTURES[model.architecture](Weights(model, backend, on_loaded, mapped, drafts))
