"""The versions of a service, and their names.

The version that gets the requests has the service's own name, such as llm. Before and after that
it has its number in its name, as in llm-v2.
"""

import time
from collections.abc import Iterable
from dataclasses import replace

from cosmic.protocol.errors import Conflict
from cosmic.protocol.states import ENDED, Status
from cosmic.rules.names import MAX_NAME
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.service import Service
from cosmicd.model.transitions import service_lifecycle
from cosmicd.scheduler import naming
from cosmicd.store.store import Store

_ROOM_FOR_NUMBER = 8


def updates_of(current: Job, live: Iterable[Job]) -> list[Job]:
    """Return the versions that are on their way to replacing `current`."""
    return [
        job
        for job in live
        if job.is_update and job.desired_state is DesiredState.RUN
        if (job.owner, job.service_name) == (current.owner, current.name)
    ]


def _current_version(store: Store, job: Job) -> Job | None:
    """Return the version that has the name of the job's service. Raise if another job has it."""
    name = job.service_name or ""
    holders = naming.holders_of(store, job.owner, name, for_sweep=False)
    if holders and holders[0].service_name != name:
        raise Conflict(f"You have a job or a sweep named {name}. Give the service another name.")
    return holders[0] if holders else None


def _name_prefix(service: Service) -> str:
    return f"{service.name[: MAX_NAME - _ROOM_FOR_NUMBER]}-v"


def _under_its_number(store: Store, job: Job) -> Job:
    assert job.spec.service is not None
    name = f"{_name_prefix(job.spec.service)}{job.spec.service.version}"
    return naming.renamed(job, naming.free_name(store, job.owner, name))


def _with_settings(job: Job, service: Service) -> Job:
    return replace(job, spec=replace(job.spec, service=service))


def added(store: Store, new: Job, service: Service) -> tuple[Job, list[Job]]:
    """Number and name a new version. Return it, and the versions that change with it."""
    prefix, current = _name_prefix(service), _current_version(store, new)
    suffixes = (name.removeprefix(prefix) for name in store.names_from(new.owner, prefix))
    numbers = [int(suffix) for suffix in suffixes if suffix.isdecimal()]
    if current and current.spec.service:
        numbers.append(current.spec.service.version)
    new = _with_settings(new, replace(service, version=max(numbers, default=0) + 1))
    new = replace(_under_its_number(store, new), former_name=service.name)
    return _placed(store, new, current)


def restarted(store: Store, job: Job, service: Service) -> tuple[Job, list[Job]]:
    """Return a version that is started again, and the versions that change with it.

    Going back to a public version does not open a service that asks for its token now.
    """
    current = _current_version(store, job)
    if current and current.spec.service and not current.spec.service.public:
        job = _with_settings(job, replace(service, public=False))
    return _placed(store, job, current)


def _placed(store: Store, new: Job, current: Job | None) -> tuple[Job, list[Job]]:
    """Let a version take over at once if none is serving. Otherwise make it the one update."""
    if current is None or current.id == new.id:
        return _as_current(new), []
    earlier = [job for job in updates_of(current, store.live.values()) if job.id != new.id]
    changed = [service_lifecycle.retired(job, time.time()) for job in earlier]
    if current.desired_state is not DesiredState.RUN or not current.has_served:
        old, new = taken_over(store, current, new)
        return new, [*changed, service_lifecycle.retired(old, time.time())]
    # It inherits the service's age in the queue, so that no peer takes the room made for it.
    return replace(new, is_update=True, has_served=False, queued_at=current.created_at), changed


def _as_current(job: Job) -> Job:
    return replace(job, name=job.service_name or "", is_update=False)


def taken_over(store: Store, current: Job, new: Job) -> tuple[Job, Job]:
    """Return the old version under its number, and the new one under the service's name."""
    old = _under_its_number(store, current)
    if old.status is Status.SLEEPING or old.status in ENDED:
        old = service_lifecycle.retired(old, time.time())
    return old, _as_current(new)
