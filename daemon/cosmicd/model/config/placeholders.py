"""Substituting a run's values for {NAME} in its command and variables, always as plain text."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from cosmic.protocol.errors import Invalid

_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w.-]*)\}", re.ASCII)
_POSIX_SHELL = re.compile(r"(?:r?ba|da|a|[mo]?k|z|ya)?sh")
_OTHER_SHELL = re.compile(r"fish|t?csh")
_OPTION = re.compile(r"[-+][-\w=]*", re.ASCII)
_SETTING = re.compile(r"[a-z_]+", re.ASCII | re.IGNORECASE)
_TAKES_A_FILE = ("--rcfile", "--init-file", "--emulate")
_HARMLESS = re.compile(r"[\w@%+:,./-]*", re.ASCII)
_TOKEN = re.compile(r"\$?\{[A-Za-z_][\w.-]*\}|\$?\(\(?|\$'|<<<?|\$?\w+|.", re.ASCII | re.DOTALL)
_SHELL = rf"(?<![\w.-])(?:{_POSIX_SHELL.pattern}|SHELL|BASH)\b\}}?\"?"
_BEGINNING = r"(?:^|(?<=[;&|({\n])) *(?:(?:do|then|else|exec|time|sudo|nohup) +)?"
_PARSES_AGAIN = re.compile(
    rf"{_SHELL}(?: +[-+]?\w+){{0,8}}? +-[a-zA-Z]*c\w*"
    rf"|{_BEGINNING}(?:eval|ssh|trap|watch|parallel|tmux|screen|su|runuser|script)(?= )"
    rf"|{_BEGINNING}flock(?=[^;&|\n]{{0,500}} -(?:c|-command) )"
    rf"|{_BEGINNING}\w+(?=[^;\n]{{0,1000}}(?<!\|)\| *(?:sudo +)?[\w/$\"{{]{{0,30}}?{_SHELL})"
    rf"|{_BEGINNING}(\w+)(?==[\"'][^\0]{{0,1000}}(?:eval| -\w?c) \"?\$\{{?\1\b)"
)
"""The start of a command whose arguments are read as shell code once more.

The last two kinds are a command that is piped to a shell, and one that is kept in a variable.
"""
_ENDS_COMMAND = (";", "&", "|", "\n")
_NOT_FOLLOWED = {
    "<<": "a here-document",
    "$'": "$'...'",
    "$((": "arithmetic",
    "((": "arithmetic",
}
"""Shell syntax within which a variable is not plain text, or whose end is hard to find."""


def count_in(texts: Sequence[str]) -> Counter[str]:
    """Return how often each {NAME} placeholder stands in `texts`. ${NAME} is not one."""
    return Counter(name for text in texts for name in _PLACEHOLDER.findall(text))


def _fill_text(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def scripts_in(command: Sequence[str]) -> dict[int, str]:
    """Return the name of the shell that runs each of a command's words as a script, by its index.

    Examples are `sh -c SCRIPT` and `env A=1 bash -lc SCRIPT`, but not `bash train.sh -c WORD`.
    """
    scripts = {}
    for position, word in enumerate(command):
        name = posixpath.basename(word)
        is_shell = _POSIX_SHELL.fullmatch(name) or _OTHER_SHELL.fullmatch(name)
        if is_shell and (index := _script_of_shell(command, position)):
            scripts[index] = name
    return scripts


def _script_of_shell(command: Sequence[str], shell: int) -> int | None:
    """Return the index of a shell's first operand, if one of the options before it is -c."""
    has_c, settings_due = False, 0
    for index in range(shell + 1, len(command)):
        word = command[index]
        if command[index - 1] in _TAKES_A_FILE:
            continue
        if settings_due and _SETTING.fullmatch(word):
            settings_due -= 1
        elif not _OPTION.fullmatch(word):
            return index if has_c else None
        elif not word.startswith("--"):
            has_c, settings_due = has_c or "c" in word, word.lower().count("o")
    return None


class _Quoting:
    """Follows a script's quotes and comments, so that a value can be written as one word."""

    def __init__(self) -> None:
        self._open = [""]
        self.lost_at: str | None = None
        """The syntax from which on the quoting is not known, if there has been any."""

    @property
    def inside(self) -> str:
        """The character that opened the innermost quote, escape, comment or subshell."""
        return self._open[-1]

    def take(self, token: str, begins_word: bool) -> None:
        inside = self.inside
        if inside == "'" and token == "$'":
            self._open.pop()
        elif inside == "\\":
            self._open.pop()
            if token[1:]:
                self.take(token[1:], begins_word=False)
        elif token == {"#": "\n", "(": ")"}.get(inside, inside):
            self._open.pop()
        elif inside in ("'", "#"):
            return
        elif token in ("\\", "`", "$("):
            self._open.append(token[-1])
        elif token == "$((" or (inside != '"' and token in _NOT_FOLLOWED):
            self.lost_at = self.lost_at or _NOT_FOLLOWED[token]
        elif inside == "(" and token == "case":
            self.lost_at = self.lost_at or "`case` within parentheses"
        elif inside != '"' and (token in ("'", '"', "(") or (token == "#" and begins_word)):
            self._open.append(token)


@lru_cache(maxsize=8)
def _parsed_again_from(script: str) -> set[int]:
    """Return the offsets from which a script's commands are code for another shell."""
    return {match.end() for match in _PARSES_AGAIN.finditer(script)}


def _fill_script(
    script: str, shell: str, values: Mapping[str, str], variables: dict[str, str]
) -> str:
    """Substitute `values` into a shell script, adding to `variables` any that this needs.

    A value with special characters is passed through a variable, whose text a shell never parses.
    """
    pieces, quoting = [""], _Quoting()
    nested_from, is_nested = _parsed_again_from(script), False
    for match in _TOKEN.finditer(script):
        token, name = match[0], match[0][1:-1]
        if quoting.inside in ("", "(", "`"):
            is_nested = match.end() in nested_from or (is_nested and token not in _ENDS_COMMAND)
        if token[0] != "{" or name not in values or quoting.inside in ("\\", "#"):
            quoting.take(token, begins_word=pieces[-1] in ("", *" \t\n;&|()"))
            pieces.append(token)
            continue
        lost_at = "a second shell's command" if is_nested else quoting.lost_at
        if not _POSIX_SHELL.fullmatch(shell):
            lost_at = f"a script for {shell}"
        # Pasted there, a value would become part of a variable's name, or a file descriptor.
        would_merge = pieces[-1].startswith("$") or script.startswith(("<", ">"), match.end())
        if _HARMLESS.fullmatch(values[name]) and (lost_at or not would_merge):
            pieces.append(values[name])
        elif lost_at:
            raise Invalid(
                f"sweep: the value {values[name][:80]!r} cannot be kept as text in or after "
                f"{lost_at}. Pass it with -e VALUE={{{name}}}."
            )
        else:
            variables[variable := f"COSMIC_VALUE_{[*values].index(name) + 1}"] = values[name]
            quotes = {'"': ("", ""), "'": ("'\"", "\"'")}.get(quoting.inside, ('"', '"'))
            pieces.append(f"${{{variable}}}".join(quotes))
    return "".join(pieces)


def filled_in(
    command: Sequence[str], env: Mapping[str, str], values: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the command and the variables, with each {NAME} replaced by its value.

    An argument that is only a placeholder is left out if its value is empty, as in a shell.
    """
    variables = {name: _fill_text(text, values) for name, text in env.items()}
    scripts, words = scripts_in(command), []
    for index, word in enumerate(command):
        if index in scripts:
            words.append(_fill_script(word, scripts[index], values, variables))
        elif (filled := _fill_text(word, values)) or not word:
            words.append(filled)
    return tuple(words), variables
