"""The description of a job in an export file. An import trusts none of it."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from cosmicd.model.config.fields import InsidePath, Text
from cosmicd.model.config.job_config import ImageName

FORMAT = 1
MAX_ATTEMPT = 10_000


class DiskConfig(BaseModel):
    """What a container takes from its image, besides files."""

    is_snapshot: bool
    """Whether this is a snapshot that the job starts from, not a disk that it has run on."""
    architecture: Text
    user: Text = ""
    env: list[Text] = Field([], max_length=10_000)
    volumes: list[InsidePath] = Field([], max_length=100)
    basis: Text | None = None
    """An image on the receiving machine. The export holds only the differences from it, if any."""


class MoveManifest(BaseModel):
    """A job that is about to be copied to another machine."""

    job_id: Text
    attempt: int
    is_environment: bool = Field(description="Whether it stays, and only what --from uses goes.")
    was_queued: bool
    image: ImageName
    requirements: list[Text] = Field(max_length=2000)
    base: Text | None = Field(description="The id of the image that its environment lies on.")


class RemoteInventory(BaseModel):
    """What the machine that a job goes to already has of it."""

    basis: Text | None = None
    copy_of_base: Text | None = None
    """The `MoveManifest.base` that `basis` is a copy of. If this is set, `files` is empty."""
    files: dict[str, tuple[bool, int, str]] = {}
    """The files of `basis`, by quoted name: whether each is a folder, its size and its digest."""
    contents: dict[str, int] = {}
    """The sizes of the owner's files that need not be sent, by their SHA-256."""


class ExportedJob(BaseModel):
    format: int = FORMAT
    config: dict[str, Any]
    """The job's config, in the format of job.config.json."""
    attempt: Annotated[int, Field(ge=0, le=MAX_ATTEMPT)]
    has_run: bool
    has_snapshot: bool
    uploaded: dict[str, str] = {}
    departure: MoveManifest | None = None
    refers_to_contents: bool = False
