"""From an image's file to pixels of the size that the encoder takes."""

import io
import math
import os
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spec.support.errors import SpecError, first_line
from spec.target.files.model_file import unreadable

MAX_IMAGE_BYTES = 32 << 20
MAX_IMAGE_PIXELS = 1 << 26
MAX_ASPECT = 200
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")

Pixels = NDArray[np.uint8]  # [height, width, 3]
ImageSource = bytes | str | os.PathLike[str]


class Sizing(NamedTuple):
    side: int  # of the square of pixels that becomes one token
    least_tokens: int
    most_tokens: int

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """Rows and columns of tokens. As in the model's training, the nearest that keep within the limits."""
        side = self.side
        rows, columns = round(height / side), round(width / side)
        if rows * columns > self.most_tokens:
            shrink = math.sqrt(height * width / (self.most_tokens * side**2))
            rows, columns = (max(1, math.floor(each / shrink / side)) for each in (height, width))
            return min(rows, self.most_tokens), min(columns, self.most_tokens)
        if rows * columns < self.least_tokens:
            grow = math.sqrt(self.least_tokens * side**2 / (height * width))
            return math.ceil(height * grow / side), math.ceil(width * grow / side)
        return rows, columns


def read_image(source: ImageSource, name: str) -> bytes:
    if isinstance(source, str | os.PathLike):
        try:
            with Path(source).expanduser().open("rb") as file:
                source = file.read(MAX_IMAGE_BYTES + 1)
        except OSError as error:
            raise unreadable(Path(name), error) from error
    if not isinstance(source, bytes):
        raise SpecError(f"an image is a path or a file's bytes, not {type(source).__name__}")
    if len(source) > MAX_IMAGE_BYTES:
        raise SpecError(f"{name} is over the limit of {MAX_IMAGE_BYTES >> 20} MiB; scale it down")
    return source


def decode(data: bytes, name: str, sizing: Sizing) -> Pixels:
    from PIL import Image, ImageOps, UnidentifiedImageError

    too_large = SpecError(f"{name} has over {MAX_IMAGE_PIXELS:,} pixels; scale it down")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=FORMATS) as stored,
        ):
            if stored.width * stored.height > MAX_IMAGE_PIXELS:
                raise too_large
            if max(stored.size) > MAX_ASPECT * min(stored.size):
                raise SpecError(f"{name} is over {MAX_ASPECT} times as long as it is wide; crop it")
            upright = ImageOps.exif_transpose(stored)
            if upright.mode == "I;16":  # which the library would clip
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            rows, columns = sizing.grid(upright.height, upright.width)
            size = columns * sizing.side, rows * sizing.side
            return np.asarray(upright.convert("RGB").resize(size, Image.Resampling.BICUBIC))
    except (SpecError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise SpecError(
            f"{name} is not a {', '.join(FORMATS[:-1])} or {FORMATS[-1]} image; convert it"
        ) from error
    except Exception as error:  # each of the library's decoders has errors of its own
        raise SpecError(f"{name} is a damaged image ({first_line(error)}); save it again") from error
