"""A job's row in `jobs compare`."""

import time
from collections.abc import Sequence

from pydantic import BaseModel, Field

from cosmic.protocol.states import Status
from cosmic.rules.comparison import judged_metric
from cosmicd.model.job import Attempt, Job
from cosmicd.model.job_record import environment_id_of
from cosmicd.telemetry.curves import COUNTERS, Curve


class MetricSummary(BaseModel):
    last: float | str
    best: float | None = Field(description="Its `min` or its `max`, as `best_is` says.")
    best_is: str | None = Field(description='"min" or "max", by its goal or else by its name.')
    min: float | None
    max: float | None


class Summary(BaseModel):
    id: str
    name: str
    status: Status
    parameters: dict[str, str]
    seconds: float = Field(description="For which it has run, over all its attempts.")
    metrics: dict[str, MetricSummary]
    goals: dict[str, str]
    resumed: bool = Field(description="Whether it ran in more than one attempt.")
    code_id: str | None = Field(description="Of the files that it began with.")
    environment_id: str | None
    differs: list[str] = Field(description='In a comparison: "code", "environment" or both.')


def summary_of(
    job: Job, attempts: Sequence[Attempt], curves: Sequence[Curve], code_id: str | None = None
) -> Summary:
    durations = [
        (attempt.ended_at or time.time()) - attempt.started_at
        for attempt in attempts
        if attempt.started_at
    ]
    image_id = next((attempt.image_id for attempt in attempts[::-1] if attempt.image_id), None)
    started_over = len(durations) > 1 and not job.can_resume
    metrics = {}
    for curve in (curve for curve in curves if curve.name not in COUNTERS):
        values = {"last": curve.last, "min": curve.min, "max": curve.max}
        # With no step or epoch, only the last value is known to be from the last attempt.
        if started_over and curve.over == "record":
            values["min"] = values["max"] = curve.last if isinstance(curve.last, float) else None
        # The top folder keeps the plain name, when `add_hparams` repeats a tag in a subfolder.
        name = curve.name if curve.run in (None, ".") else f"{curve.name} ({curve.run})"
        metrics[name] = MetricSummary(**judged_metric(name, values, job.spec.goals))
    return Summary(
        id=job.id,
        name=job.name,
        status=job.status,
        parameters=job.spec.parameters,
        seconds=round(sum(durations), 3),
        metrics=metrics,
        goals=job.spec.goals,
        resumed=len(durations) > 1,
        code_id=code_id,
        differs=[],
        environment_id=environment_id_of(job, image_id),
    )
