"""Renders a model's Jinja chat template. A template is a stranger's code, so it runs in a sandbox."""

import contextvars
import copy
import json
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from spec.support.errors import SpecError, first_line
from spec.target.tokenizer.vocabulary import Vocabulary

MAX_RENDER_SECONDS = 10
MAX_RENDERED_CHARACTERS = 1 << 26

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

RESERVED_VARIABLES = frozenset({"self", "messages", "add_generation_prompt"})  # those of `render`
Message = Mapping[str, Any]
_deadline: contextvars.ContextVar[float] = contextvars.ContextVar("deadline")


class _GenerationTag(Extension):
    """`{% generation %}` marks replies for trainers, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (the base class declares it so)

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(SandboxedEnvironment):
    """Kimi's template appends to lists, so this allows changes, and templates are given copies."""

    intercepted_binops = frozenset({"*", "**", "+"})

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if time.monotonic() > _deadline.get():
            raise jinja2.TemplateError(f"it ran for over {MAX_RENDER_SECONDS} seconds")
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        first, second = (len(x) if isinstance(x, str | list | tuple) else x for x in (left, right))
        if isinstance(first, int) and isinstance(second, int):
            size = {"+": first + second, "*": first * second, "**": first.bit_length() * second << 10}[
                operator
            ]
            if abs(size) > MAX_RENDERED_CHARACTERS:
                raise jinja2.TemplateError("it builds too large a value")
        return super().call_binop(context, operator, left, right)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys. Models were trained without either."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self.source = source
        sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag])
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(
            raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form)
        )
        for name, token in (("bos_token", vocabulary.bos), ("eos_token", vocabulary.eos)):
            sandbox.globals[name] = "" if token is None else vocabulary.tokens[token]
        try:
            self._template = sandbox.from_string(source)
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise SpecError(
                f"the chat template is not valid Jinja ({first_line(error)}); mend it, or use --raw"
            ) from error

    def render(
        self, messages: Sequence[Message], add_generation_prompt: bool = True, **variables: Any
    ) -> str:
        _deadline.set(time.monotonic() + MAX_RENDER_SECONDS)
        values = {
            "tools": None,
            **variables,
            "messages": messages,
            "add_generation_prompt": add_generation_prompt,
        }
        parts, size = [], 0
        try:
            for part in self._template.generate(copy.deepcopy(values)):
                parts.append(part)
                if (size := size + len(part)) > MAX_RENDERED_CHARACTERS:
                    _refuse(f"its text is over {MAX_RENDERED_CHARACTERS} characters")
        except Exception as error:  # a template can raise anything that Python's operators can
            raise SpecError(f"the chat template failed on these messages: {first_line(error)}") from error
        return "".join(parts)
