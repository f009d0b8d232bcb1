"""OpenAI's `/v1/embeddings`, and llama-server's `/embedding`."""

import base64
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import AliasChoices, Field

from spec.engine.generation import Request
from spec.engine.pooling import POOLINGS, Pooling
from spec.engine.sampling import Sampling
from spec.kernels.stored import Floats
from spec.server.bodies import Body, Integer, Object
from spec.server.errors import unsupported
from spec.server.pacing import Listing
from spec.server.protocols.tokens import read_prompts
from spec.server.replies import Answer
from spec.server.service import Service
from spec.server.status import switched_off
from spec.server.worker import Task
from spec.support.errors import SettingError

MAX_UNPOOLED_VALUES = 1 << 25  # in one request
_INT16_SIZE = 32760


def _pooling(service: Service) -> Pooling | None:
    """The server's, or else the one that the model's file names."""
    file = service.model.file
    key = f"{file.metadata.text('general.architecture')}.pooling_type"
    if service.settings.pooling or key not in file.metadata:
        return service.settings.pooling
    if (number := file.metadata.integer(key, least=0)) >= len(POOLINGS):
        raise unsupported("a model that ranks", "start it with --pooling")
    return POOLINGS[number]


def _normalised(vector: Floats, order: int) -> Floats:
    """-1 leaves it, 0 fits it to 16-bit integers, and the others are p-norms."""
    if order < 0 or not (largest := abs(vector).max()):
        return vector
    unit = vector.astype(np.float64) / largest
    return np.asarray(unit / np.linalg.norm(unit, order) if order else unit * _INT16_SIZE, np.float32)


class Embedding(Body):
    input: Any = Field(validation_alias=AliasChoices("input", "content"))
    encoding_format: Literal["float", "base64"] = "float"
    embd_normalize: Annotated[Integer, Field(ge=-1, le=1000)] | None = None
    dimensions: Annotated[Integer, Field(ge=1)] | None = None

    usual_pooling: ClassVar[Pooling] = "none"

    def answer(self, service: Service) -> Answer:
        if not service.settings.embeddings:
            raise switched_off("embeddings", "with --embeddings")
        model, pooling = service.model, _pooling(service) or self.usual_pooling
        if pooling == "none" != self.usual_pooling:
            raise SettingError("the pooling", "none has no place in this route's replies; use /embedding")
        if (self.dimensions or 0) > model.config.width:
            raise SettingError("dimensions", f"must be at most {model.config.width}")
        prompts, eos = read_prompts(service, self.input, "input"), model.vocabulary.eos
        if eos is not None and model.file.metadata.flag("tokenizer.ggml.add_eos_token", False):
            prompts = [prompt if prompt[-1:] == [eos] else [*prompt, eos] for prompt in prompts]
        if pooling == "none" and sum(map(len, prompts)) * model.config.width > MAX_UNPOOLED_VALUES:
            raise SettingError(
                "input", f"gives over {MAX_UNPOOLED_VALUES} values; send less, or use --pooling"
            )
        requests = (
            Request(prompt, Sampling(max_tokens=0), cache_prompt=False, behind=index, pooling=pooling)
            for index, prompt in enumerate(prompts)
        )
        tasks = [Task(service.engine.prepare(request), request.behind) for request in requests]
        return Answer(service, tasks, lambda: self._whole(service, tasks))

    def _vectors(self, service: Service, task: Task) -> Iterator[list[float] | str]:
        pool, order = task.generation.pool, self.embd_normalize
        assert pool
        order = service.settings.embd_normalize if order is None else order
        for row in pool.rows()[:, : self.dimensions]:
            vector = row if task.generation.request.pooling == "none" else _normalised(row, order)
            as_text = self.encoding_format == "base64"
            yield base64.b64encode(vector.astype("<f4").tobytes()).decode() if as_text else vector.tolist()

    def _whole(self, service: Service, tasks: list[Task]) -> Any:
        return [{"index": task.index, "embedding": Listing(self._vectors(service, task))} for task in tasks]


class OpenAiEmbedding(Embedding):
    usual_pooling = "last"

    def _whole(self, service: Service, tasks: list[Task]) -> Object:
        tokens = sum(len(task.generation.request.prompt) for task in tasks)
        data = (
            {"object": "embedding", "index": task.index, "embedding": next(self._vectors(service, task))}
            for task in tasks
        )
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": service.alias, "data": Listing(data), "usage": usage}
