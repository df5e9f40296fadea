"""What every back end must do, checked through the interface alone."""

import asyncio
import io
import os
import tarfile
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from clusters import ON_EACH
from cosmic.protocol.errors import CosmicError, NotFound
from cosmicd import aio
from cosmicd.assembly import assemble
from cosmicd.backends.interface.access import Size
from cosmicd.backends.interface.launch import Command, Environment, Launch
from cosmicd.backends.shell import Shell
from cosmicd.model.observation import Observation, Phase, Target
from cosmicd.settings import load_settings
from cosmicd.streams.processes import TerminalProcess
from harness import BUSYBOX_IMAGE, USER
from memory_backend import MemoryEngine

IDLE = Launch(
    target=Target("job", 1),
    name="conformance",
    workspace_id="workspace",
    stays_up=True,
    environment=Environment(BUSYBOX_IMAGE),
)
REAL = [pytest.param("docker", marks=pytest.mark.containerd), *ON_EACH]

pytestmark = pytest.mark.anyio


async def read_all(process, stream):
    data = b""
    while more := await process.read(stream):
        data += more
    return data


async def run(access, target, argv):
    return await Shell.in_job(access, target).run("run it", '"$@"', *argv)


@pytest.fixture
def announced():
    return asyncio.Event()


@pytest.fixture(params=REAL)
async def backend(real_backend, announced):
    async with watched(real_backend, announced):
        yield real_backend


@pytest.fixture(
    params=[
        *(pytest.param(e.values[0], marks=[*e.marks, pytest.mark.engine]) for e in REAL),
        "memory",
    ]
)
def made(request):
    """For the part about containers' lives, which the in-memory back end must pass too."""
    if request.param == "memory":
        return MemoryEngine().backend()
    return request.getfixturevalue("real_backend")


@pytest.fixture
async def any_backend(made, announced):
    async with watched(made, announced):
        yield made


@pytest.fixture
def real_backend(machine, monkeypatch, request):
    if request.node.get_closest_marker("slurm"):
        os.setresgid(USER, USER, 0)
        os.setresuid(USER, USER, 0)
        request.addfinalizer(lambda: (os.setresuid(0, 0, 0), os.setresgid(0, 0, 0)))
        monkeypatch.setenv("HOME", str(machine.home))
        monkeypatch.chdir("/")
    for name, value in machine.engine.env.items():
        monkeypatch.setenv(name, value)
    return assemble(machine.root, load_settings(machine.home / "daemon.toml")).backend


@asynccontextmanager
async def watched(backend, announced):
    async with aio.running(backend.containers.watch(announced.set)):
        yield
        # A cluster's back end follows each container until it has ended.
        if backend.places_jobs:
            for attempt in (1, 2):
                await backend.containers.stop(Target("job", attempt), 0, keep_disk=False)
        await backend.containers.remove("job")


def batch(script):
    return replace(IDLE, stays_up=False, command=Command(("sh", "-c", script)))


async def start(backend, launch):
    await backend.environments.prepare(launch, print)
    await backend.containers.start([launch])
    while (await seen(backend, launch.target)).phase is Phase.PENDING:
        await asyncio.sleep(0.05)
    return launch.target


async def seen(backend, target):
    return (await backend.containers.observe([target]))[target]


async def end_of(backend, target):
    while (observation := await seen(backend, target)).phase is not Phase.ENDED:
        await asyncio.sleep(0.05)
    return observation


async def test_plan_starts_nothing(any_backend):
    assert "busybox" in str(await any_backend.containers.plan([IDLE]))
    assert await seen(any_backend, IDLE.target) == Observation(Phase.UNSTARTED)


async def test_an_attempt_runs_once_and_its_end_outlasts_its_container(any_backend):
    launch = batch(r"printf 'a\r\377'; echo b >&2; exit 3")
    target = await start(any_backend, launch)
    for step in (
        any_backend.containers.start([launch]),
        any_backend.containers.release([target], False),
        any_backend.containers.start([launch]),
    ):
        assert await end_of(any_backend, target) == Observation(Phase.ENDED, exit_code=3)
        await step
    assert any_backend.storage.log(target).read(0, 100) == b"a\r\xffb\n"


async def test_an_end_is_announced(any_backend, announced):
    target = await start(any_backend, batch("sleep 1"))
    while (observation := await seen(any_backend, target)).phase is not Phase.ENDED:
        await announced.wait()
        announced.clear()
    assert observation == Observation(Phase.ENDED, exit_code=0)


async def test_a_stop_is_never_a_success_and_is_safe_to_repeat(any_backend):
    target = await start(any_backend, batch("trap 'exit 0' TERM; sleep 600 & wait"))
    assert (await seen(any_backend, target)).phase is Phase.RUNNING
    for _ in range(2):
        # A process that is forked just as the signal comes can miss it, and use up the grace.
        await any_backend.containers.stop(target, 20)
    assert (await end_of(any_backend, target)).exit_code is None
    with pytest.raises(CosmicError):
        await any_backend.access.exec(target, ["true"])


async def test_exec_is_three_streams_and_a_result(backend):
    target = await start(backend, replace(IDLE, command=Command(env={"WORD": "it's"})))
    process = await backend.access.exec(target, ["sh", "-c", 'cat; echo "$WORD $PWD" >&2; exit 5'])
    await process.write(b"\0in")
    process.close_stdin()
    assert await read_all(process, 1) == b"\0in"
    assert await read_all(process, 2) == b"it's /workspace\n"
    assert await process.wait() == 5
    process.close()


async def test_a_terminal_has_its_size(backend):
    target = await start(backend, IDLE)
    terminal = await backend.access.open_terminal(
        target, ["sh", "-c", "stty size; exit 2"], Size(9, 99)
    )
    process = TerminalProcess(backend.access, target, terminal)
    assert (await read_all(process, 1), await process.wait()) == (b"9 99\r\n", 2)
    process.close()


async def test_the_next_attempt_has_the_kept_disk_or_else_what_pip_installed(backend):
    target = await start(backend, IDLE)
    kept = "${PYTHONUSERBASE:-/usr}" if backend.places_jobs else "/tmp"
    await run(backend.access, target, ["sh", "-c", f"touch {kept}/installed"])
    await backend.containers.stop(target, 600)
    for _ in range(2):
        await backend.containers.release([target], keep_disk=True)
    later = await start(backend, replace(IDLE, target=Target("job", 2)))
    assert b"installed" in await run(backend.access, later, ["sh", "-c", f"ls {kept}"])


async def test_files_are_read_without_a_container_and_go_with_the_workspace(backend):
    launch = batch("echo weights >best.pt")
    await end_of(backend, await start(backend, launch))
    await backend.containers.release([launch.target], keep_disk=False)
    await backend.containers.remove("job")
    data = b"".join(
        [chunk async for chunk in backend.storage.read_archive(launch, "/workspace/best.pt")]
    )
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert tar.extractfile("best.pt").read() == b"weights\n"
    await backend.storage.remove_workspace("workspace")
    with pytest.raises(NotFound):
        await anext(backend.storage.read_archive(launch, "/workspace/best.pt"))


async def test_dial_reaches_the_containers_loopback(backend):
    serve = ("nc", "-ll", "-p", "8000", "-e", "echo", "hello")
    target = await start(backend, replace(IDLE, command=Command(serve)))
    await run(
        backend.access, target, ["sh", "-c", "until netstat -ltn | grep 8000; do sleep 0.1; done"]
    )
    reader, writer = await asyncio.open_connection(
        sock=await backend.access.dial(target, "127.0.0.1", 8000)
    )
    assert await reader.read() == b"hello\n"
    writer.close()
    with pytest.raises(CosmicError, match="refused"):
        await backend.access.dial(target, "127.0.0.1", 8001)
