"""A target with its drafters, loaded once for all the settings that use it."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from spec.adaptive import CONTROLLER_PLUGINS
from spec.adaptive.controller import Controller
from spec.drafters.drafter import Drafter
from spec.drafters.registry import DRAFTERS
from spec.experiments.results import Entrant
from spec.experiments.study.plan import Study
from spec.experiments.study.provenance import model_facts, sha256_of
from spec.kernels.backend import Backend
from spec.loading.sources import Source, find_models
from spec.loading.steps import model_drafter, require_fit
from spec.support.errors import SpecError
from spec.support.plugins import Plugin
from spec.target.model import Model, check_loadable
from spec.target.placement.backends import self_check_failure
from spec.target.placement.sizes import ModelSizes

if TYPE_CHECKING:
    from spec.kernels.triton import TritonBackend


def find_sources(
    study: Study, target: str, entrants: Iterable[Entrant], backend: Backend
) -> dict[str, Source]:
    """The target, under "", and the entrants' models. Only their headers are read."""
    drafters = [*dict.fromkeys(name for each in entrants for name in each.team if study.is_model(name))]
    found = find_models([study.located(name) for name in (target, *map(study.source_of, drafters))])
    for index, source in enumerate(found):
        check_loadable(source.stored, backend, may_be_dflash=index > 0)
    for source in found[1:]:
        require_fit(found[0].stored, source.stored)
    return dict(zip(["", *drafters], found, strict=True))


class Loaded:
    def __init__(self, study: Study, name: str, backend: Backend) -> None:
        self.study, self.name = study, name
        file = find_sources(study, name, (), backend)[""].open()
        if study.definition.backend == "triton":
            sizes = ModelSizes(file, study.definition.cache_types)
            if failure := self_check_failure(cast("TritonBackend", backend), [sizes]):
                raise SpecError(f'{failure}; set backend = "cpu"')
        self.model = Model(file, backend, study.definition.cache_types)
        self.sources: dict[str, dict[str, Any]] = {name: model_facts(file)}
        self._models: dict[str, Drafter] = {}
        self._watched: set[str] = set()

    def _noted(self, plugin: Plugin[Any]) -> None:
        if plugin.file:
            self.sources[plugin.name] = {"sha256": sha256_of(plugin.file)}

    def controller(self, name: str) -> Controller:
        self._noted(plugin := CONTROLLER_PLUGINS.find(name, self.study.folder))
        return plugin.create()

    def _drafter(self, name: str) -> Drafter:
        source = self.study.source_of(name)
        if not self.study.is_model(name):
            self._noted(plugin := DRAFTERS.find(source, self.study.folder))
            return plugin.create(self.model)
        if name not in self._models:
            file = find_models([self.study.located(source)])[0].open()
            self._models[name], self.sources[source] = model_drafter(file, self.model), model_facts(file)
        # What it knows of a text is in the engine's slots, so copies share only weights.
        return copy.copy(self._models[name])

    def team(self, names: str) -> list[Drafter]:
        """New drafters, called as the study calls them."""
        drafters = []
        for name in names.split("+"):
            drafters.append(self._drafter(name))
            drafters[-1].name = name
            if name in self._watched:  # one warning of a broken drafter is enough
                drafters[-1].advice = ""
            self._watched.add(name)
        return drafters
