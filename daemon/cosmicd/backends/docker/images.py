"""Getting a job's image onto the engine: pulled, or built once from a recipe."""

import asyncio
import hashlib
import re
import shutil
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException

from cosmic.states import Reason
from cosmic.units import format_size
from cosmicd.backends.docker.engine import SLOW_CALL_TIMEOUT_S, Engine, bind, explain
from cosmicd.backends.environment import environment_script
from cosmicd.backends.interface import Image, Launch, LaunchFailed, Progress
from cosmicd.backends.templates import Template
from cosmicd.store.records import Mount

_RECIPE_DIR = "/tmp/template"
_INSTALL = f"""
python3 -m pip --version >/dev/null 2>&1 ||
    {{ echo 'This image has no python3 with pip. Use one that has, or name none.'; exit 1; }}
python3 -m pip install --no-cache-dir --progress-bar off -r {_RECIPE_DIR}/requirements.txt
""".encode()
_INTERNAL = re.compile(r"cosmicac-(disk|built|helper)\b|<none>")


class Images:
    def __init__(
        self,
        engine: Engine,
        scratch: Path,
        templates: Mapping[str, Template],
        site_env: Mapping[str, str],
        site_mounts: Sequence[Mount],
    ) -> None:
        self._engine = engine
        self._scratch = scratch
        self._templates = templates
        self._site_env = site_env
        self._site_mounts = site_mounts
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def offered(self) -> list[Image]:
        local = await self._engine.call(lambda api: api.images())
        return [
            *(Image(name, "template", each.description) for name, each in self._templates.items()),
            *(
                Image(tag, "local", f"on this machine, {format_size(image['Size'])}")
                for image in local
                for tag in image["RepoTags"] or ()
                if not _INTERNAL.match(tag)
            ),
        ]

    async def obtain(self, launch: Launch, progress: Progress) -> Any:
        """The engine's description of the image, once it is there."""
        template = self._templates.get(launch.image)
        image = await self._pulled(template.base if template else launch.image, progress)
        if template:
            files = {
                path.name: path.read_bytes() for path in template.folder.iterdir() if path.is_file()
            }
            image = await self._built(image, files, f"Building {launch.image}", progress)
        if launch.requirements:
            listed = "\n".join(sorted(set(launch.requirements))).encode()
            files = {"setup.sh": _INSTALL, "requirements.txt": listed}
            image = await self._built(image, files, "Installing requirements", progress)
        return image

    async def _pulled(self, name: str, progress: Progress) -> Any:
        if image := await self._engine.image(name):
            return image
        progress(f"Pulling {name}")
        async with self._turns[name]:
            if not await self._engine.image(name):
                await self._pull(name, progress)
        return await self._engine.call(lambda api: api.inspect_image(name))

    async def _pull(self, name: str, progress: Progress) -> None:
        def request(api: Any) -> Any:
            api.reload_config()  # to see a `docker login` made since the daemon started
            return api.pull(name, stream=True, decode=True)

        layers: dict[str, tuple[int, int]] = {}
        try:
            async for news in self._engine.stream(request):
                # The reply is 200 however the pull ends.
                if "error" in news:
                    raise _pull_failed(name, news["error"])
                detail, status = news.get("progressDetail") or {}, news.get("status")
                if status == "Downloading" and detail.get("total"):
                    layers[news["id"]] = detail.get("current", 0), detail["total"]
                    done, total = (
                        format_size(sum(part)) for part in zip(*layers.values(), strict=True)
                    )
                    progress(f"Pulling {name}: {done} of {total}")
                elif status == "Extracting":
                    progress(f"Pulling {name}: unpacking")
        except APIError as error:
            raise _pull_failed(name, explain(error)) from error
        except DockerException as error:
            raise _pull_failed(name, str(error)) from error

    async def _built(
        self, base: Any, files: Mapping[str, bytes], title: str, progress: Progress
    ) -> Any:
        """The image made by running the files' setup.sh on `base`."""
        recipe = repr((self._engine.installation, base["Id"], sorted(files.items())))
        key = hashlib.sha256(recipe.encode()).hexdigest()[:16]
        tag, name, folder = f"cosmicac-built:{key}", f"cosmicac-build-{key}", self._scratch / key
        if image := await self._engine.image(tag):
            return image
        progress(title)
        async with self._turns[tag]:
            if image := await self._engine.image(tag):
                return image
            await self._engine.remove_container(name)
            folder.mkdir(parents=True, exist_ok=True)
            for file, content in {
                **files,
                "env": environment_script(self._site_env).encode(),
            }.items():
                (folder / file).write_bytes(content)
            try:
                await self._run_setup(base, folder, name, title, progress)
                progress(f"{title}: saving the image")
                as_base = {"User": base["Config"].get("User") or "0"}
                await self._engine.call(
                    lambda api: api.commit(name, "cosmicac-built", key, conf=as_base),
                    SLOW_CALL_TIMEOUT_S,
                )
            finally:
                await self._engine.remove_container(name)
                shutil.rmtree(folder)
        return await self._engine.image(tag)

    async def _run_setup(
        self, base: Any, folder: Path, name: str, title: str, progress: Progress
    ) -> None:
        # Unlike `docker build`, a container can have daemon.toml's mounts: a CA bundle, a cache.
        mounts = [bind(each.source, each.target, each.read_only) for each in self._site_mounts]
        config = {
            "Image": base["Id"],
            "User": "0",
            "Entrypoint": ["/bin/sh", "-c", f". {_RECIPE_DIR}/env; sh {_RECIPE_DIR}/setup.sh"],
            "Cmd": [],
            "Env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "Labels": self._engine.labels(),
            "HostConfig": {
                "LogConfig": {"Type": "json-file"},
                "Mounts": [*mounts, bind(folder, _RECIPE_DIR, read_only=True)],
            },
        }
        await self._engine.create(config, name)
        await self._engine.call(lambda api: api.start(name))
        tail: deque[str] = deque(maxlen=8)
        async for chunk in self._engine.stream(lambda api: api.logs(name, stream=True)):
            if line := chunk.decode(errors="replace").strip()[-300:]:
                tail.append(line)
                progress(f"{title}: {line}")
        ended = await self._engine.call(lambda api: api.wait(name))
        if ended["StatusCode"]:
            raise LaunchFailed(
                Reason.IMAGE_BUILD, f"{title} failed. Its output ends:\n" + "\n".join(tail)
            )


def _pull_failed(name: str, cause: str) -> LaunchFailed:
    if "no space left" in cause:
        fix = "Free some space on Docker's disk (`docker system df` shows what uses it)."
    elif re.search(r"denied|unauthorized|no basic auth|not found|manifest unknown", cause):
        fix = "Check the name and tag; for a private image, run `docker login` first."
    else:
        fix = "Check the name, and that this machine reaches the registry; or use a local image."
    return LaunchFailed(Reason.IMAGE_PULL, f"Could not pull {name}: {cause.rstrip('.')}.\n{fix}")
