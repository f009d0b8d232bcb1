"""What stands in for CUDA where there is none."""

import functools
import math

import numpy as np
import torch

from spec.kernels.triton.device import Gpu


class TapeGpu(Gpu):
    """Like a CUDA graph, a capture runs nothing, and a replay repeats its launches on the same memory.

    New memory is filled with NaN, so that reading what nothing wrote shows.
    """

    captures = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tape, self.replays, self.launches = None, 0, 0
        self.downloaded = set()  # the widths of what has gone to the host

    def launch(self, *arguments, **constants):
        if self.tape is None:
            self.launches += 1
            super().launch(*arguments, **constants)
        else:
            self.tape.append(functools.partial(super().launch, *arguments, **constants))

    def copy(self, into, source):
        if self.tape is None:
            return super().copy(into, source)
        self.tape.append(functools.partial(super().copy, into, source))
        return into

    def download(self, into, source):
        self.downloaded.add(source.shape[-1])
        return super().download(into, source)

    def empty(self, *shape, dtype=torch.float32):
        return super().empty(*shape, dtype=dtype).fill_(math.nan if dtype.is_floating_point else 255)

    def send(self, values, into=None):
        assert self.tape is None, "a graph cannot hold a copy from the host"
        return super().send(values, into)

    def wait(self, mark=None):
        assert self.tape is None, "a graph cannot wait"
        super().wait(mark)

    def capture(self, work, pool):
        tape = self.tape = []
        outputs, self.tape = work(), None

        def replay():
            self.replays += 1
            for step in tape:
                step()

        return outputs, replay


def tree_logits(model, state=None, context=20):
    """Of a prompt, a tree, more rows on that tree, and a row after one of its paths is committed."""
    from spec.target.model import Segment

    tokens, state = (
        np.random.default_rng(0).integers(2, 300, context + 9).tolist(),
        state or model.new_state(),
    )
    prompt, tree, more, last = tokens[:-9], tokens[-9:-3], tokens[-3:-1], tokens[-1:]
    logits = model.forward([Segment(state, prompt, scored=3, certain=True)])
    logits += model.forward([Segment(state, tree, [-1, 0, 0, 1, 2, -1])])
    logits += model.forward([Segment(state, more, [4, 3])])
    state.commit([0, 2, 4, 6])
    return np.vstack([*logits, *model.forward([Segment(state, last, certain=True)])])
