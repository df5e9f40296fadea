"""Jobs' files on the host. The state folder is 0700, so these can be open to any uid inside."""

import os
import shutil
from pathlib import Path

from cosmic import paths
from cosmicd.backends import client_bundle
from cosmicd.backends.environment import control_files
from cosmicd.backends.interface import Launch, Target
from cosmicd.backends.record import Record


def make_folder(path: Path, mode: int) -> None:
    if not path.exists():
        path.mkdir(parents=True)
        path.chmod(mode)


def write_file(path: Path, content: bytes, mode: int) -> None:
    path.write_bytes(content)
    path.chmod(mode)


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root

    def workspace(self, workspace_id: str) -> Path:
        return self.root / "workspaces" / workspace_id

    def job(self, job_id: str) -> Path:
        return self.root / "jobs" / job_id

    def output(self, job_id: str) -> Path:
        return self.job(job_id) / "output"

    def checkpoints(self, job_id: str) -> Path:
        return self.job(job_id) / "checkpoints"

    def client(self) -> Path:
        return self.root / "client"

    def door(self) -> Path:
        """Holds the socket for the clients inside jobs."""
        return self.root / paths.JOBS_SOCKET.parent.name

    def cache(self, owner: str) -> Path:
        return self.root / "caches" / owner

    def control(self, target: Target) -> Path:
        """Mounted read-only, so a container cannot put a link where the daemon will look."""
        return self.job(target.job_id) / "attempts" / f"{target.attempt}.{target.shard}"

    def make_data_folders(self, launch: Launch) -> None:
        job_id = launch.target.job_id
        make_folder(self.workspace(launch.workspace_id), 0o777)
        make_folder(self.output(job_id), 0o777)
        make_folder(self.checkpoints(job_id), 0o777)
        make_folder(self.cache(launch.owner), 0o777)
        make_folder(self.door(), 0o755)

    def make_control(self, launch: Launch) -> None:
        control = self.control(launch.target)
        shutil.rmtree(control, ignore_errors=True)
        make_folder(control, 0o755)
        write_file(control / "log", b"", 0o666)
        write_file(control / "record", b"", 0o666)
        for name, source in control_files(launch, user_pip=False, install=False).items():
            for folder in reversed((control / name).parents[:3]):
                make_folder(folder, 0o755)
            write_file(control / name, source, 0o644)
        for name in ("bin", self.client().name, self.door().name):
            make_folder(control / name, 0o755)
        write_file(control / "bin/cosmicac", client_bundle.COMMAND, 0o755)
        write_file(control / paths.JOB_KEY.name, launch.key.encode(), 0o644)
        os.mkfifo(control / "idle")
        (control / "idle").chmod(0o666)

    def trim_control(self, target: Target) -> None:
        """An ended attempt needs only its log and its record."""
        control = self.control(target)
        shutil.rmtree(control / "python", ignore_errors=True)
        for name in ("env", paths.JOB_KEY.name):
            (control / name).unlink(missing_ok=True)

    def record(self, target: Target) -> Record:
        try:
            with (self.control(target) / "record").open("rb") as file:
                return Record.read(file.read(256))
        except (FileNotFoundError, PermissionError):
            return Record.read(b"")

    def has_checkpoint(self, job_id: str) -> bool:
        try:
            return any(not name.startswith(".") for name in os.listdir(self.checkpoints(job_id)))
        except OSError:
            return False
