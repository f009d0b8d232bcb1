"""Logits that count what a GPU would have had to fetch."""

from collections import Counter

from spec.kernels.scores import AT_HAND, HostLogits, Logits, Scores


class CountedLogits(Logits):
    """`fetches` counts "whole" rows, waits for a few values "at" other tokens, and each "draw"."""

    def __init__(self, values, fetches=None):
        self._host, self.fetches = HostLogits(values), Counter() if fetches is None else fetches
        self._at_hand = self._host.best(AT_HAND)

    def best(self, count):
        self.fetches["whole"] += count >= AT_HAND
        return self._host.best(count)

    def at(self, tokens):
        self.fetches["at"] += not self._at_hand.keys() >= set(tokens)
        return self._host.at(tokens)

    def about(self, tokens):
        return [self._at_hand.get(token, min(self._at_hand.values())) for token in tokens]

    def usable(self):
        return self._host.usable()

    def log_total(self):
        return self._host.log_total()

    def draw(self, key, temperature, banned=()):
        self.fetches["draw"] += 1
        return self._host.draw(key, temperature, banned)

    def numpy(self):
        self.fetches["whole"] += 1
        return self._host.numpy()


class CountedScores(Scores):
    def __init__(self, values, fetches):
        self._values, self._fetches = values, fetches

    def __len__(self):
        return len(self._values)

    def __getitem__(self, row):
        return CountedLogits(self._values[row], self._fetches)

    def part(self, first, count):
        return CountedScores(self._values[first : first + count], self._fetches)

    def numpy(self):
        self._fetches["whole"] += len(self)
        return self._values
