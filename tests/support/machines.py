"""A user's machine, for end-to-end tests: a home, a project folder and the installed command."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from engines import Engine
from forking import Fork, daemon_title, run_forked
from harness import (
    COSMICAC,
    ENDED,
    PATIENCE_S,
    PYTHON_IMAGE,
    USER,
    eventually,
    is_alive,
)
from terminals import Terminal


class JobEnded(AssertionError):
    def __init__(self, machine, job, awaited):
        cause = f"Waited for {awaited}, but {job['name']} has ended as {job['status']}."
        log = machine.daemon_log()[-8000:]
        super().__init__(f"{cause}\n{machine.history_of(job)}\nThe daemon's log:\n{log}")


def _checked(ran, code, text):
    assert b"Traceback (most" not in ran.stderr or code not in (1, 2, 125), ran.stderr.decode()
    assert code in (None, ran.returncode), (ran.returncode, ran.stdout[-2000:], ran.stderr[-2000:])
    if text:
        ran.stdout, ran.stderr = ran.stdout.decode(), ran.stderr.decode()
    return ran


class Machine:
    """`engine` is an Engine, or one of the clusters that stand in its place."""

    def __init__(self, engine, folder, gpus_of=None, forks=False):
        """With `forks`, `run` and `serve` skip Python's start, as forking.py describes."""
        self.engine, self.forks = engine, forks
        self.root = folder
        self.cwd, self.home = folder / "project", folder / "home"
        self.driver = gpus_of.driver if gpus_of else folder / "driver"
        for each in (folder, self.cwd, self.home, folder / "driver"):
            each.mkdir(parents=True, exist_ok=True)
            self.give(each)
        (folder / "driver/seed").write_text(secrets.token_hex(4))
        self.seed = (self.driver / "seed").read_text()
        cards = (f"GPU-{self.seed}-0000-4000-8000-0000000000a{n}" for n in range(2))
        slices = (f"MIG-{self.seed}-0000-5000-8000-0000000000b{n}" for n in range(2))
        self.uuids = [*cards, *slices]
        if isinstance(engine, Engine):
            engine.prepare_for(self)
        self.state = self.home / "state"
        self.env = {
            "PATH": f"{Path(COSMICAC).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TERM": "xterm",
            "COSMIC_HOME": str(self.home),
            **engine.env,
            "STANDIN_NVML_DIR": str(self.driver),
        }
        self.groups = engine.groups
        self._children = []
        self.settings("")

    def settings(self, text):
        images = f'default_image = "{self.engine.image}"\npython_image = "{PYTHON_IMAGE}"\n'
        (self.home / "daemon.toml").write_text(images + self.engine.settings(text))

    def set_gpu_processes(self, *processes):
        """Each is a UUID, a pid, C, G or C+G, its MiB and its program."""
        lines = (" ".join(map(str, each)) + "\n" for each in processes)
        (self.driver / "processes").write_text("".join(lines))

    def write(self, name, content, mode=0o644):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        for each in (path, *path.parents[: len(Path(name).parts) - 1]):
            self.give(each)
        return path

    def give(self, path):
        os.chown(path, USER, USER)

    def identity(self):
        return {"user": USER, "group": USER, "extra_groups": self.groups}

    def become_user(self):
        os.setgroups(self.groups)
        os.setgid(USER)
        os.setuid(USER)

    def spawn_program(self, *argv, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"cwd": self.cwd, "env": self.env, **pipes, **self.identity(), **options}
        self._children.append(subprocess.Popen(list(map(str, argv)), **options))
        return self._children[-1]

    def spawn(self, *words, **options):
        return self.spawn_program(COSMICAC, *words, **options)

    def program(self, *argv, code=0, input=b"", text=True):
        process = self.spawn_program(*argv)
        out, err = process.communicate(input, timeout=PATIENCE_S)
        return _checked(subprocess.CompletedProcess(argv, process.returncode, out, err), code, text)

    def fork_setting(self):
        return {"cwd": self.cwd, "env": self.env, "user": USER, "groups": self.groups}

    def _can_fork(self):
        """A library can be preloaded only as a program starts."""
        return self.forks and "LD_PRELOAD" not in self.env

    def run(self, *words, code=0, input=b"", text=True):
        if not self._can_fork():
            return self.program(COSMICAC, *words, code=code, input=input, text=text)
        argv = [COSMICAC, *map(str, words)]
        return _checked(run_forked(argv, input, PATIENCE_S, **self.fork_setting()), code, text)

    def serve(self, *flags):
        """Start `daemon serve`, and return its process without waiting for it to listen."""
        words = ["daemon", "serve", *map(str, flags)]
        with (self.root / "served.log").open("ab") as log, open(os.devnull) as nothing:
            if not self._can_fork():
                return self.spawn(*words, stderr=log)
            streams = nothing, log, log
            self._children.append(Fork([COSMICAC, *words], streams, **self.fork_setting()))
        return self._children[-1]

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def create(self, *flags, code=0, **config):
        file = self.write(f"{secrets.token_hex(4)}.json", json.dumps(config))
        try:
            return self.json("jobs", "create", "-f", file, *flags, code=code)
        finally:
            file.unlink()

    def batch(self, script, *flags):
        return json.loads(self.run("batch", "--json", *flags, "--", "sh", "-c", script).stdout)

    def logs(self, job, *flags):
        return self.run("jobs", "logs", job["id"], *flags, text=False).stdout

    def get(self, path, as_json=True):
        """Ask this machine's own daemon, if it is up. Polling by command would fill a core."""
        if "COSMIC_URL" in self.env or (self.home / "logins.json").exists():
            return None
        connection = HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(PATIENCE_S)
        with suppress(OSError, HTTPException), connection.sock:
            connection.sock.connect(str(self.state / "daemon.sock"))
            connection.request("GET", f"/v1/{path}")
            if (reply := connection.getresponse()).status == 200:
                return json.load(reply) if as_json else reply.read()
        return None

    def show(self, job):
        return self.get(f"jobs/{job['id']}") or self.json("jobs", "show", job["id"])

    def wait_for(self, job, condition, awaited="a condition"):
        """As `eventually`, but it fails once the job has ended."""

        def check():
            # The job is read first, since it may meet the condition just as it ends.
            before = self.show(job)
            if not (value := condition()) and before["status"] in ENDED:
                raise JobEnded(self, before, awaited)
            return value

        return eventually(check)

    def _until_shown(self, job, is_wanted, awaited):
        def check():
            if is_wanted(now := self.show(job)):
                return now
            if now["status"] in ENDED:
                raise JobEnded(self, now, awaited)

        return eventually(check)

    def until(self, job, status, **fields):
        wanted = {"status": status, **fields}
        return self._until_shown(job, lambda now: now.items() >= wanted.items(), wanted)

    def until_message(self, job, pattern):
        """A job has no message until the reconciler has first looked at it."""
        awaited = f"the message {pattern!r}"
        return self._until_shown(job, lambda now: re.search(pattern, now["message"] or ""), awaited)

    def until_logged(self, job, text):
        text, awaited = os.fsencode(text), f"{text!r} in the log"

        def log_with_text():
            polled = self.get(f"jobs/{job['id']}/logs", as_json=False)
            return (polled is None or text in polled) and text in (log := self.logs(job)) and log

        return self.wait_for(job, log_with_text, awaited)

    def history_of(self, job):
        events = (" ".join(str(value) for value in e.values() if value) for e in job["history"])
        log = self.run("jobs", "logs", job["id"], "--tail", 10, code=None, text=False)
        lines = [f"{job['name']} is {job['status']}. {job['message'] or ''}", *events]
        return "\n  ".join([*lines, f"its log ends: {(log.stdout + log.stderr)[-1000:]!r}"])

    def daemon_log(self):
        logs = self.state / "daemon.log", self.root / "served.log"
        return "".join(log.read_text(errors="replace") for log in logs if log.exists())

    def report(self):
        """What explains a failure: the daemon's log and, if it is up, its newest jobs."""
        listed = self.get("jobs?all=1&everyone=1") or []
        shown = filter(None, (self.get(f"jobs/{job['id']}") for job in listed[-10:]))
        lines = [*map(self.history_of, shown), self.daemon_log()[-8000:]]
        if isinstance(self.engine, Engine) and any(lines):
            with suppress(OSError):
                for each in self.engine.api.containers(all=True):
                    lines.append(f"{each['Names'][0]}: {each['Status']}, {each['Command'][:80]}")
        return "\n".join(lines).strip()

    def sh(self, job, script, **options):
        return self.run("jobs", "exec", job["id"], "--", "sh", "-c", script, **options).stdout

    def terminal(self, *words, rows=24, columns=80, program=COSMICAC):
        self._children.append(Terminal(self, [program, *map(str, words)], rows, columns))
        return self._children[-1]

    def shell(self, job, *flags, **options):
        terminal = self.terminal("jobs", "shell", job["id"], *flags, **options)
        terminal.expect(rf"{job['name']}:/workspace[#$] ")
        return terminal

    def daemon_pid(self):
        return (self.get("daemon") or self.json("daemon", "status", code=None))["pid"]

    def daemon_processes(self):
        """The ids of the daemon and the holder of its shells, by their modules' names."""
        found, title = {}, f"{daemon_title(self.home)}\n".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                argv = (process / "cmdline").read_text(errors="replace").split("\0")
                ours = f"\0HOME={self.home}\0".encode() in (process / "environ").read_bytes()
                if ours and argv[1:2] == ["-m"]:
                    found[argv[2]] = int(process.name)
                elif (process / "comm").read_bytes() == title:
                    found["cosmicd"] = int(process.name)
        return found

    def kill_daemon(self):
        if pid := self.daemon_pid():
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: not is_alive(pid))

    def close(self):
        for child in self._children:
            child.kill()
            child.wait()
        for pid in self.daemon_processes().values():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.engine.clean_up_after(self)
