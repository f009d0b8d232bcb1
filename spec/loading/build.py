"""The third step: download, convert and load the weights where the plan puts them, and make the engine."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from spec.adaptive.controller import Controller, FixedController
from spec.drafters.corpus import MAX_CORPUS_TOKENS, Corpus
from spec.drafters.drafter import Drafter
from spec.drafters.model_drafter import ModelDrafter
from spec.drafters.ngram import NgramDrafter
from spec.engine.engine import Engine
from spec.kernels.backend import CPU
from spec.loading.plan import Planned, gpus_work, plan_on
from spec.loading.sources import downloaded
from spec.support.errors import SettingError, SpecError
from spec.support.plugins import Plugin
from spec.target.architectures.registry import architecture_of
from spec.target.files.model_file import ModelFile
from spec.target.memory import choose_mapped, require_memory
from spec.target.model import Model
from spec.target.placement.backends import Placed, place
from spec.target.vision.encoder import ImageEncoder
from spec.target.vision.projector import own_projector, read_projector

log = logging.getLogger(__name__)

_MOST_CHARACTERS_PER_TOKEN = 8  # on average, in any real text


class Models(NamedTuple):
    """Loaded weights. Several engines may share them."""

    planned: Planned
    target: Model
    drafters: Sequence[ModelDrafter]  # one for each of the resolved drafts
    corpus: Corpus
    spare_bytes: int | None  # for the prompt cache, if that is on a GPU

    def engine(self, drafters: Sequence[Drafter], controller: Controller, **changes: Any) -> Engine:
        """An engine with the settings, apart from `changes` to `Engine`'s keywords."""
        settings, plan = self.planned.resolved.settings, self.planned.plan
        limits = settings.cache_limits
        if self.spare_bytes is not None:
            limits = limits._replace(cache_ram=int(min(limits.budget(), self.spare_bytes)) >> 20)
        keywords: dict[str, Any] = limits._asdict() | {
            "draft_max": settings.draft_max,
            # On the CPU the cache grows with use, so only a setting limits the context.
            "context_size": plan.context if plan.uses_gpus else settings.context_size,
            "slots": settings.slots,
            "context_shift": settings.context_shift,
            "keep": settings.keep,
        }
        engine = Engine(self.target, drafters, controller, **keywords | changes)
        engine.prompt_rows = plan.batch
        return engine


def _corpus(documents: Sequence[str], model: Model) -> Corpus:
    too_long = SettingError("ngram_corpus", f"holds over {MAX_CORPUS_TOKENS:,} tokens; give less text")
    if sum(map(len, documents)) > _MOST_CHARACTERS_PER_TOKEN * MAX_CORPUS_TOKENS:
        raise too_long
    encoded = [model.tokenizer.encode(text, add_bos=False) for text in documents]
    if sum(map(len, encoded)) > MAX_CORPUS_TOKENS:
        raise too_long
    return Corpus.of(encoded)


def _image_encoder(planned: Planned, target: ModelFile, projector: ModelFile | None) -> ImageEncoder | None:
    settings = planned.resolved.settings
    tokens = settings.image_min_tokens, settings.image_max_tokens
    if projector:
        encoder = ImageEncoder(projector, target, planned.host, *tokens)
        if settings.mmproj is not None:
            encoder.network  # noqa: B018 (whoever names a projector should not wait for it at the first image)
        return encoder
    if settings.mmproj_auto and architecture_of(target).projector and (folder := own_projector(target)):
        try:
            return ImageEncoder(read_projector(folder, target.name), target, planned.host, *tokens)
        except SpecError as error:
            log.warning("taking text only: %s", error)
    elif any(tokens):
        log.warning("--image-min-tokens and --image-max-tokens have no effect without --mmproj")
    return None


def _load_target(planned: Planned, placed: Placed, file: ModelFile, drafts: Sequence[ModelFile]) -> Model:
    """What does not fit in memory beside the `drafts` stays in its file."""
    settings, host = planned.resolved.settings, planned.host
    pairs = zip(planned.resolved.drafts, drafts, strict=True) if planned.plan.drafter == CPU else ()
    beside = {draft.name: found.kind.host_bytes(draft, host) for found, draft in pairs}
    limit = None if settings.weights_ram is None else settings.weights_ram << 20
    mapped, held = choose_mapped(file, placed.target, settings.mmap, limit, sum(beside.values()))
    require_memory(file, placed.target, mapped, beside)
    placed.target.hold_experts(held)
    return Model(file, placed.target, settings.cache_types, mapped)


def load_models(planned: Planned) -> Models:
    resolved, settings = planned.resolved, planned.resolved.settings
    for warning in planned.plan.warnings if planned.gpus else ():
        log.warning("%s", warning)
    if planned.plan.problem:
        raise SpecError(planned.plan.problem)

    sources = [each.source for each in (resolved.target, *resolved.drafts)]
    local = downloaded([*sources, *filter(None, [resolved.projector])])
    vision = _image_encoder(planned, local[0].stored, local.pop().stored if resolved.projector else None)
    file, *drafts = (source.open() for source in local)
    # Only now can the products be checked on weights that had to be downloaded or converted.
    if planned.gpus and not gpus_work(resolved, planned.gpus, planned.plan.cards, [file, *drafts]):
        planned = plan_on(resolved, planned.host, {})

    placed = place(planned.plan, planned.needs, planned.devices)
    target = _load_target(planned, placed, file, drafts)
    target.vision = vision
    drafters = [
        found.kind.build(draft, target, settings.draft_cache_types, backend)
        for found, draft, backend in zip(resolved.drafts, drafts, placed.drafters, strict=True)
    ]
    return Models(planned, target, drafters, _corpus(resolved.documents, target), placed.spare_bytes)


def build(planned: Planned) -> Engine:
    resolved, settings, models = planned.resolved, planned.resolved.settings, load_models(planned)
    # At a fixed depth, a request's drafts do not depend on what ran before it.
    lasting = not isinstance(resolved.controller, FixedController)
    ngrams = [NgramDrafter(lasting, settings.ngram_history, models.corpus)] if settings.uses_ngrams else []
    own = [each.create(models.target) if isinstance(each, Plugin) else each for each in resolved.plugins]
    return models.engine([*ngrams, *models.drafters, *own], resolved.controller)
