"""Jobs, environments and volumes between Docker and each cluster, from one laptop."""

import os

import pytest

from clusters import ON_EACH, Slurm
from harness import GNU_IMAGE, LOADED_DRIVER, eventually

SET_UP = """
echo 'echo tool ran' >/usr/bin/tool; chmod 755 /usr/bin/tool
echo ada:x:1000:1000::/home/ada:/bin/sh >>/etc/passwd
rm /usr/bin/yes; echo linked >/opt/a; ln /opt/a /opt/b; echo mine >file
mkdir -m 700 keys; echo k >keys/id; chmod 640 keys/id; chown 1000:50 keys/id
echo kept >/tmp/note; echo saved >$COSMIC_CHECKPOINT_DIR/last
"""
DESCRIBE = "tool; id -u ada; ls /usr/bin/yes 2>&1; cat /opt/b file; echo $COLOUR;"
MODES = "stat -c %a keys keys/id file;"
DOCKERFILE = f"""
FROM {GNU_IMAGE} AS base
FROM base
ARG WORD
ENV LD_LIBRARY_PATH=/opt/lib COLOUR=blue
COPY weights /opt/
RUN echo $WORD >/opt/word
"""


@pytest.fixture(params=ON_EACH)
def cluster(laptop, machine):
    return laptop.join("cluster", machine, own_network=False)


@pytest.mark.long
@pytest.mark.no_python
def test_a_job_and_its_environment_go_to_a_cluster_and_back(
    laptop, cluster, machines, docker_engine, engine
):
    laptop.join("box", machines(on=docker_engine))
    flags = ["--carry-volumes"]
    laptop.run("volumes", "create", "sets")
    dev = laptop.create(name="dev", gpu="h100", env={"COLOUR": "blue"}, mounts=["sets:/sets"])
    # On Slurm, all of a job's files are its user's.
    owners = "" if isinstance(engine, Slurm) else "stat -c %u:%g keys/id file;"
    look = f"{DESCRIBE} {MODES} {owners} cat /sets/*"
    described = laptop.sh(dev, f"({SET_UP}) >/dev/null; echo one >/sets/1; {look}")

    def run_from(here, there):
        return laptop.run("run", "--from", f"{here}/dev", "--on", there, *flags, "--", look).stdout

    def move(here, there):
        laptop.run("jobs", "stop", f"{here}/dev")
        moved = laptop.json("jobs", "move", f"{here}/dev", "--to", there, *flags)
        laptop.run("jobs", "start", f"{there}/dev", "--gpu", "none")
        return laptop.until(moved, "RUNNING")

    assert run_from("box", "cluster") == described
    dev = move("box", "cluster")
    assert laptop.sh(dev, look) == described
    assert laptop.sh(dev, "find /usr/lib /usr/bin -name 'libcuda*' -o -name nvidia-smi") == ""

    described = laptop.sh(dev, f"echo two >/sets/2; echo 'echo new' >/usr/bin/tool; {look}")
    assert run_from("cluster", "box") == described
    dev = move("cluster", "box")
    assert laptop.sh(dev, look) == described
    rest = "cat /tmp*/note $COSMIC_CHECKPOINT_DIR/last; stat -c %a /tmp; echo $LANG"
    assert laptop.sh(dev, rest).split() == ["kept", "saved", "1777", "C.UTF-8"]

    engine.reserve("h100")
    for _ in range(2):
        laptop.until(laptop.batch("sleep 600", "--on=cluster", "--gpu=h100:2"), "RUNNING")
    laptop.write("input", "uploaded")
    waiting = laptop.batch("cat input", "--on=cluster", "--gpu=h100")
    moved = laptop.json(
        "jobs", "move", laptop.until(waiting, "QUEUED", submitted=True)["id"], "--to=box"
    )
    assert laptop.logs(laptop.until(moved, "SUCCEEDED")) == b"uploaded"


@pytest.mark.long
@pytest.mark.no_python
def test_a_docker_login_builds_a_dockerfile_for_a_cluster_once(
    laptop, cluster, machines, docker_engine, engine
):
    laptop.write("Dockerfile", DOCKERFILE)
    laptop.write(".dockerignore", "train.sh")
    laptop.write("weights", os.urandom(4 << 20))
    run, script = ["run", "--on=cluster", "--dockerfile=Dockerfile"], "cat /opt/word; echo $COLOUR"
    # The other rig's driver is a file of its image, which a carried disk replaces.
    if isinstance(engine, Slurm):
        engine.reserve("1g.10gb")
        run.append("--gpu=1g.10gb")
        script = f'[ "$({LOADED_DRIVER})" ] || exit; {script}'
    laptop.write("train.sh", script)
    run.append("--build-arg")
    assert "cosmicac login ssh://" in laptop.run(*run, "WORD=a", "true", code=125).stderr

    box = laptop.join("box", machines(on=docker_engine))
    assert laptop.run(*run, "WORD=one", "sh", "train.sh").stdout == "one\nblue\n"
    before = cluster.received()
    assert laptop.run(*run, "WORD=two", "sh", "train.sh").stdout == "two\nblue\n"
    assert cluster.received() - before < 2 << 20
    eventually(lambda: not box.machine.json("jobs", "list"))
    eventually(lambda: len(cluster.machine.json("jobs", "list", "--name=dockerfile")) == 1)
    laptop.run("logout", "box")
    assert laptop.run(*run, "WORD=two", "sh", "train.sh").stdout == "two\nblue\n"


@pytest.mark.kubernetes
def test_a_users_home_and_pip_installs_go_to_kubernetes_and_back(
    laptop, machine, machines, docker_engine
):
    laptop.join("cluster", machine, own_network=False)
    laptop.join("box", machines(on=docker_engine))
    write = (
        "site=$(python3 -m site --user-site); mkdir -p $site; echo 'print(\"{0}\")' >$site/{0}.py"
    )
    dev = laptop.create(name="dev", user=1000)
    laptop.sh(dev, f"{write.format('one')}; echo a >~/gone; ln ~/gone ~/kept")
    ran = laptop.run("run", "--from=box/dev", "--on=cluster", "python3 -m one; cat ~/kept")
    assert ran.stdout == "one\na\n" and "USER" not in ran.stderr

    def move(here, there):
        laptop.run("jobs", "stop", f"{here}/dev")
        moved = laptop.json("jobs", "move", f"{here}/dev", "--to", there)
        laptop.run("jobs", "start", f"{there}/dev")
        return laptop.until(moved, "RUNNING")

    laptop.sh(dev, "rm ~/gone")
    assert laptop.sh(move("box", "cluster"), f"{write.format('two')}; ls ~") == "kept\n"
    look = f"{write.format('three')}; python3 -c 'import one, two, three'; cat ~/*"
    assert laptop.sh(move("cluster", "box"), look).split() == ["one", "two", "three", "a"]
