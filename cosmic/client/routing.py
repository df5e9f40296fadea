"""Several logins at once: asking them side by side, and finding which one has a job."""

from __future__ import annotations

import copy
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from cosmic.client.job import Job, JobReference, SweepName, reference, stands_for_sweep
from cosmic.client.transport.daemon import Transport, route
from cosmic.client.transport.logins import Login, SavedLogins, current_login
from cosmic.protocol.errors import (
    Conflict,
    CosmicError,
    Disconnected,
    Invalid,
    NotFound,
    Unreachable,
)
from cosmic.rules.units import parse_duration

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

_LOGIN_TIMEOUT = "2.5s"


class Answers(Generic[T]):
    """Each login's answer to one question, or its failure, in the order of the logins."""

    def __init__(self, answers: dict[str, T], failures: dict[str, CosmicError]) -> None:
        self.answers = answers
        self.failures = failures

    def __repr__(self) -> str:
        return f"Answers(answers={self.answers!r}, failures={self.failures!r})"


def _login_timeout_s() -> float:
    try:
        return parse_duration(os.environ.get("COSMIC_LOGIN_PATIENCE") or _LOGIN_TIMEOUT)
    except ValueError as error:
        raise Invalid(f"COSMIC_LOGIN_PATIENCE: {error}") from error


def _routing(changing: bool) -> Callable[[Method], Method]:
    """Return a decorator that calls a method on the machine of the job that it is given."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def on_its_machine(self: Machines, job: JobReference, *rest: Any, **named: Any) -> Any:
            return method(*self.locate(job, changing), *rest, **named)

        return cast(Method, on_its_machine)

    return decorate


reads_job, changes_job = _routing(False), _routing(True)
"""Decorators that call a method on the machine of the job that is its first argument.

`changes_job` refuses to guess which machine is meant.
"""


class Machines:
    """The base of the client: it holds the logins, and finds which of them has a job."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        login: Login | None = None,
        on: str | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> None:
        """Choose the daemon to talk to.

        `on` pins the client to one saved login. `on_note` is called with messages that say which
        machine is used, and why.
        """
        if on and (url or api_key or login):
            raise Invalid("Give `on`, or an address and a key, and not both.")
        is_addressed = not on and bool(login or url or os.environ.get("COSMIC_URL"))
        self._saved = SavedLogins({}) if is_addressed else SavedLogins.load()
        self._is_pinned = on is not None
        self._on_note = on_note
        self._noted: set[str] = set()
        self.logins = list(dict.fromkeys([*filter(None, [on]), *self._saved.in_use()]))
        """The names of the logins that are in use."""
        self.logins = [] if is_addressed else self.logins
        self.login = None if is_addressed else on or self._saved.current
        """The name of the login that this client talks to, or None if it was given an address."""
        chosen = self._saved.login(on) if on else login or current_login(url, api_key)
        self._transport = Transport(chosen)

    def on(self, login: str | None, prompts: bool = True) -> Self:
        """Return a client that is pinned to a saved login. None means this client's own login."""
        other = copy.copy(self)
        other._is_pinned = True
        if login is not None and (login != self.login or not prompts):
            other._saved = self._saved if self.login else SavedLogins.load()
            other.login = login
            other.logins = list(dict.fromkeys([*self.logins, *other._saved.in_use(), login]))
            other._transport = Transport(other._saved.login(login), prompts=prompts)
        return other

    def on_all(
        self, question: Callable[[Self], T], logins: Iterable[str] | None = None
    ) -> Answers[T]:
        """Ask every login in parallel. One that fails or is slow is listed among the failures."""
        names, timeout_s = list(self.logins if logins is None else logins), _login_timeout_s()
        outcomes: dict[str, T | BaseException] = {}

        def ask(name: str) -> None:
            try:
                # Several prompts at once could not be told apart.
                outcomes[name] = question(self.on(name, prompts=False))
            except BaseException as error:
                outcomes[name] = error

        threads = [threading.Thread(target=ask, args=[name], daemon=True) for name in names]
        deadline = time.monotonic() + timeout_s
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        replies = Answers[T]({}, {})
        silence = f"It was silent for {timeout_s:g} s. COSMIC_LOGIN_PATIENCE sets how long to wait."
        for name in names:
            outcome = outcomes.get(name, Unreachable(silence))
            if isinstance(outcome, CosmicError):
                replies.failures[name] = outcome
            elif isinstance(outcome, BaseException):
                raise outcome
            else:
                replies.answers[name] = outcome
        return replies

    @property
    def transport(self) -> Transport:
        return self._transport

    def _get(self, *parts: object, **query: object) -> Any:
        return self._transport.call("GET", route(*parts, **query))

    def note(self, text: str) -> None:
        """Pass a message to `on_note`, unless it has been passed already."""
        if self._on_note and text not in self._noted:
            self._noted.add(text)
            self._on_note(text)

    def job_from(self, fields: Mapping[str, Any]) -> Job:
        """Make a `Job` from the daemon's JSON. With several logins, it records its own login."""
        return Job(fields, login=self.login) if len(self.logins) > 1 else Job(fields)

    def runs_here(self, job: JobReference) -> list[Job]:
        """Return this machine's runs of the sweep of that name, or a list of just that job."""
        return self._ask_job_or_sweep(job, "GET")

    def _ask_job_or_sweep(
        self, job: JobReference, method: str, *verb: str, **query: object
    ) -> list[Job]:
        """Send a request about a job, or else about the sweep of that name. Return the jobs."""
        path = route("jobs", reference(job), *verb, **query)
        with suppress(Invalid):
            return [self.job_from(self._transport.call(method, path))]
        with suppress(NotFound):
            runs = self._transport.call(method, route("sweeps", reference(job), *verb, **query))
            return [self.job_from(run) for run in runs]
        # The first refusal may be out of date: a sweep that was being deleted is gone by now.
        return [self.job_from(self._transport.call(method, path))]

    def runs_if_here(self, job: JobReference) -> list[Job]:
        """Return what `runs_here` does, or an empty list if this machine has no such job."""
        with suppress(NotFound):
            return self.runs_here(job)
        return []

    def locate(self, job: JobReference, changing: bool = False) -> tuple[Self, JobReference]:
        """Return a client for the job's machine, and the job as that machine knows it."""
        first, *others = self.locate_all(job, changing)
        if others:
            parts = " or ".join(f"{machine.login}/{name}" for machine, name in (first, *others))
            raise Invalid(f"{job} is a sweep on several machines. Name one run; or {parts}.")
        return first

    def qualified_names(self, job: str, changing: bool = False) -> list[str]:
        """Return the job's name, as LOGIN/JOB if there are several logins.

        A sweep that is spread over several machines has one such name for each.
        """
        places = self.locate_all(job, changing)
        return [
            f"{machine.login}/{name}" if len(machine.logins) > 1 else str(name)
            for machine, name in places
        ]

    def locate_all(
        self, job: JobReference, changing: bool = False
    ) -> list[tuple[Self, JobReference]]:
        """Return a client for each machine that has the job, with the job as it is known there.

        Only a sweep that was spread has more than one. `changing` says that the caller will change
        the job, so the machine must not be guessed.
        """
        if isinstance(job, Job):
            return [(self.on(job.login), job)]
        login, _, name = (job := self.current_name(job)).rpartition("/")
        if login and (self._saved.logins or not self.login or login == self.login):
            if changing and self._is_pinned and self.login not in (None, login):
                raise Invalid(f"{job} is not on {self.login}. Name only one of the two logins.")
            return [(self.on(login), name)]
        if self._is_pinned or len(self.logins) < 2:
            return [(self, job)]
        return [(self.on(holder), job) for holder in self._search(job, changing)]

    def current_name(self, name: str) -> str:
        """Return the name that a run's `sweep` has now. Any other name is left as it is."""
        if not isinstance(name, SweepName):
            return name
        from datetime import datetime, timedelta

        def created(job: Job) -> datetime:
            return datetime.fromisoformat(job.created_at.replace("Z", "+00:00"))

        machine = self.on(name.run.login)
        if runs := machine.runs_if_here(name.run):
            return str(runs[0].sweep)
        # That run has been deleted. The others were made within a moment of it.
        holders = machine.runs_if_here(str(name))
        if holders and created(holders[0]) - created(name.run) > timedelta(seconds=0.1):
            raise NotFound(f"A newer sweep is named {name} now. `sweeps()` lists the others.")
        return str(name)

    def locate_for_delete(self, job: JobReference) -> list[tuple[Self, JobReference]]:
        """Return `locate_all` a job, but refuse a bare name that only another login has.

        Otherwise, deleting `dev` twice would delete the next machine's `dev` too.
        """
        (machine, job_there), *others = places = self.locate_all(job, changing=True)
        is_found = (
            isinstance(job, str) and job_there == job and machine.login != self.login and not others
        )
        if is_found and machine.runs_here(job)[0].id != job:
            raise Conflict(
                f"{self.login} has no {job}. To delete that of {machine.login}, "
                f"write {machine.login}/{job}."
            )
        return places

    def _search(self, job: str, changing: bool) -> list[str]:
        """Return the logins that have the job or sweep. Raise if it is missing or ambiguous."""

        def spread_of(runs: list[Job]) -> str | None:
            return runs[0].spread if stands_for_sweep(job, runs) else None

        current = str(self.login)
        if (here := self.runs_if_here(job)) and not spread_of(here):
            return [current]
        replies = self.on_all(lambda machine: machine.runs_if_here(job), self.logins[1:])
        runs_by_login = {
            name: runs for name, runs in {current: here, **replies.answers}.items() if runs
        }
        silent = " ".join(f"{name} did not answer: {why}" for name, why in replies.failures.items())
        if not runs_by_login:
            hint = silent or "`cosmicac jobs list --on all` shows yours."
            where = "any login that answered" if silent else "any login"
            raise NotFound(f"No job has the name or id {job[:80]!r}, on {where}. {hint}")
        spread = spread_of(first := next(iter(runs_by_login.values())))
        parts = [
            name for name, runs in runs_by_login.items() if spread and spread_of(runs) == spread
        ]
        choices = " or ".join(f"{name}/{job}" for name in (parts if here else runs_by_login))
        if spread and (here or len(parts) == len(runs_by_login)):
            lacking = int(spread.partition("-")[2]) - len(parts)
            if silent and lacking > 0:
                raise Disconnected(
                    f"{job} is spread over several machines, and {silent}\n"
                    f"For the runs that can be reached, write {choices}."
                )
            if lacking > 0:
                self.note(f"{job} was spread over more machines than now have runs of it.")
            return parts
        if len(runs_by_login) > 1:
            raise Invalid(f"{job} is on more than one login. Write {choices}.")
        if changing and silent and job != first[0].id:
            raise Conflict(
                f"If you mean {choices}, write that. Another may have that name: {silent}"
            )
        self.note(f"{job} is on {first[0].login}.")
        return list(runs_by_login)
