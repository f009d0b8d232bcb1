"""How a server behaves, apart from its engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spec.engine.sampling import Sampling

MAX_BODY_BYTES = 64 << 20
MAX_TEXT_CHARACTERS = 8 << 20  # to tokenize, in one request
MAX_NESTING = 200  # of JSON; the parser's own limit
MAX_CHOICES = 128
MAX_REPLIES = 512  # prompts times choices, in one request


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8080
    api_prefix: str = ""
    api_keys: Sequence[str] = ()
    share_ngrams: bool = False  # between the keys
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

    slot_save_path: Path | None = None
    metrics: bool = False
    slots_endpoint: bool = True
    page: bool = True
