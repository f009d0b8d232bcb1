"""One request, and its reply as it grows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from spec.engine.grammar.matcher import Constraint
from spec.engine.pooling import Pool, Pooling
from spec.engine.reasoning import Reasoning
from spec.engine.reply_text import ReplyText
from spec.engine.sampler import Sampler
from spec.engine.sampling import Sampling
from spec.engine.statistics import Statistics
from spec.engine.verification import Ruling, Verifier
from spec.kernels.scores import Logits
from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.target.tokenizer.vocabulary import Vocabulary
from spec.target.vision.encoder import PlacedImage
from spec.target.vision.places import ImagePlace

MAX_SHIFTED_REPLY = 2**31 - 1
FinishReason = Literal["stop", "length", "cancelled", "error"]


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    sampling: Sampling = field(default_factory=Sampling)
    choice: int = 0  # replies with one seed and different choices are independent
    drafters: Collection[str] | None = None  # names; None allows all of the engine's
    draft_max: int | None = None  # None takes the engine's
    cache_prompt: bool = True
    slot: int | None = None  # None takes the best one that is free
    constraint: Constraint | None = None  # replaces the sampling's grammar or schema
    shown: Collection[int] = ()  # control tokens whose text belongs in the reply
    owner: str = ""  # drafters carry text over only between the requests of one owner
    images: Sequence[PlacedImage] = ()
    keep: int | None = None  # first tokens that a shift spares; -1 is the prompt, and None the engine's
    behind: int = 0  # it waits for a slot as if it had come so many starts later
    reasoning: Reasoning | None = None
    ends: Collection[int] = ()  # tokens that end this reply, beside the vocabulary's
    least_indent: int = 0  # a later line that is indented less ends the reply
    line_seconds: float | None = None  # after so long, the next line break ends it
    most_alternatives: int | None = None  # of all its tokens together
    pooling: Pooling | None = None  # asks for the prompt's embedding

    @property
    def places(self) -> list[ImagePlace]:
        return [each.place for each in self.images]


@dataclass(frozen=True)
class Token:
    id: int
    text: str  # what it released, which lags while a character or a stop string is incomplete
    source: str | None  # the drafter that proposed it; None if it is the target's own
    logprob: float | None = None
    alternatives: tuple[tuple[int, float], ...] = ()  # (id, log-probability), best first


class Generation:
    """Iterating runs the engine and yields each token. Leaving the loop early cancels the reply."""

    def __init__(
        self,
        request: Request,
        vocabulary: Vocabulary,
        context_size: int,
        advance: Callable[["Generation"], None],
        shifts: bool = False,
        rule: Ruling | None = None,
    ) -> None:
        self.request = request
        self.sampler = Sampler(
            request.sampling, vocabulary, request.prompt, request.choice, request.constraint
        )
        self.verifier = Verifier(rule, self.sampler, request.choice) if rule else None
        self.tokens: list[Token] = []
        self.statistics = Statistics()
        self.finish_reason: FinishReason | None = None
        self.error: Exception | None = None
        self.slot: int | None = None  # set when it starts
        self.dropped = 0  # tokens that context shifts took out of the model's view
        self.pool = Pool(request.pooling) if request.pooling else None
        self.turn = 0  # its place in the queue
        self.passed_over = 0  # passes in a row that read none of its prompt
        self.debt = 0.0  # seconds that its sampler has taken beyond its share
        self._context_size, self._alternatives = context_size, 0
        room = MAX_SHIFTED_REPLY if shifts else context_size - len(request.prompt)
        self.limit = room if (wanted := request.sampling.max_tokens) is None else min(room, wanted)
        self._vocabulary = vocabulary
        self._text = ReplyText(request.sampling.stop, request.reasoning, request.least_indent)
        self._advance = advance

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def ids(self) -> list[int]:
        """The token that ended the reply is among them."""
        return [token.id for token in self.tokens]

    @property
    def remaining(self) -> int:
        """How many more tokens may come before the reply ends or the context shifts."""
        before_shift = self._context_size + self.dropped + 1 - len(self.request.prompt)
        return min(self.limit, before_shift) - len(self.tokens)

    @property
    def truncated(self) -> bool:
        """Whether the context became full, so that the reply ended or the context shifted."""
        return self.dropped > 0 or (
            self.finish_reason == "length"
            and len(self.tokens) == self.limit != self.request.sampling.max_tokens
        )

    @property
    def stop_string(self) -> str | None:
        return self._text.stopped_by

    def emit(
        self, logits: Logits | Floats, proposers: Callable[[int], str | None], ruled: int | None = None
    ) -> int:
        """Draw the next token and append it. `proposers` names the drafter behind a token, if any.

        A token that the `verifier` has `ruled` on takes the draw's place.
        """
        request, thought = self.request, self._text.thought
        imposed = thought.imposed(self._may_follow) if thought else None
        if (token := imposed) is None:
            drawn = self.sampler.draw(logits)
            token = drawn if ruled is None else ruled
        self.sampler.accept(token, was_drawn=imposed is None)
        ended = token in self._vocabulary.end_tokens or token in request.ends
        full = len(self.tokens) + 1 == self.limit
        shown = token in request.shown or token in self._vocabulary.markup_tokens
        piece = b"" if ended and not shown else self._vocabulary.piece(token, shown)
        if request.line_seconds is not None and b"\n" in piece:
            full |= self.statistics.seconds > request.line_seconds
        text = self._text.add(piece, last=ended or full)
        self.tokens.append(Token(token, text, proposers(token), *self._log_probabilities(logits, token)))
        self.statistics.tokens += 1
        if ended or self._text.stopped_by is not None:
            self.finish_reason = "stop"
        elif full or self._text.outdented:
            self.finish_reason = "length"
        return token

    def _may_follow(self, tokens: Sequence[int]) -> bool:
        return not self._text.is_within_character and self.sampler.allows(tokens)

    def _log_probabilities(
        self, logits: Logits | Floats, token: int
    ) -> tuple[float | None, tuple[tuple[int, float], ...]]:
        if self.request.sampling.logprobs is None:
            return None, ()
        logprob, alternatives = self.sampler.log_probabilities(logits, token)
        self._alternatives += len(alternatives)
        if (most := self.request.most_alternatives) is not None and self._alternatives > most:
            raise SpecError(
                f"the reply has over {most} alternatives in all; ask for fewer, or for fewer tokens"
            )
        return logprob, alternatives

    def fail(self, error: Exception) -> None:
        if self.finish_reason is None:
            self.error, self.finish_reason = error, "error"

    def cancel(self) -> None:
        """Safe from any thread. The slot is free from the next round."""
        self.finish_reason = self.finish_reason or "cancelled"

    def __iter__(self) -> Iterator[Token]:
        sent = 0
        try:
            while self.finish_reason is None or sent < len(self.tokens):
                if sent == len(self.tokens):
                    self._advance(self)
                else:
                    yield self.tokens[sent]
                    sent += 1
        finally:
            self.cancel()
        if self.error:
            raise self.error
