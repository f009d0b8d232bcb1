"""Flags that several commands share. One that is not given takes the library's default."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from spec.support.errors import SpecError
from spec.support.text_input import json_object, read_text

if TYPE_CHECKING:
    from spec.engine.engine import Engine
    from spec.engine.sampling import Sampling
    from spec.target.placement.options import Placement

log = logging.getLogger(__name__)

Option = click.Option


def _unset_if(*values: int) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """llama.cpp spells "choose for me" as a number."""
    return lambda _context, _option, value: None if value in values else value


def _spec_types(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> str | None:
    """ik_llama.cpp writes a type's tuning after a colon."""
    for value in filter(lambda value: ":" in value, values):
        log.warning("the tuning in --spec-type %s has no effect: the controller does it", value)
    return ",".join(value.partition(":")[0] for value in values) if values else None


def _breakers(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> list[str] | None:
    texts = [value.replace("\\n", "\n").replace("\\t", "\t") for value in values if value != "none"]
    return texts if values else None


def json_flag(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        return None if text is None else json_object(text, "it")
    except SpecError as error:
        raise click.BadParameter(str(error)) from error


def _template_variables(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    variables = json_flag(context, option, text)
    for name in {"self", "messages", "add_generation_prompt"}.intersection(variables or ()):
        raise click.BadParameter(f"{name} is not a variable that can be set")
    return variables


def _biases(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> dict[int, float]:
    biases = {}
    for value in values:
        if not (parts := re.fullmatch(r"(\d{1,10})([+-](?:\d+\.?\d*|\.\d+)|-inf)", value)):
            raise click.BadParameter(f"{value[:40]!r} is not like 15043+1.5 or 15043-inf")
        biases[int(parts[1])] = float(parts[2])
    return biases


# fmt: off
MODEL_OPTIONS = [
    Option(["-m", "--model", "-hf", "--hf-repo", "model"], metavar="MODEL",
           help="A GGUF file, Hugging Face folder or hub name. Add :Q4_0 or :Q8_0 to quantize safetensors. "
                "Default: SmolLM2-1.7B-Instruct in Q4_0, drafted by SmolLM2-135M-Instruct."),
    Option(["-md", "--model-draft", "--spec-draft-model", "-hfd", "--hf-repo-draft", "draft"],
           metavar="MODEL",
           help="A small model with the same vocabulary, or a DFlash drafter for this target."),
    Option(["--spec-type"], multiple=True, callback=_spec_types, metavar="LIST",
           help="auto (default: n-grams, plus -md), none, ngram, draft or dflash, with commas between."),
    Option(["--spec-draft-n-max", "--draft-max", "--draft", "--draft-n", "draft_max"], type=int, metavar="N",
           help="The cap on a draft's depth (16)."),
    Option(["--controller"], metavar="NAME",
           help="adaptive (default), fixed to always draft to the cap, a baseline (profit, fringe, "
                "threshold or bandit), or a plug-in."),
    Option(["--drafter", "drafters"], multiple=True, metavar="PLUGIN",
           help="Add your own drafter: FILE.py, MODULE:CLASS or an entry point. May be repeated."),
    Option(["--spec-ngram-corpus", "ngram_corpus"], multiple=True, metavar="PATH",
           help="A text file that n-grams may be copied from. May be repeated."),
    Option(["--spec-ngram-history", "ngram_history"], type=int, metavar="N",
           help="Also copy from the last N tokens of earlier replies (0)."),
    Option(["-c", "--ctx-size", "context_size"], type=int, callback=_unset_if(0), metavar="N",
           help="The most tokens in prompt and reply together (the model's own limit)."),
    Option(["-t", "--threads"], type=int, callback=_unset_if(0, -1), metavar="N",
           help="Default: one for each core that may be used."),
    Option(["--backend"], metavar="NAME",
           help="auto (default: any GPUs, and the CPU), cpu, triton, or reference for slow float32 torch."),
    Option(["-ctk", "--cache-type-k"], metavar="TYPE", help="The cache's keys: f16 (default), q8_0 or q4_0."),
    Option(["-ctv", "--cache-type-v"], metavar="TYPE", help="The same for its values."),
    Option(["-ctkd", "--cache-type-k-draft", "--spec-draft-type-k", "draft_cache_type_k"], metavar="TYPE",
           help="The same for the draft model's keys."),
    Option(["-ctvd", "--cache-type-v-draft", "--spec-draft-type-v", "draft_cache_type_v"], metavar="TYPE",
           help="The same for its values."),
    Option(["--mmap/--no-mmap"], default=None,
           help="Run weights that do not fit in memory from their file, slowly (on)."),
    Option(["--weights-ram"], type=int, metavar="MIB", help="The most memory for the target's weights."),
    Option(["--context-shift/--no-context-shift"], default=None,
           help="When the context is full, drop its older half and go on, if the model allows (off)."),
    Option(["--keep"], type=int, metavar="N",
           help="The first tokens that a shift spares; -1 is the prompt (0)."),
]

PLACEMENT_OPTIONS = [
    Option(["-ngl", "--gpu-layers", "--n-gpu-layers", "gpu_layers"], metavar="N",
           help="How many last layers go to GPUs, the output among them: a number, all or auto (auto)."),
    Option(["-ot", "--override-tensor"], multiple=True, metavar="PATTERN=DEVICE",
           help="Put the tensors that match on CPU, CUDA0 and so on. The first match wins. May be repeated."),
    Option(["--cpu-moe", "-cmoe"], is_flag=True, help="Keep all the experts on the CPU."),
    Option(["--n-cpu-moe", "-ncmoe"], type=int, metavar="N", help="Keep those of the first N layers there."),
    Option(["-ts", "--tensor-split"], metavar="LIST", help="Each GPU's share of layers (by free memory)."),
    Option(["-mg", "--main-gpu"], type=int, metavar="N", help="The GPU for the drafter and for copies (0)."),
    Option(["-sm", "--split-mode"], metavar="MODE", help="layer (default), or none for the main GPU alone."),
    Option(["--fit", "-fit"], type=bool, metavar="on|off",
           help="Choose the placement, and the context, where no flag sets them (on)."),
    Option(["--fit-target", "-fitt"], metavar="MIB", help="What that leaves free on each GPU (1024)."),
    Option(["--fit-ctx", "-fitc"], type=int, metavar="N", help="The least context that it chooses (4096)."),
    Option(["-op", "--offload-policy"], metavar="PAIRS",
           help="-1,1 always copies CPU weights to the GPU for a prompt, and -1,0 never (as measured)."),
    Option(["--op-offload/--no-op-offload"], default=None, help="Off is the same as -op -1,0."),
]

IMAGE_OPTIONS = [
    Option(["-mm", "--mmproj"], metavar="PATH",
           help="The image encoder of a Qwen3.5 GGUF. A Hugging Face folder holds its own."),
    Option(["--image-min-tokens"], type=int, callback=_unset_if(-1), metavar="N",
           help="Enlarge an image to at least so many tokens (the encoder's own limit, or 8)."),
    Option(["--image-max-tokens"], type=int, callback=_unset_if(-1), metavar="N",
           help="Shrink an image to at most so many (4096, or the encoder's own if that is lower)."),
]

SAMPLING_OPTIONS = [
    Option(["-n", "--predict", "--n-predict", "max_tokens"], type=int, callback=_unset_if(-1, -2),
           metavar="N", help="The most tokens in a reply (until the context is full)."),
    Option(["--temp", "--temperature", "temperature"], type=float, metavar="T", help="0 is greedy (0.8)."),
    Option(["--top-k"], type=int, metavar="N", help="Keep the N likeliest tokens; 0 keeps all (40)."),
    Option(["--top-p"], type=float, metavar="P", help="Keep the best that hold this probability (0.95)."),
    Option(["--min-p"], type=float, metavar="P", help="Keep those at least P as likely as the best (0.05)."),
    Option(["--seed", "-s"], type=int, callback=_unset_if(-1), metavar="N", help="Fixes the reply (random)."),
    Option(["--repeat-penalty"], type=float, metavar="X", help="Divides recent tokens' logits (1)."),
    Option(["--presence-penalty"], type=float, metavar="X", help="Taken from recent tokens' logits (0)."),
    Option(["--frequency-penalty"], type=float, metavar="X", help="The same, for each occurrence (0)."),
    Option(["--repeat-last-n"], type=int, metavar="N", help="How many tokens are recent; -1 is all (64)."),
    Option(["--logit-bias", "-l"], multiple=True, callback=_biases, metavar="ID+BIAS",
           help="Such as 15043+1.5, or 15043-inf to ban a token. May be repeated."),
    Option(["--stop", "-r", "--reverse-prompt", "stop"], multiple=True, metavar="TEXT",
           help="End the reply before this text. May be repeated."),
    Option(["--ignore-eos"], is_flag=True, help="Ban the tokens that end a reply."),
    Option(["--grammar"], metavar="GBNF", help="Keep the reply to this grammar."),
    Option(["--grammar-file"], metavar="PATH", help="The same, from a file."),
    Option(["--json-schema", "-j"], callback=json_flag, metavar="JSON", help="Keep it to this schema."),
    Option(["--json-schema-file", "-jf"], metavar="PATH", help="The same, from a file."),
    Option(["--samplers", "--sampler-seq", "--sampling-seq", "samplers"], metavar="LIST",
           help="The samplers to use, in order: names between semicolons, or letters (edskypmxt)."),
    Option(["--typical", "--typical-p", "typical_p"], type=float, metavar="P",
           help="Keep the most typical tokens that hold this probability (1)."),
    Option(["--top-n-sigma", "--top-nsigma"], type=float, metavar="N",
           help="Keep logits within N standard deviations of the best (off)."),
    Option(["--xtc-probability"], type=float, metavar="P", help="How often to exclude the top choices (0)."),
    Option(["--xtc-threshold"], type=float, metavar="P", help="The probability of a top choice (0.1)."),
    Option(["--dry-multiplier"], type=float, metavar="X", help="The penalty for extending a repeat (0)."),
    Option(["--dry-base"], type=float, metavar="X", help="Its growth for each further token (1.75)."),
    Option(["--dry-allowed-length"], type=int, metavar="N", help="The longest repeat that is free (2)."),
    Option(["--dry-penalty-last-n"], type=int, metavar="N", help="How far back to look; -1 is all (-1)."),
    Option(["--dry-sequence-breaker", "dry_sequence_breakers"], multiple=True, callback=_breakers,
           metavar="TEXT", help="Text that ends a repeat, or none. May be repeated."),
    Option(["--dynatemp-range"], type=float, metavar="T", help="How far entropy moves the temperature (0)."),
    Option(["--dynatemp-exp", "dynatemp_exponent"], type=float, metavar="X", help="Entropy's power (1)."),
    Option(["--adaptive-target"], type=float, metavar="P", help="Favour tokens near this probability (off)."),
    Option(["--adaptive-decay"], type=float, metavar="X", help="How long adaptive-p remembers (0.9)."),
    Option(["--mirostat"], type=int, metavar="N", help="Mirostat version 1 or 2, in place of the chain (0)."),
    Option(["--mirostat-ent", "mirostat_tau"], type=float, metavar="X", help="Its target surprise (5)."),
    Option(["--mirostat-lr", "mirostat_eta"], type=float, metavar="X", help="Its learning rate (0.1)."),
]

TEMPLATE_OPTION = Option(["--chat-template-kwargs"], callback=_template_variables, metavar="JSON",
                         help='Variables for the chat template, such as {"enable_thinking": false}.')

TERMINAL_OPTIONS = [
    Option(["-sys", "--system-prompt", "system"], metavar="TEXT", help="A system message to put first."),
    Option(["--color", "-co"], is_flag=True, help="Colour each token by the drafter that proposed it."),
    Option(["-q", "--quiet"], is_flag=True, help="Leave out the speed and acceptance report."),
]
# fmt: on


def model_options(*names: str) -> list[Option]:
    return [each for each in MODEL_OPTIONS if each.name in names]


def flag_for(setting: str) -> str:
    flags = (
        each.opts[0]
        for each in (*MODEL_OPTIONS, *PLACEMENT_OPTIONS, *SAMPLING_OPTIONS)
        if each.name == setting
    )
    return next(flags, f"--{setting.replace('_', '-')}")


def given(options: Sequence[Option], values: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: values[each.name] for each in options if each.name and values[each.name] is not None}


def sampling_from(values: Mapping[str, Any]) -> "Sampling":
    from spec.engine.sampling import Sampling

    settings = given(SAMPLING_OPTIONS, values)
    for name in ("grammar", "json_schema"):
        if (path := settings.pop(f"{name}_file", None)) is not None:
            if name in settings:
                raise click.UsageError(f"give {flag_for(name)} or its file, not both")
            settings[name] = read_text(path) if name == "grammar" else json_object(read_text(path), path)
    return Sampling(**settings)


def placement_from(values: Mapping[str, Any], **more: Any) -> "Placement":
    from spec.target.placement.options import Placement

    return Placement(**given(PLACEMENT_OPTIONS, values), **more)


def engine_from(values: Mapping[str, Any], **more: Any) -> "Engine":
    from spec.loading.steps import load

    return load(**given(MODEL_OPTIONS, values), placement=placement_from(values), **more)
