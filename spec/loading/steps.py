"""From names of models and drafters to a running engine."""

import logging
from collections.abc import Sequence
from pathlib import Path

from spec.adaptive import create_controller
from spec.adaptive.controller import Controller, FixedController
from spec.drafters.corpus import MAX_CORPUS_TOKENS, Corpus
from spec.drafters.dflash.drafter import DFlashDrafter
from spec.drafters.dflash.fit import require_made_for
from spec.drafters.draft_model import DraftModel, require_same_vocabulary
from spec.drafters.drafter import Drafter
from spec.drafters.ngram import NgramDrafter
from spec.drafters.registry import DRAFTERS
from spec.engine.engine import DEFAULT_DRAFT_MAX, Engine, check_keep, check_limits
from spec.engine.prompt_cache import DEFAULT_CHECKPOINTS, DEFAULT_MIN_STEP, CacheLimits
from spec.kernels import check_backend, create_backend, gpu_backends, why_no_gpu
from spec.kernels.backend import F16_CACHE, Backend, CacheTypes
from spec.kernels.cpu import CpuBackend
from spec.loading.sources import ModelName, find_models
from spec.support.errors import SettingError, SpecError, unknown_choice
from spec.support.plugins import Plugin
from spec.support.ranges import check_number
from spec.support.text_input import read_text
from spec.target.architectures.config import DFLASH, HYBRIDS, Config
from spec.target.files.model_file import ModelFile
from spec.target.memory import choose_mapped, require_memory
from spec.target.model import Model, check_loadable, require_known_types
from spec.target.placement.backends import Placed, place, warn_without_gpu
from spec.target.placement.options import Placement
from spec.target.placement.planner import Needs
from spec.target.placement.sizes import ModelSizes
from spec.target.tokenizer.vocabulary import Vocabulary
from spec.target.vision.encoder import ImageEncoder, check_token_limits
from spec.target.vision.projector import own_projector, read_projector

log = logging.getLogger(__name__)

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0"
DEFAULT_DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0"

_KINDS = ("auto", "none", "ngram", "draft", "dflash")
_WITH_NGRAMS = ("auto", "ngram")
_MOST_CHARACTERS_PER_TOKEN = 8  # on average, in any real text
# What llama.cpp and its forks call them.
_ALIASES = {
    **dict.fromkeys(("ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache"), "ngram"),
    "suffix": "ngram",
    "draft-simple": "draft",
    "draft-dflash": "dflash",
    "draft-dspark": "dflash",
}


def drafter_kinds(spec_type: str | Sequence[str]) -> set[str]:
    """The kinds in a `--spec-type` list, without aliases. It is empty for "none"."""
    kinds = set()
    for name in spec_type.split(",") if isinstance(spec_type, str) else spec_type:
        spelling = name.strip().lower().replace("_", "-")
        if (kind := _ALIASES.get(spelling, spelling)) not in _KINDS:
            raise unknown_choice("speculation type", name, _KINDS)
        kinds.add(kind)
    if "none" in kinds and len(kinds) > 1:
        raise SpecError("the speculation type none cannot be combined with others; choose one or the other")
    return kinds - {"none"}


def check_speculation(spec_type: str | Sequence[str], has_model: bool, has_draft: bool) -> set[str]:
    """The kinds of drafter to load, if that can be done."""
    kinds = drafter_kinds(spec_type)
    if "dflash" in kinds and not has_draft:
        raise SpecError(
            "the speculation type dflash needs a drafter that was trained for the target; name one with -md"
        )
    if "draft" in kinds and has_model and not has_draft:
        raise SpecError("the speculation type draft needs a draft model; name one with -md")
    return kinds


def check_ngram_sources(spec_type: str | Sequence[str], corpus: Sequence[str | Path], history: int) -> None:
    check_number("ngram_history", history, 0, MAX_CORPUS_TOKENS)
    if (corpus or history) and drafter_kinds(spec_type).isdisjoint(_WITH_NGRAMS):
        setting = "ngram_corpus" if corpus else "ngram_history"
        raise SettingError(setting, "needs the n-gram drafter; add ngram to the speculation types")


def _corpus(documents: Sequence[str], model: Model) -> Corpus:
    too_long = SettingError("ngram_corpus", f"holds over {MAX_CORPUS_TOKENS:,} tokens; give less text")
    if sum(map(len, documents)) > _MOST_CHARACTERS_PER_TOKEN * MAX_CORPUS_TOKENS:
        raise too_long
    encoded = [model.tokenizer.encode(text, add_bos=False) for text in documents]
    if sum(map(len, encoded)) > MAX_CORPUS_TOKENS:
        raise too_long
    return Corpus.of(encoded)


def _require_kind(draft: ModelFile, kinds: set[str]) -> None:
    kind = "dflash" if draft.architecture == DFLASH else "draft"
    if kinds.isdisjoint({"auto", kind}):
        what = "a DFlash drafter" if kind == "dflash" else "a draft model"
        raise SpecError(f"{draft.name} is {what}; choose the speculation type {kind} or auto")


def require_fit(target: ModelFile, draft: ModelFile) -> None:
    if draft.architecture == DFLASH:
        require_made_for(target, draft)
    else:
        require_same_vocabulary(Vocabulary(target.metadata), Vocabulary(draft.metadata), draft.name)


def model_drafter(
    file: ModelFile, target: Model, cache_types: CacheTypes = F16_CACHE, backend: Backend | None = None
) -> Drafter:
    if file.architecture == DFLASH:
        return DFlashDrafter(file, target, cache_types, backend)
    return DraftModel(Model(file, backend or target.backend, cache_types, drafts=True), target.vocabulary)


def _image_encoder(
    target: ModelFile, mmproj: ModelName | None, backend: Backend, tokens: tuple[int | None, int | None]
) -> ImageEncoder | None:
    if mmproj is not None:
        file = read_projector(Path(mmproj).expanduser())
        require_known_types(file, backend)
        encoder = ImageEncoder(file, target, backend, *tokens)
        encoder.network  # noqa: B018 (whoever names a projector should not wait for it at the first image)
        return encoder
    if target.architecture in HYBRIDS and (folder := own_projector(target)):
        try:
            return ImageEncoder(read_projector(folder, target.name), target, backend, *tokens)
        except SpecError as error:
            log.warning("taking text only: %s", error)
    elif any(tokens):
        log.warning("--image-min-tokens and --image-max-tokens have no effect without --mmproj")
    return None


def load(
    model: ModelName | None = None,
    draft: ModelName | None = None,
    *,
    spec_type: str | Sequence[str] = "auto",
    drafters: Sequence[Drafter | str] = (),
    controller: Controller | str = "adaptive",
    draft_max: int = DEFAULT_DRAFT_MAX,
    ngram_corpus: Sequence[str | Path] = (),
    ngram_history: int = 0,
    context_size: int | None = None,
    slots: int = 1,
    threads: int | None = None,
    backend: str = "auto",
    cache_type_k: str = "f16",
    cache_type_v: str = "f16",
    draft_cache_type_k: str = "f16",
    draft_cache_type_v: str = "f16",
    mmap: bool = True,
    weights_ram: int | None = None,
    mmproj: ModelName | None = None,
    image_min_tokens: int | None = None,
    image_max_tokens: int | None = None,
    cache_ram: int | None = None,
    ctx_checkpoints: int = DEFAULT_CHECKPOINTS,
    checkpoint_min_step: int = DEFAULT_MIN_STEP,
    context_shift: bool = False,
    keep: int = 0,
    placement: Placement | None = None,
) -> Engine:
    """Load a GGUF file, a Hugging Face folder or a hub name; by default, SmolLM2-1.7B with its drafter.

    `spec_type` chooses among the built-in drafters: "auto" is n-grams, plus `draft` if there is one.
    Your own `drafters`, objects or names of plug-ins, propose after those. N-grams are also copied from the
    text files `ngram_corpus`, and from the last `ngram_history` tokens of earlier replies. With `mmap`, the
    target's weights beyond the free memory, or beyond `weights_ram` MiB, run from their file. `mmproj` is an
    image encoder; a Hugging Face folder that has one needs none. `placement` steers the use of GPUs. The rest
    are as `spec serve`'s flags.
    """
    kinds = check_speculation(spec_type, model is not None, draft is not None)
    check_ngram_sources(spec_type, ngram_corpus, ngram_history)
    if kinds.isdisjoint({"auto", "draft", "dflash"}):
        if draft is not None:
            log.warning("not loading %s: the speculation type leaves out the draft model", draft)
        draft = None
    elif model is None and draft is None:
        draft = DEFAULT_DRAFT

    # Whatever can be refused is refused before the slow parts: downloading, converting and loading.
    check_limits(draft_max, context_size, slots, 1 << 24)
    cache_limits = CacheLimits(cache_ram, ctx_checkpoints, checkpoint_min_step).check()
    check_keep(keep)
    check_token_limits(image_min_tokens, image_max_tokens)
    controller = create_controller(controller) if isinstance(controller, str) else controller
    listed = [drafters] if isinstance(drafters, str) else drafters
    own = [DRAFTERS.find(each) if isinstance(each, str) else each for each in listed]
    target_cache = CacheTypes(cache_type_k, cache_type_v).check()
    draft_cache = CacheTypes(draft_cache_type_k, draft_cache_type_v).check("draft_cache_type")
    if weights_ram is not None:
        check_number("weights_ram", weights_ram, 0, 1 << 40)
    paths = [ngram_corpus] if isinstance(ngram_corpus, str | Path) else ngram_corpus
    documents = [read_text(str(path)) for path in paths]
    placement = placement or Placement()
    check_backend(backend, threads)
    device = create_backend("cpu" if backend == "triton" else backend, threads)
    wants_gpus = placement.layers != 0 or placement.given() != ["gpu_layers"]
    if not (gpus := gpu_backends(backend, device) if isinstance(device, CpuBackend) and wants_gpus else {}):
        warn_without_gpu(placement, why_no_gpu(backend if wants_gpus else "cpu") or "")
    sources = find_models([DEFAULT_MODEL if model is None else model, *([] if draft is None else [draft])])
    for index, source in enumerate(sources):
        check_loadable(source.stored, device, may_be_dflash=index > 0)
    check_limits(draft_max, context_size, slots, Config.of(sources[0].stored).context_length)
    for source in sources[1:]:
        _require_kind(source.stored, kinds)
        require_fit(sources[0].stored, source.stored)
    vision = _image_encoder(sources[0].stored, mmproj, device, (image_min_tokens, image_max_tokens))
    files = [source.open() for source in sources]
    placed = Placed(device, device)
    if gpus and isinstance(device, CpuBackend):
        sizes = [*map(ModelSizes, files, (target_cache, draft_cache))]
        needs = Needs(sizes[0], sizes[1] if sizes[1:] else None, context_size, slots, ctx_checkpoints)
        placed = place(needs, placement, device, gpus)
    if placed.spare_bytes is not None:
        cache_limits = cache_limits._replace(
            cache_ram=int(min(cache_limits.budget(), placed.spare_bytes)) >> 20
        )
    on_host = files if placed.drafter is device else files[:1]
    mapped = choose_mapped(on_host, placed.target, mmap, None if weights_ram is None else weights_ram << 20)
    require_memory(on_host, placed.target, mapped)

    target = Model(files[0], placed.target, target_cache, mapped)
    target.vision = vision
    built_in: list[Drafter] = []
    if not kinds.isdisjoint(_WITH_NGRAMS):
        # At a fixed depth, a request's drafts do not depend on what ran before it.
        lasting = not isinstance(controller, FixedController)
        built_in.append(NgramDrafter(lasting, ngram_history, _corpus(documents, target)))
    built_in += [model_drafter(file, target, draft_cache, placed.drafter) for file in files[1:]]
    engine = Engine(
        target,
        [*built_in, *(each.create(target) if isinstance(each, Plugin) else each for each in own)],
        controller,
        draft_max=draft_max,
        context_size=context_size or placed.context,
        slots=slots,
        context_shift=context_shift,
        keep=keep,
        **cache_limits._asdict(),
    )
    engine.prompt_rows = placed.batch or min(engine.prompt_rows, placement.batch or engine.prompt_rows)
    return engine
