"""Keeping every service's endpoint and running attempts in step with the store."""

import asyncio
import secrets
import socket
import time
from dataclasses import replace

from cosmic.protocol.errors import CosmicError, Invalid
from cosmic.protocol.states import Reason, Status
from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.controller.conditions import ConditionTable
from cosmicd.controller.reconciler import Reconciler
from cosmicd.failures import report
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.observation import Target
from cosmicd.model.service import Endpoint, Service
from cosmicd.model.transitions import service_lifecycle
from cosmicd.scheduler.service_versions import updates_of
from cosmicd.services.attempts import AttemptWatch
from cosmicd.services.gateway import Gateway
from cosmicd.services.listeners import Address
from cosmicd.services.room import Room
from cosmicd.services.state import LiveService
from cosmicd.store.store import Store
from cosmicd.streams.http_proxy import Upstream
from cosmicd.streams.shells import Shells

EVERY_S = 0.5
_Key = tuple[str, str]
"""A service's owner and name."""


def _new_token() -> str:
    return f"cosmic_{secrets.token_urlsafe(24)}"


class Services:
    def __init__(
        self,
        store: Store,
        access: Access,
        reconciler: Reconciler,
        conditions: ConditionTable,
        shells: Shells,
        ports: range,
    ) -> None:
        self.address = Address()
        self.by_name: dict[_Key, LiveService] = {}
        self.problems: dict[_Key, str] = {}
        """Why a service is not listening, as when another program has taken its port."""
        self._store = store
        self._access = access
        self._reconciler = reconciler
        self._shells = shells
        self._ports = ports
        self._room = Room(conditions)
        self._changes = store.changes.subscribe()
        self._listening: dict[_Key, asyncio.Task[None]] = {}
        for endpoint in store.endpoints.all():
            if (job := store.named(endpoint.owner, endpoint.name)) and _keeps_endpoint(job):
                self._add(endpoint, job)
            else:
                store.endpoints.remove(endpoint)

    def _add(self, endpoint: Endpoint, job: Job) -> LiveService:
        service = LiveService(endpoint, job.id, self._store, self._reconciler)
        self.by_name[endpoint.owner, endpoint.name] = service
        return service

    def of(self, job: Job) -> LiveService | None:
        """Return the service that a job is the current version of, or an update to."""
        is_reachable = job.is_current_version or (job.is_update and job.live)
        return self.by_name.get((job.owner, job.service_name or "")) if is_reachable else None

    def opened_for(self, job: Job) -> LiveService:
        """Return a job's service, and first give it a port and a token if it has none."""
        if service := self.of(job):
            return service
        if not _keeps_endpoint(job):
            raise Invalid(f"{job.name} is no service, or not the version that gets the requests.")
        taken = {service.endpoint.port for service in self.by_name.values()}
        listener = self.address.bind_any(self._ports, taken)
        endpoint = Endpoint(job.owner, job.name, listener.getsockname()[1], _new_token())
        self._store.endpoints.save(endpoint)
        self._listen(service := self._add(endpoint, job), listener)
        return service

    def reopen(self, job: Job, port: int, token: str) -> None:
        """Give a restored service the token that it had, and its port unless that is taken."""
        if _keeps_endpoint(job) and not self.of(job):
            taken = {service.endpoint.port for service in self.by_name.values()}
            if port not in self._ports or port in taken:
                with self.address.bind_any(self._ports, taken) as free:
                    port = free.getsockname()[1]
            self._store.endpoints.save(endpoint := Endpoint(job.owner, job.name, port, token))
            self._add(endpoint, job)

    def replace_token(self, service: LiveService) -> None:
        """Give a service a new token, and end the requests that came with the old one."""
        self._store.endpoints.save(endpoint := replace(service.endpoint, token=_new_token()))
        service.endpoint = endpoint
        service.end_requests()

    def _listen(self, service: LiveService, listener: socket.socket) -> None:
        key = service.endpoint.owner, service.endpoint.name
        self._listening[key] = aio.spawn(self.address.serve(Gateway(service), listener))
        self.problems.pop(key, None)

    async def follow_changes(self) -> None:
        while change := await self._changes.get():
            if (job := change.after or change.before) and job.spec.service:
                self._note_change(job)
                await self.poll()
                # A poll can make further changes, and `get` does not yield while it has one.
                await asyncio.sleep(0)

    def _note_change(self, changed: Job) -> None:
        """Bring a service's current version up to date, or close it if that is being deleted."""
        key = changed.owner, changed.service_name or ""
        current, service = self._store.named(*key), self.by_name.get(key)
        if service and changed.is_current_version and not _keeps_endpoint(changed):
            self._close(key)
        if current and _keeps_endpoint(current):
            self.opened_for(current).job_id = current.id
        if not changed.live:
            self._room.forget(changed.id)

    def _close(self, key: _Key) -> None:
        service = self.by_name.pop(key)
        self._store.endpoints.remove(service.endpoint)
        self.problems.pop(key, None)
        service.job_id = ""
        service.end_requests()
        if listening := self._listening.pop(key, None):
            listening.cancel()

    async def poll(self) -> None:
        versions = [job for job in self._store.live.values() if job.spec.service]
        for job in filter(_keeps_endpoint, versions):
            self.opened_for(job)
        for key, service in self.by_name.items():
            if key not in self._listening:
                try:
                    self._listen(service, self.address.bind(service.endpoint.port))
                except CosmicError:
                    url = self.address.url(service.endpoint.port)
                    self.problems[key] = f"Another program has the port of {url}. End that one."
            own = [job for job in versions if (job.owner, job.service_name) == key]
            self._tend(service, own)
            service.announce_change()

    def _tend(self, service: LiveService, versions: list[Job]) -> None:
        for job in versions:
            target = Target(job.id, job.attempt_number)
            if (
                job.status is Status.RUNNING
                and target not in service.upstreams
                and job.spec.service
            ):
                upstream = Upstream(self._access, target, job.spec.service.port)
                service.upstreams[target] = upstream
                aio.spawn(self._watch(service, upstream, job.spec.service))
            is_replaced = not (job.is_current_version or job.is_update)
            if (
                is_replaced
                and job.desired_state is DesiredState.RUN
                and job.status is not Status.RUNNING
            ):
                service.save(service_lifecycle.retired(job, time.time()))
        if not (current := self._store.live.get(service.job_id)):
            return
        update = next(iter(updates_of(current, versions)), None)
        service.has_starting_update = bool(update and not self._room.blocked_by(update))
        service.blocked_by = self._room.blocked_by(current)
        if current.status is Status.QUEUED and service.is_idle(current):
            service.put_to_sleep(current, Reason.IDLE)
        else:
            self._room.make_room(service, current, update)

    async def _watch(self, service: LiveService, upstream: Upstream, settings: Service) -> None:
        try:
            await AttemptWatch(service, upstream, settings, self._access, self._shells).run()
        except Exception as error:
            report(f"Looking after the service {settings.name}", error)
        finally:
            del service.upstreams[upstream.target]
            upstream.close()


def _keeps_endpoint(job: Job) -> bool:
    return job.is_current_version and job.desired_state is not DesiredState.DELETE
