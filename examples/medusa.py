"""Medusa (Cai et al., 2024): head k reads the target's last state, and guesses the kth token after the root.

train_medusa.py makes the weights. Use it as --drafter "examples/medusa.py(weights='medusa.safetensors')".
"""

import numpy as np
from safetensors.numpy import load_file

import spec


class Medusa(spec.Drafter):
    name = "medusa"

    def __init__(self, target: spec.Target, weights: str) -> None:
        self.target, self.taps = target, (target.layers,)  # the final norm
        tensors = load_file(weights)
        self.weight, self.bias, self.ids = tensors["weight"], tensors["bias"], tensors["ids"]
        if self.bias.shape[1] != target.width:
            raise spec.SpecError(f"{weights} is for a target of another width; train it for this one")

    def begin(self, memory: dict | None, prompt: list[int]) -> dict:
        return {}

    def receive(self, memory: dict, first: int, taps: np.ndarray) -> None:
        memory["state"] = taps[-1]  # from which the target drew the root

    def logits(self, state: np.ndarray) -> np.ndarray:
        """[heads, ids]. The heads share the target's output matrix, and so read it once."""
        change = np.einsum("hoi,i->ho", self.weight, state) + self.bias
        silu = change * (1 + np.tanh(change / 2)) / 2
        return self.target.head(state + silu)[:, self.ids]

    def propose(self, job: spec.DraftJob) -> None:
        logits = {id(draft): self.logits(draft.memory["state"]) for draft in job.drafts}
        for step in job.steps:
            for draft, nodes in step:
                for node in nodes:
                    if (depth := draft.tree.depths[node]) < len(self.bias):
                        draft.offer_logits(node, logits[id(draft)][depth], ids=self.ids)
