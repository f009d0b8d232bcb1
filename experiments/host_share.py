"""The host's share of a speculative round of 16 rows, in this version and in 53c5032.

Install that one with `pip install --no-deps --target FOLDER`. Each version runs in a process of its own, and
they take turns at the same replies.

A figure is the CPU time of `Engine.step`, less that of the stand-in passes: the controller, the drafters' own
work, the tree, the sampler, the detokenizer and the list of committed tokens. It is the mean over a reply's
rounds of exactly 16 rows, and the median over replies. The engine is told the time by a simulated card, on
which 16 rows are nearly as cheap as one and more are dear, so the adaptive controller decides repeatably.

  whole rows   The logits are in the host's memory, as on the CPU, and searching them counts.
  at hand      Each row's best 128 tokens come with the pass, as on a GPU, and reading those counts.

53c5032 always has whole rows. On a GPU it also copies them to the host, which is not counted against it.
With `--vocabulary 4096` a search takes next to no time, and the rest of the work is compared.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do

import numpy as np

from spec import ROOT, Drafter, DraftJob, Engine
from spec.drafters.ngram import NgramDrafter
from spec.target.files.model_file import Settings
from spec.target.state import SequenceState
from spec.target.tokenizer.vocabulary import Vocabulary

ROWS = 16
MOST_ROWS = 128  # that the controller may try
PROMPT, REPLY = 1024, 384  # tokens
RANKED = 128  # tokens of a row that stand above the rest
DRAFTERS = ("block", "ngram", "ngram+block")
CONTROLLERS = ("fixed", "adaptive")
SAMPLERS = {"greedy": {"temperature": 0}, "default": {}}
BASELINE, WHOLE, AT_HAND = "53c5032", "whole rows", "at hand"


class Ranking(NamedTuple):
    """The best tokens for each position of a text, [positions, RANKED], best first."""

    tokens: np.ndarray
    values: np.ndarray


def script(seed: int, size: int) -> tuple[list[int], Ranking, Ranking]:
    """A text of common and rare tokens that often quotes itself, as the target and a drafter see it."""
    random, length = np.random.default_rng(seed), PROMPT + REPLY + 2 * ROWS

    def zipf(count: int) -> list[int]:
        return (size ** random.random(count)).astype(int).tolist()

    text = zipf(32)
    while len(text) < length:
        start = random.integers(len(text))
        text += text[start : start + random.geometric(1 / 12)] + zipf(random.geometric(1 / 4))
    tokens = np.array([[*dict.fromkeys([token, *zipf(3 * RANKED)])][:RANKED] for token in text[:length]])
    gaps = random.exponential(2.0 / np.arange(1, RANKED + 1), tokens.shape)
    gaps[:, 0] = random.exponential(3.5, length)
    values = np.float32(12 + gaps[:, ::-1].cumsum(axis=1)[:, ::-1])
    guessed = np.float32(values + random.normal(0, 0.7, values.shape))
    order = np.argsort(-guessed, axis=1)
    drafter = Ranking(np.take_along_axis(tokens, order, 1), np.take_along_axis(guessed, order, 1))
    return text[:PROMPT], Ranking(tokens, values), drafter


class Card:
    """Makes the logits. `now` is its simulated time, and `spent` the CPU time that standing in has taken."""

    def __init__(self, size: int, mode: str) -> None:
        self.now = self.spent = 0.0
        self._mode = mode
        if mode != AT_HAND:
            self._rest = np.float32(np.random.default_rng(0).normal(0, 1.5, size))
            self._rows = np.empty((MOST_ROWS, size), np.float32)

    def logits(self, ranking: Ranking, positions: list[int]) -> Any:
        tokens, values = ranking.tokens[positions], ranking.values[positions]
        if self._mode == AT_HAND:
            from ranked_scores import RankedScores

            return RankedScores(tokens, values)
        rows = self._rows[: len(positions)]
        rows[:] = self._rest
        np.put_along_axis(rows, tokens, values, 1)
        if self._mode == BASELINE:
            return rows
        from spec.kernels.scores import HostScores

        return HostScores(rows)


class Target:
    """Its logits depend on the position alone."""

    config = SimpleNamespace(context_length=1 << 20)
    file = SimpleNamespace(metadata=Settings("the stand-in", {}))
    cache_bytes_per_token, vision = 0, None

    def __init__(self, vocabulary: Vocabulary, card: Card) -> None:
        self.vocabulary, self.card = vocabulary, card
        self.ranking: Ranking

    def new_state(self, cache_types: None = None) -> SequenceState:
        cache = SimpleNamespace(keep=lambda *_: None, fork=lambda _: cache, seat_bytes=[], slot_bytes=0)
        return SequenceState(cache)

    def score(self, segments: Sequence[Any], layers: Collection[int]) -> list[Any]:
        start = time.process_time()
        ((state, tokens, parents, scored, certain, _),) = segments
        span = state.span(tokens, parents, certain)
        state.add(tokens, span, certain)
        positions: list[int] = []
        for parent in span.parents:
            positions.append(1 + (span.committed if parent < 0 else positions[parent]))
        scores = self.card.logits(self.ranking, positions if scored is None else positions[-1:])
        self.card.now += 4e-3 + 1e-5 * len(tokens) + 1e-3 * max(0, len(tokens) - ROWS)
        self.card.spent += time.process_time() - start
        return [SimpleNamespace(scores=scores, taps=None)]

    def forward_tapped(self, segments: Sequence[Any], layers: Collection[int]) -> tuple[list[Any], list[Any]]:
        """What 53c5032 calls."""
        return [self.score(segments, layers)[0].scores], [{}]


class Block(Drafter):
    """Like DFlash: one pass gives a row for each depth, which the likeliest nodes there are offered."""

    name = "block"

    def __init__(self, card: Card) -> None:
        self.card = card
        self.ranking: Ranking

    def propose(self, job: DraftJob) -> None:
        (draft,), start = job.drafts, time.process_time()
        tree, first, nodes = draft.tree, len(draft.tokens), [ROOT]
        rows = self.card.logits(self.ranking, list(range(first, first + tree.max_depth)))
        self.card.now += 5e-4
        self.card.spent += time.process_time() - start
        for row in rows:
            for node in nodes:
                draft.offer_logits(node, row)
            growing = [c for node in nodes for c in tree.children[node].values() if tree.can_grow(c)]
            growing.sort(key=tree.reach.__getitem__, reverse=True)
            if not (nodes := growing[: 8 if tree.width > 1 else 1]):
                break


class Reply(NamedTuple):
    seconds: float  # a round of 16 rows
    rows: list[int]  # by round
    emitted: list[int]
    tokens: list[int]


class Entrant:
    def __init__(self, vocabulary: Vocabulary, mode: str, drafters: str, controller: str) -> None:
        self._card = card = Card(len(vocabulary), mode)
        self._target, self._block = Target(vocabulary, card), Block(card)
        known = {"block": self._block, "ngram": NgramDrafter(lasting=controller != "fixed")}
        chosen = [known[name] for name in drafters.split("+")]
        self._engine = Engine(self._target, chosen, controller, draft_max=ROWS - 1, clock=lambda: card.now)

    def reply(self, sampler: str, seed: int) -> Reply:
        engine, card, rounds = self._engine, self._card, []
        prompt, self._target.ranking, self._block.ranking = script(seed, len(self._target.vocabulary))
        reply = engine.stream(prompt, max_tokens=REPLY, seed=seed, **SAMPLERS[sampler])
        engine.on_round = lambda _, round: rounds.append((len(round.lanes[0].chosen) + 1, len(reply.tokens)))
        engine.submit(reply)
        # The first round of decoding indexes the prompt.
        while not rounds:
            engine.step()
        times = []
        while reply.finish_reason is None:
            card.spent, start = 0.0, time.process_time()
            engine.step()
            times.append(time.process_time() - start - card.spent)
        if reply.error:
            raise reply.error
        rows = [count for count, _ in rounds[1:]]
        emitted = [after - before for (_, before), (_, after) in itertools.pairwise(rounds)]
        full = [seconds for seconds, count in zip(times, rows, strict=True) if count == ROWS]
        return Reply(statistics.fmean(full) if full else np.nan, rows, emitted, reply.ids)


def vocabulary_of(size: int) -> Vocabulary:
    tokens = [f"\u0120w{token:x}" for token in range(size)]
    return Vocabulary(Settings("stand-in", {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": tokens}))


def serve(size: int) -> None:
    """Make each reply that stdin asks for. The seed 0 starts a new engine."""
    vocabulary, entrants = vocabulary_of(size), {}
    for line in sys.stdin:
        mode, drafters, controller, sampler, seed = json.loads(line)
        if seed == 0:
            entrants[mode] = Entrant(vocabulary, mode, drafters, controller)
        print(json.dumps(entrants[mode].reply(sampler, seed)), flush=True)


def start(folder: Path, size: int) -> subprocess.Popen[str]:
    command = [sys.executable, __file__, str(folder), "--vocabulary", str(size), "--serve"]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def compare(processes: dict[str, subprocess.Popen[str]], case: tuple[str, str, str], count: int) -> str:
    """One line of the table. The first two replies teach the controller, and are left out."""
    replies: dict[str, list[Reply]] = {mode: [] for mode in processes}
    for seed in range(2 + count):
        for mode, process in list(processes.items())[:: 1 if seed % 2 else -1]:
            assert process.stdin and process.stdout
            print(json.dumps([mode, *case, seed]), file=process.stdin, flush=True)
            replies[mode].append(Reply(*json.loads(process.stdout.readline())))
    if len({str([reply.tokens for reply in each]) for each in replies.values()}) > 1:
        sys.exit(f"the versions' tokens differ with {case}")
    seconds = {mode: np.array([reply.seconds for reply in each[2:]]) for mode, each in replies.items()}
    cells = [*case]
    for mode in (BASELINE, AT_HAND):
        rows, emitted = (np.concatenate([reply[field] for reply in replies[mode][2:]]) for field in (1, 2))
        cells.append(f"{rows.mean():.1f}, {np.mean(rows == ROWS):.0%}, {emitted[rows == ROWS].mean():.1f}")
    cells.append(f"{1e3 * np.nanmedian(seconds[BASELINE]):.2f}")
    for mode in (WHOLE, AT_HAND):
        ratio = np.nanmedian(seconds[mode] / seconds[BASELINE])
        cells.append(f"{1e3 * np.nanmedian(seconds[mode]):.2f} ({ratio:.2f}x)")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("baseline", type=Path, help="the folder that holds 53c5032")
    parser.add_argument("--replies", type=int, default=8, help="for each line")
    parser.add_argument("--vocabulary", type=int, default=248_320, help="tokens")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.vocabulary)
        return
    if args.vocabulary < 4096 or args.replies < 1:
        parser.error("--vocabulary must be at least 4096, and --replies at least 1")
    if not (args.baseline / "spec").is_dir():
        parser.error(f"{args.baseline} has no folder named spec; install 53c5032 there")

    print("Rounds: the mean rows, the share with exactly 16, and the tokens that one of those gives.\n")
    print(f"| Drafters | Controller | Sampler | Rounds, {BASELINE} | Rounds, now ", end="")
    print(f"| {BASELINE}, ms | {WHOLE.capitalize()}, ms | {AT_HAND.capitalize()}, ms |\n{'|---' * 8}|")
    checkout = Path(__file__).resolve().parents[1]
    with start(args.baseline, args.vocabulary) as theirs, start(checkout, args.vocabulary) as ours:
        for case in itertools.product(DRAFTERS, CONTROLLERS, SAMPLERS):
            print(compare({BASELINE: theirs, WHOLE: ours, AT_HAND: ours}, case, args.replies), flush=True)


if __name__ == "__main__":
    main()
