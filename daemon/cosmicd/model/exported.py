"""What an exported job's file says of the job. An import trusts none of it."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from cosmicd.model.config.fields import InsidePath, Text
from cosmicd.model.config.job_config import ImageName

FORMAT = 1
MAX_ATTEMPT = 10_000


class DiskConfig(BaseModel):
    """What a container takes from its image, besides files."""

    is_snapshot: bool
    """It is what the job starts from, and not a disk that the job has run on."""
    architecture: Text
    user: Text = ""
    env: list[Text] = Field([], max_length=10_000)
    volumes: list[InsidePath] = Field([], max_length=100)
    basis: Text | None = None
    """An image on the other machine. Only what differs from it follows, if anything does."""


class Departure(BaseModel):
    """A job that is about to be copied to another machine."""

    job_id: Text
    attempt: int
    is_environment: bool = Field(description="Whether it stays, and only what --from uses goes.")
    was_queued: bool
    image: ImageName
    requirements: list[Text] = Field(max_length=2000)
    base: Text | None = Field(description="The id of the image that its environment lies on.")


class Holdings(BaseModel):
    """What the machine that a job goes to already has of it."""

    basis: Text | None = None
    copy_of_base: Text | None = None
    """The `base` that `basis` is a copy of, in which case its files are not listed."""
    files: dict[str, tuple[bool, int, str]] = {}
    """The basis's, by quoted name: whether it is a folder, its size, and a digest of it."""
    contents: dict[str, int] = {}
    """The sizes of the owner's files that need not be sent, by their SHA-256."""


class ExportedJob(BaseModel):
    format: int = FORMAT
    config: dict[str, Any]
    """As in job.config.json."""
    attempt: Annotated[int, Field(ge=0, le=MAX_ATTEMPT)]
    has_run: bool
    has_snapshot: bool
    uploaded: dict[str, str] = {}
    departure: Departure | None = None
    refers_to_contents: bool = False
