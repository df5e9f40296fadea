"""Print docs/reference/commands.md, from the command line's own definitions.

It reads the parameters and not the formatted help, which depends on the terminal's width.
"""

from collections.abc import Iterator
from typing import Any

import typer.main

from cosmic.cli.help_groups import TASKS
from cosmic.cli.main import LISTING_BY_DEFAULT, build_app

REGENERATE = "python scripts/command_reference.py >docs/reference/commands.md"
HEAD = f"""\
<!-- Generated from the help texts. Do not edit it, but run: {REGENERATE} -->

# Commands

Every command and flag, in the groups of `cosmicac --help`. [The command line](cli.md) has how jobs
are named, exit statuses, JSON, and more on some commands.

- JOB is a name, an id, the start of an id, or `LOGIN/JOB`.
- `--json` prints JSON, and `--on LOGIN` picks [a machine](machines.md#which-machine). A new job can
  be `--on any`, and the lists of jobs and GPUs `--on all`. [FLAGS] includes both flags.
"""
SAID_IN_HEAD = {
    "Print JSON.",
    "A name, an id, or the start of an id; or LOGIN/JOB.",
}
# A command with more flags than this shows [FLAGS], and refers to an earlier one that has them.
MANY_FLAGS = 12

Rows = dict[str, str]


def commands_by_task() -> dict[str, dict[str, Any]]:
    root = typer.main.get_command(build_app())
    return {
        task: dict(found for entry in entries for found in _commands_of(root, entry))
        for task, entries in TASKS.items()
    }


def _commands_of(root: Any, entry: str) -> Iterator[tuple[str, Any]]:
    command = root
    for word in entry.split():
        command = command.commands[word]
    if hasattr(command, "commands"):
        yield from ((f"{entry} {name}", each) for name, each in command.commands.items())
    else:
        yield entry, command


def _is_flag(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "option")


def _spelling(parameter: Any, every_name: bool) -> str:
    value = str(parameter.metavar or parameter.name.upper())
    if not _is_flag(parameter):
        return value
    names = ", ".join(sorted(parameter.opts, key=len)) if every_name else parameter.opts[0]
    names = " | ".join([names, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {value}"


def _usage(words: str, parameters: list[Any]) -> str:
    def shown(parameter: Any) -> str:
        text = _spelling(parameter, every_name=False)
        is_bracketed = text.startswith("[") and not _is_flag(parameter)
        return text if parameter.required or is_bracketed else f"[{text}]"

    flags = [shown(each) for each in parameters if _is_flag(each)]
    arguments = [shown(each) for each in parameters if not _is_flag(each)]
    flags = ["[FLAGS]"] if len(flags) > MANY_FLAGS else flags
    # Whatever follows the dashes belongs to the remote command, so the flags go before them.
    remote = [each for each in arguments if "--" in each]
    own = [each for each in arguments if each not in remote]
    return " ".join(["cosmicac", words, *own, *flags, *remote])


def _meaning(parameter: Any) -> str:
    text = str(parameter.help)
    if _is_flag(parameter) and parameter.multiple:
        text += " Can be repeated."
    if _is_flag(parameter) and not parameter.is_flag and parameter.default is not None:
        text += f" Default: `{parameter.default}`."
    return text


def _rows(parameters: list[Any]) -> Rows:
    return {
        _spelling(each, every_name=True): _meaning(each)
        for each in parameters
        if each.help and each.help not in SAID_IN_HEAD and each.name != "on"
    }


def _table(rows: Rows) -> str:
    cells = [(f"`{name}`", meaning) for name, meaning in rows.items()]
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in cells)
    return "\n".join(["| Argument | Meaning |", "|---|---|", *(f"| {line} |" for line in lines)])


def _link(words: str) -> str:
    return f"[`{words}`](#{words.replace(' ', '-')})"


def _arguments(rows: Rows, earlier: dict[str, Rows]) -> Iterator[str]:
    for words, theirs in earlier.items():
        if len(rows.items() & theirs.items()) > MANY_FLAGS:
            lacking = ", ".join(f"`{name}`" for name in theirs if name not in " ".join(rows))
            yield f"It takes the flags of {_link(words)}" + (
                f", but not {lacking}." if lacking else "."
            )
            rows = {name: text for name, text in rows.items() if theirs.get(name) != text}
            break
    if rows:
        yield _table(rows)


def _paragraphs() -> Iterator[str]:
    tasks = commands_by_task()
    index = (f"| {task} | {', '.join(map(_link, found))} |" for task, found in tasks.items())
    yield "\n".join([HEAD, "| Task | Commands |", "|---|---|", *index])
    earlier: dict[str, Rows] = {}
    for task, commands in tasks.items():
        yield f"## {task}"
        for words, command in commands.items():
            parameters = [each for each in command.params if not each.hidden]
            yield f"### {words}"
            yield f"```text\n{_usage(words, parameters)}\n```"
            yield command.help
            if (group := words.removesuffix(" list")) in LISTING_BY_DEFAULT:
                yield f"`cosmicac {group}` alone does the same."
            rows = _rows(parameters)
            yield from _arguments(rows, earlier)
            earlier[words] = rows


if __name__ == "__main__":
    print("\n\n".join(_paragraphs()))
