"""llama-server's `/infill`, which editors call with the text around the cursor."""

from typing import Any

from spec.server.bodies import Fields, check_text_size
from spec.server.errors import unsupported
from spec.server.protocols.native import Completion, CompletionWriter
from spec.server.protocols.tokens import read_tokens
from spec.server.replies import Writer
from spec.server.service import Service

# For each role: the names of a GGUF's keys, and the tokens that families use.
_ROLES = {
    "prefix": (("fim_pre", "prefix"), "<|fim_prefix|> <fim_prefix> <｜fim▁begin｜> <|code_prefix|> ▁<PRE>"),
    "suffix": (("fim_suf", "suffix"), "<|fim_suffix|> <fim_suffix> <｜fim▁hole｜> <|code_suffix|> ▁<SUF>"),
    "middle": (("fim_mid", "middle"), "<|fim_middle|> <fim_middle> <｜fim▁end｜> <|code_middle|> ▁<MID>"),
    "pad": (("fim_pad",), "<|fim_pad|> <fim_pad>"),
    "repository": (("fim_rep",), "<|repo_name|> <reponame>"),
    "file": (("fim_sep",), "<|file_sep|>"),
}
# The most tokens around the cursor, which every keystroke may read again. Three quarters come before it.
_NEAR_TOKENS = 2048
_USUAL_REPLY = 256


def _markers(service: Service) -> dict[str, int]:
    metadata, vocabulary = service.model.file.metadata, service.model.vocabulary
    added, markers = vocabulary.control | vocabulary.user_defined, {}
    for role, (keys, texts) in _ROLES.items():
        named = (f"tokenizer.ggml.{key}_token_id" for key in keys)
        tokens = [metadata.integer(key, least=-1, most=1 << 32) for key in named if key in metadata]
        tokens += [added[text] for text in texts.split() if text in added]
        if known := [token for token in tokens if 0 <= token < len(vocabulary)]:
            markers[role] = known[0]
    return markers


def _last(tokens: list[int], count: int) -> list[int]:
    return tokens[max(len(tokens) - count, 0) :]


class _Chunk(Fields):
    text: str
    filename: str = "tmp"


class Infill(Completion):
    input_prefix: Any
    input_suffix: Any
    input_extra: list[_Chunk] = []
    prompt: str = ""  # the rest of the prefix, which is never cut

    def _other_files(self, service: Service, markers: dict[str, int]) -> list[int]:
        """In the form, and with the names, that llama-server gives them."""
        items: list[str | int] = [markers["repository"], "myproject\n"] if "repository" in markers else []
        for chunk in self.input_extra:
            heading: list[str | int] = ["\n\n--- snippet ---\n\n"]
            items += [markers["file"], f"{chunk.filename}\n"] if "file" in markers else heading
            items.append(chunk.text)
        items += [markers["file"], "filename\n"] if "file" in markers else []
        check_text_size("input_extra", items)
        return read_tokens(service, items, "input_extra", add_bos=False, parse_special=False)

    def answer(self, service: Service) -> Writer:
        markers, sampling, context = _markers(service), self.sampling(service), service.engine.context_size
        if missing := [role for role in ("prefix", "suffix", "middle") if role not in markers]:
            raise unsupported(
                f"infilling with this model, which has no token for the {missing[0]}", "use /completion"
            )
        check_text_size("the input", [self.input_prefix, self.input_suffix, self.prompt])
        prefix, suffix, typed = (
            read_tokens(service, getattr(self, name), name, add_bos=False, parse_special=name == "prompt")
            for name in ("input_prefix", "input_suffix", "prompt")
        )
        start = service.model.tokenizer.encode("")
        # Editors warm the cache by asking for no tokens, which must cut the other files at the same place.
        room = context - min(max(sampling.max_tokens or 0, _USUAL_REPLY), context // 4) - len(start) - 3
        near = max(min(_NEAR_TOKENS, room), 0)
        after = [markers["suffix"], *suffix[: max(near // 4 - len(typed), 0)]]
        kept = near - max(near // 4, len(typed))
        before = [markers["prefix"], *_last(prefix, max(kept, 0)), *typed]
        around = after + before if service.settings.spm_infill else before + after
        prompt = [
            *start,
            *_last(self._other_files(service, markers), room - near),
            *around,
            markers["middle"],
        ]
        ends = [markers[role] for role in ("pad", "repository", "file") if role in markers]
        tasks = self.tasks(service, [prompt], sampling, ends=() if sampling.ignore_eos else ends)
        return CompletionWriter(service, self, tasks)
