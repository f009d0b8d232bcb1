"""The grammar of a whole reply: its reasoning, then text, JSON or tool calls."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from spec.chat.formats import GAP, PYTHON_TAG, CallFormat, Tags, Thinking, Tool, literal_pattern
from spec.chat.rules import ANY, SPACE, Rules, Text, literal, pattern
from spec.chat.schemas import parameters_of
from spec.chat.tag_grammar import TagGrammar
from spec.chat.value_grammar import ValueGrammar
from spec.target.tokenizer.vocabulary import Vocabulary

_EARLIER_LINES = r"(?s:.*\n)?"


class _Calls(NamedTuple):
    """The ways into a run of calls, through its end."""

    trigger: str
    after_trigger: str
    mention: Text  # what may follow the trigger in prose
    untriggered: str  # some text, and then a call without its opening tag


class ReplyGrammar:
    """Each method returns a Lark expression, and adds the rules that it needs."""

    def __init__(self, vocabulary: Vocabulary, thinking: Thinking, deadline: float) -> None:
        self._rules, self._thinking = Rules(vocabulary.control, thinking.tokens, deadline), thinking
        self._calls: _Calls | None = None

    def lark(self, thinks: bool, answer: str) -> str:
        return self._rules.lark(self._thought(self._rules.rule(answer)) if thinks else answer)

    def _thought(self, answer: str) -> str:
        rules, (start, end, *_) = self._rules, self._thinking
        # A call ends the reasoning, though the model may still close it.
        closing = f"({rules.sequence(SPACE, end)} {rules.sequence(SPACE)})?"
        reasoning = self._prose(lambda text: f"{rules.sequence(text, end, lazy=True)} {answer}", closing)
        return f"{rules.sequence(SPACE, start, lazy=True)} {reasoning} | {answer}"

    def _prose(self, ending: Callable[[Text], str], after_calls: str = "") -> str:
        """Text that comes to its `ending`, or to calls."""
        rules = self._rules
        if not (calls := self._calls):
            return ending(ANY)

        def onwards(text: Text, triggered: str) -> str:
            return f"{ending(text)} | {rules.sequence(text, calls.trigger, lazy=True)} {triggered}"

        triggered = rules.named(
            ("triggered", after_calls),
            lambda name: f"{calls.after_trigger} {after_calls} | {onwards(calls.mention, name)}",
        )
        untriggered = f" | {calls.untriggered} {after_calls}" if calls.untriggered else ""
        return rules.rule(onwards(ANY, triggered) + untriggered)

    def json(self, expression: str) -> str:
        return f"{self._rules.sequence(SPACE)} {self._rules.rule(expression)}"

    def calls(self, calls: CallFormat, tools: Sequence[Tool], several: bool, or_text: bool) -> str:
        """With `or_text`, any text, which calls may end."""
        rules = self._rules
        if not calls.opener:
            return self._whole_reply_calls(calls, tools, or_text)
        bodies = {tool.name: rules.rule(self._after_head(calls, tool)) for tool in tools}

        def one(*lead: Text | str, lazy: bool = False) -> str:
            kind = ["function", calls.kind] if calls.kind else []
            heads = (rules.sequence(*lead, *kind, pattern(calls.head_for([n])), lazy=lazy) for n in bodies)
            return rules.rule(" | ".join(map("{} {}".format, heads, bodies.values())))

        opened = one(SPACE, calls.opener)
        either = f"({opened} | {one()})" if calls.bare_start else opened
        section_end = f"({rules.sequence(SPACE, calls.section[1])})?" if calls.section[1] else ""
        rest = " ".join([f"{either}*" * several, section_end, rules.sequence(SPACE)])
        after_trigger = f"{opened if calls.section[0] else one()} {rest}"
        untriggered = f"{one(pattern(_EARLIER_LINES), lazy=True)} {rest}" if calls.bare_start else ""
        self._calls = _Calls(calls.trigger, after_trigger, self._mention(calls, [*bodies]), untriggered)
        if or_text:
            return self._prose(rules.sequence)
        triggered = f"{rules.sequence(SPACE, calls.trigger)} {after_trigger}"
        return f"({triggered} | {one()} {rest})" if calls.bare_start else triggered

    def _mention(self, calls: CallFormat, names: Sequence[str]) -> Text:
        """Once the text after a trigger looks like a call, it must be one, to a known tool."""
        if calls.section[0]:
            sign = GAP + literal_pattern(calls.opener)
        else:
            sign = calls.sign or rf"\w|{calls.head_for(names)}{calls.name_end}"
        return self._rules.without(ANY, f"/({sign})(?s:.*)/")

    def _whole_reply_calls(self, calls: CallFormat, tools: Sequence[Tool], or_text: bool) -> str:
        rules, gap = self._rules, ValueGrammar(self._rules, {}, "json").gap

        def head(name: str) -> str:
            if or_text:
                return rules.sequence(pattern(calls.head_for([name])), lazy=True)
            # One lexeme would outlast the opening brace of an answer under a schema, and end that path.
            words = ["{", '"name"', ":", json.dumps(name, ensure_ascii=False), ",", '"parameters"', ":"]
            return f"{rules.sequence(SPACE)} " + f" {gap} ".join(map(literal, words))

        one = rules.rule(" | ".join(f"{head(tool.name)} {self._after_head(calls, tool)}" for tool in tools))
        call = f"({rules.sequence(PYTHON_TAG)})? {one}"
        return f"({call} | {rules.sequence(ANY)})" if or_text else call

    def _after_head(self, calls: CallFormat, tool: Tool) -> str:
        rules = self._rules
        if isinstance(tags := calls.arguments, Tags):
            root = tool.parameters
            return " | ".join(
                TagGrammar(rules, calls, tags, root, each).arguments() for each in parameters_of(root)
            )
        own_id = f"({rules.sequence(calls.own_id)} /[0-9A-Za-z]{{1,64}}/)?" if calls.own_id else ""
        arguments, tail = self._arguments(tool, tags == "quoted"), pattern(calls.tail)
        return f"{own_id} {rules.sequence(calls.separator)} {arguments} {rules.sequence(tail, calls.closer)}"

    def _arguments(self, tool: Tool, quoted: bool = False) -> str:
        values = ValueGrammar(self._rules, tool.parameters, "quoted" if quoted else "json")
        objects = self._rules.rule(" | ".join(map(values.members, parameters_of(tool.parameters))))
        return objects if quoted else f"{self._rules.sequence(SPACE)} {objects}"
