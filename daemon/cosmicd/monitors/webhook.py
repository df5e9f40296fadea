"""Telling the admin's URL when a job ends, fails, or is about to be stopped for being idle."""

import asyncio
import html
import logging
from typing import Any

import requests

from cosmic.protocol.states import ENDED, Status
from cosmicd import aio
from cosmicd.model.job import Job
from cosmicd.store.changes import ChangeFeed

_RETRY_PAUSES_S = (0, 2, 10, 60)

log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, url: str | None, changes: ChangeFeed) -> None:
        self._changes = changes.subscribe()
        self._url = url
        self._delivery_slots = asyncio.Semaphore(4)

    async def follow_changes(self) -> None:
        """Send an event whenever a job ends."""
        while change := await self._changes.get():
            before, after = change.before, change.after
            if before and after and before.status not in ENDED and after.status in ENDED:
                self._job_ended(after)

    def _job_ended(self, job: Job) -> None:
        event = "failed" if job.status is Status.FAILED else "ended"
        self.send(event, job, f"{job.name} {job.status.lower()}. {job.message or ''}".strip())

    def send(self, event: str, job: Job, text: str) -> None:
        """Post an event in the background, with retries. Do nothing if no URL is configured."""
        if not self._url:
            return
        fields = ("id", "name", "owner", "status", "reason", "message", "exit_code")
        # Chat services show `text`, and read these three characters in it as markup.
        shown = html.escape(f"{job.owner}: {text}", quote=False)
        body = {"event": event, "text": shown, "job": {name: getattr(job, name) for name in fields}}
        aio.spawn(self._deliver(self._url, body))

    async def _deliver(self, url: str, body: dict[str, Any]) -> None:
        for pause_s in _RETRY_PAUSES_S:
            await asyncio.sleep(pause_s)
            try:
                async with self._delivery_slots:
                    reply = await asyncio.to_thread(requests.post, url, json=body, timeout=10)
                if reply.ok:
                    return
                problem = f"status {reply.status_code}"
            except requests.RequestException as error:
                problem = type(error).__name__  # its text has the URL, which is often a secret
        log.warning("The webhook failed: %s", problem)
