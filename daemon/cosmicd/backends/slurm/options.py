"""daemon.toml's [slurm], and a pool's."""

from typing import Annotated

from pydantic import AfterValidator, Field

from cosmicd.fields import Bytes, Section, Text


def _one_line(text: str) -> str:
    if not text.isprintable() or ('"' in text and "'" in text):
        raise ValueError("should be one line, with at most one kind of quotes.")
    return text


def _option(text: str) -> str:
    if not text.startswith("-"):
        raise ValueError('should be an option of sbatch, like "--mail-type=END".')
    return text


Line = Annotated[str, AfterValidator(_one_line)]
NAMED_OPTIONS = ("account", "partition", "qos", "reservation", "nodelist", "constraint")


class SubmitOptions(Section):
    account: Line | None = None
    partition: Line | None = None
    qos: Line | None = None
    reservation: Line | None = None
    nodelist: Line | None = None
    constraint: Line | None = None
    options: list[Annotated[Line, AfterValidator(_option)]] = []
    setup: list[Text] = []

    def under(self, pool: "SubmitOptions") -> "SubmitOptions":
        """These, with a pool's added."""
        named = {name: getattr(pool, name) or getattr(self, name) for name in NAMED_OPTIONS}
        return SubmitOptions(
            **named, options=self.options + pool.options, setup=self.setup + pool.setup
        )


class SlurmOptions(SubmitOptions):
    data: Text | None = None
    image_cache: Text | None = None
    tmpdir: Text | None = None
    fakeroot: bool = True
    overlay_size: Annotated[Bytes, Field(ge=64 << 20)] = 32 << 30
