"""Controllers decide how much to speculate. This is arithmetic on chances and times: no model is here."""

from collections.abc import Callable

from spec.adaptive.baselines.bandit import BanditController
from spec.adaptive.baselines.fringe import FringeController
from spec.adaptive.baselines.profit import ProfitController
from spec.adaptive.baselines.threshold import ThresholdController
from spec.adaptive.controller import Controller, FixedController
from spec.adaptive.pricing import AdaptiveController
from spec.errors import unknown_choice

CONTROLLERS: dict[str, Callable[[], Controller]] = {
    "adaptive": AdaptiveController,
    "fixed": FixedController,
    "profit": ProfitController,
    "fringe": FringeController,
    "threshold": ThresholdController,
    "bandit": BanditController,
}


def create_controller(name: str) -> Controller:
    if name not in CONTROLLERS:
        raise unknown_choice("controller", name, CONTROLLERS)
    return CONTROLLERS[name]()
