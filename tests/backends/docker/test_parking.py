"""A stopped job keeps its container, and its disk is copied only when it has to be."""

import os
import re
import shutil
import subprocess
import threading

import pytest

from clusters import installation_of
from engines import Engine
from faults import Clock, FaultyEngine
from harness import BUSYBOX_IMAGE, GNU_IMAGE, PATIENCE_S, WORK, eventually
from machines import Machine

MB = 1_000_000


def own_images(machine):
    ours = {"label": f"cosmicac.installation={installation_of(machine)}"}
    return machine.engine.api.images(filters=ours)


def stop(machine, job):
    machine.run("jobs", "stop", job["id"])
    return eventually(lambda: machine.engine.parked(job))


def commands_in(engine, container):
    """`docker top` needs cgroups, which a rootless engine may lack."""
    pid = engine.api.inspect_container(container["Id"])["State"]["Pid"]
    argv = ["pgrep", "--list-full", "--ns", str(pid), "--nslist", "pid"]
    return sorted(line.split()[1] for line in subprocess.check_output(argv, text=True).splitlines())


def saved_bytes(machine, job):
    api = machine.engine.api
    tag = f"cosmicac-disk-{installation_of(machine)}-{job['id']}"
    sizes = [sum(layer["Size"] for layer in api.history(each)) for each in (tag, job["image"])]
    return sizes[0] - sizes[1]


@pytest.mark.containerd
@pytest.mark.rootless
def test_a_stop_copies_nothing_frees_the_gpu_and_leaves_no_process_of_the_owners(machines):
    machine = machines()
    machine.run("secrets", "set", "TOKEN", input=b"hunter2-hunter2")
    job = machine.create(name="dev", gpu="h100", secrets=["TOKEN"], command="echo up; sleep 600")
    machine.sh(job, "echo tool >/opt/tool; trap '' TERM; sleep 600 >/dev/null 2>&1 &")
    (running,) = machine.engine.containers(job)
    machine.run("jobs", "stop", "dev", "--force")
    parked = eventually(lambda: machine.engine.parked(job))
    assert parked["Id"] == running["Id"]
    # The daemon's own last look at its usage may still be on its way out.
    idle = ["/.cosmic/entry", "/sbin/docker-init"]
    eventually(lambda: commands_in(machine.engine, parked) == idle)
    assert all(gpu["free"] for gpu in machines(gpus_of=machine).json("gpus"))
    machine.run("jobs", "cp", "dev:/opt/tool", "fetched")
    assert (machine.cwd / "fetched").read_text() == "tool\n"

    machine.run("secrets", "set", "TOKEN", input=b"changed-since")
    assert machine.json("jobs", "start", "dev")["containers"] == job["containers"]
    assert (
        machine.sh(job, "cat /opt/tool; echo $TOKEN $COSMIC_ATTEMPT") == "tool\nchanged-since 2\n"
    )
    assert [each["Id"] for each in machine.engine.containers(job)] == [running["Id"]]
    assert machine.until_logged(job, b"up\nup\n") == b"up\nup\n" and not own_images(machine)


@pytest.mark.containerd
@pytest.mark.own_engine
@pytest.mark.no_python
def test_stopped_and_running_jobs_outlast_reboots_and_prunes_with_no_daemon(machines):
    machine = machines()
    engine = machine.engine
    jobs = [machine.create(gpu="h100", command="echo x >>runs") for _ in "ab"]
    if engine.kind == "containerd":
        assert "c 60:254 rw" in machine.sh(jobs[0], "cat /sys/fs/cgroup/devices/devices.list")
        (engine.folder / "early-boot").touch()
    for job in jobs:
        eventually(lambda job=job: machine.sh(job, "echo tool >/opt/tool; cat runs; true"))
    stop(machine, jobs[0])
    machine.run("disk", "prune", "--yes")
    machine.kill_daemon()
    for reboot in ("kill", "restart"):
        engine.api.prune_containers()
        engine.rig(reboot)
        engine.rig("up")
        for kind in ("containers", "networks", "images", "volumes"):
            getattr(engine.api, f"prune_{kind}")()
    for job in jobs:
        (container,) = engine.api.containers(filters={"label": f"cosmicac.job={job['id']}"})
        assert commands_in(engine, container) == ["/.cosmic/entry", "/sbin/docker-init"]
    assert all(gpu["free"] for gpu in machines(gpus_of=machine).json("gpus"))
    machine.until(jobs[1], "STOPPED", reason="lost")
    for job in jobs:
        machine.run("jobs", "start", job["id"])
        assert eventually(lambda job=job: machine.sh(job, "cat /opt/tool runs") == "tool\nx\nx\n")


@pytest.mark.no_python
def test_a_parked_container_that_is_stopped_by_hand_is_started_again_or_else_saved(machine):
    job = machine.create(gpu="h100")
    machine.sh(job, "echo tool >/opt/tool")
    machine.engine.api.stop(stop(machine, job)["Id"])
    parked = eventually(lambda: machine.engine.parked(job))
    (machine.engine.toolkit / "fault").write_text("driver not loaded")
    machine.engine.api.stop(parked["Id"])
    eventually(lambda: own_images(machine) and not machine.engine.containers(job, all=True))
    (machine.engine.toolkit / "fault").unlink()
    machine.run("jobs", "start", job["id"])
    assert machine.sh(job, "cat /opt/tool") == "tool\n"


@pytest.mark.own_engine
@pytest.mark.no_python
def test_a_job_that_stays_stopped_outlasts_a_reboot_that_brings_no_driver(machine, engine):
    clock, image = Clock(machine), engine.derive("with-volume", Volumes={"/data": {}})
    job = machine.create(name="dev", gpu="h100", image=image)
    machine.sh(job, "echo tool >/opt/tool; echo data >/data/file")
    stop(machine, job)
    clock.skip(3600)
    machine.run("daemon", "stop")
    machine.run("jobs", "list")
    eventually(lambda: engine.pin(job))
    machine.kill_daemon()
    (engine.toolkit / "fault").write_text("driver not loaded")
    engine.reboot_and_prune()
    (engine.toolkit / "fault").unlink()
    machine.run("jobs", "start", "dev")
    assert machine.sh(job, "cat /opt/tool /data/file") == "tool\ndata\n"
    machine.run("jobs", "delete", "--yes", "--force", "dev")
    eventually(lambda: not (engine.api.containers(all=True) or own_images(machine)))


@pytest.mark.no_python
def test_a_clean_up_does_not_pin_the_disk_of_a_job_that_is_being_deleted(machine):
    faulty = FaultyEngine(machine)
    job, other = machine.create(name="dev"), machine.create(name="other")
    stop(machine, job)
    machine.run("jobs", "save", "dev", "template")
    machine.run("templates", "delete", "template")
    halfway, may_go_on, requests = threading.Event(), threading.Event(), []

    def hold_up_the_deletion(request):
        requests.append(request)
        if "/networks/" in request and job["id"] in request:
            halfway.set()
            may_go_on.wait(PATIENCE_S)

    faulty.fails = hold_up_the_deletion
    deletion = machine.spawn("jobs", "delete", "--yes", "dev")
    assert halfway.wait(PATIENCE_S)
    machine.run("jobs", "delete", "--yes", other["id"])
    # That deletion sets off clean-ups, and each ends by looking for untagged images.
    requests.clear()
    eventually(lambda: any("dangling" in request for request in requests))
    may_go_on.set()
    assert deletion.wait() == 0
    assert not (machine.engine.api.containers(all=True) or own_images(machine))


@pytest.mark.no_python
def test_a_start_does_not_wait_for_the_background_copy_which_is_then_thrown_away(machine):
    clock, faulty = Clock(machine), FaultyEngine(machine)
    job = machine.create(name="dev", gpu="h100")
    machine.sh(job, "echo early >/opt/tool")
    parked, copying, may_go_on = stop(machine, job), threading.Event(), threading.Event()

    requests = []

    def hold_up_commits(request):
        requests.append(request)
        if "/commit" in request and not copying.is_set():
            copying.set()
            may_go_on.wait(PATIENCE_S)

    faulty.fails = hold_up_commits
    clock.skip(3600)
    machine.run("daemon", "stop")
    machine.run("jobs", "list")
    assert copying.wait(PATIENCE_S)
    machine.run("jobs", "start", "dev")
    machine.sh(job, "echo late >>/opt/tool")
    may_go_on.set()
    eventually(lambda: any(re.match("DELETE .*-copy", request) for request in requests))
    eventually(lambda: not own_images(machine))
    assert [each["Id"] for each in machine.engine.containers(job)] == [parked["Id"]]
    assert machine.sh(job, "cat /opt/tool") == "early\nlate\n"


@pytest.mark.parametrize("image", [GNU_IMAGE, BUSYBOX_IMAGE])
@pytest.mark.containerd
def test_a_job_moves_to_another_gpu_and_the_space_of_its_deleted_files_comes_back(machine, image):
    as_root = machine.engine.derive("rig/as-root:1", image, User="0")
    job = machine.create(name="dev", gpu="h100", image=as_root)
    machine.sh(
        job, f"cd /tmp; mkdir data; head -c {60 * MB} /dev/urandom >data/big; echo tool >tool"
    )
    stop(machine, job)
    machine.create(gpu="h100")
    moved = machine.json("jobs", "start", "dev")
    assert moved["containers"][0]["gpus"] == [machine.uuids[1]]
    assert saved_bytes(machine, job) >= 60 * MB
    machine.sh(job, "rm -r /tmp/data /bin/df; echo more >>/tmp/tool")
    machine.run("jobs", "stop", "dev")
    eventually(lambda: saved_bytes(machine, job) < 10 * MB and len(own_images(machine)) == 1)
    machine.run("jobs", "start", "dev")
    assert machine.sh(job, "cat /tmp/tool; ! ls -d /tmp/data && ! ls /bin/df") == "tool\nmore\n"


@pytest.fixture
def small_disk(request):
    """A machine whose engine has a file system of its own, which a test can fill."""
    folder = WORK / f"small{os.getpid()}"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2g,mode=755", "tmpfs", folder], check=True)
    engine = Engine(folder, request.config.getoption("--engine"))
    machine = Machine(engine, folder / "machine")
    machine.settings('min_free_disk = "128m"\n')
    yield machine
    machine.close()
    engine.rig("down")
    subprocess.run(["umount", "--lazy", folder], check=True)
    folder.rmdir()


@pytest.mark.containerd
@pytest.mark.engine
def test_with_no_room_for_a_copy_a_job_says_how_much_and_still_starts_where_it_was(small_disk):
    machine = small_disk
    job = machine.create(name="dev", gpu="h100", image=BUSYBOX_IMAGE)
    machine.sh(job, f"head -c {200 * MB} /dev/zero >/tmp/big; echo tool >/tmp/tool")
    stop(machine, job)
    other = machine.create(gpu="h100", image=BUSYBOX_IMAGE)
    # That leaves less than the floor, below which no new job starts.
    with (machine.root / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(machine.root).free - 100 * MB)
    for words in (["start", "dev", "--cpus", "1"], ["save", "dev", "mine"]):
        assert "MiB more free space" in machine.run("jobs", *words, code=1).stderr
    machine.run("jobs", "start", "dev")
    waiting = machine.until(job, "QUEUED", reason="disk")
    assert "MiB more free space" in waiting["message"] and not own_images(machine)
    machine.run("jobs", "cp", "dev:/tmp/tool", "fetched")
    assert (machine.cwd / "fetched").read_text() == "tool\n"
    machine.run("jobs", "stop", other["id"])
    assert machine.until(job, "RUNNING")["containers"] == job["containers"]
    machine.sh(job, "rm /tmp/big")
    stop(machine, job)
    machine.run("jobs", "start", "dev", "--cpus", "1")
    assert machine.sh(job, "cat /tmp/tool") == "tool\n"


@pytest.mark.parametrize(("resizes", "stops"), [(1, True), (1, False), (2, False)])
def test_a_restored_store_finds_disks_that_are_newer_than_it(machine, resizes, stops):
    job = machine.create(name="dev", image=BUSYBOX_IMAGE)
    stop(machine, job)
    machine.run("daemon", "stop")
    subprocess.run(["cp", "-a", machine.state, machine.root / "backup"], check=True)
    for cpus in range(resizes):
        machine.run("jobs", "stop", "dev")
        machine.run("jobs", "start", "dev", "--cpus", 1 + cpus)
    machine.sh(job, "echo later >/tmp/later")
    if stops:
        stop(machine, job)
    machine.run("daemon", "stop")
    machine.state.rename(machine.root / "replaced")
    (machine.root / "backup").rename(machine.state)
    machine.engine.api.restart(machine.engine.containers(job, all=True)[0]["Id"])
    machine.run("jobs", "start", "dev")
    assert machine.sh(job, "cat /tmp/later") == "later\n"
