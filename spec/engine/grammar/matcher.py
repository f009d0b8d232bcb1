"""Follows a reply through its grammar, and says which tokens may come next."""

import functools
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from spec.engine.candidates import Candidates
from spec.engine.grammar.gbnf import gbnf_to_lark
from spec.engine.grammar.schema import json_expression
from spec.engine.sampling import Sampling
from spec.support.errors import SettingError, SpecError
from spec.target.tokenizer.vocabulary import Vocabulary

MAX_GRAMMAR_CHARACTERS = 1 << 20
# An ambiguous grammar gets slower with every token, and other requests wait for it.
MAX_SECONDS_PER_TOKEN = 1.0

# Without this, forced text would be held to one spelling in tokens, and masks would need our encoder.
_OPTIONS = '%llguidance {"no_forcing": true}\n'
# GBNF's one-character lexemes make a mask visit many more parser items than llguidance expects.
_ITEMS_PER_MASK = 1_000_000
# In prose, each of an agent's tools has a lexeme that waits for its call.
_LEXER_FUEL = 5_000_000
# Few, apart from some for each alternative and each property, so that an ambiguous grammar fails early.
_ITEMS_PER_ROW = 1000
# The compiler recurses along chains of rules and references, and a stack overflow there cannot be caught.
_STACK_BYTES = 255 << 20
_stack_lock = threading.Lock()

Result = TypeVar("Result")


class Constraint(NamedTuple):
    lark: str
    setting: str  # what to blame if it is wrong
    lead: tuple[int, ...] = ()  # tokens of the prompt that the grammar covers too


def check_size(setting: str, text: str) -> str:
    if len(text) > MAX_GRAMMAR_CHARACTERS:
        raise SettingError(setting, f"is over the limit of {MAX_GRAMMAR_CHARACTERS} characters; shorten it")
    return text


def constraint_of(sampling: Sampling, vocabulary: Vocabulary) -> Constraint | None:
    if sampling.grammar is not None:
        return Constraint(gbnf_to_lark(check_size("grammar", sampling.grammar), vocabulary), "grammar")
    if sampling.json_schema is None:
        return None
    expression = json_expression(sampling.json_schema)
    return Constraint(f"start: {check_size('json_schema', expression)}", "json_schema")


class _Tokens:
    """The shape that `TokenizerWrapper` wants. Control tokens match no text, only their own ids."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        pieces = [vocabulary.piece(token) for token in range(len(vocabulary))]
        self.special_token_ids = [
            t for t, piece in enumerate(pieces) if not piece or t in vocabulary.end_tokens
        ]
        self.tokens = [piece or b"<%d>" % token for token, piece in enumerate(pieces)]
        self.eos_token_id, self.bos_token_id = min(vocabulary.end_tokens), None

    def __call__(self, text: bytes) -> list[int]:
        return []


@functools.lru_cache(2)
def _tokenizer(vocabulary: Vocabulary) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Tokens(vocabulary)), eos_token=sorted(vocabulary.end_tokens))


def prepare_for_grammars(vocabulary: Vocabulary) -> None:
    """In the background. The first grammar would otherwise hold up every reply for a second or more."""
    if vocabulary.end_tokens:
        threading.Thread(target=_tokenizer, args=(vocabulary,), name="grammars").start()


def _with_deep_stack(function: Callable[[], Result]) -> Result:
    results: list[Result] = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    with _stack_lock:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(usual)
    thread.join()
    return results[0]


@functools.lru_cache(8)
def _compiled(lark: str, vocabulary: Vocabulary) -> LLMatcher:
    """Agents send the same tools with every request."""
    tokenizer, grammar = _tokenizer(vocabulary), LLMatcher.grammar_from_lark(_OPTIONS + lark)
    row = _ITEMS_PER_ROW + 2 * lark.count("|") + 4 * lark.count('":')
    limits = LLParserLimits(
        step_max_items=_ITEMS_PER_MASK,
        step_lexer_fuel=_LEXER_FUEL,
        max_items_in_row=row,
        verbose_errors=False,
    )
    return _with_deep_stack(lambda: LLMatcher(tokenizer, grammar, log_level=0, limits=limits))


def _problem(matcher: LLMatcher) -> str:
    message = matcher.get_error()
    if "NoExtension" in message:
        return "no text can complete it; check its rules"
    if re.search(r"symbols\.len|Too many items|row has \d+ items|too big|fuel", message):
        return "it is too large or too ambiguous; simplify it"
    # A position would be in our translation, and not in what the user wrote.
    return re.sub(r"^(at \d+\(\d+\): )*(failed to compile JSON schema: )?", "", message).partition("\n")[0][
        :200
    ]


class Matcher:
    def __init__(self, constraint: Constraint, vocabulary: Vocabulary) -> None:
        self._setting = constraint.setting
        self._started, self._spent = 0.0, 0.0  # seconds of this thread, the latter on the present token
        self._ends = sorted(vocabulary.end_tokens)
        if not self._ends:
            raise SpecError("this model has no token that ends a reply, so it cannot follow a grammar")
        self._matcher = _compiled(constraint.lark, vocabulary).deep_copy()
        if self._matcher.is_error():
            raise SettingError(self._setting, f"cannot be used: {_problem(self._matcher)}")
        if not self._matcher.consume_tokens(list(constraint.lead)):
            raise SettingError(
                self._setting, "does not allow the text that the last message starts the reply with"
            )

    def forced_ends(self) -> list[int]:
        """The tokens that end a reply if nothing else may follow, and otherwise none."""
        return self._ends if self._matcher.is_stopped() else []

    def allows(self, tokens: Sequence[int]) -> bool:
        return self._matcher.validate_tokens(list(tokens)) == len(tokens)

    def first_allowed(self, tokens: Iterable[int], count: int) -> list[int]:
        """Up to `count`. Where most tokens are allowed a mask is slow, and trying the best few is quick."""
        self._started, found = time.thread_time(), []
        for token in tokens:
            if self._matcher.validate_tokens([token]):
                found.append(token)
            self._check()
            if len(found) == count:
                break
        return found

    def allowed(self, candidates: Candidates) -> Candidates:
        """Of a whole vocabulary."""
        self._started = time.thread_time()
        bits = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        self._check()
        return candidates.take(bits[: len(candidates.tokens)].view(bool) & (candidates.logits > -np.inf))

    def accept(self, token: int) -> None:
        if token not in self._ends:
            self._started = time.thread_time()
            self._matcher.consume_token(token)
            self._check()
        self._spent = 0.0

    def _check(self) -> None:
        if self._matcher.is_error():
            raise SettingError(self._setting, f"cannot be followed further: {_problem(self._matcher)}")
        now = time.thread_time()
        self._started, self._spent = now, self._spent + now - self._started
        if self._spent > MAX_SECONDS_PER_TOKEN:
            raise SettingError(self._setting, "takes over a second for one token; make it less ambiguous")
