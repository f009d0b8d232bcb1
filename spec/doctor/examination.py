"""The doctor's visit, from the files to the verdict."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spec.chat.prompt_file import FilePrompt, user_prompt
from spec.doctor.faults import remedies
from spec.doctor.forecast import forecast
from spec.doctor.replay import Trial, replay
from spec.drafters.model_drafter import ModelDrafter
from spec.drafters.registry import kind_of
from spec.engine.engine import Engine
from spec.engine.generation import Request
from spec.engine.recording import Recording, record
from spec.engine.sampling import Sampling
from spec.support.errors import SpecError
from spec.target.model import Model
from spec.target.timing import CURVE_ROWS, Timer

POOR = 0.2  # first-position acceptance
_LEAST_DRAFTS = 32
_POSITIONS_SHOWN = 8
_SLOTS = 8
_PLUGIN_SUSPECTS = (
    "check that it was trained for this target, and that it expects taps only up to the token before the root"
)
_PROMPTS = (
    "A baker sells 14 loaves a day at $3 each and pays $95 a week in rent. What is left after a week?",
    "Tom had 52 marbles. He gave a quarter to Ann and then won 9 more. How many does he have now?",
    "Write a Python function that counts the words in a file.",
    "Write a SQL query that lists the five customers with the most orders, and explain it.",
    "Explain why the seasons change.",
    "Write a short email that asks a colleague to move a meeting to Friday.",
)

Say = Callable[[str, str], None]  # (label, finding)


def _speed(trial: Trial, target: Model, depth: int, say: Say) -> None:
    curve = Timer(target, CURVE_ROWS[-1]).verify_curve()
    result = forecast(trial, curve, depth)
    needs = "never pays" if result.break_even is None else f"pays from {result.break_even:.0%} acceptance"
    say("break-even", f"on this machine, where a plain pass takes {1e3 * curve[1]:.1f} ms, it {needs}")
    expected = (
        f"{result.speed_up:.2f}x at depth {result.depth}, with {result.tokens_per_round:.2f} tokens a round"
    )
    after = "trees and n-grams add to that" if result.speed_up > 1 else "the controller will switch it off"
    say("speed-up", f"{expected}; {after}")


def examine(
    engine: Engine, prompts: Sequence[FilePrompt], max_tokens: int, variables: Mapping[str, Any], say: Say
) -> str | None:
    """Returns why the engine's last drafter is unfit, if it is."""
    target, drafter = engine.model, engine.drafters[-1]
    depth = min(engine.draft_max, CURVE_ROWS[-1] - 1)
    if isinstance(drafter, ModelDrafter):
        kind, depth = kind_of(drafter.file), min(depth, drafter.max_depth or depth)
        say("files", kind.describe_fit(drafter, target))
        suspects = kind.suspects
    else:
        taps = f"the taps {list(drafter.taps)} of a target with {target.layers} layers"
        say("plug-in", f"{drafter.name}, which reads {taps if drafter.taps else 'only tokens'}")
        suspects = _PLUGIN_SUSPECTS if drafter.taps else drafter.advice
    candidates = list(remedies(drafter, target, variables))
    layers = sorted({*drafter.taps, *(tap for remedy in candidates for tap in remedy.drafter.taps)})

    def write(variables: Mapping[str, Any]) -> list[Recording]:
        sampling = Sampling(temperature=0, max_tokens=max_tokens)
        chosen = prompts or [user_prompt("the doctor's prompt", text) for text in _PROMPTS]
        requests = (Request(prompt.encode(target, variables), sampling) for prompt in chosen)
        recordings = list(record(target, requests, layers, _SLOTS))
        if sum(len(each.reply) - 1 for each in recordings) < _LEAST_DRAFTS:
            raise SpecError(
                f"the replies allow under {_LEAST_DRAFTS} drafts; raise -n, or give more --prompts"
            )
        return recordings

    text = write(variables)
    trial = replay(drafter, target, text, layers, depth)
    first, drafts = trial.acceptance(), len(trial.lengths)
    shown = min(depth, _POSITIONS_SHOWN, max(trial.lengths) or 1)
    rates = (trial.acceptance(position) for position in range(1, shown + 1))
    say("acceptance", f"{first:.0%} at the first position, in {drafts} drafts on the target's own text")
    say("by position", " ".join(f"{rate:.0%}" for rate in rates))

    helpful = []
    for remedy in candidates:
        own_text = text if remedy.variables is None else write(remedy.variables)
        after = replay(remedy.drafter, target, own_text, layers, depth)
        say("tried", f"{remedy.change}: {after.acceptance():.0%} {after.acceptance(2):.0%}")
        if after.acceptance() >= POOR and remedy.helps(trial, after):
            helpful.append((after.acceptance(), after.acceptance(2), remedy.cure))
    _speed(trial, target, depth, say)

    if helpful:
        restored, second, cure = max(helpful)
        if restored == first:
            change = f"from {trial.acceptance(2):.1%} to {second:.1%}"
            return f"{cure} (acceptance at the second position goes {change})"
        return f"{cure} (acceptance goes from {first:.1%} to {restored:.1%})"
    if trial.not_finite:
        return f"the logits of {trial.not_finite} drafts are not finite; download, convert or train it again"
    if first < POOR and drafter.advice:
        return f"it guesses {first:.0%} of first tokens, and no known fault explains that; {suspects}"
    return None
