"""Checks a drafter against the interface's contract."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from spec.adaptive.controller import WHOLE_TEXT, Controller, FixedController, Round
from spec.drafters.draft_tree import DraftTree
from spec.drafters.drafter import Drafter, DraftJob
from spec.drafters.registry import DRAFTERS
from spec.engine.engine import Engine
from spec.engine.generation import Generation, Request
from spec.engine.sampling import Sampling
from spec.kernels import create_backend
from spec.kernels.stored import StoredTensor
from spec.loading.load import load
from spec.support.errors import first_line
from spec.support.plugins import Plugin
from spec.target.files.model_file import ModelFile, Settings
from spec.target.model import Model

_TOKENS, _WIDTH, _REPLY = 94, 64, 40
_LEAST_LAYERS, _MOST_LAYERS = 4, 256


def _toy_model(layers: int) -> Model:
    """A Llama with random weights, whose tokens are the printable ASCII characters."""
    random, square = np.random.default_rng(0), (_WIDTH, _WIDTH)
    shapes: dict[str, tuple[int, ...]] = {
        "token_embd": (_TOKENS, _WIDTH),
        "output": (_TOKENS, _WIDTH),
        "output_norm": (_WIDTH,),
    }
    for layer in range(layers):
        shapes |= {f"blk.{layer}.attn_{name}": square for name in ("q", "k", "v", "output")}
        shapes |= {f"blk.{layer}.ffn_{name}": square for name in ("gate", "up", "down")}
        shapes |= {f"blk.{layer}.{name}_norm": (_WIDTH,) for name in ("attn", "ffn")}

    def tensor(shape: tuple[int, ...]) -> StoredTensor:
        values = random.normal(len(shape) == 1, 0.2, shape).astype(np.float32).reshape(-1, _WIDTH)
        return StoredTensor("F32", shape, lambda first, count: values[first : first + count].view(np.uint8))

    sizes = {"block_count": layers, "context_length": 1024, "embedding_length": _WIDTH}
    sizes |= {"feed_forward_length": _WIDTH, "attention.head_count": 2}
    metadata = {f"llama.{key}": value for key, value in sizes.items()} | {
        "general.architecture": "llama",
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [chr(33 + token) for token in range(_TOKENS)],
        "tokenizer.ggml.scores": np.zeros(_TOKENS, np.float32),
    }
    tensors = {f"{name}.weight": tensor(shape) for name, shape in shapes.items()}
    return Model(
        ModelFile("the toy model", (), Settings("the toy model", metadata), tensors), create_backend("cpu", 1)
    )


def _toy_for(plugin: Plugin[Drafter]) -> Model:
    """A class may set its taps in its body, or as it is made."""

    def layers(drafter: object) -> int:
        taps = getattr(drafter, "taps", ())
        numbers = (
            [int(tap) for tap in taps if isinstance(tap, Integral)] if isinstance(taps, Collection) else []
        )
        return min(max([_LEAST_LAYERS, *numbers]), _MOST_LAYERS)

    toy = _toy_model(layers(plugin.maker))
    needed = layers(plugin.create(toy))
    return toy if needed <= toy.layers else _toy_model(needed)


class _Fickle(Controller):
    """Grows wide trees, leaves the drafter out for some rounds, and then lets it read only a little."""

    def __init__(self) -> None:
        self._rounds = 0

    def new_tree(self, root_token: int, max_depth: int) -> DraftTree:
        return DraftTree(root_token, max_depth, width=3, floor=0.02)

    def admit(self, drafter: str, round: Round) -> int:
        self._rounds += 1
        return (WHOLE_TEXT, WHOLE_TEXT, 0, 0, 0, 0, 2)[self._rounds % 7]

    def select(self, round: Round) -> list[list[int]]:
        return [list(range(len(lane.tree)))[:32] for lane in round.lanes]


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


class _Watched(Drafter):
    """Passes every call on, and checks what comes of it."""

    advice = ""

    def __init__(self, inner: Drafter) -> None:
        _require(isinstance(inner, Drafter), "it must derive from spec.Drafter")
        _require(isinstance(inner.name, str) and inner.name, "its name must be text, and not empty")
        self._inner, self.name, self.follows, self.taps = inner, inner.name, inner.follows, inner.taps
        self.takes_handles, self.by_level = inner.takes_handles, inner.by_level
        for hook in ("begin", "receive", "learn", "finish", "clear"):
            setattr(self, hook, getattr(inner, hook))

    def fork(self, memory: Any) -> Any:
        other = self._inner.fork(memory)
        shareable = isinstance(other, int | float | str | bytes | tuple | frozenset | None)
        _require(other is not memory or shareable, "fork must return a copy, not the memory itself")
        return other

    def catch_up(self, memory: Any, tokens: Sequence[int], window: int) -> int:
        read = self._inner.catch_up(memory, tokens, window)
        _require(
            isinstance(read, int) and 0 <= read <= window,
            "catch_up must return how many tokens it read, within the window",
        )
        return read

    def propose(self, job: DraftJob) -> None:
        texts = [list(draft.tokens) for draft in job.drafts]
        self._inner.propose(job)
        for draft, text in zip(job.drafts, texts, strict=True):
            _require(list(draft.tokens) == text, "propose must not change draft.tokens")
            _require(max(draft.tree.depths) <= draft.tree.max_depth, "it must keep to the tree's max_depth")


@contextlib.contextmanager
def _case(situation: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = (
            first_line(error)
            if type(error) is AssertionError
            else f"{type(error).__name__}: {first_line(error)}"
        )
        raise AssertionError(f"the drafter breaks its contract {situation}: {cause}") from error


Drafts = list[list[list[int]]]  # the tokens verified, by request and round


def _run(engine: Engine, requests: Sequence[Request]) -> Drafts:
    replies = [engine.prepare(request) for request in requests]
    drafts: dict[Generation, list[list[int]]] = {reply: [] for reply in replies}

    def note(generations: list[Generation], round: Round) -> None:
        for generation, lane in zip(generations, round.lanes, strict=True):
            drafts[generation].append([lane.tree.tokens[node] for node in lane.chosen])

    engine.on_round = note
    for reply in replies:
        engine.submit(reply)
    while engine.step():
        pass
    for reply in replies:
        if reply.error:
            raise reply.error
        plain = [token.id for token in Engine(engine.model).prepare(reply.request)]
        _require(
            reply.ids == plain, "the text must equal plain decoding's, so it must not change what it is shown"
        )
    return list(drafts.values())


def check_drafter(drafter: Callable[..., Drafter] | str, model: str | Path | None = None) -> None:
    """Raise an AssertionError that names the first rule that the drafter breaks.

    `drafter` is a class, a function that makes one, or a plug-in's name. Without a `model`, the target is a
    toy with random weights, 94 tokens and a width of 64. It has 4 layers, or as many as the taps need.
    """
    plugin = DRAFTERS.find(drafter) if isinstance(drafter, str) else Plugin("the drafter", drafter, {})
    target = (
        _toy_for(plugin)
        if model is None
        else load(model, spec_type="none", backend="cpu", mmproj_auto=False).model
    )
    random = np.random.default_rng(1)
    # They repeat, and hold every token of the toy, so that a drafter that copies has something to say.
    texts = [(random.permutation(_TOKENS) % len(target.vocabulary)).tolist() * 2 for _ in range(3)]

    def engine(controller: Controller, depth: int = 4, slots: int = 1) -> Engine:
        return Engine(target, [_Watched(plugin.create(target))], controller, draft_max=depth, slots=slots)

    def request(prompt: Sequence[int], temperature: float = 0, cached: bool = False) -> Request:
        sampling = Sampling(temperature=temperature, seed=1, max_tokens=_REPLY, ignore_eos=True)
        return Request(prompt, sampling, cache_prompt=cached)

    requests = [request(text) for text in texts]
    with _case("on one request"):
        alone = [_run(engine(FixedController()), [each])[0] for each in requests]
        _require(any(tokens for drafts in alone for tokens in drafts), "it must propose something")
        repeatable = _run(engine(FixedController()), requests[:1]) == alone[:1]
    with _case("on a prompt of one token"):
        _run(engine(FixedController()), [request(texts[0][:1])])
    with _case("at depths of 1 and 32, with sampling"):
        for depth in (1, 32):
            _run(engine(FixedController(), depth), [request(texts[0], 0.9)])
    with _case("in wide trees, when it is left out of some rounds"):
        _run(engine(_Fickle(), 6, 2), requests[:2])
    with _case("when prompts share their start"):
        sharing = engine(FixedController(), slots=2)
        for prompt in (texts[0], texts[0][:60] + texts[1], texts[0], texts[0][:20]):
            _run(sharing, [request(prompt, cached=True)])
    with _case("after clear"):
        sharing.clear_cache()
        again = _run(sharing, requests[:1])
        _require(
            not repeatable or again == alone[:1],
            "it must draft as a new one does, so clear and begin must forget",
        )
    with _case("when requests share rounds"):
        together = _run(engine(FixedController(), slots=3), requests)
        _require(
            not repeatable or together == alone,
            "each draft must be as if it were alone, so keep what it knows of a sequence in draft.memory",
        )
