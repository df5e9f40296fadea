"""Messages on their way through the real Apprise, to servers on loopback."""

import asyncio
import json
import socket
from contextlib import closing

import pytest

from cosmic.protocol.errors import CosmicError
from cosmicd.notifications.sending import through_apprise
from harness import eventually
from inbox import Inbox

pytestmark = pytest.mark.in_memory

FIT = """echo "val loss $1"; [ $1 != 0 ] && exit
printf '\\033[31m<!channel> %s\\033[0m\\n' "$STORED $MY_TOKEN" \\
    'A_KEY=hunter3 --password hunter6 --lr 1' "$KEY_FILE"
exit 3"""


def test_a_sweep_sends_one_message_with_its_winner_and_no_secret(machine, inbox):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dead = f"json://127.0.0.1:{silent.getsockname()[1]}?rto=600"
        machine.run("notify", "add", dead, "--name", "dead")
        url = f"json://{inbox.address}/hunter0"
        machine.run("notify", "add", "-", "--events", "failed", input=url.encode())
        machine.run("secrets", "set", "STORED", input=b"hunter1")
        machine.run("secrets", "set", "KEY_FILE", input=b"line hunter4\nline hunter5\n")
        flags = ["--secret", "STORED", "--secret", "KEY_FILE", "-e", "MY_TOKEN=hunter2"]
        flags += ["--log-metric", r"val_loss=val loss (\S+)", "--notify", "failed"]
        machine.write("fit.sh", FIT)
        machine.run("batch", "--name", "fit", "--sweep", "x=0.5,0,0.25", *flags, "sh fit.sh {x}")
        (message,) = eventually(lambda: inbox.heard)
    assert (message["title"], message["type"]) == ("fit: failed", "failure")
    assert message["message"].splitlines() == [
        "The sweep fit has ended.",
        "2 succeeded, 1 failed.",
        "The best is fit.3, with val_loss 0.25, x=0.25.",
        "fit.2 failed. Its command exited with 3. See `cosmicac jobs logs fit.2`.",
        *("", "Its log ends:", "val loss 0", "<\u200b!channel> [hidden] [hidden]"),
        "<\u200b!channel> A_KEY=[hidden] --password [hidden] --lr 1",
        *("<\u200b!channel> [hidden]", "[hidden]"),
    ]
    shown = machine.run("notify").stdout + machine.run("notify", "--json").stdout
    assert "json" in shown and "hunter" not in shown + machine.daemon_log()


@pytest.mark.slow
def test_messages_outlast_a_receivers_outage_and_the_daemon(machine, inbox):
    machine.settings(f'webhook = "http://{inbox.address}/"\n')
    assert "no receiver" in machine.run("batch", "--dry-run", "--notify", "failed", "true").stderr
    assert "cannot read" in machine.run("notify", "add", "https://127.0.0.1/x", code=1).stderr
    machine.run("notify", "add", f"json://{inbox.address}")
    inbox.status = 503
    machine.batch("true", "--name", "short", "--notify", "succeeded")
    eventually(lambda: "503" in machine.run("notify").stdout)
    machine.kill_daemon()
    inbox.status = 204
    machine.run("jobs", "list")
    eventually(lambda: len(inbox.heard) == 2 and machine.json("notify")[0]["problem"] is None)
    of_user, of_admin = sorted(inbox.heard, key=lambda body: "job" in body)
    assert of_user["message"] == "short succeeded."
    assert (of_admin["event"], of_admin["text"]) == ("ended", "local: short succeeded.")
    machine.run("notify", "remove", "json")
    assert "no receiver" in machine.run("notify", "test", code=1).stderr


def test_a_remote_user_reaches_only_what_the_admin_allows(team, inbox):
    alice = team.serve().join("alice")
    alice.run("notify", "add", f"json://{inbox.address}")
    assert "notify_networks" in alice.run("notify", "test", code=1).stderr
    assert (inbox.heard, team.admin.json("notify")) == ([], [])
    team.kill_daemon()
    team.serve('notify_networks = ["127.0.0.1"]\n')
    assert json.loads(alice.run("notify", "test", "--json").stdout)[0]["problem"] is None
    assert len(inbox.heard) == 1
    team.admin.run("users", "remove", "alice")
    assert team.join("alice").json("notify") == []


@pytest.mark.parametrize(
    "url, networks, words",
    [
        ("json://localhost:{port}", ["127.0.0.0/8"], "own machine"),
        ("json://127.0.0.2:{port}", ["127.0.0.1"], "own machine"),
        ("mailto://a:b@127.0.0.1:{port}?from=a@b.example", [], "own machine"),
        ("workflows://127.0.0.1:{port}/flow/signature?template={file}", ["127.0.0.1"], "a file"),
        ("syslog://", [], "act on"),
    ],
)
def test_a_remote_users_url_cannot_reach_the_daemons_machine(inbox, tmp_path, url, networks, words):
    (file := tmp_path / "private.json").write_text('{"type": "message"}')
    url, message = url.format(port=inbox.server_port, file=file), {"title": "", "body": "x"}
    with pytest.raises(CosmicError, match=words):
        asyncio.run(through_apprise("alice", url, networks, message | {"kind": "info"}))
    assert inbox.heard == []


def test_a_redirect_does_not_lead_a_remote_user_to_the_daemons_machine(
    inbox, tmp_path, monkeypatch
):
    # A redirect imports more modules, and here none of them has been compiled yet.
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    with closing(Inbox()) as outer:
        outer.status, outer.location = 307, f"http://127.0.0.2:{inbox.server_port}/"
        message = {"title": "", "body": "x", "kind": "info"}
        with pytest.raises(CosmicError, match="own machine"):
            asyncio.run(through_apprise("alice", f"json://{outer.address}", ["127.0.0.1"], message))
        assert outer.refused == 1
