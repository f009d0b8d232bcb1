"""The first step: from names to headers. Whatever they show cannot run is refused here."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from spec.adaptive import create_controller
from spec.adaptive.controller import Controller
from spec.drafters.drafter import Drafter
from spec.drafters.kind import DrafterKind
from spec.drafters.registry import DRAFTERS, KINDS, SHIPPED_KINDS, kind_of
from spec.kernels.operations import Operation
from spec.loading.context_changes import context_changes
from spec.loading.hub import UnreachableError
from spec.loading.settings import DEFAULT_DRAFT, DEFAULT_MODEL, EngineSettings
from spec.loading.sources import ModelName, Source, find_model, find_projector, find_side_drafter
from spec.loading.speculation import AUTO
from spec.support.errors import SpecError
from spec.support.plugins import Plugin
from spec.support.ranges import check_number
from spec.support.text_input import read_text
from spec.target.architectures.registry import architecture_of, config_of
from spec.target.vision.encoder import require_fit
from spec.target.vision.projector import read_projector

log = logging.getLogger(__name__)


class Found(NamedTuple):
    """A target or a drafter whose header has been checked."""

    source: Source
    kind: DrafterKind[Any]
    operations: Sequence[Operation]
    unasked: bool = False  # it came with the model, which should run even if this cannot


@dataclass(frozen=True)
class Resolved:
    settings: EngineSettings
    target: Found
    drafts: Sequence[Found]
    projector: Source | None
    controller: Controller
    plugins: Sequence[Drafter | Plugin[Drafter]]
    documents: Sequence[str]  # for n-grams to be copied from


def _found(source: Source) -> Found:
    kind = kind_of(source.stored)
    return Found(source, kind, kind.operations(source.stored))


def _target(settings: EngineSettings) -> Found:
    name = DEFAULT_MODEL if settings.model is None else settings.model
    source = find_model(name, settings.hf_file, or_drafters=False)
    if not (kind := kind_of(source.stored)).runs_alone:
        raise SpecError(
            f"{source.stored.name} is {kind.description}, which cannot run alone; "
            "name it with -md, and its target with -m"
        )
    target = _found(source := source.changed(context_changes(settings, source.stored)))
    if settings.context_size is not None:
        check_number("context_size", settings.context_size, 2, config_of(source.stored).context_length)
    return target


def _draft_names(settings: EngineSettings) -> list[ModelName]:
    if settings.types.isdisjoint({AUTO, *KINDS}):
        if settings.draft is not None:
            log.warning("not loading %s: the speculation type leaves out the draft model", settings.draft)
        return []
    if settings.draft is None:
        wanted = any(name == AUTO or KINDS[name].runs_alone for name in settings.types & {AUTO, *KINDS})
        return [DEFAULT_DRAFT] if settings.model is None and wanted else []
    return [settings.draft]


def _fitting(source: Source, target: Source) -> Found:
    (draft := _found(source)).kind.require_fit(source.stored, target.stored)
    return draft


def _own_head(target: Source, kind: DrafterKind[Any]) -> Found | None:
    """The drafter of this kind that is within the target, or else beside it on the hub."""
    source = target.own_head()
    if not source and architecture_of(target.stored).has_heads:
        source = find_side_drafter(target, kind.file_prefixes)
        source = source and source.changed(target.stored.changes)
    return _fitting(source, target) if source and kind.name in kind_of(source.stored).types else None


def _required_head(target: Source, kind: DrafterKind[Any]) -> Found:
    if found := _own_head(target, kind):
        return found
    raise SpecError(
        f"the speculation type {kind.name} needs {kind.description}, and {target.stored.name} has none; "
        "name a side file with -md, or choose a file that was converted with its head"
    )


def _shipped_drafts(target: Source, settings: EngineSettings, named: Sequence[Found]) -> Iterator[Found]:
    for kind in SHIPPED_KINDS.values():
        if kind.name in settings.types and all(kind.name not in each.kind.types for each in named):
            yield _required_head(target, kind)
        elif AUTO in settings.types and not named:
            try:
                if found := _own_head(target, kind):
                    yield found._replace(unasked=True)
            except UnreachableError as error:
                # The model is in the cache, where a head would have come with it.
                log.debug("not looking for a head: %s", error)
            except SpecError as error:
                log.warning("drafting without the model's head: %s", error)


def _draft(name: ModelName, target: Source, settings: EngineSettings) -> Found:
    if (kind := SHIPPED_KINDS.get(str(name))) and not Path(name).exists():
        return _required_head(target, kind)
    source = find_model(name)
    # A whole model may be named for its head.
    if (head := source.own_head()) and settings.types.isdisjoint({AUTO, kind_of(source.stored).name}):
        source = head
    if not kind_of(source.stored).types.isdisjoint(SHIPPED_KINDS):
        source = source.changed(target.stored.changes)  # a head turns its keys as its model does
    draft = _found(source)
    file, kind = draft.source.stored, draft.kind
    if settings.types.isdisjoint({AUTO, *kind.types}):
        raise SpecError(f"{file.name} is {kind.description}; choose the speculation type {kind.name} or auto")
    kind.require_fit(file, target.stored)
    return draft


def _projector(target: Source, settings: EngineSettings) -> Source | None:
    """A Hugging Face folder's own encoder is not found here: it comes with the weights."""
    if settings.mmproj is not None:
        require_fit(file := read_projector(Path(settings.mmproj).expanduser()), target.stored)
        return Source(file)
    if settings.mmproj_auto and architecture_of(target.stored).projector:
        try:
            if projector := find_projector(target):
                require_fit(projector.stored, target.stored)
            return projector
        except SpecError as error:
            log.warning("taking text only: %s", error)
    return None


def resolve(settings: EngineSettings, drafts: Sequence[ModelName] | None = None) -> Resolved:
    """No weights are downloaded, converted or loaded. A study names several `drafts` for one target."""
    controller = settings.controller
    controller = create_controller(controller) if isinstance(controller, str) else controller
    plugins = [DRAFTERS.find(each) if isinstance(each, str) else each for each in settings.drafters]
    documents = [read_text(str(path)) for path in settings.ngram_corpus]
    names, target = _draft_names(settings) if drafts is None else drafts, _target(settings)
    found = [_draft(name, target.source, settings) for name in names]
    if drafts is None:
        found += list(_shipped_drafts(target.source, settings, found))
    return Resolved(
        settings, target, found, _projector(target.source, settings), controller, plugins, documents
    )
