"""A back end whose containers are values. It outlives the daemons that use it, as an engine does.

A command is a script in a few of sh's words: `sleep N`, `exit N`, `trap`, `printf` and `echo`.
shell_backend.py runs real scripts instead.
"""

import asyncio
import shlex
import time
from dataclasses import dataclass, field

from cosmic.protocol.errors import Conflict, Unavailable
from cosmic.protocol.states import Reason
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.containers import Containers
from cosmicd.backends.interface.launch import Launch, image_has_changed
from cosmicd.model.node import Feature, Gpu, Node
from cosmicd.model.observation import Observation, Phase, Target

LACKS = dict.fromkeys(set(Feature) - {Feature.SAME_GPU}, "The in-memory back end has none.")


@dataclass
class Container:
    launch: Launch
    seen: Observation
    output: bytes = b""
    ignores_sigterm: bool = False
    removed: bool = False
    timers: list = field(default_factory=list)

    @property
    def runs(self):
        return self.seen.phase is Phase.RUNNING

    def read(self, offset, length):
        return self.output[offset : offset + length]

    def size(self):
        return len(self.output)

    def size_and_time(self):
        return len(self.output), time.time()


class MemoryEngine(Containers):
    def __init__(self, gpus=2, latency_s=lambda: 0):
        self.node = Node(8, 64 << 30, tuple(Gpu(f"GPU-{n}", "NVIDIA H100", n) for n in range(gpus)))
        self.containers: dict[Target, Container] = {}
        self.is_down = False
        self.refusal = None
        """An error for `start` to raise."""
        self.pending = None
        """What a new container is seen as, if it is not to run, as on a cluster."""
        self.image_id, self.gone_images = None, set()
        """The id that every image's name stands for, and the ids that cannot be started."""
        self.flushed = set()
        self.double_bookings, self.broken_promises, self.succeeded = [], [], set()
        self.on_start = lambda target: None
        """It may assert. The daemon would take that for a fault of ours, so it is noted."""
        self._latency_s = latency_s
        self._changed = lambda: None

    def backend(self, places_jobs=False):
        self._is_cluster = places_jobs
        return Backend(
            "memory",
            self,
            _NoAccess(),
            _Storage(self),
            _Images(self),
            LACKS,
            places_jobs,
            None,
            None,
            None,
        )

    def running(self):
        return [target for target, each in self.containers.items() if each.runs]

    def end(self, target, **how):
        """With nothing in `how`, it ends as if it had been killed."""
        container = self.containers.get(target)
        if container and container.seen.phase is not Phase.ENDED:
            container.seen = Observation(Phase.ENDED, ended_at=time.time(), **how)
            if container.seen.exit_code == 0:
                self.succeeded.add(target.job_id)
            for timer in container.timers:
                timer.cancel()
            self._changed()

    async def answer(self):
        """Calls wait before and after they act, so that a daemon can die on either side."""
        await asyncio.sleep(self._latency_s())
        if self.is_down:
            raise Unavailable("The engine is down.")

    async def info(self, driver_wait_s=None):
        await self.answer()
        return self.node

    async def checks(self, drained):
        return []

    async def plan(self, launches):
        return {"image": launches[0].environment.image}

    async def start(self, launches):
        await self.answer()
        if self.refusal:
            raise self.refusal
        pending = self.pending
        if (launches[0].environment.image_id or self.image_id) in self.gone_images:
            if not self._is_cluster:
                raise image_has_changed(launches[0])
            pending = Observation(Phase.PENDING, reason=Reason.IMAGE_PULL, give_up=True)
        for launch in launches:
            if launch.target not in self.containers:
                self._run(launch, pending)
        await self.answer()
        return pending is None

    def _run(self, launch, pending):
        try:
            self.on_start(launch.target)
        except AssertionError as error:
            self.broken_promises.append(error)
        held = {gpu for t in self.running() for gpu in self.containers[t].launch.allocation.gpus}
        self.double_bookings += held.intersection(launch.allocation.gpus)
        container = Container(launch, pending or Observation(Phase.RUNNING))
        self.containers[launch.target] = container
        if not pending:
            self._begin_command(launch)

    def _begin_command(self, launch):
        if launch.stays_up:
            return
        container, seconds, code = self.containers[launch.target], 0, 0
        for statement in launch.command.argv[-1].split(";"):
            match shlex.split(statement):
                case ["sleep", amount, *_]:
                    seconds += float(amount)
                case ["exit", number]:
                    code = int(number)
                case ["trap", action, "TERM"]:
                    container.ignores_sigterm = not action
                case ["printf", text]:
                    container.output += text.encode().decode("unicode_escape").encode("latin-1")
                case ["echo", text, *_]:
                    container.output += f"{text}\n".encode()
                case words:
                    raise NotImplementedError(words)
        loop = asyncio.get_running_loop()
        container.timers.append(
            loop.call_later(seconds, lambda: self.end(launch.target, exit_code=code))
        )

    async def observe(self, targets):
        await self.answer()
        unstarted = Observation(Phase.UNSTARTED)
        return {t: self.containers[t].seen if t in self.containers else unstarted for t in targets}

    async def watch(self, changed):
        self._changed = changed
        await asyncio.Event().wait()

    async def stop(self, target, grace_s, keep_disk=True):
        await self.answer()
        if (container := self.containers.get(target)) and container.runs:
            await self._wait_out_grace(container, grace_s)
        self.end(target, signalled=True)
        await self.answer()

    async def _wait_out_grace(self, container, grace_s):
        if container.ignores_sigterm:
            await asyncio.sleep(grace_s)

    async def release(self, targets, keep_disk):
        await self.answer()
        for target in targets:
            self.end(target)
            if target in self.containers:
                self.containers[target].removed = True

    async def remove(self, job_id, was_prepared=True):
        await self.answer()
        for target in [each for each in self.containers if each.job_id == job_id]:
            self.end(target)
            del self.containers[target]


class _Images:
    """Any name is an image that is ready."""

    def __init__(self, engine):
        self._engine = engine

    async def images(self, owner):
        return []

    async def image_id(self, launch):
        return self._engine.image_id

    async def _nothing(self, *arguments):
        return None

    async def capture_for_job(self, source, job_id, progress):
        return source.environment.image

    share_snapshot = _nothing
    prepare = build = keep_image = hides_workspace = check_room_to_move = _nothing


class _NoAccess:
    async def exec(self, target, argv, as_root=False):
        raise Conflict("Nothing can be run in a container that is a value.")


class _Storage:
    """Only what the reconciler's steps call."""

    def __init__(self, engine):
        self._engine = engine

    def log(self, target):
        return self._engine.containers.get(target) or Container(None, Observation(Phase.UNSTARTED))

    async def gather_results(self, container, changes, progress):
        pass

    def storage_path(self, job_id):
        return "memory"

    async def flush(self, containers):
        await self._engine.answer()
        self._engine.flushed.update(each.target for each in containers)

    async def remove_workspace(self, workspace_id):
        await self._engine.answer()
