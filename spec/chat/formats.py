"""How each family of models writes its reasoning and its tool calls."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

THINK, END_THINK = "<think>", "</think>"
PYTHON_TAG = "<|python_tag|>"
END_PARAMETER, END_FUNCTION = "</parameter>", "</function>"

# Bounded, or a grammar would let a weak model loop. Patterns here suit both Python and llguidance.
GAP = r"[ \t\n]{0,8}"
_NAME = "\0"  # stands for a tool's name in a pattern


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)  # a JSON schema

    def declaration(self) -> dict[str, Any]:
        return {"type": "function", "function": vars(self)}


@dataclass(frozen=True)
class CallFormat:
    """A call is: opener, head, separator, arguments, tail, closer. Calls may share one section."""

    name: str
    example: str  # the text between opener and closer, with the name and the arguments left open
    head: str  # a pattern that holds the name. With the separator, it ends in a fixed character.
    opener: str = ""  # without one, a call is the whole reply
    closer: str = ""
    separator: str = ""
    tail: str = GAP  # a pattern
    section: tuple[str, str] = ("", "")
    tagged: bool = False  # the arguments are <parameter> elements, not JSON
    kind: str = ""  # a word and a marker before the head, in DeepSeek-V3 and R1

    @property
    def trigger(self) -> str:
        return self.section[0] or self.opener

    @property
    def markers(self) -> list[str]:
        """Texts that a vocabulary may hold as control tokens."""
        return [
            each
            for each in (*self.section, self.opener or PYTHON_TAG, self.closer, self.separator, self.kind)
            if each
        ]

    def head_for(self, names: Sequence[str]) -> str:
        """The name is its only group."""
        return self.head.replace(_NAME, f"({'|'.join(map(literal_pattern, names))})")

    def write(self, calls: Sequence[tuple[str, Any]]) -> str:
        """Calls as the model would write them, from their names and arguments."""
        bodies = (self.example % (name, json.dumps(values, ensure_ascii=False)) for name, values in calls)
        return "\n".join(self.opener + body + self.closer for body in bodies).join(self.section)


def literal_pattern(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda found: f"\\x{ord(found[0]):02x}", text)


def _json_head(key: str, optional: str = "") -> str:
    return GAP.join(("", r"\{", f'{optional}"name"', ":", f'"{_NAME}"', ",", f'"{key}"', ":"))


_JSON_TAIL = GAP + r"\}" + GAP
_DEEPSEEK: dict[str, Any] = {
    "opener": "<｜tool▁call▁begin｜>",
    "closer": "<｜tool▁call▁end｜>",
    "section": ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
}
_DEEPSEEK_SEPARATOR = "<｜tool▁sep｜>"

QWEN_JSON = CallFormat(
    "Qwen JSON",
    '\n{"name": "%s", "arguments": %s}\n',
    _json_head("arguments"),
    "<tool_call>",
    "</tool_call>",
    tail=_JSON_TAIL,
)
QWEN_XML = CallFormat(
    "Qwen XML",
    "\n<function=%s>\n%s\n</function>\n",
    f"{GAP}<function={_NAME}>",
    "<tool_call>",
    "</tool_call>",
    tagged=True,
)
LLAMA = CallFormat(
    "Llama 3.1",
    '{"name": "%s", "parameters": %s}',
    _json_head("parameters", optional=f'(?:"type":{GAP}"function",{GAP})?'),
    tail=_JSON_TAIL,
)
DEEPSEEK = CallFormat(
    "DeepSeek-V3.1", f"%s{_DEEPSEEK_SEPARATOR}%s", _NAME, separator=_DEEPSEEK_SEPARATOR, **_DEEPSEEK
)
DEEPSEEK_FENCED = CallFormat(
    "DeepSeek-V3",
    f"function{_DEEPSEEK_SEPARATOR}%s\n```json\n%s\n```",
    rf"{_NAME}\n```json",
    tail=f"{GAP}```{GAP}",
    kind=_DEEPSEEK_SEPARATOR,
    **_DEEPSEEK,
)
KIMI = CallFormat(
    "Kimi K2",
    "functions.%s:0<|tool_call_argument_begin|>%s",
    rf"{GAP}functions\.{_NAME}:[0-9]{{1,6}}{GAP}",
    "<|tool_call_begin|>",
    "<|tool_call_end|>",
    "<|tool_call_argument_begin|>",
    section=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
)

# The first format whose signs are all in a template is that template's.
_SIGNS = (
    (QWEN_XML, ("<tool_call>", "<function=", "<parameter=")),
    (QWEN_JSON, ("<tool_call>", '"arguments')),
    (DEEPSEEK_FENCED, (_DEEPSEEK_SEPARATOR, "```json")),
    (DEEPSEEK, (_DEEPSEEK_SEPARATOR,)),
    (KIMI, (KIMI.separator,)),
    (LLAMA, ("<|start_header_id|>", '"parameters"')),
)


def detect_format(template: str) -> CallFormat | None:
    return next((found for found, signs in _SIGNS if all(sign in template for sign in signs)), None)
