"""The folder that a training run keeps its replies, its checkpoint and its result in."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spec.support.atomic import PARTIAL_SUFFIX, atomic_path, is_in_use, locked_folder
from spec.support.errors import SettingError, SpecError
from spec.support.text import byte_size
from spec.target.files.model_file import ModelFile, read_json
from spec.training.checkpoint import first_change
from spec.training.ranks import Ranks

VERSION = 1
_SETTINGS_FILE = "replies.json"


def digest(tokens: Sequence[int]) -> str:
    return hashlib.sha256(np.array(tokens, "<i4").tobytes()).hexdigest()[:24]


def fingerprint(model: ModelFile) -> str:
    """Each tensor's first row tells fine-tunes and quantizations apart, wherever the file lies."""
    rows = (tensor.read(0, 1).tobytes() for _, tensor in sorted(model.tensors.items()))
    return hashlib.sha256(b"".join(rows)).hexdigest()[:16]


class TrainingFolder:
    """Ranks may share it, or each machine may have its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self._replies = path / "replies"

    def reply(self, prompt: Sequence[int]) -> Path:
        return self._replies / f"{digest(prompt)}.safetensors"

    def _settings(self) -> Mapping[str, Any]:
        stored = read_json(self.path / _SETTINGS_FILE).values
        if stored.get("version") != VERSION:
            raise SpecError(
                f"{self.path} is not a run of version {VERSION}; upgrade spec, or name a new folder"
            )
        return stored

    def stored_taps(self, settings: Mapping[str, Any]) -> tuple[int, ...]:
        """For a run that borrows the replies, which must have been made with these `settings`."""
        if not (self.path / _SETTINGS_FILE).is_file():
            raise SettingError("replies", f"must be the folder of an earlier run, and {self.path} is not")
        if change := first_change(stored := self._settings(), settings):
            raise SpecError(
                f"{self.path} holds other replies: {change}; repeat their settings, or leave out --replies"
            )
        taps = stored.get("taps")
        if not isinstance(taps, list) or not all(type(tap) is int for tap in taps):
            raise SpecError(f"{self.path / _SETTINGS_FILE} lists no taps; leave out --replies")
        return tuple(taps)

    def require_replies(self, prompts: Sequence[Sequence[int]]) -> None:
        if missing := sum(not self.reply(prompt).exists() for prompt in prompts):
            raise SpecError(
                f"{self.path} has no reply to {missing} of {len(prompts)} prompts; give its run's prompts "
                "and --chat-template-kwargs, or repeat that run with these to generate the rest"
            )

    def check(self, settings: Mapping[str, Any]) -> None:
        """Fail unless it is unused, or its replies were made with these `settings`."""
        if not is_in_use(self.path, _SETTINGS_FILE, "a training run"):
            return
        if change := first_change(self._settings(), settings):
            cure = "repeat their settings, or name a new folder"
            if change.startswith("taps"):
                cure = f"repeat its --kind and --taps, or name a new folder and add --replies {self.path}"
            raise SpecError(f"{self.path} holds other replies: {change}; {cure}")

    def require_room(self, needed: int) -> None:
        existing = next(each for each in (self.path, *self.path.absolute().parents) if each.exists())
        if (free := shutil.disk_usage(existing).free) < needed:
            raise SpecError(
                f"{self.path} needs up to {byte_size(needed)} more, but its disk has {byte_size(free)} free; "
                "make room, or lower --max-prompts or -n"
            )

    @contextlib.contextmanager
    def opened(self, settings: Mapping[str, Any], ranks: Ranks) -> Iterator[None]:
        with locked_folder(self.path, f"rank{ranks.index}.lock"):
            # What a killed run left half written, before any rank writes again.
            for folder in (self.path, self._replies):
                for stale in folder.glob(f"*{PARTIAL_SUFFIX}"):
                    stale.unlink(missing_ok=True)
            ranks.wait()
            with atomic_path(self.path / _SETTINGS_FILE) as partial:
                partial.write_text(json.dumps({"version": VERSION, **settings}) + "\n", encoding="utf-8")
            self._replies.mkdir(exist_ok=True)
            yield
