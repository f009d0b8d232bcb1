"""Short chat templates, one for each way of writing calls, so that tests need no published ones."""


def _template(call, section=("", ""), opening="", tools=True, thinking=("<think>", "</think>")):
    listing = "{% if tools %}tools: {{ tools | tojson }}\n{% endif %}" if tools else ""
    return (
        listing + "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        f"{{% if m.reasoning_content %}}{thinking[0]}\n{{{{ m.reasoning_content }}}}\n"
        f"{thinking[1]}\n\n{{% endif %}}"
        "{{ m.content }}"
        f"{{% if m.tool_calls %}}{section[0]}{{% for c in m.tool_calls %}}{{% set f = c.function %}}{call}"
        f"{{% endfor %}}{section[1]}{{% endif %}}<|im_end|>\n{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant\n{opening}{{% endif %}}"
    )


_ARGUMENTS = "{{ f.arguments | tojson }}"
_QUOTED = (
    '{% macro quoted(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ "{" }}'
    "{% for k in v | sort %}{{ ',' if not loop.first }}{{ k }}:{{ quoted(v[k]) }}{% endfor %}}"
    "{% elif v is sequence %}[{% for e in v %}{{ ',' if not loop.first }}{{ quoted(e) }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
_DEEPSEEK_SECTION = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
TEMPLATES = {
    "Qwen JSON": _template(
        '<tool_call>\n{"name": "{{ f.name }}", "arguments": ' + _ARGUMENTS + "}\n</tool_call>"
    ),
    "Qwen XML": _template(
        "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments | items %}<parameter={{ k }}>\n"
        "{{ v if v is string else v | tojson }}\n</parameter>\n{% endfor %}</function>\n</tool_call>",
        opening="<think>\n",
    ),
    "Llama 3.1": _template(
        '{# <|start_header_id|> #}{"name": "{{ f.name }}", "parameters": ' + _ARGUMENTS + "}"
    ),
    "DeepSeek-V3.1": _template(
        "<｜tool▁call▁begin｜>{{ f.name }}<｜tool▁sep｜>" + _ARGUMENTS + "<｜tool▁call▁end｜>",
        _DEEPSEEK_SECTION,
        tools=False,
    ),
    "DeepSeek-V3": _template(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ f.name }}\n"
        "```json\n{{ f.arguments + '' }}\n```<｜tool▁call▁end｜>",
        _DEEPSEEK_SECTION,
        tools=False,
    ),
    "Kimi K2": _template(
        "<|tool_call_begin|>functions.{{ f.name }}:{{ loop.index0 }}<|tool_call_argument_begin|>"
        + _ARGUMENTS
        + "<|tool_call_end|>",
        ("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
    ),
    "GLM": _template(
        "<tool_call>{{ f.name }}{% for k, v in f.arguments | items %}<arg_key>{{ k }}</arg_key>"
        "<arg_value>{{ v if v is string else v | tojson }}</arg_value>{% endfor %}</tool_call>"
    ),
    "MiniMax-M2": _template(
        '<invoke name="{{ f.name }}">\n{% for k, v in f.arguments | items %}<parameter name="{{ k }}">'
        "{{ v if v is string else v | tojson }}</parameter>\n{% endfor %}</invoke>\n",
        ("<minimax:tool_call>\n", "</minimax:tool_call>"),
        opening="<think>\n",
    ),
    "Mistral": _template("[TOOL_CALLS]{{ f.name }}[ARGS]" + _ARGUMENTS, thinking=("[THINK]", "[/THINK]")),
    "Mistral with ids": _template(
        "{% if c.id | length != 9 %}{{ raise_exception('an id has 9 characters') }}{% endif %}"
        "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]" + _ARGUMENTS
    ),
    "Gemma 4": _QUOTED
    + _template(
        "<|tool_call>call:{{ f.name }}{{ quoted(f.arguments) }}<tool_call|>",
        thinking=("<|channel>thought", "<channel|>"),
    ),
}
