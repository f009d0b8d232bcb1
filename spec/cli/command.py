"""Commands that take llama.cpp's flags."""

import difflib
import os

import click


class Command(click.Command):
    """Takes only whole flags. With names like `-m` and `-md` side by side, `-mdd` is a typo, not `-m dd`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        takes_value = {name: not each.is_flag for each in options for name in each.opts + each.secondary_opts}
        remaining = iter(args)
        for argument in remaining:
            if argument == "--":
                break
            if not argument.startswith("-") or argument == "-":
                continue
            name = argument.partition("=")[0] if argument.startswith("--") else argument
            if name not in takes_value:
                raise click.UsageError(unknown_flag(name, list(takes_value)), ctx)
            if takes_value[name] and name == argument:
                next(remaining, None)
        return super().parse_args(ctx, args)


def unknown_flag(name: str, known: list[str]) -> str:
    if " " in name:
        return f"{name[:40]!r} looks like a flag: put -- before text that starts with a dash"
    # Of flags that are about as close, the one that starts most alike: -ub for -up, not -p.
    close = difflib.get_close_matches(name, known, n=8)
    close.sort(key=lambda flag: -len(os.path.commonprefix([name, flag])))  # noqa: RUF071 (not paths)
    return f"unknown flag {name[:60]}" + (f" (did you mean {close[0]}?)" if close else "")
