"""What one user's job can and cannot have."""

import json
from pathlib import Path

import pytest

from harness import BUSYBOX_IMAGE, eventually

CONNECTS = "python3 -c \"import socket; socket.create_connection(('{}', 8000), 2)\""
SECRET_LINE = """{"the host's": 1}\n"""
FORKS = """
import contextlib, os
with contextlib.suppress(OSError):
    for count in range(99):
        os.posix_spawn("/bin/sleep", ["sleep", "2"], {})
print(count)
"""


@pytest.mark.podman
def test_users_see_who_holds_a_gpu_and_their_containers_cannot_meet(team, engine):
    ada, bob = team.serve().join("ada"), team.join("bob")
    server = ada.create(name="secret-plan", gpu="h100:2", command="python3 -m http.server")
    (network,) = engine.containers(server)[0]["NetworkSettings"]["Networks"].values()
    connects = CONNECTS.format(network["IPAddress"])
    ada.run("run", "--", "sh", "-c", f"until {connects}; do sleep 0.2; done")
    assert "timed out" in bob.run("run", "--", "sh", "-c", f"{connects} 2>&1 | tail -1").stdout

    assert "in use by a job of ada" in bob.create(gpu="h100")["message"]
    assert [gpu["held_by"] for gpu in bob.json("gpus")][:2] == ["ada", "ada"]
    seen = json.dumps(
        [bob.json(*words.split()) for words in ("gpus", "jobs list", "usage --by job", "disk")]
    )
    assert not any(word in seen for word in (server["name"], server["id"]))

    ada.run("jobs", "stop", "secret-plan")
    ada.run("jobs", "save", "secret-plan", "copy")
    (disk,) = eventually(
        lambda: engine.api.images(filters={"label": f"cosmicac.job={server['id']}"})
    )
    engine.api.tag(disk["Id"], "127.0.0.1:1/alias")
    assert bob.create(image="127.0.0.1:1/alias", code=1)["reason"] == "image_pull"
    engine.api.remove_image("127.0.0.1:1/alias")


def test_no_field_gives_host_paths_or_more_gpus(team, engine):
    data = team.admin.write("data/set", "samples").parent
    data.chmod(0o777)
    volumes = f'[volumes.open]\npath = "{data}"\nwriters = ["ada"]\n'
    volumes += f'[volumes.closed]\npath = "{data}"\nusers = ["ada"]\n'
    ada, bob = team.serve(f"max_processes = 40\n{volumes}").join("ada"), team.join("bob")
    for flags, cause in [
        (["--mount", f"{engine.socket}:/docker.sock"], "only the admin's volumes"),
        (["--mount", "~/:/home"], "only the admin's volumes"),
        (["--mount", "open:/data:rw"], "may only read"),
        (["--mount", "closed"], "no volume is named 'closed'"),
        (["--mount", "open:/.cosmic/env"], "absolute path in the container"),
        (["-e", "NVIDIA_VISIBLE_DEVICES=all"], "the job's own GPUs"),
    ]:
        assert cause in bob.run("batch", *flags, "--", "true", code=1).stderr
    ada.run(
        "run",
        "--mount",
        "open",
        "--mount",
        "closed",
        "--",
        "sh",
        "-c",
        "touch /volumes/open/a && ! touch /volumes/closed/b",
    )

    image = engine.derive("grasping", Env=["NVIDIA_VISIBLE_DEVICES=all", "DOCKER_RESOURCE_GPU=0,1"])
    job = bob.create(image=image, gpu="h100", mounts=["open:/data"])
    assert bob.sh(job, "cat /data/set; ! touch /data/x") == "samples"
    assert bob.sh(job, "nvidia-smi | wc -l; echo ${DOCKER_RESOURCE_GPU-unset}") == "1\nunset\n"
    assert int(bob.run("jobs", "exec", job["id"], "--", "python3", "-c", FORKS).stdout) < 40


def test_the_daemon_follows_no_link_that_a_container_made(machine):
    target = machine.write("host/file", SECRET_LINE)
    links = f"ln -s {target} /cosmic/output/metrics.jsonl; ln -s {target.parent} dir; "
    links += f"! ln -sf {target} /.cosmic/log && ! ln -sf {target} $(readlink /.cosmic/log)"
    machine.run("run", "--name", "sly", "--no-upload", "--", "sh", "-c", links)
    assert b"the host's" not in machine.logs({"id": "sly"})
    assert machine.json("jobs", "metrics", "sly") == []
    for path in ("dir/file", "/cosmic/output/metrics.jsonl"):
        machine.run("jobs", "cp", f"sly:{path}", "stolen", code=1)
    machine.run("jobs", "delete", "--yes", "sly")
    assert target.read_text() == SECRET_LINE


def test_each_user_has_a_cache_that_lasts_until_pruned(team, engine):
    ada, bob = team.serve().join("ada"), team.join("bob")
    ada.run(
        "run",
        "--",
        "sh",
        "-c",
        "head -c 5M /dev/urandom >~/.cache/model; head -c 3M /dev/urandom >out",
    )
    assert ada.run("run", "--", "sh", "-c", "ls ~/.cache/").stdout == "model\n"
    assert bob.run("run", "--", "sh", "-c", "ls ~/.cache/").stdout == ""
    bob.run("run", "--image", BUSYBOX_IMAGE, "--", "sh", "-c", "touch $XDG_CACHE_HOME/x")
    box = bob.create()
    bob.sh(box, "head -c 2M /dev/urandom >/installed")
    used = team.admin.json("disk")
    assert [(each["user"], each["bytes"] >> 20) for each in used["users"]] == [
        ("ada", 8),
        ("bob", 2),
    ]
    assert [each["bytes"] >> 20 for each in used["jobs"][:2]] == [3, 2]

    images = set(engine.api.images(quiet=True))  # those of one second come in any order
    assert "models  ada" in team.admin.run("disk", "prune", "--models").stdout
    assert bob.json("disk", "prune", "--models", "--yes")["removed"] == []
    assert team.admin.json("disk", "prune", "--yes")["removed"] == []
    (removed,) = team.admin.json("disk", "prune", "--models", "--yes")["removed"]
    assert removed["name"] == "ada"
    assert set(engine.api.images(quiet=True)) == images
    assert ada.run("run", "--", "sh", "-c", "ls ~/.cache/").stdout == ""


@pytest.mark.no_python
def test_a_secret_reaches_its_job_and_appears_nowhere_else(team, engine):
    ada, bob = team.serve().join("ada"), team.join("bob")
    value = "hunter2-it's-$ecret"
    ada.run("secrets", "set", "TOKEN", input=f"{value}\n".encode())
    assert (
        "you have none named" in bob.run("batch", "--secret", "TOKEN", "--", "true", code=1).stderr
    )
    job = ada.create(name="box", secrets=["TOKEN"])
    assert ada.sh(job, 'printf %s "$TOKEN"') == value
    shown = [ada.json("secrets"), ada.show(job), ada.create("--dry-run", secrets=["TOKEN"])]
    shown.append(engine.api.inspect_container(engine.containers(job)[0]["Id"]))
    ada.run("jobs", "stop", "box")
    eventually(lambda: engine.parked(job) and not list(team.admin.state.glob("jobs/*/*/*/env")))
    ada.run("jobs", "save", "box", "copy")
    (disk,) = engine.api.images(filters={"label": f"cosmicac.job={job['id']}"})
    shown.append(engine.api.inspect_image(disk["Id"]))
    layer = Path(shown[-1]["GraphDriver"]["Data"]["UpperDir"])
    files = [*layer.rglob("*"), *team.admin.state.glob("jobs/**/*")]
    assert not any(b"hunter2" in file.read_bytes() for file in files if file.is_file())
    assert "hunter2" not in json.dumps(shown) + team.admin.daemon_log()
    ada.run("secrets", "delete", "TOKEN")
    assert "secrets set TOKEN" in ada.run("jobs", "start", "box", code=1).stderr
