"""Building a user's Dockerfile, with the builder that takes a network and limits."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from docker.errors import APIError
from docker.types import CancellableStream

from cosmic.protocol.errors import Invalid
from cosmic.protocol.states import Reason
from cosmic.transfer import archive
from cosmicd import aio
from cosmicd.backends.docker.containers.networks import Networks, network_of
from cosmicd.backends.docker.engine.connection import BUILT_FOR_LABEL, HELPER_LABEL, Engine
from cosmicd.backends.docker.images.builds import tag_for
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.interface.launch import Launch, LaunchFailed, Progress
from cosmicd.backends.rootfs.build_log import BuildLog
from cosmicd.model.accounts import LOCAL
from cosmicd.model.config import dockerfile
from cosmicd.model.job import Recipe
from cosmicd.model.node import Limit

# The builder keeps every other argument in the image's history.
_PROXY = re.compile("(?:HTTPS?|FTP|NO)_PROXY|(?:https?|ftp|no)_proxy")
# The builder paints red whatever a step writes to stderr.
_COLOUR = re.compile(r"\x1b\[(?:91|0)m")
_CPU_PERIOD_US = 100_000


def _content_of(launch: Launch, name: str) -> bytes:
    for member, data in launch.environment.recipe_files():
        if member.name == name and data:
            return data.read(dockerfile.MAX_BYTES + 1)
    raise Invalid(f"{name} is not among the files that were sent.")


def _context(launch: Launch, name: str, content: bytes) -> Iterator[bytes]:
    """Stream the build context as a tar, with `content` in place of the Dockerfile `name`."""
    for member, data in launch.environment.recipe_files():
        member.mode &= 0o755
        if member.name == name:
            member.size = len(content)
            yield archive.header(member) + content + bytes(-len(content) % 512)
        else:
            yield archive.header(member)
            yield from archive.content(data, member.size, member.name) if data else ()
    yield archive.END


@dataclass(frozen=True)
class Dockerfiles:
    engine: Engine
    networks: Networks
    layout: Layout
    _locks: aio.Locks = field(default_factory=aio.Locks)

    async def built(
        self,
        launch: Launch,
        recipe: Recipe,
        pull: Callable[[str], Awaitable[Any]],
        progress: Progress,
    ) -> Any:
        """Return the image of a Dockerfile, and build it if it is not cached.

        `pull` takes the name of a base image, and returns an image that the owner may use.
        """
        content = await asyncio.to_thread(_content_of, launch, recipe.file)
        parsed = await asyncio.to_thread(
            dockerfile.parse, recipe.file, content, launch.owner != LOCAL
        )
        ids = {}
        for name in parsed.images:
            ids[name] = (image := await pull(name))["Id"]
            if launch.owner != LOCAL and image["Config"].get("OnBuild"):
                message = f"{name} has ONBUILD steps, which a remote user's build cannot run."
                raise LaunchFailed(Reason.IMAGE_BUILD, f"{message} Use another base image.")
        content = parsed.rewritten(ids, self._guard_instructions(launch))
        tag = tag_for(self.engine, launch.owner, recipe.inputs, content)
        log = BuildLog(self.layout.log(launch.target), launch, f"Building {recipe.file}", progress)
        if not await self.engine.image(tag):
            log.say("")
            async with self._locks[tag]:
                if not await self.engine.image(tag):
                    await self._build(launch, recipe.file, content, tag, log)
        return await self.engine.image(tag)

    def _guard_instructions(self, launch: Launch) -> str:
        """Return the instructions to insert before each RUN, and at the end of the Dockerfile.

        They keep GPUs from every step, and their labels keep the steps' images and cache to one
        user.
        """
        labels = {**self.engine.labels(), HELPER_LABEL: "", BUILT_FOR_LABEL: launch.owner}
        pairs = " ".join(f'{name}="{value}"' for name, value in labels.items())
        return f"LABEL {pairs}\nENV NVIDIA_VISIBLE_DEVICES=void"

    async def _build(
        self, launch: Launch, file: str, content: bytes, tag: str, log: BuildLog
    ) -> None:
        limits, network = launch.allocation, network_of(self.engine, launch.owner)
        proxies = {
            name: value
            for name, value in (launch.command.env | launch.command.secrets).items()
            if _PROXY.fullmatch(name)
        }
        query: dict[str, object] = {
            "t": tag,
            "dockerfile": file,
            "forcerm": 1,
            "networkmode": network,
        }
        query["buildargs"] = json.dumps(proxies)
        if limits.memory:
            query |= {"memory": limits.memory, "memswap": limits.memory}
        if limits.cpus and Limit.CPUS not in (await self.engine.host()).unenforced:
            query |= {"cpuperiod": _CPU_PERIOD_US, "cpuquota": round(limits.cpus * _CPU_PERIOD_US)}

        # docker-py's own `build` takes no CPU quota, and lends the daemon's registry logins.
        def request(api: Any) -> Iterator[bytes]:
            reply = api.post(
                f"{api.base_url}/v{api.api_version}/build",
                params=query,
                data=archive.in_blocks(_context(launch, file, content)),
                headers={"Content-Type": "application/x-tar"},
                stream=True,
            )
            if not reply.ok:
                raise APIError(reply.reason, reply, reply.json().get("message"))
            return CancellableStream(filter(None, reply.iter_lines(None)), reply)

        await self.networks.ensure(network)
        async for line in self.engine.stream(request):
            event = json.loads(line)
            await log.add(_COLOUR.sub("", event.get("stream", "")).encode(errors="replace"))
            # The reply is 200 however the build ends.
            if detail := event.get("errorDetail"):
                await log.add(f"{detail.get('message')}\n".encode(errors="replace"))
                raise log.failure(detail.get("code"))
        if not await self.engine.image(tag):
            raise log.failure(None)
