"""One request, and its reply as it grows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from spec.engine.grammar.matcher import Constraint
from spec.engine.reply_text import ReplyText
from spec.engine.sampler import Sampler
from spec.engine.sampling import Sampling
from spec.engine.statistics import Statistics
from spec.engine.verification import ChainVerifier, Rule
from spec.kernels.scores import Logits
from spec.kernels.stored import Floats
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
        rule: Rule | None = None,
    ) -> None:
        self.request = request
        self.sampler = Sampler(
            request.sampling, vocabulary, request.prompt, request.choice, request.constraint
        )
        self.verifier = ChainVerifier(rule, self.sampler, request.choice) if rule else None
        self.tokens: list[Token] = []
        self.statistics = Statistics()
        self.finish_reason: FinishReason | None = None
        self.error: Exception | None = None
        self.slot: int | None = None  # set when it starts
        self.dropped = 0  # tokens that context shifts took out of the model's view
        self._context_size = context_size
        room = MAX_SHIFTED_REPLY if shifts else context_size - len(request.prompt)
        self.limit = room if (wanted := request.sampling.max_tokens) is None else min(room, wanted)
        self._vocabulary = vocabulary
        self._text = ReplyText(request.sampling.stop)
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
            self.finish_reason == "length" and self.limit != self.request.sampling.max_tokens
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
        drawn = self.sampler.draw(logits)
        token = drawn if ruled is None else ruled
        self.sampler.accept(token)
        ended, full = token in self._vocabulary.end_tokens, len(self.tokens) + 1 == self.limit
        shown = token in self.request.shown or token in self._vocabulary.markup_tokens
        piece = b"" if ended and not shown else self._vocabulary.piece(token, shown)
        text = self._text.add(piece, last=ended or full)
        wanted = self.request.sampling.logprobs is not None
        logprob, alternatives = self.sampler.log_probabilities(logits, token) if wanted else (None, ())
        self.tokens.append(Token(token, text, proposers(token), logprob, alternatives))
        self.statistics.tokens += 1
        if ended or self._text.stopped_by is not None:
            self.finish_reason = "stop"
        elif full:
            self.finish_reason = "length"
        return token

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
