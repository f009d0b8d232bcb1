import subprocess
import sys

import numpy as np
import pytest

from spec.adaptive.calibration import Calibration
from spec.adaptive.cost import CostModel


def test_cost_is_learned_by_rows_and_context_through_noise_and_stalls():
    def truth(rows, context):
        return 0.03 * (1 + 0.02 * rows + 0.3 * (rows > 8) + context / 4000 * (0.5 + 0.02 * rows))

    random, cost = np.random.default_rng(0), CostModel()
    for index in range(400):
        rows, context = int(random.integers(1, 20)), int(random.integers(0, 4000))
        cost.observe(rows, 1, context, truth(rows, context) * random.normal(1, 0.03) + (index % 50 == 25))
    for rows in (1, 8, 9, 16):
        for context in (100, 3500):
            assert cost.expected(rows, 1, context) == pytest.approx(truth(rows, context), rel=0.06)


@pytest.mark.parametrize("factor", [0.3, 3])
def test_cost_follows_a_change_of_speed(factor):
    cost = CostModel()
    for index in range(120):
        rows = 1 + index % 6
        cost.observe(rows, 1, 0, (1 + 0.1 * (rows - 1)) * (factor if index >= 100 else 1))
    assert cost.expected(1, 1, 0) == pytest.approx(factor, rel=0.07)
    assert cost.expected(6, 1, 0) == pytest.approx(1.5 * factor, rel=0.07)


def test_an_overconfident_drafter_is_corrected():
    def truth(confidence):
        return 1 / (1 + np.exp(1) * (confidence / (1 - confidence)) ** -0.5)

    random, calibration = np.random.default_rng(0), Calibration()
    for confidence in random.uniform(0.05, 0.97, 500):
        calibration.learn([({"a": {7: confidence}}, 7 if random.random() < truth(confidence) else 8)])
    for confidence in (0.2, 0.5, 0.9):
        assert calibration.chances({"a": {7: confidence}})[7] == pytest.approx(truth(confidence), abs=0.08)


def test_the_reliable_drafter_wins_a_disagreement():
    calibration, offers = Calibration(), {"a": {1: 0.9}, "b": {2: 0.6}}
    for _ in range(20):
        calibration.learn([(offers, 2)])
    chances = calibration.chances(offers)
    assert chances[2] > 0.75 > 0.15 > chances[1]


def test_controllers_and_help_import_nothing_heavy():
    check = (
        "import sys, spec.adaptive, spec.cli.main; print({'torch', 'gguf', 'tokenizers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
