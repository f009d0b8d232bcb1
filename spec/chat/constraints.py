"""Finds a grammar for a reply that compiles, with as many of its tools' schemas as can be kept."""

import contextlib
import functools
import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from spec.chat.formats import HARMONY, CallFormat, Thinking, Tool
from spec.chat.harmony import HarmonyGrammar
from spec.chat.reply_grammar import ReplyGrammar
from spec.engine.grammar.matcher import Constraint, Matcher, check_size
from spec.engine.grammar.schema import json_expression
from spec.support.errors import SettingError
from spec.target.tokenizer.vocabulary import Vocabulary

log = logging.getLogger(__name__)

MAX_SECONDS = 10  # for the grammar of the schemas, and again for one without them


class ReplyForm(NamedTuple):
    vocabulary: Vocabulary
    calls: CallFormat
    thinking: Thinking
    thinks: bool
    must_call: bool
    several_calls: bool


def reply_constraint(form: ReplyForm, tools: Sequence[Tool], schema: Mapping[str, Any] | None) -> Constraint:
    expression = None if schema is None else check_size("json_schema", json_expression(schema))
    return _usable(form, json.dumps([(tool.name, tool.parameters) for tool in tools]), expression)


@functools.lru_cache(8)
def _usable(form: ReplyForm, listing: str, answer: str | None) -> Constraint:
    """An agent sends the same tools every time. One odd schema must not stop it, nor cost the others."""
    tools = [Tool(name, "", parameters) for name, parameters in json.loads(listing)]
    deadline = time.thread_time() + MAX_SECONDS
    if answer is not None:
        alone = _compiled(form._replace(must_call=False), [], answer, deadline)
        if not tools:
            return alone
    try:
        check_size("tools", listing)
        with contextlib.suppress(SettingError):
            return _compiled(form, tools, answer, deadline)
        return _compiled(form, [_checkable(form, tool, deadline) for tool in tools], answer, deadline)
    except SettingError as error:
        log.warning("%s; the calls' form is enforced, but not their arguments' schemas", error)
    check_size("tools", "".join(tool.name for tool in tools))
    return _compiled(
        form, [replace(tool, parameters={}) for tool in tools], answer, time.thread_time() + MAX_SECONDS
    )


def _checkable(form: ReplyForm, tool: Tool, deadline: float) -> Tool:
    try:
        _compiled(form, [tool], None, deadline)
    except SettingError as error:
        log.warning("the schema of %s is not enforced: it %s", tool.name, error.problem)
        return replace(tool, parameters={})
    return tool


def _compiled(form: ReplyForm, tools: Sequence[Tool], answer: str | None, deadline: float) -> Constraint:
    """The `answer` is a schema's expression."""
    kind = HarmonyGrammar if form.calls is HARMONY else ReplyGrammar
    grammar, ways = kind(form.vocabulary, form.thinking, deadline), []
    if answer is not None and not form.must_call:
        ways.append(grammar.json(answer))
    if tools:
        or_text = answer is None and not form.must_call
        ways.append(grammar.calls(form.calls, tools, form.several_calls, or_text))
    constraint = Constraint(
        grammar.lark(form.thinks, f"({' | '.join(ways)})"), "tools" if tools else "json_schema"
    )
    Matcher(constraint, form.vocabulary)
    return constraint
