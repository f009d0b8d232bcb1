"""How each family of models writes its reasoning and its tool calls."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

PYTHON_TAG = "<|python_tag|>"
QUOTE = '<|"|>'  # around Gemma 4's strings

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


class Thinking(NamedTuple):
    """What is written around reasoning."""

    start: str
    end: str
    tokens: tuple[str, ...]  # the parts of those that a vocabulary may hold as control tokens
    answer: str = ""  # what the answer starts with
    line_break: str = "\n"  # between the markers and the text


THINK_TAGS = Thinking("<think>", "</think>", ("<think>", "</think>"))
THINK, END_THINK = THINK_TAGS.start, THINK_TAGS.end
HARMONY_THINKING = Thinking(
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant",
    ("<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>"),
    answer="<|channel|>final<|message|>",
    line_break="",
)
_THINKINGS = (
    HARMONY_THINKING,
    Thinking("<|channel>thought", "<channel|>", ("<|channel>", "<channel|>")),
    Thinking("[THINK]", "[/THINK]", ("[THINK]", "[/THINK]"), line_break=""),
    THINK_TAGS,
)


class Tags(NamedTuple):
    """Arguments as elements: before_key, a key, after_key, a value as bare text, and then end."""

    before_key: str
    after_key: tuple[str, ...]  # white space may part them
    end: str
    last: str = ""  # what follows all the elements
    line_break: str = ""  # between a value and its tags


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
    # "quoted" is JSON with bare keys, and with QUOTE around strings that have no escapes.
    arguments: Literal["json", "quoted"] | Tags = "json"
    name_end: str = ""  # if the head ends with the name: a pattern of the character after it
    own_id: str = ""  # a marker before the separator, after which the model gives the call an id
    # If its templates need ids of one form: that of a history's call, from its name and its number.
    past_id: Callable[[str, int], str] | None = None
    kind: str = ""  # a word and a marker before the head, in DeepSeek-V3 and R1
    sign: str = ""  # a pattern: after the opener, it tells a call from a mention of the opener
    bare_start: str = ""  # the start of a head, if that is a call at the start of a line, even with no opener

    @property
    def trigger(self) -> str:
        return self.section[0] or self.opener

    @property
    def markers(self) -> list[str]:
        """Texts that a vocabulary may hold as control tokens."""
        texts = [
            *self.section,
            self.opener or PYTHON_TAG,
            self.closer,
            self.separator,
            self.kind,
            self.own_id,
        ]
        if isinstance(tags := self.arguments, Tags):
            texts += [
                text for text in (tags.before_key, *tags.after_key, tags.end) if re.fullmatch("<.+>", text)
            ]
        return [*filter(None, texts), *[QUOTE] * (self.arguments == "quoted")]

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
    sign=rf'{GAP}\{{{GAP}"',
)
QWEN_XML = CallFormat(
    "Qwen XML",
    "\n<function=%s>\n%s\n</function>\n",
    f"{GAP}<function={_NAME}>",
    "<tool_call>",
    "</tool_call>",
    arguments=Tags("<parameter=", (">",), "</parameter>", "</function>", "\n"),
    sign=f"{GAP}<function=",
    bare_start="<function=",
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
    past_id=lambda name, number: f"functions.{name}:{number}",
)
GLM = CallFormat(
    "GLM",
    "%s\n%s\n",
    f"{GAP}{_NAME}",
    "<tool_call>",
    "</tool_call>",
    arguments=Tags("<arg_key>", ("</arg_key>", "<arg_value>"), "</arg_value>"),
    name_end=r"[\s<]",
)
MINIMAX = CallFormat(
    "MiniMax-M2",
    ' name="%s">\n%s\n',
    f' name="{_NAME}">',
    "<invoke",
    "</invoke>",
    section=("<minimax:tool_call>", "</minimax:tool_call>"),
    arguments=Tags('<parameter name="', ('">',), "</parameter>"),
)
MISTRAL = CallFormat(
    "Mistral",
    "%s[ARGS]%s",
    _NAME,
    "[TOOL_CALLS]",
    separator="[ARGS]",
    past_id=lambda _, number: f"call{number:05}",
)
MISTRAL_WITH_IDS = replace(MISTRAL, name="Mistral with ids", own_id="[CALL_ID]")
GEMMA = CallFormat(
    "Gemma 4",
    "call:%s%s",
    f"call:{_NAME}",
    "<|tool_call>",
    "<tool_call|>",
    arguments="quoted",
    name_end=r"\{",
    sign="call:",
)
# Its calls are messages of their own, which harmony.py reads.
HARMONY = CallFormat("Harmony", " to=functions.%s<|channel|>commentary json<|message|>%s", _NAME)

# The first format whose signs are all in a template is that template's.
_SIGNS = (
    (HARMONY, ("<|channel|>", "<|message|>")),
    (GEMMA, (GEMMA.opener, QUOTE)),
    (GLM, ("<tool_call>", "<arg_key>")),
    (MINIMAX, (MINIMAX.trigger,)),
    (MISTRAL_WITH_IDS, (MISTRAL.opener, MISTRAL.separator, MISTRAL_WITH_IDS.own_id)),
    (MISTRAL, (MISTRAL.opener, MISTRAL.separator)),
    (QWEN_XML, ("<tool_call>", "<function=", "<parameter=")),
    (QWEN_JSON, ("<tool_call>", '"arguments')),
    (DEEPSEEK_FENCED, (_DEEPSEEK_SEPARATOR, "```json")),
    (DEEPSEEK, (_DEEPSEEK_SEPARATOR,)),
    (KIMI, (KIMI.separator,)),
    (LLAMA, ("<|start_header_id|>", '"parameters"')),
)


def detect_format(template: str) -> CallFormat | None:
    return next((found for found, signs in _SIGNS if all(sign in template for sign in signs)), None)


def detect_thinking(template: str) -> Thinking | None:
    return next((each for each in _THINKINGS if each.tokens[0] in template or each.end in template), None)
