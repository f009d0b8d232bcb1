"""`POST /slots/ID?action=`. An action waits for its slot, and no reply waits for a file."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from pathlib import Path

from spec.engine.slots import Slot
from spec.server.bodies import Body, Object
from spec.server.service import Service
from spec.server.status import switched_off
from spec.server.worker import Result
from spec.support.errors import SettingError, unknown_choice

# Nothing that any platform reads as a path, a stream, a device or a hidden file.
_BAD_NAME = re.compile(
    r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|]|^[. ]|[. ]\Z|^(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)', re.IGNORECASE
)
_LONGEST_NAME = 200


class _File(Body):
    filename: str

    def path(self, folder: Path) -> Path:
        if not 0 < len(self.filename.encode()) <= _LONGEST_NAME or _BAD_NAME.search(self.filename):
            raise SettingError(
                "filename", f"must be a plain file name of up to {_LONGEST_NAME} bytes, with no folder"
            )
        path = folder / self.filename
        with contextlib.suppress(OSError):
            if path.is_symlink() or (path.exists() and not path.is_file()):
                raise SettingError("filename", "is a link or a folder; choose another name")
        return path


async def act_on_slot(service: Service, slot_id: str, action: str, data: bytes) -> Object:
    engine, files, folder = service.engine, service.slot_files, service.settings.slot_save_path
    if slot_id not in map(str, range(len(engine.slots))):
        raise SettingError("the slot's id", f"must be from 0 to {len(engine.slots) - 1}")
    if action not in ("save", "restore", "erase"):
        raise unknown_choice("action", action, ("save", "restore", "erase"))
    cache, index, start = engine.prompt_cache, int(slot_id), time.perf_counter()

    def on_slot(act: Callable[[Slot], Result]) -> asyncio.Future[Result]:
        return asyncio.wrap_future(service.worker.when_idle(index, act))

    if action == "erase":
        return {"id_slot": index, "n_erased": await on_slot(cache.erase)}
    if not files or not folder:
        raise switched_off("slot files", "with --slot-save-path")
    path = _File.parse(data).path(folder)
    if action == "save":
        text = await on_slot(lambda slot: cache.fork(slot, len(slot.state.tokens)))
        sizes = {
            "n_saved": len(text.state.tokens),
            "n_written": await asyncio.to_thread(files.save, text, path),
        }
    else:
        text, size = await asyncio.to_thread(files.restore, path, engine.context_size)
        sizes = {"n_restored": len(text.state.tokens), "n_read": size}
        await on_slot(lambda slot: cache.replace(slot, text))
    timings = {f"{action}_ms": 1e3 * (time.perf_counter() - start)}
    return {"id_slot": index, "filename": path.name, **sizes, "timings": timings}
