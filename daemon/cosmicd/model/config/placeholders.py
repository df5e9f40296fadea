"""Putting a run's values where its command and variables have {NAME}. They stay text."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from cosmic.protocol.errors import Invalid

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*)\}", re.ASCII)
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_HARMLESS = re.compile(r"[\w@%+:,./-]+", re.ASCII)
_TOKEN = re.compile(r"\$?\{[A-Za-z_][\w.-]*\}|\$\(|<<<?|.", re.ASCII | re.DOTALL)


def names_in(texts: Sequence[str]) -> set[str]:
    return {name for text in texts for name in _PLACEHOLDER.findall(text)}


def _in_text(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def script_index(command: Sequence[str]) -> int | None:
    """Of the word that a shell runs, as in `sh -c SCRIPT` or `env A=1 bash -lc SCRIPT`."""
    shell = next((n for n, e in enumerate(command) if posixpath.basename(e) in _SHELLS), None)
    for index in range(shell + 1, len(command)) if shell is not None else ():
        if re.fullmatch("-[a-z]*c[a-z]*", command[index]):
            rest = range(index + 1, len(command))
            return next((n for n in rest if not re.fullmatch(r"[-+][-\w]*", command[n])), None)
    return None


def _in_script(script: str, values: Mapping[str, str], variables: dict[str, str]) -> str:
    """A value with any mark in it goes through a variable, whose text a shell never parses.

    The quotes around it are followed only so that it stays one word.
    """
    pieces, open_, has_here_document = [], [""], False
    for found in _TOKEN.finditer(script):
        token, inside = found[0], open_[-1]
        if token[0] == "{" and (name := token[1:-1]) in values and inside not in ("\\", "#"):
            if _HARMLESS.fullmatch(values[name]):
                token = values[name]
            elif has_here_document:
                raise Invalid(
                    f"sweep: the value {values[name][:80]!r} cannot be kept as text in or after a "
                    f"here-document. Pass it with -e VALUE={{{name}}}."
                )
            else:
                variables[variable := f"COSMIC_VALUE_{[*values].index(name) + 1}"] = values[name]
                quotes = {'"': ("", ""), "'": ("'\"", "\"'")}.get(inside, ('"', '"'))
                token = f"${{{variable}}}".join(quotes)
        elif inside == "\\" or token == {"#": "\n", "(": ")"}.get(inside, inside):
            open_.pop()
        elif inside in ("'", "#"):
            pass
        elif token in ("\\", "`", "$("):
            open_.append(token[-1])
        elif inside != '"':
            begins_word = script[found.start() - 1 : found.start()] in ("", " ", "\t", "\n", ";")
            if token in ("'", '"', "(") or (token == "#" and begins_word):
                open_.append(token)
            has_here_document |= token == "<<"
        pieces.append(token)
    return "".join(pieces)


def filled_in(
    command: Sequence[str], env: Mapping[str, str], values: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    variables = {name: _in_text(text, values) for name, text in env.items()}
    script = script_index(command)
    words = tuple(
        _in_script(word, values, variables) if index == script else _in_text(word, values)
        for index, word in enumerate(command)
    )
    return words, variables
