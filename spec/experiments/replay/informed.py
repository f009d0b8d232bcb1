"""The default controller, given what could be known short of the reply."""

from collections.abc import Sequence

from spec.adaptive.controller import WHOLE_TEXT, Round
from spec.adaptive.cost import CostModel
from spec.adaptive.pricing import AdaptiveController
from spec.adaptive.stepper import Stepper
from spec.experiments.replay.player import Played, Prices, play, play_plain, seconds_at
from spec.experiments.replay.trace import Trace

_SETTLED_SAMPLES = 1 << 20


class _KnownCost(CostModel):
    wants_baseline = False

    def __init__(self, curve: Sequence[float]) -> None:
        super().__init__()
        self._curve, self.samples, self.most_rows = curve, _SETTLED_SAMPLES, len(curve)

    def expected(self, rows: int, sequences: int, context: float) -> float:
        return seconds_at(self._curve, rows)

    def hopeful(self, rows: int, extra: int, sequences: int, context: float) -> list[float]:
        return [seconds_at(self._curve, count) for count in range(rows, rows + extra + 1)]

    def observe(self, rows: int, sequences: int, context: float, seconds: float) -> None:
        pass


class _Informed(AdaptiveController):
    """It never stops a drafter to be safe, and so never probes one."""

    def know(self, prices: Prices) -> "_Informed":
        self._cost = _KnownCost(prices.passes)
        self._tokens, self._seconds = self._tokens or 1.0, self._seconds or prices.passes[1]
        for name, curve in prices.steps.items():
            if curve[1]:
                self._steppers.setdefault(name, Stepper()).cost = _KnownCost(curve)
        return self

    def admit(self, drafter: str, round: Round) -> int:
        self._open_books(round)
        self._accounts[drafter].pass_time(WHOLE_TEXT)
        return super().admit(drafter, round)


def play_informed(priced: Sequence[tuple[Trace, Prices]], depth: int, own: float) -> list[Played]:
    """It has the true costs, and has rehearsed on these traces. If drafting does not pay, it knows that too.

    Its arithmetic takes `own` seconds a round.
    """
    controller = _Informed()
    for _ in ("rehearsal", "performance"):
        played = [play(trace, controller.know(prices), depth, prices) for trace, prices in priced]
    played = [each._replace(seconds=each.seconds + each.rounds * own) for each in played]
    plain = [play_plain(trace, prices) for trace, prices in priced]
    return min(played, plain, key=lambda outcome: sum(each.seconds for each in outcome))
