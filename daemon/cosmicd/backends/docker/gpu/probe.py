"""`doctor`'s proof that a job gets its GPU: it starts one, and asks it what it sees."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import Reason
from cosmicd.backends.docker.containers.starter import Starter, StartRefused
from cosmicd.backends.interface.containers import Check
from cosmicd.backends.interface.launch import Launch, LaunchFailed
from cosmicd.model.node import Gpu

_ANSWER_S = 60
_SAME_WITH_DOCKER = "See the toolkit's troubleshooting guide, or set gpu_grant in daemon.toml."


class Probe:
    def __init__(
        self, starter: Starter, trial: Launch, remove: Callable[[Launch], Awaitable[None]]
    ) -> None:
        """`trial` lists its GPUs, and has daemon.toml's defaults."""
        self._starter = starter
        self._trial = trial
        self._remove = remove
        self._turn = asyncio.Lock()

    async def check(self, gpus: Sequence[Gpu]) -> Check:
        # Listing a card makes no context on it, so one that is in use serves too. The last is
        # taken because a grant that is ignored tends to give the first.
        gpu = max(gpus, key=lambda each: (each.profile is None, each.index))
        launch = replace(self._trial, allocation=replace(self._trial.allocation, gpus=(gpu.uuid,)))
        async with self._turn:
            try:
                await self._remove(launch)
                try:
                    return await self._run(launch, gpu)
                finally:
                    await self._remove(launch)
            except StartRefused as error:
                detail = f"A job on {launch.environment.image} cannot start: {error.cause}."
                return Check("toolkit", "failed", detail, error.fix or _SAME_WITH_DOCKER)
            except CosmicError as error:
                cause, _, fix = str(error).partition("\n")
                if isinstance(error, LaunchFailed) and error.reason is Reason.IMAGE_PULL:
                    fix += " The trial job runs on daemon.toml's default_image."
                return Check(
                    "toolkit", "failed", f"A trial job did not start. {cause}", fix or None
                )

    async def _run(self, launch: Launch, gpu: Gpu) -> Check:
        engine, layout = self._starter.engine, self._starter.layout
        await self._starter.start([launch], claim=False)
        code = await engine.exit_code(engine.container_name(launch.target), _ANSWER_S)
        said = layout.log(launch.target).read(0, 4096).decode(errors="replace").strip()
        if code != 0:
            ended = f"gave no answer in {_ANSWER_S} s" if code is None else f"exited with {code}"
            detail = f"In a job on {launch.environment.image}, nvidia-smi {ended}: {said[-300:]}"
            return Check("toolkit", "failed", detail, _SAME_WITH_DOCKER)
        # A slice is listed under its card.
        seen = set(re.findall(rf"UUID: ({gpu.uuid[:4]}[^\s)]+)", said))
        if seen != {gpu.uuid} and not (gpu.uuid in seen and (await engine.host()).wsl):
            detail = f"A job that was given {gpu.uuid} sees {', '.join(sorted(seen)) or 'no GPU'}."
            return Check("toolkit", "failed", detail, _SAME_WITH_DOCKER)
        assert self._starter.proven
        how = self._starter.proven.value
        return Check("toolkit", "ok", f"a trial job got card {gpu.index}, by {how}")
