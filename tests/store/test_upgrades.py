"""What each release stored opens whole. Add a fixture for a new format; never change an old one.

As root in the tests' venv,
`PYTHONPATH=tests/support:tests/servers python tests/store/test_upgrades.py NAME` writes one.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from engines import Engine
from harness import ROOT, USER, WORK, eventually
from machines import Machine
from team import Team

FIXTURES = ROOT / "tests/fixtures"
WALK = (ROOT / "tests/programs/walk.py").read_text()
LASTING = (
    "id",
    "name",
    "type",
    "status",
    "reason",
    "exit_code",
    "attempt",
    "containers",
    "history",
)


def what_users_see(team, ada):
    admin, seen = team.admin, {}
    for name in ("box", "pair", "halted"):
        job = admin.json("jobs", "show", name)
        seen[name] = [{key: job[key] for key in LASTING}, admin.logs(job).decode()]
    admin.run("jobs", "cp", "box:notes", "notes")
    return seen | {
        "workspace": (admin.cwd / "notes").read_text(),
        "metrics": admin.json("jobs", "metrics", "halted"),
        "usage": admin.json("usage", "--since", "2020-01-01", "--by", "job"),
        "users": admin.json("users"),
        "secrets": ada.json("secrets"),
        "ada's jobs": [job["name"] for job in ada.json("jobs", "list")],
    }


def what_came_after_the_first_release(team, ada):
    """A sweep's records and uploaded files, a share, a volume, and an export."""
    admin = team.admin
    # Each engine of the tests has its own build of the image, so it is named again.
    admin.run("jobs", "rerun", "grid.2", "--name", "again", "--image", admin.engine.image)
    admin.run("jobs", "wait", "again")
    admin.run("jobs", "import", admin.home / "export.tar", "--name", "imported")
    admin.run("jobs", "cp", "imported:log.sh", "exported")
    run = admin.json("jobs", "show", "grid.2")
    seen = {
        "sweep": admin.json("jobs", "compare", "grid"),
        "record": [run["config"], run["attempts"]],
        "rerun": admin.logs({"id": "again"}).decode(),
        "export": (admin.cwd / "exported").read_text(),
        "volume": ada.run("run", "--name", "reads", "--mount", "data", "cat /volumes/*/*").stdout,
    }
    admin.run("jobs", "delete", "--yes", "again", "imported", "reads@ada")
    return seen


def what_came_with_services_and_backups(team, ada):
    """A service's token, a receiver, a goal and a log metric, and a backup with its secrets."""
    ada.run("volumes", "delete", "data", "--yes")
    ada.run("secrets", "delete", "TOKEN")
    ada.run("jobs", "delete", "hers", "--yes")
    backup = shutil.copytree(team.admin.home / "backup", ada.cwd / "backup", dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "a+rX", backup], check=True)
    restored = ada.json("restore", backup, "--passphrase", input=b"made-up")
    return {
        "restored": {item["name"]: item["status"] for item in restored},
        "files": [item["name"] for item in ada.json("volumes", "ls", "data")],
        "token": team.admin.json("jobs", "token", "llm")["token"],
        "receivers": [item["name"] for item in ada.json("notify", "list")],
        "printed": team.admin.json("jobs", "compare", "printed")[0]["metrics"],
    }


def has_all_of(now, then):
    """A later version may add fields."""
    if isinstance(then, dict):
        return all(key in now and has_all_of(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(has_all_of, now, then))
    return now == then


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.tar.gz")), ids=lambda each: each.name)
def test_a_stored_release_opens_whole_and_its_checkpoint_resumes(team, fixture):
    ada = team.laptop()
    with tarfile.open(fixture) as tar:
        tar.extractall(team.admin.home)
    stored = json.loads((team.admin.home / "seen.json").read_text())
    logins = (team.admin.home / "ada.json").read_text()
    (ada.home / "logins.json").write_text(logins.replace(f":{stored['port']}", f":{team.port}"))
    team.serve()
    now = what_users_see(team, ada)
    assert has_all_of(now, stored["seen"]), now
    if "later" in stored:
        assert has_all_of(now := what_came_after_the_first_release(team, ada), stored["later"]), now
    if "latest" in stored:
        assert has_all_of(
            now := what_came_with_services_and_backups(team, ada), stored["latest"]
        ), now
    # From 0.3.0 a run keeps to its exact image, and each machine builds the rig's images anew.
    team.admin.run("jobs", "start", "halted", *(["--fresh"] if "latest" in stored else []))
    team.admin.run("jobs", "wait", "halted")
    assert '"start": 3' in team.admin.run("jobs", "logs", "halted").stdout
    ada.run("run", "--secret", "TOKEN", "--", 'test "$TOKEN" = made-up')


def write_fixture(name):
    engine, made = Engine(WORK / "fixture"), []

    def machines():
        made.append(Machine(engine, WORK / f"machines/fixture{len(made)}"))
        return made[-1]

    team = Team(machines).serve()
    admin, ada = team.admin, team.join("ada", "--gpus", "2")
    ada.run("secrets", "set", "TOKEN", input=b"made-up")
    ada.run("run", "--name", "hers", "true")
    admin.sh(admin.create(name="box", gpu="h100", command="echo up"), "echo kept é >notes")
    admin.run("jobs", "stop", "box")
    admin.run("run", "--name", "pair", "-N", "2", "--gpu", "1g.10gb", "echo $NODE_RANK")
    admin.write("walk.py", WALK)
    crash = "AT_EPOCH_3=assert os.environ['COSMIC_ATTEMPT'] != '1'"
    admin.run(
        "run", "--name", "halted", "--retries", "0", "-e", crash, "python3", "walk.py", code=None
    )
    admin.write("log.sh", """echo "{\\"loss\\": $1}" | tee $COSMIC_OUTPUT_DIR/metrics.jsonl""")
    sweep = ("--sweep", "n=1..2", "--gpu-memory", "2GiB")
    admin.run("batch", "--name", "grid", *sweep, "--", "sh", "log.sh", "{n}")
    admin.run("jobs", "wait", "grid")
    admin.run("jobs", "export", "grid.1", admin.home / "export.tar")
    ada.run("volumes", "create", "data")
    ada.run("volumes", "cp", ada.write("rows", "1,2").name, "data:")
    later = what_came_after_the_first_release(team, ada)
    admin.run("serve", "--name", "llm", "--port", "8000", "--", "python3", "-m", "http.server")
    admin.run("jobs", "stop", "llm")
    judged = "--log-metric", r"score=got (\d+)", "--goal", "score=max"
    admin.run("run", "--name", "printed", *judged, "echo got 7; echo got 3")
    ada.run("notify", "add", "json://127.0.0.1:9", "--name", "phone", "--events", "evicted")
    ada.run("backup", ada.cwd / "kept", "--passphrase", input=b"made-up")
    shutil.move(ada.cwd / "kept", admin.home / "backup")
    latest = what_came_with_services_and_backups(team, ada)
    eventually(engine.is_idle)
    seen = {"port": team.port, "seen": what_users_see(team, ada), "later": later, "latest": latest}
    admin.run("daemon", "stop")
    (admin.home / "seen.json").write_text(json.dumps(seen, indent=1))
    shutil.copy(ada.home / "logins.json", admin.home / "ada.json")

    def keep(member):
        # `machine` would keep the state from opening on any other machine.
        remade = Path(member.name).name in ("reserve", "client", "daemon.log", "leases", "machine")
        member.uname = member.gname = ""
        return None if remade else member

    with tarfile.open(FIXTURES / f"{name}.tar.gz", "w:gz") as tar:
        for each in ("state", "seen.json", "ada.json", "export.tar", "backup"):
            os.chown(admin.home / each, USER, USER)
            tar.add(admin.home / each, each, filter=keep)
    for machine in made:
        machine.close()
        shutil.rmtree(machine.root)
    engine.rig("down")


if __name__ == "__main__":
    write_fixture(sys.argv[1])
