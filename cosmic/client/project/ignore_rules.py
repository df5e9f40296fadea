"""The syntax of .gitignore, which a test compares with git's. Names are matched as bytes."""

from __future__ import annotations

import codecs
import os
import re
import string
from collections.abc import Iterable
from dataclasses import dataclass

_VISIBLE = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, (*range(32), 127))),
    b"digit": string.digits,
    b"graph": _VISIBLE,
    b"lower": string.ascii_lowercase,
    b"print": _VISIBLE + " ",
    b"punct": string.punctuation,
    b"space": " \t\n\r",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}
_TOKEN = re.compile(
    rb"(?P<folders>(?:^|(?<=/))\*\*+/)|(?P<rest>(?:^|(?<=/))\*\*+\Z)|(?P<any>\*+)|(?P<one>\?)"
    rb"|\[(?P<set>(?:[!^]|(?![!^]))(?:\]|(?!\]))(?:\[:[a-z]+:\]|\\.|[^\]\\])*)\]"
    rb"|\\(?P<escaped>.)|(?P<broken>[\[\\])|.",
    re.DOTALL,
)
_IN_SET = re.compile(rb"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_WILDCARDS = {"folders": rb"(?:.*/)?", "rest": rb".*", "any": rb"[^/]*", "one": rb"[^/]"}
_NEVER = rb"(?!)"


def _set_of(written: bytes) -> bytes:
    """Translate the inside of a bracket expression, such as `a-z`, to a regular expression."""
    inverted, members = written[:1] in (b"!", b"^"), set[int]()
    for name, first, last in _IN_SET.findall(written[inverted:]):
        if name and name not in _CLASSES:
            return _NEVER
        members.update(_CLASSES[name].encode() if name else first)
        members.update(range(ord(first), ord(last) + 1) if last else ())
    chosen = bytes(byte for byte in range(256) if (byte in members) != inverted)
    chosen = chosen.replace(b"/", b"")
    return b"[%b]" % re.escape(chosen) if members and chosen else _NEVER


def _translated(token: re.Match[bytes]) -> bytes:
    if token.lastgroup == "set":
        return _set_of(token["set"])
    if token.lastgroup == "broken":
        return _NEVER
    return _WILDCARDS.get(token.lastgroup or "") or re.escape(token["escaped"] or token[0])


@dataclass(frozen=True)
class Rule:
    """One line of an ignore file."""

    pattern: bytes
    ignores: bool
    folders_only: bool
    anchored: bool
    """Whether the pattern is matched against the whole path, and not only its last name."""

    @classmethod
    def parse(cls, line: bytes) -> Rule | None:
        text = re.sub(rb"(?s)(\\.)| +\Z", rb"\1", line)
        pattern = text.removeprefix(b"!").removesuffix(b"/")
        if line.startswith(b"#") or not pattern:
            return None
        return cls(pattern.removeprefix(b"/"), text[:1] != b"!", text[-1:] == b"/", b"/" in pattern)

    @property
    def has_literal_name(self) -> bool:
        """Whether the pattern's last part has no wildcard, so that a match is deliberate."""
        return not re.search(rb"[*?\[]", self.pattern.rpartition(b"/")[2])


class _Matcher:
    """Many rules as one regular expression, since a name is tried against hundreds of them."""

    def __init__(self, numbered: list[tuple[int, Rule]]) -> None:
        self._numbers = [number for number, _ in reversed(numbered)]
        options = (_TOKEN.sub(_translated, rule.pattern) + rb"\Z()" for _, rule in numbered[::-1])
        self._match = re.compile(b"|".join(options) or _NEVER, re.DOTALL).match

    def last_to_match(self, text: bytes) -> int:
        """Return the number of the last rule that matches, or -1 if none does."""
        match = self._match(text)
        return self._numbers[(match.lastindex or 0) - 1] if match else -1


class Rules:
    """The rules of one ignore file, of which the last that matches a path decides."""

    def __init__(self, lines: Iterable[str | bytes]) -> None:
        self._rules = [rule for line in lines if (rule := Rule.parse(os.fsencode(line)))]
        self._matchers = {
            (anchored, is_folder): _Matcher(
                [
                    (number, rule)
                    for number, rule in enumerate(self._rules)
                    if rule.anchored == anchored and (is_folder or not rule.folders_only)
                ]
            )
            for anchored in (False, True)
            for is_folder in (False, True)
        }

    @classmethod
    def of_file(cls, content: bytes) -> Rules:
        return cls(re.split(rb"\r?\n|\r\Z", content.removeprefix(codecs.BOM_UTF8)))

    def deciding(self, name: str, is_folder: bool) -> Rule | None:
        """Return the last rule that matches the path itself. Its parent folders are not tried."""
        path = os.fsencode(name)
        number = max(
            self._matchers[True, is_folder].last_to_match(path),
            self._matchers[False, is_folder].last_to_match(path.rpartition(b"/")[2]),
        )
        return self._rules[number] if number >= 0 else None

    def cover(self, file: str) -> bool:
        """Return whether the rules ignore this file, or a folder that it is in."""
        name = file
        while name:
            if rule := self.deciding(name, is_folder=name != file):
                return rule.ignores
            name = name.rpartition("/")[0]
        return False

    def reincludes_under(self, folder: str) -> bool:
        """Return whether a `!` rule spells out a path under this folder."""
        start = os.fsencode(folder) + b"/"
        return any(not rule.ignores and rule.pattern.startswith(start) for rule in self._rules)
