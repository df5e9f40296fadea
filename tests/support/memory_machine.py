"""A machine whose real daemon has the in-memory back end. It needs no root and no engine.

Its containers go with the daemon, so a test that restarts the daemon under a job needs Docker.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE
from machines import Machine


class Memory:
    """It stands in the place of an Engine."""

    image, small_image = PYTHON_IMAGE, BUSYBOX_IMAGE
    groups = ()
    # A daemon that is started some other way must not find the developer's own engine.
    env = {"DOCKER_HOST": "unix:///nonexistent"}

    def settings(self, text):
        return text

    def clean_up_after(self, machine):
        """End its jobs' processes, which have outlived the daemon."""
        ours = f"HOME={machine.home}".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if ours in (process / "environ").read_bytes().split(b"\0"):
                    os.kill(int(process.name), signal.SIGKILL)


class MemoryMachine(Machine):
    """Its commands run as whoever runs the tests."""

    def __init__(self, engine, folder):
        super().__init__(engine, folder, forks=True)
        self.disk = folder / "disk"
        """Jobs' files. They are outside the state folder, which a job could not enter."""
        self.env |= {name: os.environ[name] for name in os.environ if name.startswith("PYTHON")}

    def give(self, path):
        pass

    def identity(self):
        return {}

    def become_user(self):
        pass

    def fork_setting(self):
        return {"cwd": self.cwd, "env": self.env, "memory_root": self.disk}

    def spawn_program(self, *argv, **options):
        self._start_daemon()
        return super().spawn_program(*argv, **options)

    def terminal(self, *words, **options):
        self._start_daemon()
        return super().terminal(*words, **options)

    def _start_daemon(self):
        """Only a forked command starts a daemon that has this back end."""
        self.run("jobs", "list", code=None)
