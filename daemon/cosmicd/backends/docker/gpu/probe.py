"""The check by which `doctor` proves that a job gets its GPU."""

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
_GENERAL_FIX = "See the toolkit's troubleshooting guide, or set gpu_grant in daemon.toml."


class Probe:
    """A trial job that is given one GPU, and reports the GPUs that it sees."""

    def __init__(
        self, starter: Starter, trial: Launch, remove: Callable[[Launch], Awaitable[None]]
    ) -> None:
        """Take `trial`, a job that lists its GPUs and has daemon.toml's defaults."""
        self._starter = starter
        self._trial = trial
        self._remove = remove
        self._lock = asyncio.Lock()

    async def check(self, gpus: Sequence[Gpu]) -> Check:
        # Listing a card makes no context on it, so a card that is in use will do. The last card is
        # chosen because an engine that ignores the grant tends to give the first.
        gpu = max(gpus, key=lambda card: (card.profile is None, card.index))
        launch = replace(self._trial, allocation=replace(self._trial.allocation, gpus=(gpu.uuid,)))
        async with self._lock:
            try:
                await self._remove(launch)
                try:
                    return await self._run(launch, gpu)
                finally:
                    await self._remove(launch)
            except StartRefused as error:
                detail = f"A job on {launch.environment.image} cannot start: {error.cause}."
                return Check("toolkit", "failed", detail, error.fix or _GENERAL_FIX)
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
        output = layout.log(launch.target).read(0, 4096).decode(errors="replace").strip()
        if code != 0:
            ended = f"gave no answer in {_ANSWER_S} s" if code is None else f"exited with {code}"
            detail = f"In a job on {launch.environment.image}, nvidia-smi {ended}: {output[-300:]}"
            return Check("toolkit", "failed", detail, _GENERAL_FIX)
        # A slice is listed under its card.
        seen = set(re.findall(rf"UUID: ({gpu.uuid[:4]}[^\s)]+)", output))
        if seen != {gpu.uuid} and not (gpu.uuid in seen and (await engine.host()).wsl):
            detail = f"A job that was given {gpu.uuid} sees {', '.join(sorted(seen)) or 'no GPU'}."
            return Check("toolkit", "failed", detail, _GENERAL_FIX)
        assert self._starter.proven
        how = self._starter.proven.value
        return Check("toolkit", "ok", f"a trial job got card {gpu.index}, by {how}")
