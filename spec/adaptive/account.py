"""Keeps each drafter's books, so that one that does not pay cannot cost much."""

import math
from typing import NamedTuple

from spec.adaptive.controller import DrafterRun
from spec.drafters.window import LONGEST_HELD

# In plain passes of the target.
_OPENING_BALANCE = 1.5
_LARGEST_BALANCE = 10.0
_LARGEST_SUDDEN_CHARGE = 3.0
_STAKE = 0.5  # what a probe may lose after it has caught up
# A drafter that takes less than this always runs. Its poor guesses are scored, but not verified.
_FREE = 0.025

# The share of decoding time that a losing drafter may spend on probes. It shrinks as they fail.
PROBE_BUDGET = 0.015
_LEAST_PROBE_BUDGET = 0.004
_BACK_OFF, _HOPELESS_BACK_OFF = 0.7, 0.4
_HOPELESS_HIT_RATE = 0.1

SHORT_WINDOW = 48
_LONG_WINDOW = 512  # text from further back adds ever less
# The share of a drafter's expected savings on a reply that it may spend on reading the prompt.
_INVESTMENT = 0.8
_MEMORY = 0.97  # for each run
_MOST_TRUST = 0.7
_GOOD_HIT_RATE = 0.5  # of first guesses


class Effect(NamedTuple):
    """What a drafter changed in one round."""

    lanes: int
    tokens: float
    seconds: float  # of the target's pass
    # The round as it would have been without it.
    tokens_without: float
    seconds_without: float
    first_guesses: list[bool]  # whether its best was right, in each lane


def _probe_window(lanes: int) -> int:
    return math.ceil(SHORT_WINDOW / math.sqrt(lanes))


class Account:
    """A drafter is credited the time that it saves and charged the time that it takes.

    It stops when its balance is negative. The balance also grows by a small share of all decoding
    time, and once that covers catching up, the drafter is probed. So its losses never exceed that
    share, plus its opening balance or what it has saved, plus one probe.
    """

    def __init__(self) -> None:
        self._balance = _OPENING_BALANCE
        self._loan = 0.0
        self._stopped = False
        self.probing = False  # it has run out, and not yet earned its way back
        self._budget = PROBE_BUDGET
        self._last_seconds = 0.0
        self._probe_price = _STAKE
        # Fading sums.
        self._saved = self._spent = self._tokens = 0.0
        self._tokens_without = self._seconds_without = 0.0
        self._guesses = self._hits = 0.0
        self._runs = self._own_passes = 0.0
        self._read = self._read_seconds = 0.0

    @property
    def free(self) -> bool:
        return self._own_passes < _FREE * self._runs

    @property
    def has_run(self) -> bool:
        return self._runs > 0

    @property
    def may_run(self) -> bool:
        return self.free or not self._stopped

    @property
    def trust(self) -> float:
        """How far to judge it by its drafts' expected worth, lest bad luck stop a good drafter."""
        return _MOST_TRUST * min(1.0, (self._hits + 0.5) / (self._guesses + 1) / _GOOD_HIT_RATE)

    @property
    def _proven(self) -> bool:
        return not self.probing and self._saved > self._spent

    def window(self, horizon: float, lanes: int) -> int:
        """How much of each text is worth reading, with about `horizon` tokens still to come."""
        if not self._proven or not self._read_seconds:
            return _probe_window(lanes)
        # The added tokens stand for doubt while there are few runs.
        savings = (self._saved - self._spent) / (self._tokens + 8) * horizon
        affordable = _INVESTMENT * savings * self._read / self._read_seconds
        return max(SHORT_WINDOW, int(min(affordable, math.sqrt(_LONG_WINDOW * affordable), LONGEST_HELD / 2)))

    def pass_time(self, passes: float) -> None:
        repaid = min(self._loan, earned := self._budget * passes)
        self._loan -= repaid
        self._balance = min(self._balance + earned - repaid, max(_LARGEST_BALANCE, self._probe_price))
        self._stopped &= self._balance < self._probe_price

    def bring_probe_forward(self) -> None:
        """For a new text, which may suit it better. The probe is paid for afterwards, so it is none more."""
        if self._stopped and not self._loan and self._balance >= 0:
            self._loan, self._balance = max(self._probe_price - self._balance, 0), self._probe_price
            self._stopped = False

    def settle(self, run: DrafterRun, effect: Effect, plain: float) -> None:
        """`plain` is the seconds of a pass without drafts."""
        self._tokens_without = _MEMORY * self._tokens_without + effect.tokens_without
        self._seconds_without = _MEMORY * self._seconds_without + effect.seconds_without
        saved = effect.tokens * self._seconds_without / self._tokens_without
        # A first reading is the price of a trial, and a long one was judged by `window`.
        reading = run.read_seconds if self._read and not self._proven else 0.0
        # One stall must not bankrupt a good drafter. One that really is slow pays from its second run.
        charge = (
            min(run.seconds, max(_LARGEST_SUDDEN_CHARGE * plain, 3 * self._last_seconds)) + effect.seconds
        )
        self._last_seconds = run.seconds
        self._balance = min(self._balance + (saved - charge - reading) / plain, _LARGEST_BALANCE)

        self._saved = _MEMORY * self._saved + saved
        self._spent = _MEMORY * self._spent + charge
        self._tokens = _MEMORY * self._tokens + effect.tokens_without + effect.tokens
        self._guesses = _MEMORY * self._guesses + len(effect.first_guesses)
        self._hits = _MEMORY * self._hits + sum(effect.first_guesses)
        self._runs = _MEMORY * self._runs + 1
        self._own_passes = _MEMORY * self._own_passes + min((run.seconds + run.read_seconds) / plain, 0.5)
        if run.read:
            self._read = 0.8 * self._read + run.read
            self._read_seconds = 0.8 * self._read_seconds + run.read_seconds
            probe_tokens = effect.lanes * _probe_window(effect.lanes)
            self._probe_price = _STAKE + probe_tokens * self._read_seconds / self._read / plain
        if self._balance < 0:
            if self.probing:
                back_off = (
                    _HOPELESS_BACK_OFF if self._hits < _HOPELESS_HIT_RATE * self._guesses else _BACK_OFF
                )
                self._budget = max(self._budget * back_off, _LEAST_PROBE_BUDGET)
            self.probing = self._stopped = True
        elif self._balance > self._probe_price + _OPENING_BALANCE and saved > charge:
            self.probing, self._budget = False, PROBE_BUDGET

    def explain(self) -> str:
        state = "off but for probes" if self.probing and not self.free else "on"
        profit = 1e3 * (self._saved - self._spent) / self._tokens
        right = self._hits / max(self._guesses, 1e-9)
        effect = f"{'saving' if profit >= 0 else 'losing'} {abs(profit):.1f} ms a token"
        return f"{state}, {effect} with {right:.0%} of first guesses right"
