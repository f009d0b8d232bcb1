"""A loaded model."""

import functools
import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

from spec.kernels.backend import F16_CACHE, Backend, CacheTypes
from spec.kernels.stored import Floats
from spec.support.errors import SpecError
from spec.support.progress import progress_bar
from spec.target.architectures import build_decoder, check_tensors, require_architecture
from spec.target.architectures.config import DFLASH
from spec.target.files.model_file import ModelFile
from spec.target.memory import note_widened_types, require_memory
from spec.target.state import SequenceState
from spec.target.tokenizer.chat_template import ChatTemplate
from spec.target.tokenizer.tokenizer import Tokenizer
from spec.target.tokenizer.vocabulary import Vocabulary
from spec.target.vision.encoder import ImageEncoder

log = logging.getLogger(__name__)

# The residual stream as it leaves each of some layers, [rows, width].
Taps = dict[int, Floats]


class Segment(NamedTuple):
    """New rows for one sequence."""

    state: SequenceState
    tokens: Sequence[int]
    parents: Sequence[int] | None = None  # among the state's pending rows; by default, a chain
    scored: int | None = None  # logits are wanted for this many of the last rows; by default, all
    certain: bool = False  # a chain that the pass commits, which spares recurrent layers a replay
    embedded: Sequence[tuple[int, Floats]] = ()  # an image's embeddings, for the rows from this one on


def check_loadable(file: ModelFile, backend: Backend, may_be_dflash: bool = False) -> None:
    if not may_be_dflash or file.architecture != DFLASH:
        require_architecture(file.architecture, file.name)
    require_known_types(file, backend)
    check_tensors(file)


def require_known_types(file: ModelFile, backend: Backend) -> None:
    for name, tensor in file.tensors.items():
        if tensor.type not in backend.weight_types:
            raise SpecError(
                f"{file.name} stores {name} as {tensor.type}, a type that spec has no kernel for; "
                "use another quantization, such as Q4_K_M"
            )


class Model:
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
        check_loadable(file, backend)
        require_memory([file], backend, mapped)
        note_widened_types(file, backend)
        self.mapped = frozenset(mapped)
        self.cache_types = cache_types.check()
        self.cache_format = backend.cache_format(cache_types)
        self.file = file
        self.backend = backend
        self.vocabulary = Vocabulary(file.metadata)
        with progress_bar(f"Loading {file.name}", sum(t.nbytes for t in file.tensors.values())) as advance:
            self.decoder = build_decoder(file, backend, advance, mapped, drafts)
        self.config = self.decoder.config
        self.vision: ImageEncoder | None = None
        self.cache_bytes_per_token = self.new_state().token_bytes
        if self.config.latent and cache_types.values != cache_types.keys:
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
        self.decoder.drop(state.cache, first, count, len(state.tokens))
        state.note_dropped(first, count)

    def forward(self, segments: Sequence[Segment]) -> list[Floats]:
        """Score all the segments in one pass, leaving their rows pending unless they are certain.

        Returns [scored rows, vocabulary size] logits for each.
        """
        return self.forward_tapped(segments, ())[0]

    def forward_tapped(
        self, segments: Sequence[Segment], layers: Collection[int]
    ) -> tuple[list[Floats], list[Taps]]:
        """Also returns each segment's taps. The last layer has none."""
        if any(not 0 <= layer < self.config.layers - 1 for layer in layers):
            raise ValueError("a tap is outside the model")
        spans = [segment.state.span(segment.tokens, segment.parents, segment.certain) for segment in segments]
        tokens: list[int] = []
        scored_rows: list[int] = []
        parts, owned, embedded = [], [], dict[int, Floats]()
        for segment in segments:
            scored = len(segment.tokens) if segment.scored is None else segment.scored
            owned.append(slice(len(tokens), len(tokens) + len(segment.tokens)))
            embedded |= {len(tokens) + row: values for row, values in segment.embedded}
            tokens += segment.tokens
            parts.append(slice(len(scored_rows), len(scored_rows) + scored))
            scored_rows += range(len(tokens) - scored, len(tokens))
        logits, tapped = self.decoder(tokens, spans, scored_rows, layers, embedded)
        for segment, span in zip(segments, spans, strict=True):
            segment.state.add(segment.tokens, span, segment.certain)
        taps = [{layer: values[rows] for layer, values in tapped.items()} for rows in owned]
        return [logits[part, : len(self.vocabulary)] for part in parts], taps
