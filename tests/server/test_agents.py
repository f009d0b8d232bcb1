"""Real coding agents take several turns with a scripted model. Each is skipped unless it is installed.

npm install -g @openai/codex opencode-ai
"""

import itertools
import json
import os
import shutil
import subprocess

import pytest
from support.serving import reciting, serving
from support.templates import TEMPLATES

from spec import Engine

STEPS = ["echo one > log.txt", "echo '<a>two</parameter>' >> log.txt", "cat log.txt"]
# The history shows a reply as it was written, as the templates of models that keep their reasoning do.
TEMPLATE = TEMPLATES["Qwen XML"].replace("assistant\n<think>\n", "assistant\n")


def codex(url, home):
    provider = f'{{name="spec", base_url="{url}/v1", wire_api="responses"}}'
    settings = [
        *('model_provider="spec"', f"model_providers.spec={provider}", 'web_search="disabled"'),
        *("check_for_update_on_startup=false", "analytics.enabled=false", "feedback.enabled=false"),
        *("features.plugins=false", "features.apps=false"),
    ]
    flags = ["--skip-git-repo-check", "--sandbox", "danger-full-access", "-m", "tiny"]
    return ["exec", *flags, *(f"--config={each}" for each in settings)], {"CODEX_HOME": str(home)}


def opencode(url, _home):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1"},
        "models": {"tiny": {}},
    }
    settings = {"provider": {"spec": provider}, "enabled_providers": ["spec"], "share": "disabled"}
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    variables = {f"OPENCODE_DISABLE_{name}": "1" for name in switches} | {"npm_config_offline": "true"}
    return ["run", "--pure", "--title", "Log", "-m", "spec/tiny"], variables | {
        "OPENCODE_CONFIG_CONTENT": json.dumps(settings)
    }


@pytest.mark.parametrize(
    ("agent", "tool", "parameter"), [(codex, "exec_command", "cmd"), (opencode, "bash", "command")]
)
def test_an_agent_finishes_a_task_and_its_cache_is_reused(target, tmp_path, agent, tool, parameter):
    if not (program := shutil.which(agent.__name__)):
        pytest.skip(f"{agent.__name__} is not installed")
    prompts, replies = [], []

    def reply_to(prompt):
        prompts.append(prompt)
        if (step := prompt.count("<|im_start|>tool\n")) == len(STEPS):
            return "All done."
        value = f"<parameter={parameter}>\n{STEPS[step]}\n</parameter>"
        return f"<tool_call>\n<function={tool}>\n{value}\n</function>\n</tool_call>"

    engine = reciting(Engine(target), reply_to)
    engine.on_round = lambda generations, _: replies.extend(
        each for each in generations if each not in replies
    )
    (home := tmp_path / "home").mkdir()
    with serving(engine, chat_template=TEMPLATE) as api:
        arguments, variables = agent(str(api.base_url).rstrip("/"), home)
        done = subprocess.run(
            [program, *arguments, "Write the log."],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], "HOME": str(home), "PWD": str(tmp_path)} | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
    assert (done.returncode, "All done." in done.stdout) == (0, True), done.stderr
    assert (tmp_path / "log.txt").read_text() == "one\n<a>two</parameter>\n"
    assert "one\n<a>two</parameter>" in prompts[-1]
    assert len(replies) == len(STEPS) + 1
    for earlier, later in itertools.pairwise(replies):
        assert later.statistics.cached_tokens >= len(earlier.request.prompt)
