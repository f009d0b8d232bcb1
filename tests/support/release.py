"""What a release promises, read from whichever `spec` is imported.

At a release, `describe` and `replies` give that release's file in tests/data.
"""

import contextlib
import dataclasses
import inspect
import io
import json

import click

import spec
import spec.testing
from spec.cli import main
from spec.cli.serve_flags import FLAGS
from spec.experiments.study.definition import Definition, Grid, Workload
from spec.server.app import Application
from spec.server.settings import ServerSettings

SAMPLINGS = {
    "greedy": {"temperature": 0},
    "seeded": {"seed": 7, "ignore_eos": True},
    "penalised": {"seed": 8, "top_k": 0, "repeat_penalty": 1.3, "logit_bias": {30: 2.0}},
}


def _parameters(function):
    """Each with its place, if it has one, and its default."""
    return {
        each.name: [
            place if each.kind < each.KEYWORD_ONLY else each.kind.name,
            repr(each.default).split(" at 0x")[0],
        ]
        for place, each in enumerate(inspect.signature(function).parameters.values())
    }


def _python():
    found = {"check_drafter": _parameters(spec.testing.check_drafter)}
    for name in spec.__all__:
        value = getattr(spec, name)
        found[name] = _parameters(value) if callable(value) and value is not spec.SpecError else {}
        for member, inner in vars(value).items() if isinstance(value, type) else ():
            if not member.startswith("_"):
                found[f"{name}.{member}"] = _parameters(inner) if inspect.isfunction(inner) else {}
        for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
            found[f"{name}.{field.name}"] = {}
    return found


def _commands(group, path="spec"):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from _commands(command, f"{path} {name}")
            continue
        options = (
            each for each in command.get_params(click.Context(command)) if isinstance(each, click.Option)
        )
        yield (
            f"{path} {name}",
            {flag: not each.is_flag for each in options for flag in each.opts + each.secondary_opts},
        )


def _keys(value, prefix=""):
    items = value.items() if isinstance(value, dict) else [("[]", each) for each in value[:1]]
    for key, inner in items:
        yield prefix + key
        if isinstance(inner, dict | list):
            yield from _keys(inner, f"{prefix}{key}.")


def _json_keys(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main.run(list(map(str, arguments))) == 0
    return sorted(_keys(json.loads(out.getvalue())))


def describe(model, machine, study):
    """`model` is any small model, `machine` a file for `spec plan`, and `study` a run's folder."""
    routes = Application(ServerSettings()).asgi().app.routes
    return {
        "python": _python(),
        "takes a value": dict(_commands(main.spec)),
        "served": {
            name: flag.verdict for flag in FLAGS for name in flag.names + flag.opposites + flag.variables
        },
        "routes": sorted(f"{method} {route.path}" for route in routes for method in route.methods),
        "study keys": {table.__name__: sorted(table.model_fields) for table in (Definition, Grid, Workload)},
        "json": {
            "generate": _json_keys("generate", "Hi", "-m", model, "-n", 2, "--json", "--logprobs", 1),
            "plan": _json_keys("plan", "-m", model, "--machine", machine, "--json"),
            "inspect": _json_keys("inspect", model, "--json"),
            "bench": _json_keys(
                "bench", "-m", model, "-p", 2, "-n", 0, "-r", 1, "--no-machine", "-o", "json"
            ),
            "compare": _json_keys("experiment", "compare", study, study, "--json"),
        },
    }


def replies(model, draft=None):
    """The tokens, and how the drafts fared. A fixed depth makes that repeatable."""
    engine, found = spec.load(model, draft, controller="fixed", draft_max=3, threads=2, backend="cpu"), {}
    for name, sampling in SAMPLINGS.items():
        reply = engine.generate(list(range(20, 90)), max_tokens=24, **sampling)
        found[name] = (
            " ".join(map(str, reply.ids)) + f"; {reply.statistics.accepted} of {reply.statistics.drafted}"
        )
    return found
