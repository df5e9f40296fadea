"""A remote user's Dockerfile, made safe to hand to the engine's classic builder.

BuildKit takes neither limits nor a network of the user's own, so it cannot keep users apart. The
classic builder does, but would use any image on the machine, another job's disk included. So the
file is rewritten with one instruction to a line and each image by its id, and only that is built.
"""

import re
from collections.abc import Iterator, Mapping

from cosmic.protocol.errors import CosmicError, Forbidden, Invalid
from cosmicd.model.dockerfile.stages import IMAGE_NAME, Dockerfile, Instruction, Stage

_KEYWORDS = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL"
    "|STOPSIGNAL|USER|VOLUME|WORKDIR"
)
_ALLOWED_FLAGS = {"RUN": (), "ADD": ("chown",), "COPY": ("chown", "from")}
_FLAG = re.compile(r"--([a-z-]+)(?:=([\w:./@+,=${}-]*))?", re.ASCII)
# These flags only speed up a build, or name the platform that it runs on anyway.
_IGNORED_FLAGS = re.compile(
    r"--link(=\w+)?|--platform=.*|--mount=(?!.*\bfrom=)(.*,)?type=cache(,.*)?"
)
_NEEDS_BUILDKIT = (
    "needs BuildKit, which cannot keep a shared machine's users apart. Do without it, or build "
    "the image elsewhere, push it and give it as --image."
)


def check(file: Dockerfile, target: str | None) -> None:
    """Raise if `rewritten` would refuse the file."""
    rewritten(file, target, {name: name for name in file.needed_for(target)[1]}, "")


def rewritten(file: Dockerfile, target: str | None, ids: Mapping[str, str], guard: str) -> bytes:
    """Return the Dockerfile to build, with each image's name replaced by its id from `ids`.

    As in BuildKit, the stages that `target` does not need are not built. The instructions in
    `guard` are inserted before each RUN and at the end, where the file cannot undo them.
    """
    lines, is_guarded = [f"# escape={file.escape}"], False
    for instruction, text in _Rewriter(file, ids).instructions(file.needed_for(target)[0]):
        if instruction.keyword == "RUN" and not is_guarded:
            lines.append(guard)
        is_guarded = instruction.keyword == "RUN" or (
            is_guarded and instruction.keyword not in ("FROM", "ENV", "LABEL")
        )
        lines.append(text)
    return "\n".join([*lines, "" if is_guarded else guard, ""]).encode()


class _Rewriter:
    def __init__(self, file: Dockerfile, ids: Mapping[str, str]) -> None:
        self._file, self._ids = file, ids
        self._new_numbers: dict[int, int] = {}
        """The number that each stage so far has in the new file."""

    def instructions(self, needed: set[int]) -> Iterator[tuple[Instruction, str]]:
        """Yield each instruction of the needed stages, with its new text."""
        steps: list[tuple[int, Instruction]] = [(-1, step) for step in self._file.preamble]
        for number in sorted(needed):
            stage = self._file.stages[number]
            steps += ((number, step) for step in (stage.start, *stage.instructions))
        for number, instruction in steps:
            try:
                yield instruction, self._text_of(instruction, number)
            except CosmicError as error:
                place = f"{self._file.name}, line {instruction.line}"
                raise type(error)(f"{place}: {error}") from error

    def _text_of(self, instruction: Instruction, number: int) -> str:
        keyword, rest, escape = instruction.keyword, instruction.rest, self._file.escape
        if not (_KEYWORDS.fullmatch(keyword) and rest):
            start = f"{keyword} {rest}"[:60]
            raise Invalid(f"{start!r} is no instruction. Is a {escape} missing above it?")
        if rest.endswith(escape) or rest.startswith("--"):
            raise Invalid("the instruction is not finished.")
        if number < 0 and keyword != "ARG":
            raise Invalid("a FROM must come before this.")
        if keyword == "FROM":
            return self._from(self._file.stages[number], number)
        flags = [flag for flag in instruction.flags if not _IGNORED_FLAGS.fullmatch(flag)]
        _check_step(instruction, flags)
        if keyword == "COPY" and (sources := self._file.sources_of(instruction)):
            stage = self._file.stage_named(sources[-1])
            flags = [flag for flag in flags if not flag.startswith("--from")]
            flags.insert(0, f"--from={self._reference(sources[-1], stage, number)}")
        return " ".join([keyword, *flags, rest])

    def _from(self, stage: Stage, number: int) -> str:
        if not re.fullmatch(r"(?ai)\S+(?:\s+as\s+[a-z][\w.-]*)?", stage.start.rest):
            raise Invalid("write FROM IMAGE, or FROM IMAGE AS NAME.")
        self._new_numbers[number] = len(self._new_numbers)
        base = stage.base
        if base != "scratch":
            base = self._reference(base, self._file.stage_named(base, number), number)
        return f"FROM {base} AS stage{self._new_numbers[number]}"

    def _reference(self, name: str, stage: int | None, number: int) -> str:
        """Return the new name of an image or an earlier stage, for use in the stage `number`."""
        if stage is not None and stage >= number:
            raise Invalid(f"a stage that comes later, such as {name}, {_NEEDS_BUILDKIT}")
        if stage is not None:
            return f"stage{self._new_numbers[stage]}"
        if not (IMAGE_NAME.fullmatch(name) and name in self._ids):
            raise Invalid(f"{name[:80]!r} is not an image's name. Give each ARG in it a value.")
        return self._ids[name]


def _check_step(instruction: Instruction, flags: list[str]) -> None:
    keyword = instruction.keyword
    if keyword == "ONBUILD":
        raise Forbidden("a remote user's Dockerfile cannot have ONBUILD. Remove it.")
    for flag in flags if keyword in _ALLOWED_FLAGS else []:
        if not (match := _FLAG.fullmatch(flag)) or match[1] not in _ALLOWED_FLAGS[keyword]:
            raise Invalid(f"{keyword} {flag[:60]} {_NEEDS_BUILDKIT}")
        if match[1] == "from" and match[2] is None:
            raise Invalid("write --from=NAME.")
    if instruction.has_here_document:
        raise Invalid(f"a here-document {_NEEDS_BUILDKIT}")
    # The engine would fetch a URL itself, from the machine's own network.
    if keyword == "ADD" and re.search(r"[:$\\]", instruction.rest):
        raise Forbidden(
            "a remote user's ADD takes only plain paths. Use COPY, or for a URL, RUN with curl."
        )
