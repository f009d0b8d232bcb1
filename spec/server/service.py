"""What the routes share once the model is loaded."""

import dataclasses
import functools
import logging
import time
from pathlib import Path

from spec.chat.conversation import ChatFormat
from spec.engine.engine import Engine
from spec.engine.grammar.matcher import prepare_for_grammars
from spec.engine.slot_file import SlotFiles
from spec.server.logs import TimingLog
from spec.server.metrics import Totals
from spec.server.settings import ServerSettings
from spec.server.worker import Worker
from spec.target.tokenizer.chat_template import CHATML, ChatTemplate

log = logging.getLogger(__name__)


class Service:
    def __init__(self, engine: Engine, settings: ServerSettings) -> None:
        self.engine = engine
        own = {
            name: value
            for name, value in engine.model_sampling.items()
            if name not in settings.sampling_given
        }
        self.settings = dataclasses.replace(settings, sampling=settings.sampling.replace(**own))
        self.model = model = engine.model
        self.piece = functools.cache(functools.partial(model.vocabulary.piece, special=True))
        name = model.file.name
        self.alias = (
            settings.aliases[0] if settings.aliases else Path(name).name if Path(name).exists() else name
        )
        self.created = int(time.time())

        source = settings.chat_template or model.file.metadata.text("tokenizer.chat_template", "")
        if not source:
            log.warning(
                "%s has no chat template, so chats use ChatML; --chat-template-file gives another", name
            )
        self.chat = ChatFormat(ChatTemplate(source or CHATML, model.vocabulary), model.tokenizer)
        self.slot_files = SlotFiles(model, engine.drafters) if settings.slot_save_path else None
        prepare_for_grammars(model.vocabulary)
        self.totals = Totals()
        timing_log = TimingLog(lambda: self.worker.explanation)
        self.worker: Worker = Worker(engine, settings.max_queue, [self.totals, timing_log])
