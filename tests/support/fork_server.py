"""What the fork server of forking.py imports, and what each of its forks then does."""

import ctypes
import gc
import os
import pkgutil
import runpy
import subprocess
import sys
import traceback
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import cosmicd.__main__

cosmicd.__main__._leave_out_unused_imports()

import cosmic.cli  # noqa: E402
from forking import daemon_title, enter_namespaces  # noqa: E402
from shell_backend import ShellEngine  # noqa: E402

_PR_SET_DUMPABLE = 4
_LIBC = ctypes.CDLL(None)


@dataclass(frozen=True)
class Setting:
    cwd: Path
    env: dict
    user: int | None = None
    groups: tuple = ()
    namespaces_of: int | None = None
    """A process whose network and mounts it joins."""
    memory_root: Path | None = None
    """With this, the daemon gets the in-memory back end, which keeps jobs' files there."""


def run_command(argv, streams, options):
    setting = Setting(**options)
    for number, stream in enumerate(streams):
        os.dup2(stream.descriptor, number)
        os.close(stream.descriptor)
    if setting.namespaces_of:
        os.setsid()
        enter_namespaces(setting.namespaces_of)
    if setting.user is not None:
        # This user cannot add to the tests' bytecode, and the installed packages have their own.
        sys.pycache_prefix = None
        os.setgroups(setting.groups)
        os.setgid(setting.user)
        os.setuid(setting.user)
        # A change of user closes /proc/self until the next exec, and there will be none.
        _LIBC.prctl(_PR_SET_DUMPABLE, 1)
    os.chdir(setting.cwd)
    _take_on(argv, setting.env)
    _fork_daemons(setting)
    cosmic.cli.start()


def _take_on(argv, env):
    """Do what Python does as it starts."""
    env = dict(env)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = list(argv)
    text = {"encoding": "utf-8", "errors": "surrogateescape", "closefd": False}
    sys.stdin, sys.stdout = open(0, **text), open(1, "w", **text)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, **text | {"errors": "backslashreplace"})  # noqa: SIM115


def _fork_daemons(setting):
    """Wherever the command would execute `python -m cosmicd`, the daemon runs in that place."""

    def is_daemon(argv):
        return list(argv[1:3]) == ["-m", "cosmicd"]

    class Popen(subprocess.Popen):
        def __init__(self, args, **options):
            if is_daemon(args):
                options["preexec_fn"] = partial(_become_daemon, args, options["env"], setting)
                # Python ignores SIGPIPE from its start, and this one has started already.
                options["restore_signals"] = False
            super().__init__(args, **options)

    def execv(program, argv, execute=os.execv):
        if is_daemon(argv):
            _become_daemon(argv, os.environ, setting)
        execute(program, argv)

    subprocess.Popen, os.execv = Popen, execv


def _in_memory_backend(root, state, store, settings):
    return ShellEngine(root, settings.min_free_disk).backend()


def _become_daemon(argv, env, setting):
    try:
        # What the command left open must not be collected, and close a number that is used again.
        gc.freeze()
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        _take_on(argv[2:], env)
        Path("/proc/self/comm").write_text(daemon_title(os.environ["HOME"]))
        # The loader reads LD_LIBRARY_PATH only as a program starts.
        if folder := os.environ.get("LD_LIBRARY_PATH"):
            ctypes.CDLL(f"{folder}/libnvidia-ml.so.1")
        if setting.memory_root:
            cosmicd.assembly.make_backend = partial(_in_memory_backend, setting.memory_root)
        del sys.modules["cosmicd.__main__"]
        runpy.run_module("cosmicd", run_name="__main__")
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _import_the_product():
    for package in (cosmic, cosmicd):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.startswith(("cosmic.training", "cosmicd.guest")):
                import_module(module.name)


_import_the_product()
gc.freeze()
