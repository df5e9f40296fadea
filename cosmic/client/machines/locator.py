"""Several logins at once: asking them side by side, and finding which one has a job."""

from __future__ import annotations

import copy
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

from cosmic.client.client import Client
from cosmic.client.job import Job, JobReference, SweepName, stands_for_sweep
from cosmic.client.transport.daemon import Transport
from cosmic.client.transport.logins import SavedLogins, current_login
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
Place = tuple[Client, JobReference]
"""The client of a machine, with a job as that machine knows it."""

_LOGIN_TIMEOUT = "2.5s"
_DAEMON_START_S = 30
"""The time that a daemon gets to start and wake its GPUs, once its machine has answered."""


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


def _in_thread(work: Callable[[str], None], login: str) -> threading.Thread:
    (thread := threading.Thread(target=work, args=[login], daemon=True)).start()
    return thread


class Locator:
    """The logins in use. It gives a `Client` for each, and finds which of them has a job."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        on: str | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> None:
        """Choose the daemon to talk to.

        `on` pins the client to one saved login. `on_note` is called with messages that say which
        machine is used, and why.
        """
        if on and (url or api_key):
            raise Invalid("Give `on`, or an address and a key, and not both.")
        is_addressed = not on and bool(url or os.environ.get("COSMIC_URL"))
        self._saved = SavedLogins({}) if is_addressed else SavedLogins.load()
        self._is_pinned = on is not None
        self._on_note = on_note
        self._notes_said: set[str] = set()
        self.logins: list[str] = []
        """The names of the logins that are in use, beginning with the current one."""
        name = None if is_addressed else on or self._saved.current
        if name:
            self.logins = list(dict.fromkeys([name, *self._saved.in_use()]))
        login = self._saved.login(on) if on else current_login(url, api_key)
        self.current = Client(Transport(login), name, len(self.logins) > 1)
        """The client of the daemon that is asked when nothing names another."""

    @property
    def login(self) -> str | None:
        """The name of the current login, or None if an address was given instead."""
        return self.current.login

    def on(self, login: str | None, prompts: bool = True) -> Self:
        """Return a client that is pinned to a saved login. None means this client's own login."""
        pinned = copy.copy(self)
        pinned._is_pinned = True
        if login is not None and (login != self.login or not prompts):
            pinned._saved = self._saved if self.login else SavedLogins.load()
            pinned.logins = list(dict.fromkeys([*self.logins, *pinned._saved.in_use(), login]))
            transport = Transport(pinned._saved.login(login), prompts=prompts)
            pinned.current = Client(transport, login, len(pinned.logins) > 1)
        return pinned

    def client_for(self, login: str | None) -> Client:
        """Return the client of a saved login's daemon. None means the current login."""
        return self.on(login).current

    def on_all(
        self, question: Callable[[Self], T], logins: Iterable[str] | None = None
    ) -> Answers[T]:
        """Ask every login in parallel. One that fails or is slow is listed among the failures."""
        names, timeout_s = list(self.logins if logins is None else logins), _login_timeout_s()
        outcomes: dict[str, T | BaseException] = {}

        def store_outcome(name: str) -> None:
            try:
                # Several prompts at once could not be told apart.
                outcomes[name] = question(self.on(name, prompts=False))
            except BaseException as error:
                outcomes[name] = error

        def note_if_starting(name: str) -> None:
            if self.client_for(name).transport.may_be_starting():
                starting.add(name)

        def wait_for(waited: Iterable[str], until_s: float) -> None:
            for name in waited:
                threads[name].join(max(0, began + until_s - time.monotonic()))

        began, starting = time.monotonic(), set[str]()
        threads = {name: _in_thread(store_outcome, name) for name in names}
        wait_for(names, timeout_s / 2)
        for name in set(names) - outcomes.keys():
            _in_thread(note_if_starting, name)
        wait_for(names, timeout_s)
        wait_for(list(starting), _DAEMON_START_S)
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

    def say_once(self, text: str) -> None:
        """Pass a message to `on_note`, unless it has been passed already."""
        if self._on_note and text not in self._notes_said:
            self._notes_said.add(text)
            self._on_note(text)

    def locate(self, job: JobReference, changing: bool = False) -> Place:
        """Return a client for the job's machine, and the job as that machine knows it."""
        places = self.locate_all(job, changing)
        if len(places) > 1:
            parts = " or ".join(f"{client.login}/{name}" for client, name in places)
            raise Invalid(f"{job} is a sweep on several machines. Name one run; or {parts}.")
        return places[0]

    def locate_all(self, job: JobReference, changing: bool = False) -> list[Place]:
        """Return a client for each machine that has the job, with the job as it is known there.

        Only a sweep that was spread has more than one. `changing` says that the caller will change
        the job, so the machine must not be guessed.
        """
        if isinstance(job, Job):
            return [(self.client_for(job.login), job)]
        job = self.current_name(job)
        login, _, name = job.rpartition("/")
        if login and (self._saved.logins or not self.login or login == self.login):
            if changing and self._is_pinned and self.login not in (None, login):
                raise Invalid(f"{job} is not on {self.login}. Name only one of the two logins.")
            return [(self.client_for(login), name)]
        if self._is_pinned or len(self.logins) < 2:
            return [(self.current, job)]
        return [(self.client_for(holder), job) for holder in self._search(job, changing)]

    def current_name(self, name: str) -> str:
        """Return the name that a run's `sweep` has now. Any other name is left as it is."""
        if not isinstance(name, SweepName):
            return name
        from datetime import datetime, timedelta

        def created(job: Job) -> datetime:
            return datetime.fromisoformat(job.created_at.replace("Z", "+00:00"))

        client = self.client_for(name.run.login)
        if runs := client.find_jobs(name.run):
            return str(runs[0].sweep)
        # That run has been deleted. The others were made within a moment of it.
        holders = client.find_jobs(str(name))
        if holders and created(holders[0]) - created(name.run) > timedelta(seconds=0.1):
            raise NotFound(f"A newer sweep is named {name} now. `sweeps()` lists the others.")
        return str(name)

    def locate_for_delete(self, job: JobReference) -> list[Place]:
        """Return `locate_all` a job, but refuse a bare name that only another login has.

        Otherwise, deleting `dev` twice would delete the next machine's `dev` too.
        """
        places = self.locate_all(job, changing=True)
        client, job_there = places[0]
        is_bare = isinstance(job, str) and job_there == job
        is_elsewhere = len(places) == 1 and client.login != self.login
        if is_bare and is_elsewhere and client.jobs_of(job)[0].id != job:
            raise Conflict(
                f"{self.login} has no {job}. To delete that of {client.login}, "
                f"write {client.login}/{job}."
            )
        return places

    def _search(self, job: str, changing: bool) -> list[str]:
        """Return the logins that have the job or sweep. Raise if it is missing or ambiguous."""

        def spread_of(runs: list[Job]) -> str | None:
            return runs[0].spread if stands_for_sweep(job, runs) else None

        current = str(self.login)
        if (here := self.current.find_jobs(job)) and not spread_of(here):
            return [current]
        replies = self.on_all(lambda pinned: pinned.current.find_jobs(job), self.logins[1:])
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
                self.say_once(f"{job} was spread over more machines than now have runs of it.")
            return parts
        if len(runs_by_login) > 1:
            raise Invalid(f"{job} is on more than one login. Write {choices}.")
        if changing and silent and job != first[0].id:
            raise Conflict(
                f"If you mean {choices}, write that. Another may have that name: {silent}"
            )
        self.say_once(f"{job} is on {first[0].login}.")
        return list(runs_by_login)
