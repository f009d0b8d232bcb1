"""Medusa's typical acceptance, which keeps any token that the target finds plausible. It is lossy.

In a study: verification = "examples/typical_rule.py"
"""

import numpy as np
from scipy.stats import entropy

import spec


class Typical(spec.VerificationRule):
    def __init__(self, epsilon: float = 0.09, delta: float = 0.3) -> None:
        self.epsilon, self.delta = epsilon, delta

    def verify(
        self, proposal: spec.Proposal, random: np.random.Generator, node: int = spec.ROOT
    ) -> list[int]:
        """The longest plausible path from the node on."""
        chances = proposal.target(node)
        least = min(self.epsilon, self.delta * np.exp(-entropy(chances)))
        paths = [
            [proposal.tokens[child], *self.verify(proposal, random, child)]
            for child in proposal.children[node]
            if chances[proposal.tokens[child]] > least
        ]
        return max(paths, key=len) if paths else [random.choice(len(chances), p=chances)]
