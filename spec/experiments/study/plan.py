"""From a definition to units of work. Everything that can be refused without a model is refused here."""

import itertools
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from spec.adaptive import CONTROLLER_PLUGINS
from spec.drafters.registry import DRAFTERS, SHIPPED_KINDS
from spec.engine.engine import DEFAULT_DRAFT_MAX, MAX_SLOTS
from spec.engine.rules import KEYED, REJECTION
from spec.engine.verification import find_ruling
from spec.experiments.records import Record
from spec.experiments.results import Cell, Entrant, Setting
from spec.experiments.study.definition import Definition, Grid, read_definition, under
from spec.experiments.study.engine_keys import WITHOUT_EFFECT, given_keys
from spec.experiments.study.servers import SERVER, api_key, check_url
from spec.experiments.study.workloads import Prompt, read_workloads
from spec.support.errors import SpecError, unknown_choice
from spec.target.conversion.quantize import QUANT_TYPES

log = logging.getLogger(__name__)

MAX_CELLS = 10_000
MAX_UNITS = 1_000_000
_SLOTS_AT_A_RATE = 16
_AS_STORED = "none"
_LOCAL_AXES = ("target", "quantization", "drafter", "controller", "verification")


class Study(Record):
    definition: Definition
    folder: Path  # that its paths start from

    def located(self, name: str) -> str:
        """A model beside the study's file, with or without a type to quantize it to; or else the name."""
        try:
            found = any(each and (self.folder / each).exists() for each in (name, name.rpartition(":")[0]))
        except OSError:
            found = False
        return str(self.folder / name) if found else name

    def source_of(self, drafter: str) -> str:
        return self.definition.drafters.get(drafter, drafter)

    def label_of(self, drafter: str, model: str) -> str:
        """Its name among the sources. One name stands for the head of each target."""
        source = self.source_of(drafter)
        return f"{source} of {model}" if source in SHIPPED_KINDS else source

    def is_model(self, drafter: str) -> bool:
        source = self.source_of(drafter)
        return source.rpartition(":")[2].upper() in QUANT_TYPES or not DRAFTERS.knows(source)


class Load(Record):
    """What is loaded once for all the settings with one target."""

    model: str
    drafters: list[str]  # those that are models
    sequences: int  # the most that its engines hold at once


class Plan(NamedTuple):
    study: Study
    prompts: list[Prompt]
    # For each entrant, its seeds. None is the study's own.
    settings: dict[Setting, dict[Entrant, list[int | None]]]

    @property
    def cells(self) -> list[Cell]:
        return [Cell(setting, each) for setting, entrants in self.settings.items() for each in entrants]

    def prompts_for(self, setting: Setting) -> list[Prompt]:
        """A second turn would arrive when the first ends, and not at random."""
        return (
            [each.model_copy(update={"later_turns": []}) for each in self.prompts]
            if setting.rate
            else self.prompts
        )

    def wave_size(self, setting: Setting) -> int:
        return len(self.prompts) if setting.rate else setting.concurrency

    def size(self) -> int:
        """The comparisons of a run that starts afresh."""
        return sum(
            len(self.prompts) // self.wave_size(setting) * len(set().union(*entrants.values()))
            for setting, entrants in self.settings.items()
        )

    def load_for(self, model: str, teams: Iterable[str] | None = None) -> Load:
        """With the models of these `teams`, or else of all."""
        settings = {
            setting: entrants for setting, entrants in self.settings.items() if setting.model == model
        }
        if teams is None:
            teams = (each.drafter for entrants in settings.values() for each in entrants)
        names = dict.fromkeys(name for team in teams for name in team.split("+"))
        sequences = max(setting.concurrency * (1 + len(entrants)) for setting, entrants in settings.items())
        drafters = list(filter(self.study.is_model, names))
        return Load(model=model, drafters=drafters, sequences=min(sequences, MAX_SLOTS))


def _quantization(name: str) -> str | None:
    if name.upper() not in (*QUANT_TYPES, _AS_STORED.upper()):
        unknown = unknown_choice("quantization", name, [*QUANT_TYPES, _AS_STORED])
        raise SpecError(f"{unknown}, or list GGUF files as targets")
    return name.upper() if name.upper() in QUANT_TYPES else None


def _local_entrants(grid: Grid, rules: Sequence[str], study: Study) -> Iterator[Entrant]:
    aliases = study.definition.drafters
    for team, controller, rule in itertools.product(grid.drafter, grid.controller, rules):
        members = [name.strip() for name in team.split("+")]
        with under("grid.drafter"):
            if len(set(members)) < len(members):
                raise SpecError(f"{team[:80]} names a drafter twice; name each once")
            for name in members:
                if name not in (*aliases, *SHIPPED_KINDS) and study.is_model(name):
                    if "/" in name or name.lower().endswith(".gguf"):
                        raise SpecError(f'name the model under [drafters], as in small = "{name[:200]}"')
                    DRAFTERS.check(name, (*aliases, *SHIPPED_KINDS))
                if not study.is_model(name):
                    DRAFTERS.find(study.source_of(name), study.folder)
        with under("grid.controller"):
            made = CONTROLLER_PLUGINS.find(controller, study.folder).create()
        with under("grid.verification"):
            find_ruling(rule, made, len(members), study.folder)
        for depth in grid.depth or [DEFAULT_DRAFT_MAX]:
            yield Entrant(drafter="+".join(members), controller=controller, depth=depth, verification=rule)


def _cells(grid: Grid, study: Study) -> Iterator[Cell]:
    if math.prod(len(axis) for _, axis in grid if isinstance(axis, list)) > MAX_CELLS:
        raise SpecError(f"a grid has over {MAX_CELLS:,} cells; list fewer values")
    kinds: list[str | None] = [None]
    if grid.server:
        for key in grid.model_fields_set.intersection(_LOCAL_AXES):
            raise SpecError(
                f"grid.{key} cannot be set for a server, which was started with its own; leave it out"
            )
        for url in filter(None, (*grid.server, grid.plain_server)):
            check_url(url)
        api_key(study.definition)
        depths: Sequence[int | None] = grid.depth or (None,)
        served = [Entrant(drafter=SERVER, controller=SERVER, depth=depth) for depth in depths]
        entrants = dict.fromkeys(grid.temperature, served)
    elif grid.plain_server or not grid.target:
        raise SpecError("a grid needs a target, or a server (which a plain_server goes with); add one")
    else:
        with under("grid.quantization"):
            kinds = [_quantization(name) for name in grid.quantization or [_AS_STORED]]
        # Greedy decoding leaves rejection sampling nothing to draw, and is then the keyed rule.
        entrants = {
            each: list(_local_entrants(grid, grid.verification or [REJECTION if each else KEYED], study))
            for each in grid.temperature
        }
    slots = (
        [_SLOTS_AT_A_RATE] if grid.rate and "concurrency" not in grid.model_fields_set else grid.concurrency
    )
    rates: Sequence[float | None] = grid.rate or (None,)
    for target, kind, temperature, context, concurrency, rate in itertools.product(
        grid.server or grid.target or (), kinds, grid.temperature, grid.context, slots, rates
    ):
        if kind and target.rpartition(":")[2].upper() in QUANT_TYPES:
            raise SpecError(
                f"the target {target} names its quantization; leave out that, or grid.quantization"
            )
        setting = Setting(
            target=target,
            quantization=kind,
            temperature=temperature,
            context=context or None,
            concurrency=concurrency,
            is_server=bool(grid.server),
            plain_server=grid.plain_server,
            rate=rate,
        )
        yield from (Cell(setting, entrant) for entrant in entrants[temperature])


def _warn_of_unused(plan: Plan) -> None:
    definition = plan.study.definition
    used = {name for entrants in plan.settings.values() for each in entrants for name in each.team}
    unused = [f"drafters.{name}" for name in definition.drafters if name not in used]
    if all(setting.is_server for setting in plan.settings):
        unused += sorted(definition.model_fields_set & given_keys(definition).keys())
    elif definition.api_key_variable and not any(setting.is_server for setting in plan.settings):
        unused.append("api_key_variable")
    if definition.plain_is_rival and not any(setting.plain_server for setting in plan.settings):
        raise SpecError("plain_is_rival needs a grid with a server and a plain_server; add the rival's URL")
    for key in unused:
        log.warning("%s has no effect: no grid uses it", key)
    for key in sorted(WITHOUT_EFFECT.keys() & given_keys(definition).keys() - {*unused}):
        log.warning("%s has no effect: %s", key, WITHOUT_EFFECT[key])
    for size in sorted(set(map(plan.wave_size, plan.settings))):
        if spare := len(plan.prompts) % size:
            log.warning("a concurrency of %d leaves out the prompts that fill no wave: %d", size, spare)


def make_plan(path: Path) -> Plan:
    definition = read_definition(path)
    study = Study(definition=definition, folder=path.absolute().parent)
    settings: dict[Setting, dict[Entrant, list[int | None]]] = defaultdict(dict)
    with under(str(path)):
        for name in definition.drafters:
            if not re.fullmatch(r"[\w.-]+", name):
                raise SpecError(f"drafters.{name[:60]} is no name; use letters, digits, dots and dashes")
        for grid in definition.grid:
            seeds = [None if seed == definition.seed else seed for seed in grid.seed or [definition.seed]]
            for setting, entrant in _cells(grid, study):
                settings[setting][entrant] = [*dict.fromkeys(settings[setting].get(entrant, []) + seeds)]
        with under("workload"):
            prompts = read_workloads(definition.workload, path.parent, definition.seed)
        if (most := max(1 if setting.rate else setting.concurrency for setting in settings)) > len(prompts):
            raise SpecError(f"a concurrency of {most} needs as many prompts, not {len(prompts)}; give more")
        # Each model then loads once.
        models = [*dict.fromkeys(setting.model for setting in settings)]
        plan = Plan(
            study, prompts, dict(sorted(settings.items(), key=lambda item: models.index(item[0].model)))
        )
        if plan.size() > MAX_UNITS:
            raise SpecError(f"it has over {MAX_UNITS:,} comparisons; set a workload's limit")
    _warn_of_unused(plan)
    return plan
