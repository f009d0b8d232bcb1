"""Controllers decide how much to speculate. This is arithmetic on chances and times: no model is here."""

from collections.abc import Callable

from spec.adaptive.baselines.bandit import BanditController
from spec.adaptive.baselines.fringe import FringeController
from spec.adaptive.baselines.profit import ProfitController
from spec.adaptive.baselines.threshold import ThresholdController
from spec.adaptive.baselines.tree import TreeController
from spec.adaptive.controller import Controller, FixedController
from spec.adaptive.pricing import AdaptiveController
from spec.support.plugins import Registry

CONTROLLERS: dict[str, Callable[[], Controller]] = {
    "adaptive": AdaptiveController,
    "fixed": FixedController,
    "tree": TreeController,
    "profit": ProfitController,
    "fringe": FringeController,
    "threshold": ThresholdController,
    "bandit": BanditController,
}
CONTROLLER_PLUGINS: Registry[Controller] = Registry("controller", Controller, CONTROLLERS)


def create_controller(name: str) -> Controller:
    return CONTROLLER_PLUGINS.find(name).create()
