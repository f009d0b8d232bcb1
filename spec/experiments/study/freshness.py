"""Which of a folder's rows still hold: their models, plug-ins and prompts must be as they were."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from spec.adaptive import CONTROLLER_PLUGINS
from spec.drafters.ngram import NgramDrafter
from spec.drafters.registry import DRAFTERS
from spec.engine.rules import KEYED, RULES
from spec.experiments.results import Cell, Facts, Row
from spec.experiments.study.loaded import corpus_files, resolved
from spec.experiments.study.plan import Plan, Study
from spec.experiments.study.provenance import READS, model_hashes, plugin_facts, sha256_of
from spec.experiments.study.server_client import base_url
from spec.experiments.study.servers import server_facts
from spec.support.errors import SpecError
from spec.support.plugins import Plugin, split_arguments

log = logging.getLogger(__name__)

Sources = dict[str, dict[str, Any]]


def _plugins(study: Study, cell: Cell) -> Iterator[Plugin[Any]]:
    entrant = cell.entrant
    yield from (
        DRAFTERS.find(study.source_of(each), study.folder)
        for each in entrant.team
        if not study.is_model(each)
    )
    yield CONTROLLER_PLUGINS.find(entrant.controller, study.folder)
    if entrant.verification != KEYED:
        yield RULES.find(entrant.verification, study.folder)


def _of_files(plan: Plan, stored: Sources) -> Sources:
    study = plan.study
    sources: Sources = {name: {"sha256": sha256_of(path)} for name, path in corpus_files(study).items()}
    local = {cell.entrant: cell for cell in plan.cells if not cell.setting.is_server}
    for plugin in (each for cell in local.values() for each in _plugins(study, cell) if each.file):
        # Some are declared only as the plug-in is made, which needs the target.
        earlier = (key for key in stored.get(plugin.name, ()) if key.startswith(READS))
        sources[plugin.name] = {key: sha256_of(study.folder / key.removeprefix(READS)) for key in earlier}
        sources[plugin.name] |= plugin_facts(plugin, study.folder)
    return sources


def _of_model(plan: Plan, model: str) -> Sources:
    found = resolved(plan.study, load := plan.load_for(model))
    names = [model, *(plan.study.label_of(name, model) for name in load.drafters)]
    files = (each.source.stored for each in (found.target, *found.drafts))
    return {name: model_hashes(file) for name, file in zip(names, files, strict=True) if not file.header_only}


def present_sources(plan: Plan, stored: Sources) -> Sources:
    """The hashes of what the folder knows of. Nothing is downloaded or loaded."""
    sources, settings = _of_files(plan, stored), plan.settings
    models = (setting.model for setting in settings if not setting.is_server)
    urls = (base_url(url) for s in settings if s.is_server for url in (s.target, s.plain_server) if url)
    for name, is_server in (dict.fromkeys(models, False) | dict.fromkeys(urls, True)).items():
        try:
            if name in stored:
                sources |= (
                    {name: server_facts(plan.study.definition, name)} if is_server else _of_model(plan, name)
                )
        except SpecError as error:
            log.warning("cannot tell whether %s has changed since its results were made: %s", name, error)
    return {name: facts for name, facts in sources.items() if name in stored}


def changed_sources(plan: Plan, stored: Sources) -> dict[str, str]:
    """For each, the first of its facts that differs."""
    differing = {
        name: [key for key, value in facts.items() if stored[name].get(key) != value]
        for name, facts in present_sources(plan, stored).items()
    }
    return {name: keys[0] for name, keys in differing.items() if keys}


def _sources_of(cell: Cell, study: Study) -> set[str]:
    setting, entrant = cell
    if setting.is_server:
        return {base_url(url) for url in (setting.target, setting.plain_server) if url}
    drafters = {study.label_of(name, setting.model) for name in entrant.team}
    copies = any(split_arguments(name)[0] == NgramDrafter.name for name in drafters)
    return {
        setting.model,
        *drafters,
        entrant.controller,
        entrant.verification,
        *(corpus_files(study) if copies else ()),
    }


def _touched_cells(
    plan: Plan, facts: Facts, cells: Collection[Cell], changed: Mapping[str, str]
) -> set[Cell]:
    then = plan.study.model_copy(
        update={"definition": plan.study.definition.model_copy(update={"drafters": facts.drafters})}
    )
    named = {name for cell in plan.cells for name in cell.entrant.team}
    renamed = {name for name in named if then.source_of(name) != plan.study.source_of(name)}
    reasons = defaultdict(set)
    for cell in cells:
        for name in renamed.intersection(cell.entrant.team):
            reasons[f"drafters.{name} was {then.source_of(name)}"].add(cell)
        for name in changed.keys() & _sources_of(cell, then):
            reasons[f"{name} has changed ({changed[name]})"].add(cell)
    for reason, touched in reasons.items():
        log.info("%s, so the results of %d cells are out of date", reason, len(touched))
    return set().union(*reasons.values())


def _with_other_prompts(plan: Plan, rows: Sequence[Row]) -> set[tuple[str, str]]:
    """(unit, prompt) where the turns have changed, or the other requests of a stream."""
    said: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in (each for each in rows if not each.entrant):
        said[row.unit, row.prompt_id].append(row)
    prompts, sizes = {each.id: each for each in plan.prompts}, Counter(unit for unit, _ in said)
    other_streams = {unit for unit, prompt in said if prompt not in prompts or sizes[unit] != len(prompts)}

    def differs(turns: Sequence[Row]) -> bool:
        first = turns[0]
        if first.setting.rate:
            return first.unit in other_streams
        return first.prompt_id in prompts and prompts[first.prompt_id].said != [row.prompt for row in turns]

    return {key for key, turns in said.items() if differs(turns)}


class Sorted(NamedTuple):
    kept: list[Row]
    outdated: list[Row]


def sort_rows(plan: Plan, facts: Facts, rows: Sequence[Row], changed: Mapping[str, str]) -> Sorted:
    """A plain row goes with the rows that it was timed beside. Kept rows are marked as listed, or not."""
    cells = {Cell(row.setting, row.entrant) for row in rows if row.entrant}
    touched, other_prompts = _touched_cells(plan, facts, cells, changed), _with_other_prompts(plan, rows)
    prompts = {each.id: each for each in plan.prompts}

    def holds(row: Row) -> bool:
        return (row.setting, row.entrant) not in touched and (row.unit, row.prompt_id) not in other_prompts

    def is_listed(row: Row) -> bool:
        seeds = plan.settings.get(row.setting, {}).get(row.entrant, ()) if row.entrant else ()
        return row.seed in seeds and row.prompt_id in prompts

    drafted = [row for row in rows if row.entrant and holds(row)]
    needed, listed = (
        {(row.unit, row.prompt_id) for row in some} for some in (drafted, filter(is_listed, drafted))
    )
    result = Sorted([], [])
    for row in rows:
        (result.kept if holds(row) and (row.unit, row.prompt_id) in needed else result.outdated).append(row)
    sizes = Counter(row.unit for row in result.kept)

    def marked(row: Row) -> Row:
        shown = is_listed(row) if row.entrant else (row.unit, row.prompt_id) in listed
        labels = prompts[row.prompt_id].labels(row.turn) if shown else {}
        return row.model_copy(update=labels | {"listed": shown, "unit_rows": sizes[row.unit]})

    return result._replace(kept=list(map(marked, result.kept)))
