"""Errors as llama-server's clients expect them."""

import logging
from typing import Any

from spec.support.errors import ContextOverflowError, SpecError, WriteError, first_line
from spec.support.plugins import blame

log = logging.getLogger(__name__)

_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    500: "server_error",
    501: "not_supported_error",
    503: "unavailable_error",
}


class HttpError(SpecError):
    """Any other `SpecError` is a 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def unsupported(what: str, cure: str = "leave it out") -> HttpError:
    return HttpError(501, f"spec does not support {what}; {cure}")


def describe_error(error: Exception) -> dict[str, Any]:
    """The object under "error"."""
    if isinstance(error, MemoryError):
        error = HttpError(503, "the server is out of memory; shorten the prompt, or try again later")
    elif isinstance(error, WriteError):
        error = HttpError(500, str(error))
    elif not isinstance(error, SpecError) and (blamed := blame(error)):
        log.error("%s", blamed)
        error = HttpError(500, "a plug-in failed; the server's log has the details")
    elif not isinstance(error, SpecError):
        log.error("a request failed because of a fault in spec", exc_info=error)
        error = HttpError(500, f"a fault in spec ({first_line(error)}); the server's log has the details")
    status = error.status if isinstance(error, HttpError) else 400
    details = {"code": status, "message": str(error), "type": _TYPES.get(status, "invalid_request_error")}
    if isinstance(error, ContextOverflowError):
        tokens, context = error.prompt_tokens, error.context_size
        # Agents look for the words of llama-server, Anthropic or OpenAI before they compact a history.
        message = (
            f"the request exceeds the available context size: {error} (prompt is too long: {tokens} tokens > "
            f"{context} maximum; context_length_exceeded: this model's maximum context length is "
            f"{context} tokens)"
        )
        sizes = {"n_prompt_tokens": tokens, "n_ctx": context}
        return details | sizes | {"type": "exceed_context_size_error", "message": message}
    return details
