"""Substituting a run's values for {NAME} in its command and variables, always as plain text."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from cosmic.protocol.errors import Invalid

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*)\}", re.ASCII)
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_HARMLESS = re.compile(r"[\w@%+:,./-]+", re.ASCII)
_TOKEN = re.compile(r"\$?\{[A-Za-z_][\w.-]*\}|\$\(|<<<?|.", re.ASCII | re.DOTALL)


def names_in(texts: Sequence[str]) -> set[str]:
    """Return the names of all {NAME} placeholders in `texts`."""
    return {name for text in texts for name in _PLACEHOLDER.findall(text)}


def _fill_text(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def script_index(command: Sequence[str]) -> int | None:
    """Return the index of the script that `command` gives to a shell, or None if there is none.

    Examples are `sh -c SCRIPT` and `env A=1 bash -lc SCRIPT`.
    """
    shell = next((n for n, word in enumerate(command) if posixpath.basename(word) in _SHELLS), None)
    if shell is None:
        return None
    for index in range(shell + 1, len(command)):
        if re.fullmatch("-[a-z]*c[a-z]*", command[index]):
            rest = range(index + 1, len(command))
            return next((n for n in rest if not re.fullmatch(r"[-+][-\w]*", command[n])), None)
    return None


def _fill_script(script: str, values: Mapping[str, str], variables: dict[str, str]) -> str:
    """Substitute `values` into a shell script, adding to `variables` any that this needs.

    A value with special characters is passed through a variable, whose text a shell never parses.
    The script's quoting is tracked only so that the value stays one word.
    """
    pieces, contexts, has_here_document = [], [""], False
    for match in _TOKEN.finditer(script):
        token, inside = match[0], contexts[-1]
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
            contexts.pop()
        elif inside in ("'", "#"):
            pass
        elif token in ("\\", "`", "$("):
            contexts.append(token[-1])
        elif inside != '"':
            begins_word = script[match.start() - 1 : match.start()] in ("", " ", "\t", "\n", ";")
            if token in ("'", '"', "(") or (token == "#" and begins_word):
                contexts.append(token)
            has_here_document |= token == "<<"
        pieces.append(token)
    return "".join(pieces)


def filled_in(
    command: Sequence[str], env: Mapping[str, str], values: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the command and the variables, with each {NAME} replaced by its value."""
    variables = {name: _fill_text(text, values) for name, text in env.items()}
    script = script_index(command)
    words = tuple(
        _fill_script(word, values, variables) if index == script else _fill_text(word, values)
        for index, word in enumerate(command)
    )
    return words, variables
