"""The work that a folder still lacks. Results belong to cells, so only what is missing runs."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from spec.engine.engine import DEFAULT_DRAFT_MAX
from spec.engine.rules import KEYED
from spec.experiments.records import Record
from spec.experiments.replay.trace import TraceKey
from spec.experiments.results import Entrant, Row, Setting
from spec.experiments.study.plan import Load, Plan
from spec.experiments.study.workloads import Prompt, digest, filler_for


class Unit(Record):
    """One paired comparison: plain decoding and some entrants of a setting, on one wave of prompts."""

    id: str
    number: int  # among those with its entrants
    setting: Setting
    seed: int | None
    entrants: list[Entrant]
    traced: list[str]  # the teams of drafters to record
    trace_depth: int
    prompts: list[Prompt]
    fillers: list[str]
    load: Load


class _Lack(NamedTuple):
    """What some prompts have yet to go through."""

    setting: Setting
    entrants: tuple[Entrant, ...]
    teams: tuple[str, ...]
    seed: int | None


def _trace_depth(entrants: Iterable[Entrant]) -> int:
    return max(DEFAULT_DRAFT_MAX, *(each.depth or 0 for each in entrants))


def _traced_teams(plan: Plan, setting: Setting, entrants: Sequence[Entrant]) -> list[str]:
    """The drafters of the entrants that a replay could stand in for."""
    if not plan.study.definition.trace or setting.is_server or setting.rate or setting.concurrency > 1:
        return []
    return [*dict.fromkeys(each.drafter for each in entrants if each.verification == KEYED)]


class Missing:
    def __init__(self, plan: Plan, rows: Sequence[Row], depths: Mapping[TraceKey, int]) -> None:
        """`depths` are those of the traces at hand."""
        self._plan, self._prompts = plan, defaultdict[_Lack, list[Prompt]](list)
        done = {(row.setting, row.entrant, row.seed, row.prompt_id) for row in rows}
        # A reply of one token has no trace.
        untraceable = {TraceKey.of(row) for row in rows if not row.entrant and not row.reply.rounds}
        for setting, seeds in plan.settings.items():
            depth, prompts = _trace_depth(seeds), plan.prompts_for(setting)
            for seed in dict.fromkeys(itertools.chain(*seeds.values())):
                entrants = [each for each in seeds if seed in seeds[each]]
                teams = _traced_teams(plan, setting, entrants)
                for prompt in prompts:
                    turns = (TraceKey(setting, seed, prompt.id, turn, "") for turn in range(len(prompt.said)))
                    keys = [key for key in turns if key not in untraceable]
                    lack = _Lack(
                        setting,
                        tuple(each for each in entrants if (setting, each, seed, prompt.id) not in done),
                        tuple(
                            t for t in teams if any(depths.get(k._replace(team=t), 0) < depth for k in keys)
                        ),
                        seed,
                    )
                    if lack.entrants or lack.teams:
                        self._prompts[lack].append(prompt)

    def _waves(self, lack: _Lack) -> int:
        return len(self._prompts[lack]) // self._plan.wave_size(lack.setting)

    def __len__(self) -> int:
        return sum(map(self._waves, self._prompts))

    @property
    def comparisons(self) -> int:
        """The units that give rows, and not only traces."""
        return sum(self._waves(lack) for lack in self._prompts if lack.entrants)

    def _load(self, model: str) -> Load:
        lacks = [lack for lack in self._prompts if lack.setting.model == model]
        teams = (team for lack in lacks for team in (*(each.drafter for each in lack.entrants), *lack.teams))
        return self._plan.load_for(model, teams)

    def units(self, taken: Collection[str]) -> Iterator[Unit]:
        """Their ids are not among the `taken`."""
        plan, numbers = self._plan, defaultdict[str, Iterator[int]](itertools.count)
        loads = {model: self._load(model) for model in {lack.setting.model for lack in self._prompts}}
        for (setting, entrants, teams, seed), prompts in self._prompts.items():
            size, name = plan.wave_size(setting), digest(setting.model_dump())[:8]
            ids = (id for number in numbers[name] if (id := f"{name}-{number}") not in taken)
            for number in range(len(prompts) // size):
                wave, context = prompts[number * size : (number + 1) * size], setting.context
                yield Unit(
                    id=next(ids),
                    number=number,
                    setting=setting,
                    seed=seed,
                    entrants=list(entrants),
                    traced=list(teams),
                    trace_depth=_trace_depth(plan.settings[setting]),
                    prompts=wave,
                    fillers=[filler_for(each, plan.prompts, context) if context else "" for each in wave],
                    load=loads[setting.model],
                )
