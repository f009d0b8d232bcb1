"""Every flag that `spec serve` takes: honoured, without effect, or refused.

`python -m spec.cli.serve_flags` prints the manual's tables.
"""

import click

from spec.cli.devices import LIST_DEVICES_OPTION
from spec.cli.engine_options import ENGINE_OPTIONS
from spec.cli.flags import Flag, Option, declared, honoured
from spec.cli.options import REASONING_OPTION, SAMPLING_OPTIONS, json_flag

# fmt: off
SERVER_OPTIONS = [
    Option(["--host"], metavar="ADDRESS", variables="HOST",
           help="Where to listen (127.0.0.1)."),
    Option(["--port"], type=click.IntRange(0, 65535), metavar="N", variables="PORT",
           help="0 takes a free one (8080)."),
    Option(["--api-prefix"], metavar="PATH", variables="API_PREFIX",
           help="Serve every route under this path."),
    Option(["--api-key"], multiple=True, metavar="LIST", variables="LLAMA_API_KEY API_KEY",
           help="The keys to accept, with commas between."),
    Option(["--api-key-file"], metavar="PATH", variables="API_KEY_FILE",
           help="More keys, one on each line."),
    Option(["--spec-ngram-share", "share_ngrams"], is_flag=True,
           help="Let one API key's requests draft from what another's were sent."),
    Option(["--ssl-key-file"], metavar="PATH", variables="SSL_KEY_FILE",
           help="With the next, serve HTTPS."),
    Option(["--ssl-cert-file"], metavar="PATH", variables="SSL_CERT_FILE",
           help="The certificate, in PEM."),
    Option(["--timeout", "-to"], type=click.IntRange(1, 2**31), metavar="SECONDS", variables="TIMEOUT",
           help="The limit on receiving a body, and on draining (600)."),
    Option(["--max-queue"], type=click.IntRange(0, 1 << 16), metavar="N",
           help="The most replies that may wait for a slot (1024)."),
    Option(["--alias", "-a"], metavar="LIST", variables="ALIAS",
           help="The model's name in the API (its file's)."),
    Option(["--parallel", "-np"], type=int, metavar="N", variables="N_PARALLEL",
           help="How many replies run at once. Given, it divides -c among them (4, each with all of -c)."),
    Option(["--kv-unified/--no-kv-unified", "-kvu/-no-kvu"], default=None, variables="KV_UNIFIED",
           help="Let each slot use all of -c."),
    Option(["--cache-prompt/--no-cache-prompt"], default=None, variables="CACHE_PROMPT",
           help="Reuse common prefixes (on)."),
    Option(["--slot-prompt-similarity", "-sps"], type=click.FloatRange(0, 1), metavar="X",
           help="The share of a prompt that a slot must hold to be preferred; 0 prefers none (0.1)."),
    Option(["--slot-save-path"], metavar="FOLDER", help="Where slots may be saved and restored."),
    Option(["--chat-template"], metavar="JINJA", variables="CHAT_TEMPLATE",
           help="A template in place of the model's, or chatml."),
    Option(["--chat-template-file"], metavar="PATH", variables="CHAT_TEMPLATE_FILE",
           help="The same, from a file."),
    Option(["--chat-template-kwargs"], callback=json_flag, metavar="JSON",
           variables="LLAMA_CHAT_TEMPLATE_KWARGS CHAT_TEMPLATE_KWARGS",
           help="Variables for the template."),
    Option(["--prefill-assistant/--no-prefill-assistant"], default=None, variables="PREFILL_ASSISTANT",
           help="Continue a last message that is the assistant's (on)."),
    REASONING_OPTION,
    Option(["--reasoning-format"], metavar="NAME", variables="THINK",
           help="deepseek or auto puts reasoning in a field of its own, and none leaves it in the content."),
    Option(["--reasoning-budget"], type=int, metavar="N", variables="THINK_BUDGET",
           help="0 turns thinking off, and -1 leaves it."),
    Option(["--reasoning-preserve/--no-reasoning-preserve"], default=None,
           help="Keep earlier turns' reasoning in the prompt, if the template can."),
    Option(["--special", "-sp"], is_flag=True, help="Show control tokens in replies."),
    Option(["--metrics"], is_flag=True, variables="ENDPOINT_METRICS",
           help="Serve /metrics."),
    Option(["--slots/--no-slots", "slots_endpoint"], default=None, variables="ENDPOINT_SLOTS",
           help="Serve /slots (on)."),
    Option(["--webui/--no-webui", "--ui/--no-ui", "page"], default=None, variables="WEBUI UI",
           help="Serve the chat page (on)."),
    Option(["--offline"], is_flag=True, variables="LLAMA_OFFLINE",
           help="Take hub models from the cache only."),
    Option(["--verbosity", "-lv", "--log-verbosity", "verbosity"], type=int, metavar="N",
           variables="LLAMA_LOG_VERBOSITY",
           help="Log errors (1), warnings (2), timings (3, the default) or everything (4)."),
    Option(["--verbose", "-v", "--log-verbose", "verbose"], is_flag=True, help="Log everything."),
    Option(["--log-disable"], is_flag=True, help="Log nothing."),
    Option(["--log-file"], metavar="PATH", variables="LLAMA_LOG_FILE",
           help="Append the log to this file too."),
    LIST_DEVICES_OPTION,
    Option(["--dry-run"], is_flag=True, help="Say what each flag would do, and start nothing."),
]

# `declared` explains the notation.
_NO_EFFECT = {
    "a layer's cache is on its device, and sampling is on the CPU": """
        -kvo --kv-offload !-nkvo !--no-kv-offload @KV_OFFLOAD | --no-host @NO_HOST
        | -bs --backend-sampling @BACKEND_SAMPLING""",
    "the drafter goes whole to one device, which --device-draft can choose": """
        -ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft N @N_GPU_LAYERS_DRAFT
        | -otd --spec-draft-override-tensor --override-tensor-draft N
        | -cmoed --spec-draft-cpu-moe --cpu-moe-draft | -ncmoed --spec-draft-n-cpu-moe --n-cpu-moe-draft N""",
    "only active experts are ever copied, and GPUs take turns by layer": """
        -ooae --offload-only-active-experts !-no-ooae | -cuda --cuda-params N
        | -smgs --split-mode-graph-scheduling""",
    "spec's kernels are always fused, and choose their own layout": """
        -fa --flash-attn [N] @FLASH_ATTN | -no-fa --no-flash-attn | -mla --mla-use N
        | -amb --attention-max-batch N | -fmoe --fused-moe [N] | -no-fmoe --no-fused-moe | -mqkv --merge-qkv
        | -muge --merge-up-gate-experts | -gr --graph-reuse !-no-gr | -rtr --run-time-repack
        | --repack !-nr !--no-repack @REPACK | -dt --defrag-thold N @DEFRAG_THOLD""",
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
    "a model's own head drafts unless --spec-type leaves it out, and scores only the likely tokens": """
        -mtp --multi-token-prediction | -mtprot --mtp-requantize-output-tensor N""",
    "spec reads no lookup cache; use --spec-ngram-corpus or --spec-ngram-history": """
        -lcs --lookup-cache-static N | -lcd --lookup-cache-dynamic N""",
    "the longest prefix that can be restored is always taken, from any slot or parked text": """
        -cram-n-min --cache-ram-n-min N | -crs --cache-ram-similarity N | --cache-reuse N @CACHE_REUSE
        | --cache-idle-slots !--no-cache-idle-slots @CACHE_IDLE_SLOTS""",
    "use --checkpoint-min-step": "-cpent --checkpoint-every-n-tokens N @CHECKPOINT_EVERY_NT",
    "it belongs to llama-cli; use --slot-save-path": "--prompt-cache N | --prompt-cache-all",
    "the model's Jinja template is always used": "--jinja !--no-jinja @JINJA",
    "requests always share passes": "-cb --cont-batching !-nocb !--no-cont-batching @CONT_BATCHING",
    "a projector runs on the CPU": "--mmproj-offload !--no-mmproj-offload @MMPROJ_OFFLOAD",
    "the log has one form": """
        --log-colors [N] | --log-prefix !--no-log-prefix @LOG_PREFIX
        | --log-timestamps !--no-log-timestamps @LOG_TIMESTAMPS | --perf !--no-perf @PERF""",
    "the model stays loaded, and its properties are fixed": """
        --sleep-idle-seconds N | --props @ENDPOINT_PROPS | --tags N @TAGS""",
}
_REFUSED = {
    "spec follows no link; use -hf or give --mmproj a path, and send images inline": """
        -mmu --mmproj-url N @MMPROJ_URL | --media-path N""",
    "spec runs a model as its file describes it; merge the change into the file": """
        --lora N | --lora-scaled N | --control-vector N | --control-vector-scaled N | --override-kv N
        | --yarn-ext-factor N @YARN_EXT_FACTOR =-1 | -ser --smart-expert-reduction N""",
    "spec only generates text; use llama-server for this": """
        --embedding --embeddings @EMBEDDINGS | --rerank --reranking @RERANKING | --pooling N @POOLING
        | --spm-infill | --tools N @TOOLS | --path N @STATIC_PATH""",
    "spec serves one model; name it with -m, as a file or as owner/repo:TYPE (HF_TOKEN gives a token)": """
        --models-dir N @MODELS_DIR | --models-preset N @MODELS_PRESET | --models-max N @MODELS_MAX
        | -mu --model-url N @MODEL_URL | -dr --docker-repo N @DOCKER_REPO | -hft --hf-token N""",
    "replies are always parsed, and reasoning has no budget; see --reasoning-format": """
        --skip-chat-parsing !--no-skip-chat-parsing @SKIP_CHAT_PARSING
        | --reasoning-budget-message N @THINK_BUDGET_MESSAGE""",
}
# fmt: on

HONOURED_OPTIONS = [*ENGINE_OPTIONS, *SERVER_OPTIONS, *SAMPLING_OPTIONS]
FOREIGN_FLAGS = [*declared(_NO_EFFECT, "no effect"), *declared(_REFUSED, "refused")]
FLAGS = [*map(honoured, HONOURED_OPTIONS), *FOREIGN_FLAGS]


def served_flags(reason: str) -> list[Flag]:
    """The server's flags, for a command that should take its command line. Its own options go over them."""
    return [
        flag._replace(verdict="no effect", why_not=reason) if flag.verdict == "honoured" else flag
        for flag in FLAGS
    ]


def manual_tables() -> str:
    import dataclasses

    from spec.target.placement.options import Placement

    def quoted(words: tuple[str, ...]) -> str:
        return " ".join(f"`{word}`" for word in words)

    def names(flag: Flag) -> str:
        return quoted(flag.names + flag.opposites) + (
            f" (unless {flag.harmless[0]})" if flag.harmless else ""
        )

    def table(title: str, header: str, rows: list[list[str]]) -> str:
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([f"## {title}", "", f"| {header} |", "|---" * len(rows[0]) + "|", *lines])

    def by_reason(reasons: dict[str, str]) -> list[list[str]]:
        return [[", ".join(names(flag) for flag in FLAGS if flag.why_not == each), each] for each in reasons]

    placing = {field.name for field in dataclasses.fields(Placement)}
    settings = [
        [
            names(flag),
            f"`{'placement.' * (each.name in placing)}{each.name}`",
            quoted(flag.variables),
            flag.reason,
        ]
        for each, flag in zip(ENGINE_OPTIONS, map(honoured, ENGINE_OPTIONS), strict=True)
    ]
    others = map(honoured, [*SERVER_OPTIONS, *SAMPLING_OPTIONS])
    serving = [[names(flag), quoted(flag.variables), flag.reason] for flag in others]
    tables = [
        table("Engine settings", "Flag | Setting | Variable | Meaning", settings),
        table("Serving and sampling", "Flag | Variable | Meaning", serving),
        table("Without effect", "Flags | Why", by_reason(_NO_EFFECT)),
        table("Refused", "Flags | Why", by_reason(_REFUSED)),
    ]
    return "\n\n".join(tables)


if __name__ == "__main__":
    print(manual_tables())
