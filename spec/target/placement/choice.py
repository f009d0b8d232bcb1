"""Which of a machine's cards the flags choose. No other card is opened or measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from spec.kernels.backend import CPU
from spec.kernels.cards import Cards, usable_cards
from spec.support.errors import SettingError
from spec.target.placement.options import Placement


@dataclass(frozen=True)
class Choice:
    present: Cards = field(default_factory=dict)
    counted: Sequence[str] = ()  # what -mg, -ts and --fit-target go by, in order
    spread: Sequence[str] = ()  # those that take layers
    target: Sequence[str] = ()  # those, and any others that -ot names
    main: str | None = None
    drafter: str | None = None  # a card or the CPU, if --device-draft says

    @property
    def opened(self) -> list[str]:
        own = [self.drafter] if self.drafter and self.drafter != CPU else []
        return list(dict.fromkeys([*self.target, *own]))


NO_CARDS = Choice()


def _check_names(setting: str, names: Sequence[str], cards: Cards, why_none: str) -> None:
    listed = ", ".join(
        f"{name} ({card.label}{', unusable' * bool(card.fault)})" for name, card in cards.items()
    )
    for name in names:
        if not cards:
            raise SettingError(setting, f"names {name[:40]}, but {why_none}; leave it out, or give none")
        if name not in cards or cards[name].fault:
            fault = f"cannot be used: {cards[name].fault}" if name in cards else "is not one of the cards"
            raise SettingError(setting, f"names {name[:40]}, which {fault}; choose from {listed}, or none")


def _check_references(options: Placement, counted: Sequence[str], cards: Cards) -> None:
    names = ", ".join(counted)
    if options.cards:
        there = f"--device chooses only {names}"
    else:
        there = f"there {'is' if len(counted) == 1 else 'are'} only {names}"
        there += " to use" * (len(counted) < len(cards))
    if options.main_gpu >= len(counted):
        raise SettingError("main_gpu", f"is {options.main_gpu}, but {there}, and it counts from 0 among them")
    if any(options.shares[len(counted) :]):
        raise SettingError("tensor_split", f"has {len(options.shares)} shares, but {there}")
    for each in options.overrides():
        if each.place not in (CPU, *counted):
            raise SettingError("override_tensor", f"names {each.place}, but {there}")


def choose(options: Placement, cards: Cards, drafts: bool, why_none: str = "there is no GPU") -> Choice:
    """`drafts` is whether there is a drafter to place. `why_none` explains a lack of `cards`."""
    _check_names("device", options.cards or (), cards, why_none)
    _check_names("device_draft", options.draft_cards or (), cards, why_none)
    drafter = [*options.draft_cards, CPU][0] if drafts and options.draft_cards is not None else None
    counted = usable_cards(cards) if options.cards is None else options.cards
    if not counted:
        return Choice(cards, drafter=drafter)
    _check_references(options, counted, cards)
    main = counted[options.main_gpu]
    spread = [main] if options.split_mode == "none" else counted
    wanted = {*spread, *(each.place for each in options.overrides())}
    return Choice(cards, counted, spread, [name for name in counted if name in wanted], main, drafter)
