"""A loaded model."""

import functools
import logging
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from spec.kernels.backend import Backend
from spec.kernels.operations import F16_CACHE, CacheTypes, Operation
from spec.kernels.scores import Scores
from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.support.progress import progress_bar
from spec.target.architectures.parts.decoder import Decoder
from spec.target.architectures.parts.weights import Weights, dry_run, require_known_types
from spec.target.architectures.registry import architecture_of
from spec.target.files.model_file import ModelFile
from spec.target.lent import Target
from spec.target.memory import note_widened_types, require_memory
from spec.target.state import SequenceState
from spec.target.taps import PassTaps, Taps
from spec.target.tokenizer.chat_template import ChatTemplate
from spec.target.tokenizer.tokenizer import Tokenizer
from spec.target.tokenizer.vocabulary import Vocabulary
from spec.target.vision.encoder import ImageEncoder
from spec.target.vision.projector import is_projector

log = logging.getLogger(__name__)


class Segment(NamedTuple):
    """New rows for one sequence."""

    state: SequenceState
    tokens: Sequence[int]
    parents: Sequence[int] | None = None  # among the state's pending rows; by default, a chain
    scored: int | None = None  # logits are wanted for this many of the last rows; by default, all
    certain: bool = False  # a chain that the pass commits, which spares recurrent layers a replay
    embedded: Sequence[tuple[int, Floats]] = ()  # an image's embeddings, for the rows from this one on


class Output(NamedTuple):
    """What a pass gives for one segment."""

    scores: Scores
    taps: Taps


def operations_of(file: ModelFile) -> list[Operation]:
    """What a model asks of a back end. It fails if the file cannot run, and reads no matrix."""
    if is_projector(file):
        raise SpecError(f"{file.name} is an image encoder; name it with --mmproj, and its model with -m")
    architecture = architecture_of(file)
    require_known_types(file)
    weights = functools.partial(Weights, file, architecture.config(file))
    return dry_run(weights, lambda given: Decoder(given, architecture))


def missing_kernel(name: str, operations: Iterable[Operation], backend: Backend) -> str | None:
    """Why a back end cannot run the model of this `name`, if it cannot."""
    lacked = next(filter(None, map(backend.lacks, operations)), None)
    return lacked and f"{name} needs {lacked}, which the back end {backend.name} has no kernel for"


def require_kernels(name: str, operations: Iterable[Operation], backend: Backend) -> None:
    if reason := missing_kernel(name, operations, backend):
        raise SpecError(f"{reason}; choose another --backend")


class Model(Target):
    """Weights on a back end. Sequences keep their own state, so one model serves many."""

    def __init__(
        self,
        file: ModelFile,
        backend: Backend,
        cache_types: CacheTypes = F16_CACHE,
        mapped: Collection[str] = (),
        drafts: bool = False,
    ) -> None:
        """The `mapped` tensors stay in the file. If it `drafts`, all but its best logits may be rough."""
        require_kernels(file.name, operations_of(file), backend)
        require_memory(file, backend, mapped)
        note_widened_types(file, backend)
        self.mapped = frozenset(mapped)
        self.cache_types = cache_types.check()
        self.cache_format = backend.cache_format(cache_types)
        self.file, self.architecture = file, architecture_of(file)
        self.config = self.architecture.config(file)
        self.backend = backend
        self.vocabulary = Vocabulary(file.metadata)
        with progress_bar(f"Loading {file.name}", sum(t.nbytes for t in file.tensors.values())) as advance:
            self.decoder = Decoder(
                Weights(file, self.config, backend, advance, mapped), self.architecture, drafts
            )
        self.vision: ImageEncoder | None = None
        self.cache_bytes_per_token = self.new_state().token_bytes
        if self.config.latent_rank and cache_types.values != cache_types.keys:
            log.warning("%s caches latents, which take the keys' type; the values' has no effect", file.name)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.file, self.vocabulary)

    @functools.cached_property
    def chat_template(self) -> ChatTemplate:
        if not (source := self.file.metadata.text("tokenizer.chat_template", "")):
            raise SpecError(f"{self.file.name} has no chat template; use --raw to continue the text as it is")
        return ChatTemplate(source, self.vocabulary)

    def new_state(self, cache_types: CacheTypes | None = None) -> SequenceState:
        return SequenceState.empty(self.backend, self.config, cache_types or self.cache_types)

    def drop(self, state: SequenceState, first: int, count: int) -> None:
        """Remove tokens from the middle of an attention-only state, without reading the rest again."""
        state.cache.drop(first, count, len(state.tokens), self.decoder.blocks.cache_ropes)
        state.note_dropped(first, count)

    def forward(self, segments: Sequence[Segment]) -> list[Floats]:
        """Like `score`, but returns each segment's logits whole, [scored rows, vocabulary size]."""
        return [output.scores.numpy() for output in self.score(segments)]

    def score(self, segments: Sequence[Segment], layers: Collection[int] = ()) -> list[Output]:
        """Run all the segments in one pass, leaving their rows pending unless they are certain.

        The `layers` are tapped. The final norm counts as the layer after the last.
        """
        if any(not 0 <= layer <= self.config.layers for layer in layers):
            raise ValueError("a tap is outside the model")
        spans = [segment.state.span(segment.tokens, segment.parents, segment.certain) for segment in segments]
        tokens: list[int] = []
        scored_rows: list[int] = []
        parts, owned, embedded = [], [], dict[int, Floats]()
        for segment in segments:
            scored = len(segment.tokens) if segment.scored is None else segment.scored
            owned.append(range(len(tokens), len(tokens) + len(segment.tokens)))
            embedded |= {len(tokens) + row: values for row, values in segment.embedded}
            tokens += segment.tokens
            parts.append((len(scored_rows), scored))
            scored_rows += range(len(tokens) - scored, len(tokens))
        logits, tapped = self.decoder(tokens, spans, scored_rows, layers, embedded)
        for segment, span in zip(segments, spans, strict=True):
            segment.state.add(segment.tokens, span, segment.certain)
        scores, taps = (
            self.backend.scores(logits, len(self.vocabulary)),
            PassTaps(self.backend, tapped, len(tokens) == 1),
        )
        return [
            Output(scores.part(*part), Taps(taps, [*tapped], rows))
            for part, rows in zip(parts, owned, strict=True)
        ]
