"""Keeps each drafter's books, so that one that does not pay cannot cost much."""

from spec.adaptive.controller import DrafterRun

# In plain passes of the target.
_OPENING_BALANCE = 1.5
_LARGEST_BALANCE = 10.0
_LARGEST_SUDDEN_CHARGE = 3.0

# The share of decoding time that a losing drafter may spend on probes. It shrinks as they fail.
PROBE_BUDGET = 0.015
_LEAST_PROBE_BUDGET = 0.004
_BACK_OFF = 0.7

SHORT_WINDOW = 48
# The share of a drafter's expected savings on a reply that it may spend on reading the prompt.
_INVESTMENT = 0.25
_MEMORY = 0.97  # for each run


class Account:
    """A drafter is credited the time that it saves and charged the time that it takes.

    It runs while its balance is not negative. The balance also grows by a small share of all
    decoding time, which pays for probes. So its losses never exceed that share, plus its opening
    balance or what it has saved, plus one run.
    """

    def __init__(self) -> None:
        self.balance = _OPENING_BALANCE
        self.probing = False  # it has run out, and not yet earned its way back
        self._budget = PROBE_BUDGET
        self._last_seconds = 0.0
        # Fading sums.
        self.saved = self.spent = self._tokens = 0.0
        self._read = self._read_seconds = 0.0

    @property
    def _proven(self) -> bool:
        return not self.probing and self.saved > self.spent

    def window(self, horizon: float) -> int:
        """How much text is worth reading, with about `horizon` tokens still to come."""
        if not self._proven or not self._read_seconds:
            return SHORT_WINDOW
        # The added tokens stand for doubt while there are few runs.
        savings = (self.saved - self.spent) / (self._tokens + 8) * horizon
        return max(SHORT_WINDOW, int(_INVESTMENT * savings * self._read / self._read_seconds))

    def pass_time(self, passes: float) -> None:
        self.balance = min(self.balance + self._budget * passes, _LARGEST_BALANCE)

    def settle(self, run: DrafterRun, saved: float, rows: float, tokens: int, plain: float) -> None:
        """In seconds: what the run `saved`, what verifying its `rows` cost, and what a `plain` pass costs."""
        # A first reading is the price of a trial, and a long one was judged by `window`.
        seconds = run.seconds + (run.read_seconds if self._read and not self._proven else 0)
        # One stall must not bankrupt a good drafter. One that really is slow pays from its second run.
        charge = min(seconds, max(_LARGEST_SUDDEN_CHARGE * plain, 3 * self._last_seconds)) + rows
        self._last_seconds = seconds
        self.balance = min(self.balance + (saved - charge) / plain, _LARGEST_BALANCE)

        self.saved = _MEMORY * self.saved + saved
        self.spent = _MEMORY * self.spent + charge
        self._tokens = _MEMORY * self._tokens + tokens
        if run.read:
            self._read = 0.8 * self._read + run.read
            self._read_seconds = 0.8 * self._read_seconds + run.read_seconds
        if self.balance < 0:
            if self.probing:
                self._budget = max(self._budget * _BACK_OFF, _LEAST_PROBE_BUDGET)
            self.probing = True
        elif self.balance > 2 * _OPENING_BALANCE and saved > charge:
            self.probing, self._budget = False, PROBE_BUDGET
