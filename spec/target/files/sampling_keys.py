"""The sampling that a model's publisher recommends."""

from typing import Any

import numpy as np

from spec.target.files.model_file import Settings

PREFIX = "general.sampling."
# By the name of the setting: its key in a GGUF, and in generation_config.json.
_KEYS = {
    "temperature": ("temp", "temperature"),
    "top_k": ("top_k", "top_k"),
    "top_p": ("top_p", "top_p"),
    "min_p": ("min_p", "min_p"),
    "repeat_penalty": ("penalty_repeat", "repetition_penalty"),
    "repeat_last_n": ("penalty_last_n", None),
    "samplers": ("sequence", None),
    **{
        name: (name, None)
        for name in ("xtc_probability", "xtc_threshold", "mirostat", "mirostat_tau", "mirostat_eta")
    },
}


def from_generation_config(config: Settings) -> dict[str, Any]:
    """As GGUF metadata."""
    found = {key: config.values.get(theirs) for key, theirs in _KEYS.values() if theirs}
    numbers = {
        key: value for key, value in found.items() if isinstance(value, int | float) and abs(value) < 1e9
    }
    return {
        PREFIX + key: (np.int32 if key == "top_k" else np.float32)(value) for key, value in numbers.items()
    }


def recommended_sampling(metadata: Settings) -> dict[str, Any]:
    """By the names of the settings. The values are not checked."""

    def plain(value: Any) -> Any:
        # As text, a float32 has no more digits than its writer gave.
        return (
            float(str(value))
            if isinstance(value, np.floating)
            else value.item()
            if isinstance(value, np.generic)
            else value
        )

    return {
        name: plain(metadata.values[PREFIX + key])
        for name, (key, _) in _KEYS.items()
        if PREFIX + key in metadata
    }
