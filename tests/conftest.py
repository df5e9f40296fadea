import fcntl
import gc
import itertools
import secrets
import shutil
import signal
import subprocess
import zlib
from contextlib import closing
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from clusters import Kubernetes, Slurm
from engines import Engine
from harness import GNU_IMAGE, ROOT, WORK
from inbox import Inbox
from lab import Laptop
from machines import JobEnded, Machine
from memory_machine import Memory, MemoryMachine
from team import Team
from training_jobs import unpacked

# A run started in the background ignores SIGINT, and so would every command that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# By default, a third of a worker's start goes to looking for garbage among its imports.
gc.set_threshold(50_000)

# On a busy machine, any example can wait longer for a core than Hypothesis allows by default.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


TODAYS_ENGINES = ("containerd", "rootless", "podman")
MACHINES = pytest.StashKey()


def _seed_of(item):
    return item.callspec.params.get("seed", 0) if hasattr(item, "callspec") else 0


def _turn_of(item):
    """A core is idle if a long test begins last, or if every worker has one that mostly waits."""
    if item.get_closest_marker("long"):
        return 0
    if item.get_closest_marker("engine") or item.get_closest_marker("slow"):
        return 1
    place = zlib.crc32(item.nodeid.encode()) / 2**32
    return 2 + (0.6 * place if "machines" in item.fixturenames else place)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        is_real = "engine" in item.fixturenames and not item.get_closest_marker("in_memory")
        if is_real or {"libraries", "pages"} & set(item.fixturenames):
            item.add_marker("engine")
        if "libraries" in item.fixturenames:
            item.add_marker("training")
    # The tests in hosts/ run only on the engines that they are marked for.
    kind = config.getoption("--engine")
    others = [
        item for item in items if item.path.parent.name == "hosts" and kind not in item.keywords
    ]
    if (seeds := config.getoption("--seeds")) is not None:
        others += [item for item in items if _seed_of(item) >= seeds]
    config.hook.pytest_deselected(items=others)
    left_out = set(others)
    items[:] = [item for item in items if item not in left_out]
    items.sort(key=_turn_of)


def pytest_collection_finish():
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--engine", default="docker", choices=["docker", *TODAYS_ENGINES])
    parser.addoption("--no-fork", action="store_true", help="execute every command afresh")
    parser.addoption("--chaos-kills", type=int, default=6, help="kills of the daemon in that test")
    parser.addoption("--chaos-seed", type=int, default=1)
    parser.addoption("--seeds", type=int, help="run a seeded test with only so many of its seeds")
    parser.addoption("--histories", type=int, default=200, help="random histories to play")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def an_engine(request):
    """Start one in the first folder that no worker has, of this run or of one beside it."""
    kind = request.config.getoption("--engine")
    for number in itertools.count():
        with (WORK / f"{kind}{number}.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            folder, scratch = WORK / f"{kind}{number}", ROOT / "tests/rig/scratch.sh"
            subprocess.run([scratch, "up", folder], check=True)
            started = Engine(folder, kind)
            yield started
            started.rig("down")
            subprocess.run([scratch, "down", folder], check=True)
            return


@pytest.fixture(scope="session")
def docker_engine(request):
    """Each worker's tests share one. If it cannot start, they fail."""
    yield from an_engine(request)


@pytest.fixture
def own_engine(request):
    yield from an_engine(request)


@pytest.fixture(scope="module")
def second_engine(request):
    yield from an_engine(request)


@pytest.fixture
def engine(request):
    """What the test's mark names. scripts/test starts the clusters, and runs the tests in them."""
    if request.node.get_closest_marker("in_memory"):
        return Memory()
    for mark, kind in (("kubernetes", Kubernetes), ("slurm", Slurm)):
        if request.node.get_closest_marker(mark):
            request.addfinalizer((cluster := kind()).release)
            return cluster
    if request.node.get_closest_marker("own_engine"):
        return request.getfixturevalue("own_engine")
    return request.getfixturevalue("docker_engine")


@pytest.fixture(autouse=True)
def default_image(request, monkeypatch):
    if request.node.get_closest_marker("no_python"):
        for kind in (Engine, Kubernetes, Slurm):
            monkeypatch.setattr(kind, "image", GNU_IMAGE)


@pytest.fixture
def forks(request):
    return not (request.config.getoption("--no-fork") or request.node.get_closest_marker("no_fork"))


@pytest.fixture
def machines(request, engine, forks):
    made = request.node.stash[MACHINES] = []

    def make(on=None, **options):
        folder = WORK / "machines" / secrets.token_hex(4)
        kind = MemoryMachine if isinstance(engine, Memory) else partial(Machine, forks=forks)
        made.append(kind(on or engine, folder, **options))
        return made[-1]

    yield make
    logs = []
    for machine in made:
        machine.close()
        logs.append(machine.daemon_log())
        shutil.rmtree(machine.root, ignore_errors=True)
    assert "Traceback" not in "".join(logs), "".join(logs)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown" and not call.excinfo.errisinstance(JobEnded):
        for machine in item.stash.get(MACHINES, []):
            if text := machine.report():
                report.sections.append(("The jobs and the daemon's log", text))
    return report


@pytest.fixture
def machine(machines):
    return machines()


@pytest.fixture
def job(machine):
    return machine.create(name="box")


@pytest.fixture
def laptop(engine, machines, forks):
    made = Laptop(engine, forks)
    yield made
    made.close()
    shutil.rmtree(made.root)


@pytest.fixture
def team(machines):
    return Team(machines)


@pytest.fixture(scope="session")
def libraries():
    """torch and numpy."""
    return unpacked("wheels")


@pytest.fixture
def with_trainers(machine, libraries):
    """A machine whose jobs have transformers, Lightning and TensorBoard."""
    # Writable, so that Python compiles them once, and not in every attempt.
    torch, trainers = "/torch/site-packages", "/trainers/site-packages"
    mounts = f'mounts = ["{libraries}:{torch}", "{unpacked("trainer-wheels")}:{trainers}"]'
    machine.settings(f'{mounts}\n[env]\nPYTHONPATH = "{torch}:{trainers}"\n')
    return machine


@pytest.fixture(scope="session")
def wheels():
    return WORK / "wheels"


@pytest.fixture
def inbox():
    with closing(Inbox()) as server:
        yield server
