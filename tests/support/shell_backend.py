"""The in-memory back end for a real daemon: each job's command is a plain process in a folder.

There is no image and no root disk. Where a command or a variable names /workspace, /cosmic or
/volumes, it gets the folder that stands for that.
"""

import asyncio
import os
import re
import signal
import socket
from contextlib import suppress
from dataclasses import replace

from cosmic.protocol.errors import Conflict
from cosmicd import aio
from cosmicd.backends.control_files import IN_JOB_PACKAGE
from cosmicd.backends.host.folder_sizes import MEASURE, usage_in
from cosmicd.backends.host.freezer import LocalFreezer
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.host.storage import LocalStorage
from cosmicd.backends.host.volumes import FolderVolumes
from cosmicd.backends.slurm import files
from cosmicd.backends.slurm.access.processes import LocalProcess
from cosmicd.model.node import Feature, Gpu
from memory_backend import MemoryEngine

_JOB_FOLDERS = re.compile(r"(?<![\w/.])(?=/(workspace|cosmic|volumes|\.cosmic/sbatch)\b)")
# A script that was written for a container must not be able to change this machine.
_AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
_PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
_H100 = "NVIDIA H100 80GB HBM3"
GPUS = (
    *(Gpu(f"GPU-a{n}", _H100, n, None, 81559 << 20, 0, 0) for n in range(2)),
    *(Gpu(f"MIG-b{n}", f"{_H100} MIG 1g.10gb", 2, "1g.10gb", 9984 << 20, 0) for n in range(2)),
)
"""As the stand-in driver of the real engines has them."""


class ShellEngine(MemoryEngine):
    def __init__(self, root, min_free_disk=0):
        super().__init__()
        self._min_free_disk = min_free_disk
        self.node = replace(self.node, gpus=GPUS)
        self._layout = Layout(root)
        self._processes = {}
        self._stopping = set()

    def backend(self, places_jobs=False):
        backend = super().backend(places_jobs)
        offered = (Feature.USERS, Feature.DRAINING, Feature.LOCAL_PATHS)
        lacks = {feature: why for feature, why in backend.lacks.items() if feature not in offered}
        storage, freezer = _Folders(self._layout), LocalFreezer(self._layout)
        volumes = FolderVolumes(storage, self._min_free_disk)
        parts = {"storage": storage, "freezer": freezer, "volumes": volumes}
        return replace(backend, access=self, lacks=lacks, **parts)

    async def observe(self, targets):
        return {
            target: replace(seen, uses_checkpoints=self._layout.uses_checkpoints(target.job_id))
            for target, seen in (await super().observe(targets)).items()
        }

    def _begin_command(self, launch):
        self._layout.make_data_folders(launch)
        own_files = {f".cosmic/{name}": text for name, text in launch.command.files.items()}
        self._layout.make_control(launch.target, IN_JOB_PACKAGE | own_files)
        for mount in self._layout.data_mounts(launch):
            link = self._layout.control(launch.target) / mount.target.lstrip("/")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(mount.source)
        self._processes[launch.target] = []
        if launch.command.argv and not launch.command.attached:
            aio.spawn(self._run_unattached(launch))

    async def _run_unattached(self, launch):
        with self._layout.log(launch.target).path.open("ab") as log:
            streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = await self._spawn(launch, launch.command.argv, streams)
        self.command_ended(launch, await process.wait())

    def command_ended(self, launch, code):
        if not (launch.stays_up or launch.target in self._stopping):
            has_checkpoint = self._layout.has_checkpoint(launch.target.job_id)
            self.end(launch.target, exit_code=code, has_checkpoint=has_checkpoint)

    async def _spawn(self, launch, argv, streams):
        root = self._layout.control(launch.target)
        env = {"PYTHONPATH": f"{root}/python", **launch.command.env, **launch.command.secrets}
        env = {name: _JOB_FOLDERS.sub(str(root), value) for name, value in env.items()}
        process = await asyncio.create_subprocess_exec(
            *(_AS_NOBODY if os.getuid() == 0 else ()),
            # The shell gives 128 and the signal's number for a killed command, as a container does.
            *("/bin/sh", "-c", 'trap : TERM; "$@"', "-"),
            *(_JOB_FOLDERS.sub(str(root), word) for word in argv),
            cwd=root / "workspace",
            env={"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"], **env},
            start_new_session=True,
            **streams,
        )
        self._processes[launch.target].append(process)
        return process

    def _signal(self, target, number):
        for process in self._processes.get(target, ()):
            with suppress(ProcessLookupError):
                if process.returncode is None:
                    os.killpg(process.pid, number)

    def end(self, target, **how):
        self._signal(target, signal.SIGKILL)
        super().end(target, **how)

    async def _wait_out_grace(self, container, grace_s):
        self._stopping.add(target := container.launch.target)
        self._signal(target, signal.SIGTERM)
        ending = aio.each(process.wait() for process in self._processes[target])
        await aio.first(ending, asyncio.sleep(grace_s))

    async def remove(self, job_id, was_prepared=True):
        await super().remove(job_id)
        await files.remove(self._layout.job(job_id))

    async def exec(self, target, argv, as_root=False):
        if target not in self.running():
            raise Conflict("The job's container is not running.")
        launch = self.containers[target].launch
        if launch.command.attached and not self._processes[target]:
            process = await self._spawn(launch, launch.command.argv, _PIPES)
            return _AttachedCommand(process, self, launch, self._layout.log(target).path)
        return LocalProcess(await self._spawn(launch, argv, _PIPES))

    async def dial(self, target, host, port):
        if target not in self.running():
            raise Conflict("The job's container is not running.")
        return socket.create_connection(("127.0.0.1", port))

    async def has_port(self, target, port):
        return True

    async def activity(self, target, allocation):
        return None

    async def usage(self, targets):
        return {}


class _AttachedCommand(LocalProcess):
    """The command of `cosmicac run`. It does what attach.sh does in a container."""

    def __init__(self, process, engine, launch, log):
        super().__init__(process)
        self._engine, self._launch, self._log = engine, launch, log

    async def read(self, stream):
        data = await super().read(stream)
        with self._log.open("ab") as log:
            log.write(data)
        return data

    async def wait(self):
        self._engine.command_ended(self._launch, await super().wait())
        return 0


class _Folders(LocalStorage):
    async def remove_workspace(self, workspace_id):
        await files.remove(self._layout.workspace(workspace_id))

    async def remove_folder(self, folder):
        await files.remove(folder)

    def reads_directly(self, container, path):
        return True

    def read_archive(self, container, path):
        self._layout.make_data_folders(container)
        return files.read(container.name, self._layout.data_mounts(container), path)

    async def write_archive(self, container, folder, tar):
        await files.write(self._layout.data_mounts(container), folder, tar)

    async def disk_usage(self):
        return usage_in(await self._run_in(self._layout.root, MEASURE))

    async def reclaim(self, item):
        await self._reclaim_cache(item)
        return True
