"""The flag of each of `EngineSettings`' fields, and of `Placement`'s. A flag's name here is its field's."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from spec.cli.flags import Option, given, unset_if

if TYPE_CHECKING:
    from spec.engine.engine import Engine
    from spec.loading.settings import EngineSettings
    from spec.target.placement.options import Placement

log = logging.getLogger(__name__)

_TUNED_CAP = re.compile(r"(?:^|,)n_max=(\d{1,9})(?=,|$)")


def _without_tuning(context: click.Context, _option: click.Parameter, values: Sequence[str]) -> str | None:
    """ik_llama.cpp writes a type's tuning after a colon. A lone type's n_max is a cap for the whole draft."""
    for value in filter(lambda value: ":" in value, values):
        name, _, tuning = value.partition(":")
        if len(values) == 1 and (cap := _TUNED_CAP.search(tuning)):
            context.meta[_TUNED_CAP.pattern], tuning = int(cap[1]), _TUNED_CAP.sub("", tuning).strip(",")
        if tuning:
            log.warning("the tuning in --spec-type %s:%s has no effect: the controller does it", name, tuning)
    return ",".join(value.partition(":")[0] for value in values) if values else None


def _or_tuned_cap(context: click.Context, _option: click.Parameter, cap: int | None) -> int | None:
    tuned = context.meta.get(_TUNED_CAP.pattern)
    if None not in (cap, tuned) and cap != tuned:
        log.warning("n_max in --spec-type has no effect: --spec-draft-n-max is given")
    return tuned if cap is None else cap


def _speculation_types() -> Sequence[str]:
    from spec.loading.speculation import TYPES

    return TYPES


# fmt: off
TARGET_OPTIONS = [
    Option(["-m", "--model", "-hf", "-hfr", "--hf-repo", "model"], metavar="MODEL", variables="MODEL HF_REPO",
           help="A GGUF file, Hugging Face folder or hub name. Add :Q4_0 or :Q8_0 to quantize safetensors. "
                "Default: SmolLM2-1.7B-Instruct in Q4_0, drafted by SmolLM2-135M-Instruct."),
    Option(["-hff", "--hf-file"], metavar="FILE", variables="HF_FILE",
           help="The GGUF to take from a hub repository."),
    Option(["-t", "--threads"], type=int, callback=unset_if(0, -1), metavar="N", variables="THREADS",
           help="Default: one for each physical core that may be used, but not efficiency cores."),
    Option(["--numa"], metavar="MODE", variables="NUMA",
           help="distribute gives each NUMA node a slice of the weights and threads for it, isolate keeps "
                "to one node, and numactl leaves both to the system (auto: distribute, on even nodes)."),
    Option(["--amx"], is_flag=True, default=None,
           help="Read prompts with Intel's AMX, which rounds differently. A reply may then depend on the "
                "prompt cache and on other requests."),
    Option(["--backend"], metavar="NAME",
           help="auto (default: any GPUs, and the CPU), cpu, triton, or reference for slow float32 torch."),
    Option(["-ctk", "--cache-type-k"], metavar="TYPE", variables="CACHE_TYPE_K",
           help="The cache's keys: f16 (default), q8_0 or q4_0."),
    Option(["-ctv", "--cache-type-v"], metavar="TYPE", variables="CACHE_TYPE_V",
           help="The same for its values."),
    Option(["--mmap/--no-mmap"], default=None, variables="MMAP",
           help="Run weights that do not fit in memory from their file (on)."),
    Option(["--weights-ram"], type=int, metavar="MIB", help="The most MiB for the target's weights."),
]

SPECULATION_OPTIONS = [
    Option(["-md", "--model-draft", "--spec-draft-model", "-hfd", "--hf-repo-draft", "-hfrd",
            "--spec-draft-hf", "draft"],
           metavar="MODEL", variables="SPEC_DRAFT_MODEL MODEL_DRAFT SPEC_DRAFT_HF_REPO",
           help="A small model with the same vocabulary, or a drafter that was trained for this target."),
    Option(["--spec-type"], multiple=True, callback=_without_tuning, is_eager=True, metavar="LIST",
           choices=_speculation_types, variables="SPEC_TYPE",
           help="Any of {}, with commas between (auto: n-grams, plus -md or else the model's own head)."),
    Option(["--spec-draft-n-max", "--draft-max", "--draft", "--draft-n", "draft_max"], type=int, metavar="N",
           callback=_or_tuned_cap, variables="SPEC_DRAFT_N_MAX DRAFT_MAX",
           help="The cap on a draft's depth (16)."),
    Option(["--controller"], metavar="NAME",
           help="adaptive (default), fixed to always draft to the cap, a baseline (tree, profit, fringe, "
                "threshold or bandit), or a plug-in."),
    Option(["--drafter", "drafters"], multiple=True, metavar="PLUGIN",
           help="Add your own drafter: FILE.py, MODULE:CLASS or an entry point. May be repeated."),
    Option(["--spec-ngram-corpus", "ngram_corpus"], multiple=True, metavar="PATH",
           help="A text file that n-grams may be copied from. May be repeated."),
    Option(["--spec-ngram-history", "ngram_history"], type=int, metavar="N",
           help="Also copy from the last N tokens of earlier replies (0)."),
    Option(["-ctkd", "--cache-type-k-draft", "--spec-draft-type-k", "draft_cache_type_k"], metavar="TYPE",
           variables="SPEC_DRAFT_CACHE_TYPE_K",
           help="As -ctk, for the draft model."),
    Option(["-ctvd", "--cache-type-v-draft", "--spec-draft-type-v", "draft_cache_type_v"], metavar="TYPE",
           variables="SPEC_DRAFT_CACHE_TYPE_V",
           help="As -ctv, for the draft model."),
    Option(["--device-draft", "-devd", "--spec-draft-device", "device_draft"], metavar="CARD",
           help="The draft model's card, even outside --device, or none (the main GPU, if it fits)."),
]

CONTEXT_OPTIONS = [
    Option(["-c", "--ctx-size", "context_size"], type=int, callback=unset_if(0), metavar="N",
           variables="CTX_SIZE",
           help="The most tokens in prompt and reply together (the model's own limit)."),
    Option(["--context-shift/--no-context-shift"], default=None, either_way=True, variables="CONTEXT_SHIFT",
           help="When the context is full, drop its older half and go on, if the model allows (off)."),
    Option(["--keep"], type=int, metavar="N",
           help="The first tokens that a shift spares; -1 is the prompt (0)."),
    Option(["--batch-size", "-b"], type=click.IntRange(1), metavar="N", variables="BATCH",
           help="A cap on the prompt tokens in one pass."),
    Option(["--ubatch-size", "-ub", "batch"], type=click.IntRange(1), metavar="N", variables="UBATCH",
           help="The prompt tokens in one pass: as planned on a GPU, and at most 256 on the CPU."),
    Option(["--swa-full"], is_flag=True, variables="SWA_FULL",
           help="Sliding layers hold the whole text, so that a prompt can go back to any token (off)."),
    Option(["--rope-scaling"], metavar="NAME", variables="ROPE_SCALING_TYPE",
           help="none, linear or yarn, in place of the model's own."),
    Option(["--rope-scale"], type=float, metavar="X", variables="ROPE_SCALE",
           help="Stretch the context by this factor."),
    Option(["--rope-freq-scale"], type=float, callback=unset_if(0), metavar="X", variables="ROPE_FREQ_SCALE",
           help="The same, by its inverse."),
    Option(["--rope-freq-base"], type=float, callback=unset_if(0), metavar="X", variables="ROPE_FREQ_BASE",
           help="Rope's base (the model's)."),
    Option(["--yarn-orig-ctx"], type=int, callback=unset_if(0), metavar="N", variables="YARN_ORIG_CTX",
           help="The context that YaRN stretches (the model's)."),
    Option(["--yarn-attn-factor"], type=float, callback=unset_if(-1), metavar="X",
           variables="YARN_ATTN_FACTOR", help="Multiplies YaRN's gain (1)."),
    Option(["--yarn-beta-fast"], type=float, callback=unset_if(-1), metavar="X", variables="YARN_BETA_FAST",
           help="Pairs that turn more often within that context are left as they are (32)."),
    Option(["--yarn-beta-slow"], type=float, callback=unset_if(-1), metavar="X", variables="YARN_BETA_SLOW",
           help="Those that turn less often are stretched in full (1)."),
]

PLACEMENT_OPTIONS = [
    Option(["--device", "-dev"], metavar="LIST", variables="DEVICE",
           help="The cards to use, like CUDA0,CUDA2, or none (all). -mg and -ts follow this order."),
    Option(["-ngl", "--gpu-layers", "--n-gpu-layers", "gpu_layers"], metavar="N", variables="N_GPU_LAYERS",
           help="How many last layers go to GPUs, the output among them: a number, all or auto (auto)."),
    Option(["-ot", "--override-tensor"], multiple=True, metavar="PATTERN=DEVICE", variables="OVERRIDE_TENSOR",
           help="Put the tensors that match on CPU, CUDA0 and so on. The first match wins. May be repeated."),
    Option(["--cpu-moe", "-cmoe"], is_flag=True, variables="CPU_MOE",
           help="Keep all the experts on the CPU."),
    Option(["--n-cpu-moe", "-ncmoe"], type=int, metavar="N", variables="N_CPU_MOE",
           help="Keep those of the first N layers there."),
    Option(["-ts", "--tensor-split"], metavar="LIST", variables="TENSOR_SPLIT",
           help="Each GPU's share of layers (by free memory)."),
    Option(["-mg", "--main-gpu"], type=int, metavar="N", variables="MAIN_GPU",
           help="The GPU for the drafter and for copies (0)."),
    Option(["-sm", "--split-mode"], metavar="MODE", variables="SPLIT_MODE",
           help="layer (default), or none for the main GPU alone."),
    Option(["--fit", "-fit"], type=bool, metavar="on|off", either_way=True, variables="FIT",
           help="Choose the placement, and the context, where no flag sets them (on)."),
    Option(["--fit-target", "-fitt"], metavar="MIB", variables="FIT_TARGET",
           help="What that leaves free on each GPU (1024)."),
    Option(["--fit-ctx", "-fitc"], type=int, metavar="N", variables="FIT_CTX",
           help="The least context that it chooses (4096)."),
    Option(["-op", "--offload-policy"], metavar="PAIRS",
           help="-1,1 always copies CPU weights to the GPU for a prompt, and -1,0 never (as measured)."),
    Option(["--op-offload/--no-op-offload"], default=None, help="Off is the same as -op -1,0."),
]

IMAGE_OPTIONS = [
    Option(["-mm", "--mmproj"], metavar="PATH", variables="MMPROJ",
           help="The image encoder of a Qwen3-VL or Qwen3.5 GGUF. A Hugging Face folder holds its own."),
    Option(["--mmproj-auto/--no-mmproj", " /--no-mmproj-auto"], default=None, variables="MMPROJ_AUTO",
           help="Take the image encoder that comes with a model from the hub or a folder (on)."),
    Option(["--image-min-tokens"], type=int, callback=unset_if(-1), metavar="N", variables="IMAGE_MIN_TOKENS",
           help="Enlarge an image to at least so many tokens (the encoder's own limit, or 8)."),
    Option(["--image-max-tokens"], type=int, callback=unset_if(-1), metavar="N", variables="IMAGE_MAX_TOKENS",
           help="Shrink an image to at most so many (4096, or the encoder's own if that is lower)."),
]

CACHE_OPTIONS = [
    Option(["--cache-ram", "-cram"], type=int, metavar="MIB", variables="CACHE_RAM",
           help="The most memory for checkpoints and for texts that left their slots; -1 is no limit "
                "(8192, or a quarter of the free memory)."),
    Option(["--ctx-checkpoints", "-ctxcp", "-ctx-ckpt", "--swa-checkpoints"], type=int, metavar="N",
           variables="CTX_CHECKPOINTS",
           help="The most checkpoints of recurrent state or of a sliding window in one text (32)."),
    Option(["--checkpoint-min-step", "-cms"], type=int, metavar="N", variables="CHECKPOINT_MIN_SPACING_NT",
           help="The least spacing of the checkpoints inside long messages (512)."),
]
# fmt: on

# What a command needs to write one reply.
REPLY_OPTIONS = [*TARGET_OPTIONS, *SPECULATION_OPTIONS, *CONTEXT_OPTIONS, *PLACEMENT_OPTIONS]
ENGINE_OPTIONS = [*REPLY_OPTIONS, *IMAGE_OPTIONS, *CACHE_OPTIONS]


def engine_options(*names: str) -> list[Option]:
    return [each for each in ENGINE_OPTIONS if each.name in names]


def _fields_among(record: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(record)}
    return {name: value for name, value in given(ENGINE_OPTIONS, values).items() if name in names}


def placement_from(values: Mapping[str, Any], **more: Any) -> "Placement":
    from spec.target.placement.options import Placement

    return Placement(**_fields_among(Placement, values) | more)


def settings_from(values: Mapping[str, Any], **more: Any) -> "EngineSettings":
    """The settings that the flags' `values` give, with `more` fields over them."""
    from spec.loading.settings import EngineSettings

    fields = _fields_among(EngineSettings, values) | more
    return EngineSettings(
        **fields if "placement" in fields else fields | {"placement": placement_from(values)}
    )


def engine_from(values: Mapping[str, Any], **more: Any) -> "Engine":
    from spec.loading.load import engine_for

    return engine_for(settings_from(values, **more))
