"""How far the native kernels' predictions are from float32 arithmetic on the same weights."""

import argparse
from pathlib import Path

import numpy as np

import spec
from spec.engine.candidates import log_softmax
from spec.target.model import Segment


def predictions(model_name: str, backend: str, text: str, chunks: int, length: int) -> np.ndarray:
    model = spec.load(model_name, spec_type="none", backend=backend).model
    tokens = model.tokenizer.encode(text)
    if len(tokens) < chunks * length:
        raise SystemExit(f"the text has {len(tokens)} tokens, and {chunks * length} are needed")
    parts = (tokens[index * length : (index + 1) * length] for index in range(chunks))
    logits = np.concatenate([model.forward([Segment(model.new_state(), part)])[0] for part in parts])
    return np.stack([log_softmax(row.astype(np.float64)) for row in logits])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--chunks", type=int, default=2)
    parser.add_argument("--length", type=int, default=512)
    args = parser.parse_args()
    text = args.text.read_text(encoding="utf-8")
    exact, ours = (
        predictions(args.model, name, text, args.chunks, args.length) for name in ("reference", "cpu")
    )
    divergence = (np.exp(exact) * (exact - ours)).sum(axis=1).mean()
    same = (exact.argmax(axis=1) == ours.argmax(axis=1)).mean()
    print(f"mean KL divergence {divergence:.4f}; same top token {same:.1%}")


if __name__ == "__main__":
    main()
