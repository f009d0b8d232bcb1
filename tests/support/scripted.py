"""A target that recites a script on a simulated clock, and drafters that know it more or less well."""

import random
from types import SimpleNamespace

import numpy as np

from spec import ROOT, Controller, Drafter, Engine
from spec.kernels.scores import HostScores
from spec.target.model import Output
from spec.target.state import SequenceState

PROMPT = [5, 6, 7]


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


class ScriptedModel:
    """Its next token depends on the position alone. `cost(rows, position)` is a pass's seconds."""

    def __init__(self, vocabulary, reply, cost=lambda rows, position: 1.0, prompt=PROMPT):
        self.vocabulary = vocabulary
        self.config = SimpleNamespace(context_length=1 << 20)
        self.file = SimpleNamespace(metadata={})
        self.cache_bytes_per_token, self.vision = 0, None
        self.text = [*prompt, *reply]
        self.clock = Clock()
        self.cost = cost
        self.passes = []  # (position, rows)

    def new_state(self, cache_types=None):
        cache = SimpleNamespace(keep=lambda first, path: None, fork=lambda slots: cache, seat_bytes=[])
        return SequenceState(cache)

    def forward(self, segments):
        return [output.scores.numpy() for output in self.score(segments)]

    def score(self, segments, layers=()):
        results, position = [], len(segments[0].state.tokens)
        for state, tokens, parents, scored, certain, _ in segments:
            span = state.span(tokens, parents, certain)
            state.add(tokens, span, certain)
            depths = {-1: 0}
            for row, parent in enumerate(span.parents):
                depths[row] = depths[parent] + 1
            logits = np.zeros((len(tokens), len(self.vocabulary)), np.float32)
            for row in range(len(tokens)):
                logits[row, self.text[(span.committed + depths[row]) % len(self.text)]] = 50
            results.append(logits if scored is None else logits[len(logits) - scored :])
        rows = sum(len(each.tokens) for each in segments)
        self.passes.append((position, rows))
        self.clock.now += self.cost(rows, position)
        return [Output(HostScores(logits), None) for logits in results]

    def engine(self, drafters=(), controller="adaptive", **options):
        return Engine(self, drafters, controller, clock=self.clock, **options)


def random_reply(length, seed=0):
    return random.Random(seed).choices(range(10, 300), k=length)


class Oracle(Drafter):
    """Knows the text, and gets position p right if `right(p)`. It offers a whole chain at once."""

    def __init__(self, text, right=lambda position: True, name="oracle", confidence=0.7):
        self.text, self.right, self.name, self.confidence = text, right, name, confidence

    def guess(self, position):
        token = self.text[position % len(self.text)]
        return token if self.right(position) else (token + 1) % 300

    def propose(self, job):
        for draft in job.drafts:
            start = len(draft.tokens)
            draft.offer_chain([self.guess(start + i) for i in range(draft.tree.max_depth)], self.confidence)


class TimedOracle(Oracle):
    """Works a level at a time, like a draft model, and spends simulated time on steps and on reading."""

    def __init__(self, model, right, step_seconds, token_seconds=0.0, **options):
        super().__init__(model.text, right, **options)
        self.clock, self.step_seconds, self.token_seconds = model.clock, step_seconds, token_seconds
        self.spent = 0.0

    def spend(self, seconds):
        self.clock.now += seconds
        self.spent += seconds

    def begin(self, memory, prompt):
        return {"read": 0}

    def catch_up(self, memory, tokens, window):
        missed, memory["read"] = min(len(tokens) - memory["read"], window), len(tokens)
        missed = missed if missed > 20 else 0
        self.spend(missed * self.token_seconds)
        return missed

    def propose(self, job):
        for step in job.steps:
            self.spend(self.step_seconds)
            for draft, nodes in step:
                for node in nodes:
                    position = len(draft.tokens) + draft.tree.depths[node]
                    draft.offer(node, {self.guess(position): self.confidence})


def with_chance(chance, seed=0):
    """A `right` for an Oracle. `chance` may depend on the position."""
    draws = np.random.default_rng(seed).random(1 << 14)
    return lambda position: draws[position] < (chance(position) if callable(chance) else chance)


class Silent(Drafter):
    name = "silent"

    def propose(self, job):
        pass


class Bushy(Drafter):
    """Random trees that hide the true text, if it is given, among wrong siblings."""

    name = "bushy"

    def __init__(self, seed, text=()):
        self.random, self.text = random.Random(seed), text

    def propose(self, job):
        for draft in job.drafts:
            nodes = [ROOT]
            for _ in range(12):
                parent = self.random.choice(nodes)
                guesses = {self.random.randrange(300): self.random.random() / 3 for _ in range(2)}
                if (position := len(draft.tokens) + draft.tree.depths[parent]) < len(self.text):
                    guesses[self.text[position]] = self.random.random() / 3
                nodes += draft.offer(parent, guesses).values()


class Everything(Controller):
    """Verifies whole trees, whatever they cost."""

    def new_tree(self, root_token, max_depth):
        tree = super().new_tree(root_token, max_depth)
        tree.width = 3
        return tree

    def select(self, round):
        return [list(range(len(lane.tree))) for lane in round.lanes]
