"""What was acknowledged is whole, and nothing that is missing is silently replaced."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection

import pytest

from faults import FaultyEngine
from harness import BUSYBOX_IMAGE, PYTHON_IMAGE, USER, eventually


@contextmanager
def mounted(image, folder):
    # The journal is otherwise committed every 5 s, which would hide a missing sync.
    subprocess.run(["mount", "-o", "loop,commit=600", image, folder], check=True)
    try:
        os.chown(folder, USER, USER)
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def own_disk():
    """Puts a machine's state on an ext4 of its own, or on a copy, as a power cut leaves it."""
    with ExitStack() as mounts:

        def give(machine, size="300M", copy_of=None):
            image = machine.root / "disk"
            if copy_of:
                subprocess.run(["cp", "--sparse=always", copy_of.root / "disk", image], check=True)
            else:
                subprocess.run(["mkfs.ext4", "-q", "-m", "0", image, size], check=True)
            machine.state.mkdir()
            mounts.enter_context(mounted(image, machine.state))
            machine.settings('min_free_disk = "64MiB"\n')
            return machine

        yield give


@pytest.mark.parametrize("files", [1, 300])
def test_a_power_cut_just_after_batch_returns_loses_no_file(machines, own_disk, files):
    before = own_disk(machines())
    before.create(name="holder", gpu="h100:2")
    for n in range(files):
        before.write(f"src/part{n}", "x" * 1000)
    before.write("train.sh", "cat src/* | wc -c")
    job = before.batch("sh train.sh", "--gpu", "h100")
    after = own_disk(machines(), copy_of=before)
    before.close()
    after.run("jobs", "wait", job["id"])
    assert after.logs(job) == b"%d\n" % (1000 * files)


def test_a_power_cut_just_after_a_job_succeeds_loses_no_result(machines, own_disk):
    before = own_disk(machines())
    script = (
        "seq 1000; echo w >best.pt; echo r >$COSMIC_OUTPUT_DIR/r; echo c >$COSMIC_CHECKPOINT_DIR/c"
    )
    job = before.until(before.batch(script), "SUCCEEDED")
    after = own_disk(machines(), copy_of=before)
    before.close()
    after.run("jobs", "wait", job["id"])
    assert (after.show(job)["attempt"], len(after.logs(job).split())) == (1, 1000)
    after.run("jobs", "results", job["id"], "out")
    after.run("jobs", "cp", f"{job['id']}:/cosmic/checkpoints/c", "out")
    found = {each.name: each.read_text() for each in after.cwd.glob("out/[!.]*")}
    assert found == {"best.pt": "w\n", "r": "r\n", "c": "c\n"}


@pytest.mark.parametrize("image", [PYTHON_IMAGE, BUSYBOX_IMAGE])
def test_a_power_cut_just_after_a_copy_or_a_request_loses_neither(machines, own_disk, image):
    before = own_disk(machines())
    before.create(name="box", image=image)
    before.run("jobs", "cp", before.write("notes", "kept"), "box:")
    before.run("secrets", "set", "TOKEN", input=b"made-up")
    after = own_disk(machines(), copy_of=before)
    before.close()
    assert [each["name"] for each in after.json("secrets")] == ["TOKEN"]
    after.until({"id": "box"}, "STOPPED")
    after.run("jobs", "cp", "box:notes", "notes")
    assert (after.cwd / "notes").read_text() == "kept"


FILLS = "trap '' TERM; while :; do head -c 4M /dev/zero >>{}; sleep 0.1; done"


@pytest.mark.parametrize("place", ["filler", "~/.cache/filler", "/dev/fd/7"])
def test_the_job_that_fills_the_disk_is_stopped_and_no_other(machine, own_disk, place):
    own_disk(machine, "500M")
    saving = "while head -c 2M /dev/zero >new && mv new saved; do sleep 0.5; done"
    neighbour = machine.batch(saving)
    machine.until(neighbour, "RUNNING")
    filler = machine.batch(f"echo work >kept; exec 7>gone; rm gone; {FILLS.format(place)}")
    assert (
        "filling the machine's disk" in machine.until(filler, "STOPPED", reason="disk")["message"]
    )
    assert shutil.disk_usage(machine.state).free > 0
    assert (machine.show(neighbour)["status"], machine.logs(neighbour)) == ("RUNNING", b"")
    machine.run("jobs", "cp", f"{filler['id']}:kept", "kept")


def test_no_job_is_blamed_when_something_else_fills_the_disk(machine, own_disk):
    own_disk(machine)
    rewrites = "while echo more; do head -c 4M /dev/zero 1<>saved; sync saved; sleep 0.1; done"
    job = machine.until(machine.batch(rewrites), "RUNNING")
    filling = f"for n in $(seq 55); do head -c 4M /dev/zero >>{machine.state}/x; sleep 0.1; done"
    subprocess.run(filling, shell=True, check=True)
    assert machine.create()["reason"] == "disk"
    lines = len(machine.logs(job))
    machine.wait_for(job, lambda: len(machine.logs(job)) > lines + 200)
    assert machine.show(job)["status"] == "RUNNING"


def remove_disks_of(engine, job):
    engine.api.remove_container(eventually(lambda: engine.parked(job))["Id"], force=True)
    for image in engine.api.images(filters={"label": f"cosmicac.job={job['id']}"}):
        for name in image["RepoTags"]:
            if name.startswith("cosmicac-disk"):
                engine.api.remove_image(name, noprune=True)


@pytest.mark.containerd
@pytest.mark.no_python
def test_a_disk_or_snapshot_that_is_gone_is_never_replaced_by_the_bare_image(machine, engine, job):
    machine.sh(job, "touch /installed kept")
    machine.run("jobs", "save", "box", "good")
    machine.run("run", "--name", "child", "--from", "box", "--", "true")
    machine.run("jobs", "stop", "box")
    remove_disks_of(engine, job)
    assert "removed from Docker" in machine.run("jobs", "save", "box", "good", code=1).stderr
    for source in ("box", "child"):
        assert (
            "removed from Docker" in machine.run("batch", "--from", source, "true", code=1).stderr
        )
    assert "only while it runs" in machine.run("jobs", "save", "child", "good", code=1).stderr
    machine.run("run", "--image", "good", "--", "test", "-e", "/installed")

    assert machine.json("jobs", "start", "box", code=1)["reason"] == "disk_lost"
    assert machine.json("jobs", "start", "box", "--fresh")["status"] == "RUNNING"
    machine.sh(job, "test -e kept && ! test -e /installed")


@pytest.mark.parametrize("how", ["deleted", "pruned"])
@pytest.mark.no_python
def test_a_template_that_is_gone_is_never_replaced_by_an_image_of_its_name(machine, engine, how):
    engine.derive("namesake")
    machine.run("jobs", "save", machine.create(name="holder", gpu="h100:2")["id"], "namesake")
    if how == "pruned":
        (image,) = engine.api.images(
            "cosmicac-saved-*:namesake",
            filters={"label": f"cosmicac.job={machine.show({'id': 'holder'})['id']}"},
        )
        engine.api.remove_image(next(each for each in image["RepoTags"] if "saved" in each))
    job = machine.create("--no-wait", image="namesake", gpu="h100")
    if how == "deleted":
        machine.run("templates", "delete", "namesake")
    machine.run("jobs", "stop", "holder")
    assert "Your template namesake" in machine.until(job, "FAILED")["message"]


def ask(machine, method, path, body=None, key="a-key-of-one-request"):
    connection = HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    with connection.sock:
        connection.sock.connect(str(machine.state / "daemon.sock"))
        headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
        connection.request(method, f"/v1/{path}", body, headers)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read() or "null")


@pytest.mark.in_memory
@pytest.mark.slow
def test_every_request_is_safe_to_repeat_even_after_a_restart(team):
    admin = team.serve().admin
    admin.run("secrets", "set", "TOKEN", input=b"made-up")
    job = admin.until(admin.batch("exit 1"), "FAILED")
    requests = [
        ("POST", "users/ada", "{}", "the-first-request-key"),
        ("POST", "users/ada/keys"),
        ("DELETE", "secrets/TOKEN"),
        ("POST", f"jobs/{job['id']}/start", "{}"),
    ]
    first = [ask(admin, *each) for each in requests]
    admin.until(job, "FAILED", attempt=2)
    admin.kill_daemon()
    team.serve()
    again = [ask(admin, *each) for each in requests]
    assert (
        [status for status, _ in again] == [status for status, _ in first] == [201, 201, 204, 200]
    )
    (ada,) = admin.json("users")
    assert {key["id"] for key in ada["keys"]} == {reply["key_id"] for _, reply in first[:2]}
    team.laptop().run("login", again[1][1]["url"], "--key", again[1][1]["key"])
    assert (admin.show(job)["status"], admin.show(job)["attempt"]) == ("FAILED", 2)
    assert ask(admin, "POST", "users/ada", "{}", "another-request-key")[0] == 409
    config = json.dumps({"type": "BATCH", "command": "true"})
    assert len({ask(admin, "POST", "jobs", config, key="")[1]["id"] for _ in range(2)}) == 2


def test_a_job_that_starts_just_as_the_disk_fills_keeps_its_root_disk(machine, own_disk):
    filler, faulty = own_disk(machine, "100M").state / "filler", FaultyEngine(machine)

    def fill_before_start(request):
        if "/start" in request and not filler.exists():
            fill = (
                f"cat /dev/zero >{filler}; for n in $(seq 3000); do echo >{filler}$n || break; done"
            )
            subprocess.run(["sh", "-c", fill], capture_output=True)

    faulty.fails = fill_before_start
    job = machine.create("--no-wait", name="dev", command="echo begun >/tmp/mark")
    (container,) = machine.wait_for(job, lambda: machine.engine.containers(job))
    eventually(lambda: {"sleep 1", "/tmp/mark"} & seen_in(machine.engine.api, container["Id"]))
    faulty.fails = lambda request: False
    machine.kill_daemon()
    for each in machine.state.glob("filler*"):
        each.unlink()
    machine.until(job, "RUNNING")
    machine.wait_for(job, lambda: "/tmp/mark" in seen_in(machine.engine.api, container["Id"]))
    machine.run("jobs", "stop", "dev")
    assert eventually(lambda: machine.engine.parked(job))["Id"] == container["Id"]


def seen_in(api, container):
    """Its processes, and the files that it has written."""
    processes = {each[-1] for each in api.top(container)["Processes"]}
    return processes | {each["Path"] for each in api.diff(container) or ()}


@pytest.mark.in_memory
@pytest.mark.slow
def test_uploads_that_made_no_job_are_shown_and_pruned(machine):
    with machine.write("data", "").open("wb") as file:
        file.truncate(900 << 20)
    sending = machine.spawn("batch", "--", "true")
    eventually(lambda: any(f.stat().st_size for f in machine.state.glob("contents/*/*/partial")))
    sending.send_signal(signal.SIGSTOP)
    assert machine.json("disk")["users"][0]["content_bytes"] > 0
    assert machine.json("disk", "prune", "--yes")["removed"] == []
    machine.kill_daemon()
    sending.kill()
    machine.run("jobs", "list")
    eventually(lambda: not list(machine.state.glob("contents/*")))

    _, upload = ask(machine, "POST", "file-lists", b"folder\0d 0 0 \0", key="")
    (removed,) = machine.json("disk", "prune", "--yes")["removed"]
    assert (removed["kind"], removed["name"]) == ("upload", upload["id"])
    assert removed["bytes"] > 0
    assert eventually(lambda: not list(machine.state.glob("contents/*")))


@pytest.mark.parametrize("then", ["exit", "sleep 600"])
def test_results_leave_out_mounts_and_virtual_environments(machine, then):
    data = machine.write("elsewhere/set", "samples")
    (machine.cwd / ".cosmicignore").write_text("elsewhere\n")
    script = (
        "python3 -m venv --without-pip 'sub/[a] v'; mkdir .git; touch .git/HEAD sub/best.pt done"
    )
    mounts = ["--mount", f"{data.parent}:/workspace/data:ro", "--mount", f"{data}:/workspace/one"]
    job = machine.batch(f"{script}; echo ready; {then}", *mounts)
    machine.until_logged(job, b"ready")
    machine.until(job, "SUCCEEDED" if then == "exit" else "RUNNING")
    assert machine.json("jobs", "results", job["id"], "out")["files"] == ["done", "sub/best.pt"]
