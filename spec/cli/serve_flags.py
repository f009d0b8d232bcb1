"""Every flag that `spec serve` takes: honoured, without effect, or refused.

`python -m spec.cli.serve_flags` prints the manual's tables.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import click

from spec.cli.options import (
    IMAGE_OPTIONS,
    MODEL_OPTIONS,
    PLACEMENT_OPTIONS,
    SAMPLING_OPTIONS,
    Option,
    json_flag,
)

Verdict = Literal["honoured", "no effect", "refused"]

# fmt: off
CACHE_OPTIONS = [
    Option(["--cache-ram", "-cram"], type=int, metavar="MIB",
           help="The most memory for checkpoints and for texts that left their slots; -1 is no limit "
                "(8192, or a quarter of the free memory)."),
    Option(["--ctx-checkpoints", "-ctxcp", "--swa-checkpoints"], type=int, metavar="N",
           help="The most checkpoints of recurrent state in one text (32)."),
    Option(["--checkpoint-min-step", "-cms"], type=int, metavar="N",
           help="The least spacing of the checkpoints inside long messages (512)."),
]

SERVER_OPTIONS = [
    Option(["--host"], metavar="ADDRESS", help="Where to listen (127.0.0.1)."),
    Option(["--port"], type=click.IntRange(0, 65535), metavar="N", help="0 takes a free one (8080)."),
    Option(["--api-prefix"], metavar="PATH", help="Serve every route under this path."),
    Option(["--api-key"], multiple=True, metavar="LIST", help="The keys to accept, with commas between."),
    Option(["--api-key-file"], metavar="PATH", help="More keys, one on each line."),
    Option(["--spec-ngram-share", "share_ngrams"], is_flag=True,
           help="Let one API key's requests draft from what another's were sent."),
    Option(["--ssl-key-file"], metavar="PATH", help="With the next, serve HTTPS."),
    Option(["--ssl-cert-file"], metavar="PATH", help="The certificate, in PEM."),
    Option(["--timeout", "-to"], type=click.IntRange(1, 2**31), metavar="SECONDS",
           help="The limit on receiving a body, and on draining (600)."),
    Option(["--max-queue"], type=click.IntRange(0, 1 << 16), metavar="N",
           help="The most replies that may wait for a slot (1024)."),
    Option(["--alias", "-a"], metavar="LIST", help="The model's name in the API (its file's)."),
    Option(["--parallel", "-np"], type=int, metavar="N",
           help="How many replies run at once. Given, it divides -c among them (4, each with all of -c)."),
    Option(["--kv-unified/--no-kv-unified", "-kvu/-no-kvu"], default=None,
           help="Let each slot use all of -c."),
    Option(["--batch-size", "-b"], type=click.IntRange(1), metavar="N",
           help="A cap on the prompt tokens in one pass, which never holds over 256."),
    Option(["--ubatch-size", "-ub"], type=click.IntRange(1), metavar="N", help="The same."),
    Option(["--cache-prompt/--no-cache-prompt"], default=None, help="Reuse common prefixes (on)."),
    Option(["--slot-prompt-similarity", "-sps"], type=click.FloatRange(0, 1), metavar="X",
           help="The share of a prompt that a slot must hold to be preferred; 0 prefers none (0.1)."),
    Option(["--slot-save-path"], metavar="FOLDER", help="Where slots may be saved and restored."),
    Option(["--chat-template"], metavar="JINJA", help="A template in place of the model's, or chatml."),
    Option(["--chat-template-file"], metavar="PATH", help="The same, from a file."),
    Option(["--chat-template-kwargs"], callback=json_flag, metavar="JSON",
           help="Variables for the template."),
    Option(["--prefill-assistant/--no-prefill-assistant"], default=None,
           help="Continue a last message that is the assistant's (on)."),
    Option(["--reasoning", "-rea"], type=click.Choice(["on", "off", "auto"]),
           help="Set the template's enable_thinking (auto leaves it)."),
    Option(["--reasoning-format"], metavar="NAME",
           help="deepseek or auto puts reasoning in a field of its own, and none leaves it in the content."),
    Option(["--reasoning-budget"], type=int, metavar="N", help="0 turns thinking off, and -1 leaves it."),
    Option(["--reasoning-preserve/--no-reasoning-preserve"], default=None,
           help="Keep earlier turns' reasoning in the prompt, if the template can."),
    Option(["--special", "-sp"], is_flag=True, help="Show control tokens in replies."),
    Option(["--metrics"], is_flag=True, help="Serve /metrics."),
    Option(["--slots/--no-slots", "slots_endpoint"], default=None, help="Serve /slots (on)."),
    Option(["--webui/--no-webui", "--ui/--no-ui", "page"], default=None, help="Serve the chat page (on)."),
    Option(["--offline"], is_flag=True, help="Take hub models from the cache only."),
    Option(["--verbosity", "-lv", "--log-verbosity", "verbosity"], type=int, metavar="N",
           help="Log errors (1), warnings (2), timings (3, the default) or everything (4)."),
    Option(["--verbose", "-v", "--log-verbose", "verbose"], is_flag=True, help="Log everything."),
    Option(["--log-disable"], is_flag=True, help="Log nothing."),
    Option(["--log-file"], metavar="PATH", help="Append the log to this file too."),
    Option(["--dry-run"], is_flag=True, help="Say what each flag would do, and start nothing."),
]

# After LLAMA_ARG_, unless it starts with LLAMA_ itself.
_VARIABLES = {
    "-m": "MODEL HF_REPO", "-md": "SPEC_DRAFT_MODEL MODEL_DRAFT SPEC_DRAFT_HF_REPO",
    "--spec-type": "SPEC_TYPE",
    "--spec-draft-n-max": "SPEC_DRAFT_N_MAX DRAFT_MAX", "-c": "CTX_SIZE", "-t": "THREADS", "-n": "N_PREDICT",
    "--top-k": "TOP_K", "--host": "HOST", "--port": "PORT", "--api-prefix": "API_PREFIX",
    "--api-key": "LLAMA_API_KEY API_KEY", "--api-key-file": "API_KEY_FILE", "--ssl-key-file": "SSL_KEY_FILE",
    "--ssl-cert-file": "SSL_CERT_FILE", "--timeout": "TIMEOUT", "--alias": "ALIAS",
    "--parallel": "N_PARALLEL",
    "--kv-unified": "KV_UNIFIED", "--batch-size": "BATCH", "--ubatch-size": "UBATCH",
    "--cache-prompt": "CACHE_PROMPT", "--chat-template": "CHAT_TEMPLATE",
    "--chat-template-file": "CHAT_TEMPLATE_FILE",
    "--chat-template-kwargs": "LLAMA_CHAT_TEMPLATE_KWARGS CHAT_TEMPLATE_KWARGS",
    "--prefill-assistant": "PREFILL_ASSISTANT", "--reasoning": "REASONING", "--reasoning-format": "THINK",
    "--reasoning-budget": "THINK_BUDGET", "--metrics": "ENDPOINT_METRICS", "--slots": "ENDPOINT_SLOTS",
    "--webui": "WEBUI UI", "--offline": "LLAMA_OFFLINE", "--verbosity": "LLAMA_LOG_VERBOSITY",
    "--log-file": "LLAMA_LOG_FILE", "-ctk": "CACHE_TYPE_K", "-ctv": "CACHE_TYPE_V", "--mmap": "MMAP",
    "-ctkd": "SPEC_DRAFT_CACHE_TYPE_K", "-ctvd": "SPEC_DRAFT_CACHE_TYPE_V",
    "--context-shift": "CONTEXT_SHIFT", "-mm": "MMPROJ", "--image-min-tokens": "IMAGE_MIN_TOKENS",
    "--image-max-tokens": "IMAGE_MAX_TOKENS", "--cache-ram": "CACHE_RAM",
    "--ctx-checkpoints": "CTX_CHECKPOINTS", "--checkpoint-min-step": "CHECKPOINT_MIN_SPACING_NT",
    "-ngl": "N_GPU_LAYERS", "-sm": "SPLIT_MODE", "-ts": "TENSOR_SPLIT", "-mg": "MAIN_GPU",
    "-ot": "OVERRIDE_TENSOR", "--cpu-moe": "CPU_MOE", "--n-cpu-moe": "N_CPU_MOE", "--fit": "FIT",
    "--fit-target": "FIT_TARGET", "--fit-ctx": "FIT_CTX",
}

# Each flag is its names, then N if it takes a value or [N] if it may, then @VARIABLE, then =values at which
# it asks for nothing. A bar separates flags. A name after ! is the switch's opposite, which is harmless.
_NO_EFFECT = {
    "use CUDA_VISIBLE_DEVICES to choose GPUs": "-dev --device N @DEVICE",
    "a layer's cache is on its device, and sampling is on the CPU": """
        -kvo --kv-offload !-nkvo !--no-kv-offload @KV_OFFLOAD | --no-host @NO_HOST
        | -bs --backend-sampling @BACKEND_SAMPLING""",
    "the drafter goes whole to the main GPU, if it fits there and the target uses a GPU": """
        -ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft N @N_GPU_LAYERS_DRAFT
        | -devd --spec-draft-device --device-draft N
        | -otd --spec-draft-override-tensor --override-tensor-draft N
        | -cmoed --spec-draft-cpu-moe --cpu-moe-draft | -ncmoed --spec-draft-n-cpu-moe --n-cpu-moe-draft N""",
    "only active experts are ever copied, and GPUs take turns by layer": """
        -ooae --offload-only-active-experts !-no-ooae | -cuda --cuda-params N
        | -smgs --split-mode-graph-scheduling""",
    "spec's kernels are always fused, and choose their own layout": """
        -fa --flash-attn [N] @FLASH_ATTN | -no-fa --no-flash-attn | -mla --mla-use N
        | -amb --attention-max-batch N | -fmoe --fused-moe [N] | -no-fmoe --no-fused-moe | -mqkv --merge-qkv
        | -muge --merge-up-gate-experts | -gr --graph-reuse !-no-gr | -rtr --run-time-repack
        | --repack !-nr !--no-repack @REPACK | -dt --defrag-thold N @DEFRAG_THOLD | --swa-full @SWA_FULL""",
    "experts are always routed as the model's file says": "-ger --grouped-expert-routing",
    "weights are read and repacked at the start, and the system places them": """
        --mlock @MLOCK | -dio --direct-io !-ndio !--no-direct-io @DIO
        | --numa N @NUMA | --warmup !--no-warmup | --check-tensors""",
    "one pool of -t threads does all the arithmetic": """
        -tb --threads-batch N | -td --spec-draft-threads --threads-draft N
        | -tbd --spec-draft-threads-batch --threads-batch-draft N | --threads-http N @THREADS_HTTP
        | --poll N | --poll-batch N""",
    "use taskset or nice to place the process": """
        -C --cpu-mask N | -Cr --cpu-range N | --cpu-strict N | --prio N | -Cb --cpu-mask-batch N
        | -Crb --cpu-range-batch N | --cpu-strict-batch N | --prio-batch N""",
    "the controller decides how much to draft": """
        --spec-draft-n-min --draft-min --draft-n-min N @SPEC_DRAFT_N_MIN | --spec-default | --spec-autotune
        | --spec-draft-p-min --draft-p-min N @SPEC_DRAFT_P_MIN | --spec-draft-p-split --draft-p-split N
        | --spec-ngram-mod-n-min N | --spec-ngram-mod-n-max N | --spec-ngram-mod-n-match N
        | --spec-ngram-size-n --spec-ngram-simple-size-n --spec-ngram-map-k-size-n
          --spec-ngram-map-k4v-size-n N
        | --spec-ngram-size-m --spec-ngram-simple-size-m --spec-ngram-map-k-size-m
          --spec-ngram-map-k4v-size-m N
        | --spec-ngram-min-hits --spec-ngram-simple-min-hits --spec-ngram-map-k-min-hits
          --spec-ngram-map-k4v-min-hits N
        | -cd --ctx-size-draft N""",
    "spec reads no lookup cache; use --spec-ngram-corpus or --spec-ngram-history": """
        -lcs --lookup-cache-static N | -lcd --lookup-cache-dynamic N""",
    "the longest prefix that can be restored is always taken, from any slot or parked text": """
        -cram-n-min --cache-ram-n-min N | -crs --cache-ram-similarity N | --cache-reuse N @CACHE_REUSE
        | --cache-idle-slots !--no-cache-idle-slots @CACHE_IDLE_SLOTS""",
    "use --checkpoint-min-step": "-cpent --checkpoint-every-n-tokens N @CHECKPOINT_EVERY_NT",
    "it belongs to llama-cli; use --slot-save-path": "--prompt-cache N | --prompt-cache-all",
    "the model's Jinja template is always used": "--jinja !--no-jinja @JINJA",
    "requests always share passes": "-cb --cont-batching !-nocb !--no-cont-batching @CONT_BATCHING",
    "a projector comes from --mmproj or from the model's own folder, and runs on the CPU": """
        --mmproj-auto !--no-mmproj !--no-mmproj-auto @MMPROJ_AUTO
        | --mmproj-offload !--no-mmproj-offload @MMPROJ_OFFLOAD""",
    "the log has one form": """
        --log-colors [N] | --log-prefix !--no-log-prefix @LOG_PREFIX
        | --log-timestamps !--no-log-timestamps @LOG_TIMESTAMPS | --perf !--no-perf @PERF""",
    "the model stays loaded, and its properties are fixed": """
        --sleep-idle-seconds N | --props @ENDPOINT_PROPS | --tags N @TAGS""",
}
_REFUSED = {
    "spec fetches no projector and no image; give --mmproj a path, and send images inline": """
        -mmu --mmproj-url N @MMPROJ_URL | --media-path N""",
    "spec runs a model as its file describes it; merge the change into the file": """
        --lora N | --lora-scaled N | --control-vector N | --control-vector-scaled N | --override-kv N
        | --rope-scaling N @ROPE_SCALING_TYPE | --rope-scale N @ROPE_SCALE
        | --rope-freq-base N @ROPE_FREQ_BASE =0 | --rope-freq-scale N @ROPE_FREQ_SCALE =0
        | --yarn-orig-ctx N @YARN_ORIG_CTX =0 | --yarn-ext-factor N @YARN_EXT_FACTOR =-1
        | --yarn-attn-factor N @YARN_ATTN_FACTOR =-1 | --yarn-beta-slow N @YARN_BETA_SLOW =-1
        | --yarn-beta-fast N @YARN_BETA_FAST =-1 | -ser --smart-expert-reduction N""",
    "spec only generates text; use llama-server for this": """
        --embedding --embeddings @EMBEDDINGS | --rerank --reranking @RERANKING | --pooling N @POOLING
        | --spm-infill | --tools N @TOOLS | --path N @STATIC_PATH""",
    "spec serves one model; name it with -m, as a file or as owner/repo:TYPE (HF_TOKEN gives a token)": """
        --models-dir N @MODELS_DIR | --models-preset N @MODELS_PRESET | --models-max N @MODELS_MAX
        | -mu --model-url N @MODEL_URL | -dr --docker-repo N @DOCKER_REPO | -hff --hf-file N @HF_FILE
        | -hft --hf-token N""",
    "replies are always parsed, and reasoning has no budget; see --reasoning-format": """
        --skip-chat-parsing !--no-skip-chat-parsing @SKIP_CHAT_PARSING
        | --reasoning-budget-message N @THINK_BUDGET_MESSAGE""",
}
# fmt: on

HONOURED_OPTIONS = [
    *MODEL_OPTIONS,
    *PLACEMENT_OPTIONS,
    *IMAGE_OPTIONS,
    *SERVER_OPTIONS,
    *CACHE_OPTIONS,
    *SAMPLING_OPTIONS,
]


class Flag(NamedTuple):
    names: tuple[str, ...]
    opposites: tuple[str, ...]
    value: Literal["none", "required", "optional"]
    variables: tuple[str, ...]
    verdict: Verdict
    reason: str  # for an honoured flag, its meaning
    harmless: tuple[str, ...] = ()  # values at which a refused flag is accepted


def _variables(names: list[str]) -> tuple[str, ...]:
    return tuple(name if name.startswith("LLAMA_") else f"LLAMA_ARG_{name}" for name in names)


def honoured(option: Option) -> Flag:
    variables = _variables(_VARIABLES.get(option.opts[0], "").split())
    value: Literal["none", "required", "optional"] = "none" if option.is_flag else "required"
    if option.name in ("context_shift", "fit"):
        value = "optional"  # one peer's is a switch, and the other's takes on or off
    return Flag(
        tuple(option.opts), tuple(option.secondary_opts), value, variables, "honoured", option.help or ""
    )


def _declared(table: dict[str, str], verdict: Verdict) -> Iterator[Flag]:
    for reason, text in table.items():
        for words in map(str.split, text.split("|")):
            marked = {mark: [word[1:] for word in words if word[0] == mark] for mark in "!@="}
            yield Flag(
                tuple(word for word in words if word[0] == "-"),
                tuple(marked["!"]),
                "required" if "N" in words else "optional" if "[N]" in words else "none",
                _variables(marked["@"]),
                verdict,
                reason,
                tuple(marked["="]),
            )


FLAGS = [
    *map(honoured, HONOURED_OPTIONS),
    *_declared(_NO_EFFECT, "no effect"),
    *_declared(_REFUSED, "refused"),
]


def manual_tables() -> str:
    def quoted(words: tuple[str, ...]) -> str:
        return " ".join(f"`{word}`" for word in words)

    lines = ["## Honoured", "", "| Flag | Variable | Meaning |", "|---|---|---|"]
    for flag in FLAGS[: len(HONOURED_OPTIONS)]:
        lines.append(f"| {quoted(flag.names + flag.opposites)} | {quoted(flag.variables)} | {flag.reason} |")
    for title, table in (("Without effect", _NO_EFFECT), ("Refused", _REFUSED)):
        lines += ["", f"## {title}", "", "| Flags | Why |", "|---|---|"]
        for reason in table:
            cells = [
                quoted(flag.names + flag.opposites)
                + (f" (unless {flag.harmless[0]})" if flag.harmless else "")
                for flag in FLAGS
                if flag.reason == reason
            ]
            lines.append(f"| {', '.join(cells)} | {reason} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(manual_tables())
