"""The grammar of arguments that are written as elements, with bare text for their strings.

A closing tag ends such a string only if another element follows, or the end of the call. So each lexeme runs
from a value to the next key, and has a variant in which the closing tag is missing. parser.py reads the same.
"""

from collections.abc import Mapping
from typing import Any, Literal

from spec.chat.formats import GAP, CallFormat, Tags, literal_pattern
from spec.chat.rules import ANY, SPACE, Rules, Text, literal, pattern, taking, when_complete
from spec.chat.schemas import Members, alternatives, is_free_text, types_of, unnamed_schema, values_of
from spec.chat.value_grammar import ValueGrammar

# What has just been written. While required parameters are missing, text is "guarded".
Place = Literal["head", "value", "text", "guarded"]

_ANY_KEY = r'[^<>"\n]{1,128}'
_TELLING = 4  # so many characters of a key's tag show that it is one


class TagGrammar:
    def __init__(
        self, rules: Rules, calls: CallFormat, tags: Tags, root: Mapping[str, Any], members: Members
    ) -> None:
        self._rules, self._calls, self._tags, self._root = rules, calls, tags, root
        self._members, self._complete = members, when_complete(members.required)
        self._values, self._ending = ValueGrammar(rules, root, "python"), tags.last or calls.closer

    def arguments(self) -> str:
        """Through the end of the call."""
        closer = f" ({self._rules.sequence(SPACE, self._calls.closer)})?" if self._tags.last else ""
        return f"{self._after('head')}::0x0{closer}"

    def _text(self, guarded: bool) -> Text:
        """It cannot hold what ends it. So a model that may not end is stopped, and sooner if `guarded`."""
        tags, end = self._tags, literal_pattern(self._tags.end) + GAP
        endings = [end + literal_pattern(each) for each in (tags.before_key[:_TELLING], self._ending)]
        if tags.last:
            endings.append(literal_pattern("\n" + tags.last) + GAP + literal_pattern(self._calls.closer))
        if guarded and tags.line_break:
            endings.append(literal_pattern(tags.line_break) + end + literal_pattern("</"))
        return self._rules.without(ANY, f"/(?s:.*)({'|'.join(endings)})(?s:.*)/")

    def _after(self, place: Place) -> str:
        rules, tags, members = self._rules, self._tags, self._members
        is_text = place in ("text", "guarded")
        lead = self._text(place == "guarded") if is_text else pattern(r"\n?")
        closed: list[Text | str] = [SPACE] if place == "head" else [tags.end, SPACE]
        if is_text or (place == "value" and tags.line_break):
            closed.insert(0, lead)
        unclosed: list[Text | str] = [lead, "\n"] if is_text else ["\n"]

        def element(index: int | None, key: Text, schema: object) -> str:
            first, *others = tags.after_key
            opening = [tags.before_key, key, first, *(part for each in others for part in (SPACE, each))]
            ways = [closed] if place == "head" or index is None else [closed, unclosed]
            keys = " | ".join(rules.sequence(*way, *opening, lazy=is_text) for way in ways)
            return taking(index, rules.rule(keys), self._value(schema))

        def body(_name: str) -> str:
            steps = [
                element(index, Text(literal(name) or '""'), schema)
                for index, (name, schema) in enumerate(members.named.items())
            ]
            if (others := unnamed_schema(members)) is not False:
                known, key = " | ".join(map(literal, filter(None, members.named))), pattern(_ANY_KEY)
                steps.append(element(None, rules.without(key, known) if known else key, others))
            ends = [rules.sequence(*closed, self._ending, lazy=is_text)]
            if place == "value":
                ends.append(rules.sequence(*unclosed, self._ending))
            elif place == "text":
                ends += self._unclosed_ends(lead)
            # With none of the steps, the condition is still what makes it a rule with a parameter.
            return " | ".join(
                [*steps, f"{rules.rule(' | '.join(ends))} %if or({self._complete}, is_ones(_))"]
            )

        return rules.named((self, place), body, suffix="::_")

    def _unclosed_ends(self, text: Text) -> list[str]:
        """Where the call's last tags could also be text, they end it only at the end of the reply."""
        rules, calls, last = self._rules, self._calls, self._tags.last
        following = "".join(f"({literal_pattern(each)}{GAP})?" for each in (calls.closer, calls.section[1]))
        at_the_end = rules.sequence(text, self._ending, pattern(GAP + following))
        if not last:
            return [at_the_end]
        return [at_the_end, rules.sequence(text, "\n", last, SPACE, calls.closer, lazy=True)]

    def _value(self, schema: object) -> str:
        """A rule for the value and all that follows it."""
        options, rules = alternatives(schema, self._root) or [{}], self._rules

        def text(_name: str) -> str:
            ways = [f"{self._after('text')}::_ %if {self._complete}"]
            if self._members.required:
                ways.append(f"{self._after('guarded')}::_ %if not({self._complete})")
            return " | ".join(ways)

        if is_free_text(options):
            return rules.named((self, "either text"), text, suffix="::_")
        words = [value for each in options for value in values_of(each) if isinstance(value, str)]
        others = [
            {"enum": [v for v in values_of(each) if not isinstance(v, str)]} if values_of(each) else each
            for each in options
            if types_of(each) != {"string"}
        ]
        # A word and a value compete, so neither may take the line break into its own lexeme.
        forms = [literal(word) or '""' for word in words]
        forms += [self._values.value({"anyOf": others})] if others else []
        gap = literal(self._tags.line_break) + "?" if self._tags.line_break else ""
        value = rules.rule(f"{gap} ({' | '.join(forms)})")
        return rules.named((self, value), lambda _: f"{value} {self._after('value')}::_", suffix="::_")
