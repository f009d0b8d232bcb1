"""Where images lie in a text, and what that does to its positions."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class ImagePlace(NamedTuple):
    """An image's tokens all have one id, so this is what tells two images apart."""

    start: int
    rows: int
    columns: int
    digest: str  # of its content and its encoder

    @property
    def end(self) -> int:
        return self.start + self.rows * self.columns


def position(images: Sequence[ImagePlace], index: int) -> tuple[int, int, int]:
    """A token's time, row and column. An image takes up as many positions as its longer side."""
    saved = 0
    for image in images:
        if index < image.start:
            break
        if index < image.end:
            corner, (row, column) = image.start - saved, divmod(index - image.start, image.columns)
            return corner, corner + row, corner + column
        saved += image.rows * image.columns - max(image.rows, image.columns)
    return index - saved, index - saved, index - saved


def first_difference(ours: Sequence[ImagePlace], theirs: Sequence[ImagePlace]) -> int | None:
    """The start of the first image that only one text has."""
    for pair in itertools.zip_longest(ours, theirs):
        if pair[0] != pair[1]:
            return min(image.start for image in pair if image)
    return None
