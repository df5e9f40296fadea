"""A Dockerfile, made safe to hand to the engine's builder.

That builder would use any image on the machine, another job's disk included. So the file is
rewritten with one instruction to a line and each image by its id, and only that is built.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from cosmic.protocol.errors import Forbidden, Invalid

MAX_BYTES = 1 << 20
_KEYWORDS = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL"
    "|STOPSIGNAL|USER|VOLUME|WORKDIR"
)
_INSTRUCTION = re.compile(r"([A-Za-z]+)[ \t]+((?:--\S*\s+)*)(\S.*)", re.DOTALL)
_FLAG = re.compile(r"--([a-z-]+)(?:=([\w:./@+,=${}-]*))?", re.ASCII)
# These flags only speed up a build, or name the platform that it runs on anyway.
_IGNORED_FLAGS = re.compile(r"--link(=\w+)?|--platform=.*|--mount=(.*,)?type=cache(,.*)?")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")
_ALTERNATIVE = "Build it with `docker build -t NAME .`, and use that image."


@dataclass(frozen=True)
class Instruction:
    keyword: str
    flags: tuple[str, ...]
    rest: str
    image: str | None = None
    """The external image that a FROM or `COPY --from` names. None for a stage of this file."""


@dataclass
class Dockerfile:
    escape: str = "\\"
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def images(self) -> list[str]:
        return list(dict.fromkeys(step.image for step in self.instructions if step.image))

    def rewritten(self, ids: Mapping[str, str], before_running: str) -> bytes:
        """Return the Dockerfile to build, with each image's name replaced by its id from `ids`.

        The instructions in `before_running` are inserted before each RUN and at the end, where the
        file cannot undo them.
        """
        lines, is_in_force = [f"# escape={self.escape}"], False
        for step in self.instructions:
            words = [step.keyword, *step.flags, step.rest]
            if step.image:
                words.insert(1, ("" if step.keyword == "FROM" else "--from=") + ids[step.image])
            if step.keyword == "RUN" and not is_in_force:
                lines.append(before_running)
            is_in_force = step.keyword == "RUN" or (
                is_in_force and step.keyword not in ("FROM", "ENV", "LABEL")
            )
            lines.append(" ".join(words))
        return "\n".join([*lines, "" if is_in_force else before_running, ""]).encode()


def _logical_lines(text: str, escape: str) -> Iterator[tuple[int, str]]:
    """Yield each instruction with its first line's number, joining continued lines."""
    continues, pending, first = re.compile(rf"{re.escape(escape)}[ \t]*\Z"), "", 1
    for number, line in enumerate(re.split(r"\r*\n", text), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first if pending else number
        pending += continues.sub("", line)
        if not continues.search(line):
            yield first, pending.strip()
            pending = ""
    if pending.strip():
        yield first, pending.strip()


class _Reader:
    """A parser of instructions, which tracks the stages and global ARGs declared so far."""

    def __init__(self, escape: str, is_remote: bool) -> None:
        self._escape = escape
        self._is_remote = is_remote
        self._arguments: dict[str, str] = {}
        self._stages: list[str] = []

    def _expanded(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            return self._arguments.get(match[1] or match[2]) or match[3] or ""

        return _VARIABLE.sub(value, re.sub("[\"']", "", text))

    def read(self, line: str) -> Instruction:
        match = _INSTRUCTION.fullmatch(line)
        if not match or not _KEYWORDS.fullmatch(keyword := match[1].upper()):
            raise Invalid(f"{line[:60]!r} is no instruction. Is a {self._escape} missing above it?")
        flags = tuple(flag for flag in match[2].split() if not _IGNORED_FLAGS.fullmatch(flag))
        rest = match[3]
        if line.endswith(self._escape) or rest.startswith("--"):
            raise Invalid("the instruction is not finished.")
        if keyword == "FROM":
            return self._from(rest)
        if keyword == "ARG" and not self._stages:
            for name, _, value in (argument.partition("=") for argument in rest.split()):
                self._arguments[name] = self._expanded(value)
        elif not self._stages:
            raise Invalid("a FROM must come before this.")
        if keyword in ("RUN", "COPY", "ADD"):
            self._check_step(keyword, flags, rest)
        if keyword == "ONBUILD" and self._is_remote:
            raise Forbidden("a remote user's Dockerfile cannot have ONBUILD. Remove it.")
        sources = [flag[len("--from=") :] for flag in flags if flag.startswith("--from=")]
        if sources and keyword == "COPY":
            source, flags = (
                self._expanded(sources[-1]),
                tuple(flag for flag in flags if not flag.startswith("--from=")),
            )
            if source.lower() not in filter(None, self._stages) and not re.fullmatch(
                "[0-9]{1,3}", source
            ):
                return Instruction(keyword, flags, rest, self._checked_image_name(source))
            flags = (f"--from={source}", *flags)
        return Instruction(keyword, flags, rest)

    def _check_step(self, keyword: str, flags: tuple[str, ...], rest: str) -> None:
        allowed = {"RUN": (), "ADD": ("chown",), "COPY": ("chown", "from")}[keyword]
        for flag in flags:
            if not (match := _FLAG.fullmatch(flag)) or match[1] not in allowed:
                raise Invalid(f"{keyword} {flag[:60]} needs BuildKit. {_ALTERNATIVE}")
        if re.search(r"(?:^|\s)<<-?[\"']?[A-Za-z_]\w*[\"']?(?:\s|$)", rest):
            raise Invalid(f"a here-document needs BuildKit. {_ALTERNATIVE}")
        # The engine would fetch a URL itself, from the machine's own network.
        if keyword == "ADD" and self._is_remote and re.search(r"[:$\\]", rest):
            raise Forbidden(
                "a remote user's ADD takes only plain paths. Use COPY, or for a URL, RUN with curl."
            )

    def _checked_image_name(self, image: str) -> str:
        if not re.fullmatch(r"\w[\w.:/@-]{0,399}", image, re.ASCII):
            raise Invalid(f"{image[:80]!r} is not an image's name. Give each ARG in it a default.")
        return image

    def _from(self, rest: str) -> Instruction:
        """Parse the text after FROM, and record the stage that it begins."""
        if not (match := re.fullmatch(r"(?ai)(\S+)(?:\s+as\s+([a-z][\w.-]*))?", rest)):
            raise Invalid("write FROM IMAGE, or FROM IMAGE AS NAME.")
        base, alias = self._expanded(match[1]), f"AS {match[2]}" if match[2] else ""
        is_internal = base == "scratch" or base.lower() in filter(None, self._stages)
        self._stages.append((match[2] or "").lower())
        if is_internal:
            return Instruction("FROM", (), f"{base.lower()} {alias}")
        return Instruction("FROM", (), alias, self._checked_image_name(base))


def parse(name: str, content: bytes, is_remote: bool) -> Dockerfile:
    if len(content) > MAX_BYTES:
        raise Invalid(f"{name} is over {MAX_BYTES >> 20} MiB, which no Dockerfile is.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    backtick = re.match(r"(?i)(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*`", text)
    parsed = Dockerfile("`" if backtick else "\\")
    reader = _Reader(parsed.escape, is_remote)
    for number, line in _logical_lines(text, parsed.escape):
        try:
            parsed.instructions.append(reader.read(line))
        except (Invalid, Forbidden) as error:
            raise type(error)(f"{name}, line {number}: {error}") from error
    if not any(step.keyword == "FROM" for step in parsed.instructions):
        raise Invalid(f"{name} has no FROM.")
    return parsed
