"""A tiny target that a drafter can be trained for in seconds."""

import random

from support import tiny

# Without the variable it thinks, as Qwen3 does.
THINKING = tiny.CHATML + "{% if enable_thinking is not false %}Speculation checks 12345 naïve café{% endif %}"
NO_THINKING = ["--chat-template-kwargs", '{"enable_thinking": false}']
REPLY_TOKENS = 32


def make_target(folder, **options):
    tiny.make_folder(folder, **{"num_hidden_layers": 5} | options)
    (folder / "chat_template.jinja").write_text(THINKING, encoding="utf-8")
    return folder


def write_prompts(path, count):
    words, draw = " ".join(tiny.CORPUS).split(), random.Random(0)
    path.write_text("\n".join(" ".join(draw.choices(words, k=4)) for _ in range(count)), encoding="utf-8")
    return path


def command(target, prompts, output, *more):
    """A flag in `more` overrides these."""
    flags = ["-n", REPLY_TOKENS, "--taps", "1,2", "--block-size", 4, "--lr", 0.01, "-t", 1, *NO_THINKING]
    return list(map(str, ["train", "-m", target, "--prompts", prompts, "-o", output, *flags, *more]))
