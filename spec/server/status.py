"""The routes that describe the server."""

import importlib.metadata

from starlette.responses import Response

from spec.engine.generation import Request
from spec.server.bodies import Object
from spec.server.errors import HttpError
from spec.server.generating import request_fields
from spec.server.metrics import exposition, speculation_summary
from spec.server.service import Service


def switched_off(what: str, cure: str) -> HttpError:
    return HttpError(501, f"this server has {what} switched off; start it {cure}")


def health(service: Service) -> Object:
    return {"status": "ok"}


def models(service: Service) -> Object:
    model, alias = service.model, service.alias
    tensors = model.file.tensors.values()
    meta = {
        "vocab_type": 2 if model.vocabulary.byte_level else 1,
        "n_vocab": model.vocabulary.rows,
        "n_ctx": service.engine.context_size,
        "n_ctx_train": model.config.context_length,
        "n_embd": model.config.width,
        "n_params": sum(tensor.size for tensor in tensors),
        "size": sum(tensor.nbytes for tensor in tensors),
    }
    capabilities = ["completion", *(["multimodal"] if model.vision else [])]
    entry = {"id": alias, "aliases": service.settings.aliases, "object": "model", "created": service.created}
    return {
        "object": "list",
        "data": [entry | {"owned_by": "spec", "meta": meta}],
        # Ollama's clients read this one.
        "models": [{"name": alias, "model": alias, "type": "model", "capabilities": capabilities}],
    }


def props(service: Service) -> Object:
    engine, settings, vocabulary = service.engine, service.settings, service.model.vocabulary
    defaults = request_fields(service, Request([], settings.sampling))
    return {
        "default_generation_settings": {"params": defaults, "n_ctx": engine.context_size},
        "total_slots": len(engine.slots),
        "model_alias": service.alias,
        "model_path": service.model.file.name,
        "modalities": {"vision": service.model.vision is not None, "audio": False},
        "endpoint_slots": settings.slots_endpoint,
        "endpoint_props": False,
        "endpoint_metrics": settings.metrics,
        "webui": settings.page,
        "chat_template": service.chat.template.source,
        "chat_template_caps": {
            "supports_tools": True,
            "supports_tool_calls": True,
            "supports_parallel_tool_calls": bool(service.chat.calls.opener),
        },
        "chat_format": service.chat.calls.name,
        "bos_token": "" if vocabulary.bos is None else vocabulary.tokens[vocabulary.bos],
        "eos_token": "" if vocabulary.eos is None else vocabulary.tokens[vocabulary.eos],
        "build_info": f"spec {importlib.metadata.version('specdraft')}, {service.model.backend.name}",
        "is_sleeping": False,
        "speculative": {
            "types": [drafter.name for drafter in engine.drafters],
            "n_max": engine.draft_max,
            "controller": service.worker.explanation,
            **speculation_summary(service.totals, service.worker),
        },
    }


def slots(service: Service) -> list[Object]:
    if not service.settings.slots_endpoint:
        raise switched_off("/slots", "without --no-slots")
    return [_slot(service, index) for index in range(len(service.engine.slots))]


def _slot(service: Service, index: int) -> Object:
    engine = service.engine
    busy = engine.slots[index].busy
    facts = {
        "id": index,
        "n_ctx": engine.context_size,
        "speculative": bool(engine.drafters),
        "is_processing": busy,
    }
    if not (task := service.worker.latest.get(index)):
        return facts
    generation, progress = task.generation, task.progress
    unlimited = generation.request.sampling.max_tokens is None
    next_token = {
        "has_next_token": not progress.finished,
        "has_new_line": "\n" in generation.text,
        "n_remain": -1 if unlimited else generation.limit - progress.tokens,
        "n_decoded": progress.tokens,
    }
    params = request_fields(service, generation.request)
    return facts | {
        "id_task": task.number,
        "params": params,
        "next_token": [next_token],
        **progress.report,
    }


def metrics(service: Service) -> Response:
    if not service.settings.metrics:
        raise switched_off("/metrics", "with --metrics")
    return Response(exposition(service.totals, service.worker), media_type="text/plain; version=0.0.4")
