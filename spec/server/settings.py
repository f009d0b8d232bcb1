"""How a server behaves, apart from its engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spec.engine.pooling import Pooling
from spec.engine.sampling import Sampling

MAX_BODY_BYTES = 64 << 20
MAX_TEXT_CHARACTERS = 8 << 20  # to tokenize, in one request
MAX_NESTING = 200  # of JSON; the parser's own limit
MAX_CHOICES = 128
MAX_REPLIES = 512  # prompts times choices, in one request
MAX_ALTERNATIVES = 1 << 21  # tokens times the log-probabilities of each, in one request


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8080
    api_prefix: str = ""
    api_keys: Sequence[str] = ()
    share_ngrams: bool = False  # between the keys
    cors_origins: Sequence[str] = ("*",)
    cors_methods: Sequence[str] = ("GET", "POST")
    cors_headers: Sequence[str] = ("*",)
    cors_credentials: bool = False
    ssl_key_file: str | None = None
    ssl_cert_file: str | None = None
    timeout: int = 600  # seconds, for receiving a request and for draining
    max_queue: int = 1024  # replies that wait for a slot

    aliases: Sequence[str] = ()
    sampling: Sampling = field(default_factory=Sampling)
    sampling_given: frozenset[str] = frozenset()  # the names of those that the model's own do not replace
    cache_prompt: bool = True
    special: bool = False  # show control tokens
    chat_template: str | None = None
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    prefill_assistant: bool = True
    reasoning_format: str = "deepseek"
    reasoning_budget: int = -1  # tokens; -1 is no limit
    reasoning_budget_message: str = ""
    spm_infill: bool = False  # the suffix comes before the prefix
    embeddings: bool = False
    pooling: Pooling | None = None
    embd_normalize: int = 2

    slot_save_path: Path | None = None
    metrics: bool = False
    slots_endpoint: bool = True
    page: bool = True
