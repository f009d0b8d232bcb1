"""A target with its drafters, loaded once for all the settings that use it."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from spec.adaptive import CONTROLLER_PLUGINS
from spec.adaptive.controller import Controller
from spec.drafters.drafter import Drafter
from spec.drafters.ngram import NgramDrafter
from spec.drafters.registry import DRAFTERS
from spec.engine.rules import KEYED, RULES, VerificationRule
from spec.experiments.study.engine_keys import given_keys, settings_of
from spec.experiments.study.plan import Load, Study
from spec.experiments.study.provenance import model_facts, plugin_facts, sha256_of
from spec.loading.build import load_models
from spec.loading.plan import plan
from spec.loading.resolve import Resolved, resolve
from spec.support.plugins import Kind, Plugin


def corpus_files(study: Study) -> dict[str, Path]:
    names = given_keys(study.definition).get("ngram_corpus", ())
    return {name: study.folder / Path(name).expanduser() for name in names}


def resolved(study: Study, load: Load) -> Resolved:
    corpus = [*corpus_files(study).values()]
    settings = settings_of(
        study.definition, model=study.located(load.model), slots=load.sequences, ngram_corpus=corpus
    )
    return resolve(settings, [study.located(study.source_of(name)) for name in load.drafters])


class Loaded:
    def __init__(self, study: Study, load: Load) -> None:
        self.study, self.load = study, load
        self.models = load_models(plan(resolved(study, load)))
        self.model = self.models.target
        self._drafters = dict(zip(load.drafters, self.models.drafters, strict=True))
        self.sources: dict[str, dict[str, Any]] = {
            load.model: model_facts(self.model.file),
            **{
                study.label_of(name, load.model): model_facts(each.file)
                for name, each in self._drafters.items()
            },
            **{name: {"sha256": sha256_of(path)} for name, path in corpus_files(study).items()},
        }
        self._watched: set[str] = set()

    def _made(self, plugin: Plugin[Kind]) -> Kind:
        made = plugin.create(self.model)
        if plugin.file:
            self.sources[plugin.name] = plugin_facts(plugin, self.study.folder, made)
        return made

    def controller(self, name: str) -> Controller:
        return self._made(CONTROLLER_PLUGINS.find(name, self.study.folder))

    def rule(self, name: str) -> VerificationRule | str:
        return name if name == KEYED else self._made(RULES.find(name, self.study.folder))

    def _drafter(self, name: str) -> Drafter:
        if name in self._drafters:
            # What it knows of a text is in the engine's slots, so copies share only weights.
            return copy.copy(self._drafters[name])
        plugin = DRAFTERS.find(self.study.source_of(name), self.study.folder)
        if plugin.maker is NgramDrafter:
            plugin = replace(plugin, arguments={"documents": self.models.corpus, **plugin.arguments})
        return self._made(plugin)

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
