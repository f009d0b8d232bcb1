"""Every flag that `spec serve` takes: honoured, without effect, or refused.

`python -m spec.cli.serve_flags` prints the manual's tables.
"""

import importlib.metadata

import click

from spec.cli.devices import LIST_DEVICES_OPTION
from spec.cli.engine_options import ENGINE_OPTIONS
from spec.cli.flags import Flag, Option, declared, honoured
from spec.cli.options import REASONING_OPTION, SAMPLING_OPTIONS, json_flag


def _words(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [word.rstrip("/") for word in text.replace(",", " ").split()]


def _print_version(context: click.Context, _option: click.Parameter, asked: bool) -> None:
    if asked:
        print(f"spec {importlib.metadata.version('specdraft')}")
        context.exit()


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
           help="More keys, one on each line; # starts a comment line."),
    Option(["--spec-ngram-share", "share_ngrams"], is_flag=True,
           help="Let one API key's requests draft from what another's were sent."),
    Option(["--cors-origins"], callback=_words, metavar="LIST", variables="CORS_ORIGINS",
           help="The origins whose pages may read replies; localhost is only the server's own (*)."),
    Option(["--cors-methods"], callback=_words, metavar="LIST", variables="CORS_METHODS",
           help="The methods that they may use (GET, POST)."),
    Option(["--cors-headers"], callback=_words, metavar="LIST", variables="CORS_HEADERS",
           help="The headers that they may send (*)."),
    Option(["--cors-credentials/--no-cors-credentials"], default=None, variables="CORS_CREDENTIALS",
           help="Let them send cookies (off)."),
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
           help="Close the reasoning after so many tokens; 0 also turns thinking off (-1: no limit)."),
    Option(["--reasoning-budget-message"], metavar="TEXT", variables="THINK_BUDGET_MESSAGE",
           help="What the reasoning then ends with."),
    Option(["--reasoning-effort"], metavar="LEVEL", variables="REASONING_EFFORT",
           help="The template's reasoning_effort, such as low or high (default: its own)."),
    Option(["--reasoning-preserve/--no-reasoning-preserve"], default=None,
           help="Keep earlier turns' reasoning in the prompt, if the template can."),
    Option(["--spm-infill"], is_flag=True, help="In /infill, put the suffix before the prefix."),
    Option(["--embeddings", "--embedding"], is_flag=True, variables="EMBEDDINGS",
           help="Serve embeddings too."),
    Option(["--pooling"], type=click.Choice(["none", "mean", "cls", "last"]), variables="POOLING",
           help="How a text's hidden states become one (the model's own way, or else by the route)."),
    Option(["--embd-normalize"], type=click.IntRange(-1, 1000), metavar="N",
           help="Divide an embedding by its N-norm; -1 leaves it, and 0 fits it to 16-bit integers (2)."),
    Option(["--load-mode", "-lm"], type=click.Choice(["auto", "mmap", "mmap+mlock", "none", "mlock", "dio"]),
           variables="LOAD_MODE", help="The last three are --no-mmap. No mode locks memory."),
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
    Option(["--version"], is_flag=True, is_eager=True, callback=_print_version, help="Print it, and exit."),
    Option(["--dry-run"], is_flag=True, help="Say what each flag would do, and start nothing."),
]

# `declared` explains the notation.
_NO_EFFECT = {
    "a layer's cache is on its device, and sampling is on the CPU": """
        -kvo --kv-offload !-nkvo !--no-kv-offload @KV_OFFLOAD | --no-host @NO_HOST
        | -bs --backend-sampling @BACKEND_SAMPLING
        | --spec-draft-backend-sampling !--no-spec-draft-backend-sampling @SPEC_DRAFT_BACKEND_SAMPLING""",
    "the drafter goes whole to one device, which --device-draft can choose": """
        -ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft N @N_GPU_LAYERS_DRAFT
        | -otd --spec-draft-override-tensor --override-tensor-draft N
        | -cmoed --spec-draft-cpu-moe --cpu-moe-draft
        | -ncmoed --spec-draft-n-cpu-moe --n-cpu-moe-draft --spec-draft-ncmoe N @SPEC_DRAFT_N_CPU_MOE
        | --spec-draft-n-ubatch N @SPEC_DRAFT_N_UBATCH | -draft --draft-params N""",
    "only active experts are ever copied, and GPUs take turns by layer": """
        -ooae --offload-only-active-experts !-no-ooae !--no-offload-only-active-experts
        | -cuda --cuda-params N | -smgs --split-mode-graph-scheduling | -sas --scheduler-async
        | -smf16 --split-mode-f16 | -smf32 --split-mode-f32 | -grt --graph-reduce-type N
        | -gap --graph-attn-precision N | --moe-cache-mib N @MOE_CACHE_MIB
        | --moe-cache-cpu-share N @MOE_CACHE_CPU_SHARE""",
    "use --fit-target for the margin, and -ot to move other weights": """
        --fit-margin N | -gfm --gpu-fit-margin N | -wgt --worst-graph-tokens N | -mea --max-extra-alloc N
        | -ncffn --n-cpu-ffn N @N_CPU_FFN""",
    "every layer's cache has the types of -ctk and -ctv, and is not rotated; q8_0 loses least": """
        -khad --k-cache-hadamard | -vhad --v-cache-hadamard | -ctk-first --cache-type-k-first N
        | -ctk-last --cache-type-k-last N | -ctv-first --cache-type-v-first N
        | -ctv-last --cache-type-v-last N | --swa-compress""",
    "spec runs no model with sparse attention": """
        -dsa --dsa | -dsatk --dsa-top-k N | -fidx --fused-indexer-topk | -ictk --indexer-cache-type-k N""",
    "spec's kernels are always fused, and choose their own layout": """
        -fa --flash-attn [N] @FLASH_ATTN | -no-fa --no-flash-attn | -mla --mla-use N
        | -amb --attention-max-batch N | -fmoe --fused-moe [N] | -no-fmoe --no-fused-moe | -mqkv --merge-qkv
        | -muge --merge-up-gate-experts | -gr --graph-reuse !-no-gr !--no-graph-reuse
        | -rtr --run-time-repack | -no-fug --no-fused-up-gate | -no-mmad --no-fused-mul-multiadd
        | -rcache --rope-cache | -fdn --fused-delta-net N
        | --repack !-nr !--no-repack @REPACK | -dt --defrag-thold N @DEFRAG_THOLD""",
    "experts are always routed as the model's file says": "-ger --grouped-expert-routing",
    "weights are read and repacked at the start": """
        --mlock @MLOCK | -dio --direct-io !-ndio !--no-direct-io @DIO
        | --warmup !--no-warmup | --check-tensors | -vq --validate-quants
        | -lzm --lazy-mode N @LAZY_MODE | --defer-experts | --prefetch-experts | --prefetch-experts-threads N
        | -thp --transparent-huge-pages | -wb --warmup-batch""",
    "one pool of -t threads does all the arithmetic": """
        -tb --threads-batch N | -td --spec-draft-threads --threads-draft N
        | -tbd --spec-draft-threads-batch --threads-batch-draft N | --threads-http N @THREADS_HTTP
        | --poll N | --poll-batch N | --spec-draft-poll --poll-draft N
        | --spec-draft-poll-batch --poll-batch-draft N | -tm --threads-mtmd N""",
    "use taskset or nice to place the process": """
        -C --cpu-mask N | -Cr --cpu-range N | --cpu-strict N | --prio N | -Cb --cpu-mask-batch N
        | -Crb --cpu-range-batch N | --cpu-strict-batch N | --prio-batch N
        | -Cd --spec-draft-cpu-mask --cpu-mask-draft N | -Crd --spec-draft-cpu-range --cpu-range-draft N
        | --spec-draft-cpu-strict --cpu-strict-draft N | --spec-draft-prio --prio-draft N
        | -Cbd --spec-draft-cpu-mask-batch --cpu-mask-batch-draft N
        | --spec-draft-cpu-strict-batch --cpu-strict-batch-draft N
        | --spec-draft-prio-batch --prio-batch-draft N""",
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
        | -cd --ctx-size-draft N | -ps --p-split N | --spec-stage N | --suffix-pattern-len N
        | --suffix-max-depth N | --spec-draft-sampling N @SPEC_DRAFT_SAMPLING
        | --spec-ckpt-mode --recurrent-ckpt-mode N""",
    "a model's own head drafts unless --spec-type leaves it out, and scores only the likely tokens": """
        -mtp --multi-token-prediction !-no-mtp !--no-multi-token-prediction
        | -mtprot --mtp-requantize-output-tensor N""",
    "spec reads no lookup cache; use --spec-ngram-corpus or --spec-ngram-history": """
        -lcs --lookup-cache-static N | -lcd --lookup-cache-dynamic N | --suffix-corpus N""",
    "the longest prefix that can be restored is always taken, from any slot or parked text": """
        -cram-n-min --cache-ram-n-min N | -crs --cache-ram-similarity N | --cache-reuse N @CACHE_REUSE
        | --cache-idle-slots !--no-cache-idle-slots @CACHE_IDLE_SLOTS""",
    "use --checkpoint-min-step": """
        -cpent --checkpoint-every-n-tokens N @CHECKPOINT_EVERY_NT | -ctx-ckpt-i --ctx-checkpoints-interval N
        | -ctx-ckpt-t --ctx-checkpoints-tolerance N | -ctx-ckpt-e --ctx-checkpoints-eviction N""",
    "it belongs to llama-cli; use --slot-save-path": """
        --prompt-cache N | --prompt-cache-all | --prompt-cache-ro""",
    "it belongs to another of llama.cpp's programs": """
        -p --prompt N | -f --file N | -bf --binary-file N | --in-file N | -e --escape !--no-escape
        | -i --interactive | -if --interactive-first | -cnv --conversation | -mli --multiline-input
        | --simple-io | -co --color | --infill | --in-prefix-bos | --in-prefix N | --in-suffix N
        | --verbose-prompt | --no-display-prompt | -ptc --print-token-count N | -dkvc --dump-kv-cache
        | --image --audio N | --tts-lang N | --tts-voice N | -nrep --n-repetitions N | -ns --sequences N
        | --embd-output-format N | --embd-separator N | --chunks N | --save-all-logits --kl-divergence-base N
        | --perplexity --all-logits | --ppl-stride N | --ppl-output-type N | --hellaswag | --hellaswag-tasks N
        | --winogrande | --winogrande-tasks N | --multiple-choice | --multiple-choice-tasks N
        | --kl-divergence
        | -pps | -npp N | -ntg N | -npl N | --context-file N | --chunk-size N | --chunk-separator N | --junk N
        | --pos N | -o --output --output-file N | --output-draft --draft-output --draft-output-file N
        | -ofreq --output-frequency N | --save-frequency N | --process-output | --output-tensor-name [N]
        | --no-ppl | --chunk --from-chunk N | --positive-file N | --negative-file N | --pca-batch N
        | --pca-iter N | --method N | --output-format N""",
    "the model's Jinja template is always used": """
        --jinja !--no-jinja @JINJA | --peg | -ptcall --parallel-tool-calls | --reasoning-tokens N""",
    "a stream pings every 15 seconds, and ends as its protocol does": """
        --sse-ping-interval N @SSE_PING_INTERVAL | --send-done""",
    "the chat page has no settings file": """
        --ui-config --webui-config N @UI_CONFIG | --ui-config-file --webui-config-file N @UI_CONFIG_FILE""",
    "requests always share passes": "-cb --cont-batching !-nocb !--no-cont-batching @CONT_BATCHING",
    "a projector runs on the CPU, and takes only images": """
        --mmproj-offload !--no-mmproj-offload @MMPROJ_OFFLOAD | --mtmd-kq-type N
        | --mtmd-batch-max-tokens N @MTMD_BATCH_MAX_TOKENS | --video-fps N @VIDEO_FPS
        | --video-timestamp-interval N @VIDEO_TIMESTAMP_INTERVAL | --video-ffmpeg-dir N @VIDEO_FFMPEG_DIR""",
    "the log has one form": """
        --log-colors [N] | --log-prefix !--no-log-prefix @LOG_PREFIX
        | --log-timestamps !--no-log-timestamps @LOG_TIMESTAMPS | --perf !--no-perf @PERF
        | --log-jsonl !--no-log-jsonl @LOG_JSONL | --log-format N | --minilog [N] | -ld --logdir N
        | --log-prompts-dir N | --sql-save-file N | --sqlite-zstd-ext-file N""",
    "the model stays loaded, and its properties are fixed": """
        --sleep-idle-seconds N | --props @ENDPOINT_PROPS | --tags N @TAGS""",
}
_REFUSED = {
    "spec follows no link; use -hf or give --mmproj a path, and send images inline": """
        -mmu --mmproj-url N @MMPROJ_URL | --media-path N
        | --media-allow-private-urls @MEDIA_ALLOW_PRIVATE_URLS""",
    "spec runs a model as its file describes it; merge the change into the file": """
        --lora N | --lora-scaled N | --control-vector N | --control-vector-scaled N | -okv --override-kv N
        | --lora-init-without-apply | --control-vector-layer-range N N | --ple --shard N @SHARD
        | -gan --grp-attn-n N =1 | -gaw --grp-attn-w N =512 | --attention N =causal
        | --yarn-ext-factor N @YARN_EXT_FACTOR =-1 | -ser --smart-expert-reduction N""",
    "spec ranks nothing, runs no tools, and serves only its own page; use llama-server for this": """
        --rerank --reranking @RERANKING | --tools N @TOOLS | --path N @STATIC_PATH
        | --tools-runtime N @TOOLS_RUNTIME | --allow-unauthenticated-tools @ALLOW_UNAUTHENTICATED_TOOLS
        | --mcp-servers-config N @MCP_SERVERS_CONFIG | --mcp-servers-json N @MCP_SERVERS_JSON
        | -ag --agent !-no-ag !--no-agent @AGENT
        | --ui-mcp-proxy --webui-mcp-proxy !--no-ui-mcp-proxy !--no-webui-mcp-proxy @UI_MCP_PROXY
        | --ui-mcp-proxy-allow-private-urls @UI_MCP_PROXY_ALLOW_PRIVATE_URLS""",
    "spec is one process, which only listens on its port": """
        --rpc N @RPC | --reuse-port @REUSE_PORT | --connect @CONNECT | --connect-code N @CONNECT_CODE""",
    "use -c for each slot's context, with --kv-unified": "--kv-unified-per-slot N @KV_UNIFIED_PER_SLOT",
    "spec lacks this way to steer a reply; see --logit-bias, --grammar and the system message": """
        --tfs N =1 =1.0 | --adaptive-updt-w-cur | --penalize-nl | --cfg-negative-prompt N
        | --cfg-negative-prompt-file N | --cfg-scale N =1 =1.0 | --banned-string-file N | --banned-n N
        | --allowlist-unicode-rule N | --allowlist-pieces N | --allowlist-keyword N
        | --allowlist-keyword-delay N | --expiring-logit-bias-file N | -spf --system-prompt-file N""",
    "drafts have the target's vocabulary, and are always verified": """
        --spec-replace N N | --spec-synth-len N @SPEC_SYNTH_LEN | --spec-synth-rates N @SPEC_SYNTH_RATES""",
    "spec has no such listing": "-cl --cache-list | --completion-bash",
    "spec serves one model; name it with -m, as a file or as owner/repo:TYPE (HF_TOKEN gives a token)": """
        --models-dir N @MODELS_DIR | --models-preset N @MODELS_PRESET | --models-max N @MODELS_MAX
        | -mu --model-url N @MODEL_URL | -dr --docker-repo N @DOCKER_REPO | -hft --hf-token N
        | --models-memory-margin N @MODELS_MEMORY_MARGIN
        | --models-autoload !--no-models-autoload @MODELS_AUTOLOAD | --embd-gemma-default
        | --fim-qwen-1.5b-default | --fim-qwen-3b-default | --fim-qwen-7b-default | --fim-qwen-7b-spec
        | --fim-qwen-14b-spec | --fim-qwen-30b-default | --gpt-oss-20b-default | --gpt-oss-120b-default
        | --vision-gemma-4b-default | --vision-gemma-12b-default""",
    "replies are always parsed; see --reasoning-format": """
        --skip-chat-parsing !--no-skip-chat-parsing @SKIP_CHAT_PARSING""",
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
