"""The syntax of .dockerignore, which a test compares with BuildKit's.

docker-py's reader differs from that: it ignores case, for one.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from cosmic.protocol.errors import Invalid

_TOKEN = re.compile(
    r"(?P<rest>\*\*/?\Z)|(?P<folders>\*\*/?)|(?P<any>\*)|(?P<one>\?)"
    r"|(?P<set>\[\^?(?:\\.|[^\]\\])+\])|\\(?P<escaped>.)|(?P<broken>[\[\\])|.",
    re.DOTALL,
)
_WILDCARDS = {"rest": ".*", "folders": "(?:.*/)?", "any": "[^/]*", "one": "[^/]"}
_WILDCARD = re.compile(r"[*?[\]\\]")


@dataclass(frozen=True)
class _Rule:
    text: str
    pattern: re.Pattern[str]
    is_exception: bool

    def may_match_under(self, folder: str) -> bool:
        """Return whether a path in `folder` could match, judging by the text before a wildcard."""
        fixed = _WILDCARD.split(self.text)[0]
        return fixed.startswith(f"{folder}/") or f"{folder}/".startswith(fixed)


def _translated(token: re.Match[str]) -> str:
    if token.lastgroup == "broken":
        raise re.error("a [ or a \\ is not finished")
    if token.lastgroup == "set":
        return re.sub(r"(?<!^)(?<!\\)[\[&|~]", r"\\\g<0>", token[0])
    return _WILDCARDS.get(token.lastgroup or "") or re.escape(token["escaped"] or token[0])


def _pattern_of(text: str) -> re.Pattern[str]:
    # Docker takes `**.pt` for any path that ends in .pt, and not only for files called ".pt".
    if re.match(r"\*\*[^/]", text) and not _WILDCARD.search(text[2:]):
        return re.compile(f".*{re.escape(text[2:])}", re.DOTALL)
    return re.compile(_TOKEN.sub(_translated, text), re.DOTALL)


def _rules_in(name: str, text: str) -> Iterator[_Rule]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("#") or not (line := line.strip()):
            continue
        path = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/") or "/"
        try:
            yield _Rule(path, _pattern_of(path), line.startswith("!"))
        except re.error as error:
            raise Invalid(f"{name}, line {number}: {error.msg}. Correct the pattern.") from error


def context_in(folder: str, ignore_file: str, text: str) -> Iterator[str]:
    """Yield the relative path of all that a build gets from `folder`, under an ignore file."""
    rules = list(_rules_in(ignore_file, text))

    def walk(prefix: str, matched_above: list[bool]) -> Iterator[str]:
        for entry in list(os.scandir(os.path.join(folder, prefix))):
            path, matched, is_ignored = prefix + entry.name, [], False
            for rule, is_match in zip(rules, matched_above, strict=True):
                # As in Docker, a rule that could not change the outcome counts as no match.
                if rule.is_exception == is_ignored:
                    is_match = is_match or bool(rule.pattern.fullmatch(path))
                if is_match:
                    is_ignored = not rule.is_exception
                matched.append(is_match)
            if not is_ignored:
                yield path
            may_have_more = not is_ignored or any(
                rule.is_exception and rule.may_match_under(path) for rule in rules
            )
            if may_have_more and entry.is_dir(follow_symlinks=False):
                yield from walk(f"{path}/", matched)

    return walk("", [False] * len(rules))
