"""The SDK with two logins, each a daemon of its own."""

import inspect
import re
import shlex
from pathlib import Path

import pytest

from cosmic import CosmicClient
from cosmic.protocol.errors import Conflict, Invalid, MissingSecret
from cosmic.rules.reruns import rerun_config
from harness import PATIENCE_S
from team import Team

BATCH = {"type": "BATCH", "command": "echo hello"}


def test_each_method_that_the_manual_shows_has_the_arguments_that_it_names():
    page = (Path(__file__).parents[2] / "docs/reference/sdk.md").read_text()
    calls = re.findall(r"`(\w+)\(([^`]*)\)`", page.partition("## Other methods")[2])
    assert len(calls) > 50
    for name, arguments in calls:
        if name == "CosmicClient":
            continue
        parameters = inspect.signature(getattr(CosmicClient, name)).parameters
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            assert set(re.findall(r"(?:^|, )(\w+)=", arguments)) <= set(parameters), name


@pytest.fixture
def notes():
    return []


@pytest.fixture
def client(machines, monkeypatch, notes):
    """The login in use is box1."""
    teams = {name: Team(machines).serve() for name in ("box2", "box1")}
    laptop = teams["box1"].laptop()
    for name, team in teams.items():
        line = team.admin.run("users", "add", "ada").stdout
        laptop.run(*shlex.split(line)[1:], "--name", name)
    monkeypatch.setenv("COSMIC_HOME", str(laptop.home))
    monkeypatch.setenv("COSMIC_LOGIN_PATIENCE", f"{PATIENCE_S}s")
    monkeypatch.chdir(laptop.cwd)
    return CosmicClient(on_note=notes.append)


@pytest.mark.in_memory
def test_a_call_reaches_the_login_that_has_the_job(client, notes):
    far = client.create(BATCH | {"name": "far", "on": "box2"})
    assert far.login == "box2" and client.list_jobs() == []
    assert client.wait("far").status == "SUCCEEDED" and notes == ["far is on box2."]
    assert b"".join(client.logs(job="far")) == b"hello\n"
    assert client.get_job("box2/far").id == client.on("box2").list_jobs()[0].id == far.id
    assert client.create(BATCH | {"after": "far"}).login == "box2"
    assert client.rerun("far", name="repeat").login == "box2"
    with pytest.raises(Invalid, match="not on box1"):
        client.on("box1").start("box2/far")
    with pytest.raises(Conflict, match="write box2/repeat"):
        client.delete("repeat")
    client.delete("box2/repeat", force=True)
    counts = client.on_all(lambda pinned: len(pinned.list_jobs()))
    assert counts.answers == {"box1": 0, "box2": 2}


@pytest.mark.in_memory
def test_a_spread_sweep_is_handled_as_one(client):
    sweep = {"name": "grid", "on": "any", "gpu": "h100", "sweep": {"n": [1, 2, 3, 4]}}
    first = client.create(BATCH | sweep | {"command": "sleep 60{n}"})
    logins = ["box1", "box1", "box2", "box2"]
    assert [run.login for run in client.jobs_of(first.sweep)] == logins
    client.stop("grid", force=True)
    assert [run.status for run in client.wait_for_all("grid")] == ["STOPPED"] * 4
    assert [row["login"] for row in client.compare("grid")] == logins
    assert [run.login for run in client.start_sweep("grid")] == logins
    client.delete("grid", force=True)
    assert client.on_all(CosmicClient.list_jobs).answers == {"box1": [], "box2": []}


@pytest.mark.in_memory
def test_a_login_that_lacks_a_secret_is_passed_over_with_the_fix_for_it(client, notes):
    config = BATCH | {"on": "any", "secrets": ["TOKEN"]}
    with pytest.raises(MissingSecret, match="`cosmicac secrets set TOKEN`"):
        client.create(config)
    client.on("box2").set_secret("TOKEN", "x")
    assert client.create(config).login == "box2"
    assert "`cosmicac secrets set TOKEN --on box1`" in notes[0]


@pytest.mark.in_memory
def test_a_volume_is_carried_when_asked_and_a_namesake_is_never_overwritten(client, notes):
    there, job = client.on("box2"), BATCH | {"on": "box2", "mounts": ["sets:/sets"]}

    def put(login, name, text):
        Path("file").write_text(text)
        client.on(login).upload_to_volume("file", "sets", name)

    def carried():
        client.wait(made := client.create(job | {"carry_volumes": True}))
        client.delete(made, force=True)
        return {name: item.size for name, item in there.volume_files("sets").items()}

    client.create_volume("sets")
    there.create_volume("sets")
    put("box1", "a", "1")
    put("box1", "old/b", "1")
    put("box2", "other", "1")
    with pytest.raises(Invalid, match="that of box2 has other files, such as 'other'"):
        carried()
    there.delete_volume("sets")
    client.plan(job | {"carry_volumes": True})
    assert there.volumes() == [] and carried().keys() == {"a", "old"}

    put("box1", "a", "22")
    put("box2", "result", "333")
    client.remove_from_volume("sets", "old")
    assert carried() == {"a": 2, "result": 3} == carried()
    assert notes[-1] == "box2 has the volume sets, for 0 B sent."
    put("box1", "a", "4444")
    put("box2", "a", "55555")
    with pytest.raises(Invalid, match="'a' has changed on both machines"):
        carried()
    assert there.volume_files("sets")["a"].size == 5


@pytest.mark.in_memory
def test_a_mount_of_the_same_name_is_not_taken_for_the_same_data(client):
    for login in ("box1", "box2"):
        client.on(login).create_volume("sets")
    job = client.wait(client.create(BATCH | {"command": "false", "mounts": ["sets:/sets:ro"]}))
    fix = "not known to be the same. Add --carry-volumes, or .* --mount sets:/sets:ro"
    with pytest.raises(Invalid, match=fix):
        client.move(job, "box2")
    with pytest.raises(Invalid, match=fix):
        client.create(BATCH | {"from": job.name, "on": "box2"})
    assert client.on("box2").list_jobs() == []


@pytest.mark.in_memory
@pytest.mark.slow
def test_any_machine_means_one_whose_volume_has_the_same_files(client, notes):
    sweep = BATCH | {"on": "any", "mounts": ["sets:/sets"], "gpu": "h100", "sweep": {"n": "1..4"}}
    sweep["command"] = "echo {n}"

    def logins_used(**more):
        client.wait_for_all((made := client.create(sweep | more)).sweep)
        used = {job.login for login in ("box1", "box2") for job in client.on(login).list_jobs(True)}
        client.delete(made.sweep, force=True)
        return used

    for login, rows in (("box1", "1,2"), ("box2", "3")):
        Path("rows").write_text(rows)
        client.on(login).create_volume("sets")
        client.on(login).upload_to_volume("rows", "sets", "rows")
    assert logins_used() == {"box1"}
    assert any(
        note.startswith("Not box2: The volume sets of box1: that of box2 has other")
        for note in notes
    )
    client.on("box2").remove_from_volume("sets", "rows")
    assert logins_used(carry_volumes=True) == {"box1", "box2"} == logins_used()
    client.on("box2").remove_from_volume("sets", "rows")
    assert logins_used(carry_volumes=True) == {"box1"} == logins_used()
    client.wait(client.create(BATCH | {"on": "box2", "mounts": ["sets"], "carry_volumes": True}))
    assert "'rows' has been changed or removed on box2" in notes[-1]


def test_a_reruns_mount_takes_the_place_of_the_one_at_its_target():
    mounts = [{"source": "/gone", "target": "/data"}, {"source": "/kept", "target": "/other"}]
    config = rerun_config({"type": "BATCH", "mounts": mounts}, {"mounts": ["sets:/data:ro"]})
    assert config["mounts"] == ["sets:/data:ro", mounts[1]]
