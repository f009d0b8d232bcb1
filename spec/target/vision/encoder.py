"""Puts images into prompts, and turns them into embeddings when the model gets there."""

import functools
import hashlib
import os
from collections import OrderedDict
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spec.kernels.backend import Backend
from spec.kernels.stored import Floats
from spec.support.errors import ContextOverflowError, SettingError, SpecError
from spec.support.progress import progress_bar
from spec.support.ranges import check_number
from spec.target.architectures.parts.weights import Tensors, dry_run, require_known_types
from spec.target.architectures.registry import architecture_of
from spec.target.files.model_file import ModelFile, fingerprint
from spec.target.tokenizer.vocabulary import Vocabulary
from spec.target.vision.network import VisionNetwork, VisionSizes
from spec.target.vision.pictures import ImageSource, Pixels, Sizing, decode, read_image
from spec.target.vision.places import ImagePlace
from spec.target.vision.projector import projector_type

_MARKER_TOKENS = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
MARKER = "".join(_MARKER_TOKENS)  # an image's place in a text
MAX_IMAGES = 256  # in one prompt
MAX_IMAGE_TOKENS = 16384
DEFAULT_MIN_TOKENS, DEFAULT_MAX_TOKENS = 8, 4096
_KEPT_EMBEDDING_BYTES = 256 << 20


@dataclass(eq=False)
class Image:
    pixels: Pixels
    digest: str
    embeddings: Floats | None = None
    encoding: Generator[None, None, Floats] | None = None


class PlacedImage(NamedTuple):
    place: ImagePlace
    image: Image


def check_token_limits(least: int | None, most: int | None) -> None:
    for name, value in (("image_min_tokens", least), ("image_max_tokens", most)):
        if value is not None:
            check_number(name, value, 1, MAX_IMAGE_TOKENS)
    if least and most and least > most:
        raise SettingError("image_min_tokens", f"is over the most tokens for an image, {most}; lower it")


def require_fit(file: ModelFile, target: ModelFile) -> list[int]:
    """Check a projector against its target, by their headers. Returns the tokens that mark an image."""
    kind, architecture, vocabulary = (
        projector_type(file),
        architecture_of(target),
        Vocabulary(target.metadata),
    )
    known = vocabulary.control | vocabulary.user_defined
    if architecture.projector != kind or not known.keys() >= {*_MARKER_TOKENS}:
        raise SpecError(
            f"spec gives images to Qwen3-VL and Qwen3.5 only, and {target.name} is neither; "
            "leave out --mmproj"
        )
    require_known_types(file)
    dry_run(functools.partial(Tensors, file), VisionNetwork)
    if (made_for := VisionSizes.of(file).output_width) != (width := architecture.config(target).width):
        raise SpecError(
            f"{file.name} was made for a model of width {made_for}, and {target.name} has "
            f"{width}; use the projector that was published with this model"
        )
    stacked = sum(name.startswith("v.deepstack.") and name.endswith("norm.weight") for name in file.tensors)
    if stacked != (
        wanted := target.metadata.integer(f"{target.architecture}.n_deepstack_layers", 0, least=0)
    ):
        raise SpecError(
            f"{file.name} makes {stacked} deep-stack features, and {target.name} takes {wanted}; "
            "use the projector that was published with this model"
        )
    return [known[text] for text in _MARKER_TOKENS]


class ImageEncoder:
    """It is made from the files' headers. The weights are read when `network` is first needed."""

    def __init__(
        self,
        file: ModelFile,
        target: ModelFile,
        backend: Backend,
        least: int | None = None,
        most: int | None = None,
    ) -> None:
        """`least` and `most` are the tokens for one image."""
        check_token_limits(least, most)
        self._marker = require_fit(file, target)
        side = VisionSizes.of(file).side
        own_least, own_most = (
            max(
                1,
                file.metadata.integer(f"clip.vision.image_{name}_pixels", tokens * side**2, most=1 << 40)
                // side**2,
            )
            for name, tokens in (("min", DEFAULT_MIN_TOKENS), ("max", DEFAULT_MAX_TOKENS))
        )
        most = most or max(min(own_most, DEFAULT_MAX_TOKENS), least or 1)
        self.sizing = Sizing(side, least or min(own_least, most), most)
        self.file, self._backend = file, backend
        self._identity = fingerprint(file)
        self._recent: OrderedDict[str, Floats] = OrderedDict()

    @functools.cached_property
    def network(self) -> VisionNetwork:
        file = self.file
        with progress_bar(f"Loading {file.name}", sum(t.nbytes for t in file.tensors.values())) as advance:
            return VisionNetwork(Tensors(file, self._backend, advance))

    def _marked(self, tokens: Sequence[int]) -> list[slice]:
        """Each run of pads that stands for an image."""
        (opener, pad, closer), runs = self._marker, []
        for start in (index + 1 for index, token in enumerate(tokens) if token == opener):
            end = next((index for index in range(start, len(tokens)) if tokens[index] != pad), start)
            if end > start and tokens[end] == closer:
                runs.append(slice(start, end))
        return runs

    def place(
        self, tokens: Sequence[int], sources: Sequence[ImageSource | None], context_size: int
    ) -> tuple[list[int], list[PlacedImage]]:
        """The prompt with as many pads for each image as it has tokens. A place with None is only quoted."""
        if sum(source is not None for source in sources) > MAX_IMAGES:
            raise SpecError(f"the prompt has over {MAX_IMAGES} images; send fewer")
        if len(runs := self._marked(tokens)) != len(sources):
            raise SpecError(
                f"the prompt has {len(sources)} images, but {len(runs)} places for them; "
                f"its text must hold {MARKER} once for each"
            )
        prompt, placed, done = list[int](), [], 0
        given = [(run, source) for run, source in zip(runs, sources, strict=True) if source is not None]
        for number, (run, source) in enumerate(given, 1):
            name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {number}"
            pixels = decode(read_image(source, name), name, self.sizing)
            rows, columns = (length // self.sizing.side for length in pixels.shape[:2])
            digest = hashlib.sha256(f"{self._identity} {rows}".encode() + pixels.tobytes()).hexdigest()
            prompt += tokens[done : run.start]
            placed.append(PlacedImage(ImagePlace(len(prompt), rows, columns, digest), Image(pixels, digest)))
            prompt, done = prompt + [self._marker[1]] * (rows * columns), run.stop
            if len(prompt) >= context_size:
                raise ContextOverflowError(len(prompt) + len(tokens) - done, context_size)
        return [*prompt, *tokens[done:]], placed

    def advance(self, image: Image) -> Floats | None:
        """The image's embeddings, or None if it took a step towards them and needs more."""
        if image.embeddings is None:
            image.embeddings = self._recent.pop(image.digest, None)
        if image.embeddings is None:
            # If a step fails, another request that shares the image starts afresh.
            encoding, image.encoding = image.encoding or self.network.encode(image.pixels), None
            try:
                next(encoding)
            except StopIteration as finished:
                image.embeddings = finished.value
            else:
                image.encoding = encoding
                return None
        self._recent[image.digest] = image.embeddings
        while sum(each.nbytes for each in self._recent.values()) > _KEPT_EMBEDDING_BYTES:
            self._recent.popitem(last=False)
        return image.embeddings

    def clear(self) -> None:
        self._recent.clear()
