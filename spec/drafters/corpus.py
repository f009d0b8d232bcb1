"""Text from outside the request, for the n-gram drafter to copy from."""

from collections.abc import Sequence

from spec.drafters.suffix_index import Followers, SuffixIndex

MAX_CORPUS_TOKENS = 1 << 20
_BOUNDARY = -1


class Corpus:
    """Holds at most `capacity` tokens. When it is full, the older half goes."""

    def __init__(self, capacity: int) -> None:
        self._half = capacity // 2
        self._older, self._newer = SuffixIndex(), SuffixIndex()

    @classmethod
    def of(cls, documents: Sequence[Sequence[int]]) -> "Corpus":
        corpus = cls(2 * sum(len(document) + 1 for document in documents))
        for document in documents:
            corpus.add(document)
        return corpus

    def __len__(self) -> int:
        return len(self._older) + len(self._newer)

    def add(self, document: Sequence[int]) -> None:
        tokens, done = [*document, _BOUNDARY], 0
        while self._half and done < len(tokens):
            if len(self._newer) == self._half:
                self._older, self._newer = self._newer, SuffixIndex()
            part = tokens[done : done + self._half - len(self._newer)]
            self._newer.extend(part)
            done += len(part)

    def followers(self, tail: tuple[int, ...]) -> Followers:
        found = self._newer.followers(tail) + self._older.followers(tail)
        return [follower for follower in found if follower[0] != _BOUNDARY]
