"""The settings that change how a model sees its context, as changes to its header."""

from typing import Any

import numpy as np

from spec.loading.settings import EngineSettings
from spec.support.errors import SettingError
from spec.target.architectures.parts.windows import HOLDS_ALL
from spec.target.architectures.registry import config_of
from spec.target.files.model_file import ModelFile

_YARN_KEYS = {
    "yarn_attn_factor": "rope.scaling.attn_factor",
    "yarn_beta_fast": "rope.scaling.yarn_beta_fast",
    "yarn_beta_slow": "rope.scaling.yarn_beta_slow",
}
_LONGEST_CONTEXT = 1 << 24


def _scaling(settings: EngineSettings, file: ModelFile) -> dict[str, Any]:
    metadata, prefix = file.metadata, f"{file.architecture}.rope.scaling"
    kind = settings.rope_scaling or metadata.text(f"{prefix}.type", "linear")
    given = settings.rope_scale or (settings.rope_freq_scale and 1 / settings.rope_freq_scale)
    if kind == "none" and given:
        raise SettingError("rope_scale", "needs --rope-scaling linear or yarn")
    if settings.rope_scaling in ("linear", "yarn") and not given and f"{prefix}.factor" not in metadata:
        raise SettingError("rope_scaling", "needs a factor, which the model does not give; add --rope-scale")
    of_yarn = [name for name in (*_YARN_KEYS, "yarn_orig_ctx") if getattr(settings, name) is not None]
    if of_yarn and kind != "yarn":
        raise SettingError(of_yarn[0], "needs --rope-scaling yarn")
    if not (settings.rope_scaling or given or of_yarn):
        return {}

    context, factor = config_of(file).context_length, given or metadata.number(f"{prefix}.factor", 1)
    trained = settings.yarn_orig_ctx or metadata.integer(f"{prefix}.original_context_length", context)
    stretched = context if kind == "none" else min(max(context, int(trained * factor)), _LONGEST_CONTEXT)
    return {
        key: np.float32(getattr(settings, name)) for name, key in _YARN_KEYS.items() if name in of_yarn
    } | {
        "rope.scaling.type": kind,
        "rope.scaling.factor": np.float32(factor),
        "rope.scaling.original_context_length": np.uint32(trained),
        "context_length": np.uint32(stretched),
    }


def context_changes(settings: EngineSettings, file: ModelFile) -> dict[str, Any]:
    """Keys without the architecture's prefix."""
    changes = _scaling(settings, file)
    if settings.rope_freq_base:
        changes["rope.freq_base"] = np.float32(settings.rope_freq_base)
    if settings.swa_full and config_of(file).window:
        changes[HOLDS_ALL] = True
    return changes
