"""How much of the output matrix a head reads for a text, and how many of its tokens that leaves out."""

import argparse
from pathlib import Path

from spec.drafters.heads.output import RECENT_TOKENS, needed_rows, shortlist_sizes
from spec.target.files.gguf_reader import read_gguf
from spec.target.tokenizer.tokenizer import Tokenizer
from spec.target.tokenizer.vocabulary import Vocabulary

TOKENS, ROUND = 30_000, 3  # a round of so many tokens has one shortlist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocabulary", type=Path, help="a GGUF, which needs no weights")
    parser.add_argument("texts", type=Path, nargs="+")
    args = parser.parse_args()
    file = read_gguf(args.vocabulary)
    tokenizer, rows = Tokenizer(file), Vocabulary(file.metadata).rows
    sizes, last = shortlist_sizes(rows)

    print(
        f"| Text | Of {rows:,} rows, read | Tokens left out | By the first 32,000 rows |\n|---|---|---|---|"
    )
    for path in args.texts:
        text, read, missed = tokenizer.encode(path.read_text(encoding="utf-8"))[:TOKENS], 0, 0
        for start in (starts := range(RECENT_TOKENS, len(text) - ROUND, ROUND)):
            needed = needed_rows(text[start - RECENT_TOKENS : start], last)
            size = next((size for size in sizes if size >= needed), last)
            read += size + rows - last
            missed += sum(size <= token < last for token in text[start : start + ROUND])
        shares = read / rows / len(starts), missed / ROUND / len(starts)
        fixed = sum(32000 <= token < last for token in text) / len(text)
        print(f"| {path.stem} | {shares[0]:.0%} | {shares[1]:.1%} | {fixed:.1%} |")


if __name__ == "__main__":
    main()
