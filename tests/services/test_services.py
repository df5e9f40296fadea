"""Services, through the real daemon and real sockets."""

import hashlib
import json
import re
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from cosmic import CosmicClient
from harness import eventually
from serving import call, serve, steady_calls
from team import free_port

pytestmark = pytest.mark.in_memory


def statuses(machine):
    return {job["name"]: job["status"] for job in machine.json("jobs", "list")}


def test_the_admins_idle_timeout_for_interactive_jobs_puts_no_service_to_sleep(machine):
    machine.settings('idle_timeout = "2h"\n')
    jobs = serve(machine, "one"), machine.create()
    configs = [machine.json("jobs", "show", job["id"])["config"] for job in jobs]
    assert [bool(config.get("idle_timeout")) for config in configs] == [False, True]


def test_only_the_token_gets_through_and_the_server_never_sees_it(machine):
    service = serve(machine, "one", load_s=0.3)
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", service["url"])
    assert (service["type"], service["status"], service["reason"]) == ("SERVICE", "RUNNING", None)
    for token in (None, "wrong"):
        refused = call(service | {"token": token})
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    cookies = {"Cookie": "cosmicac-1=session; own=1", "X-Forwarded-For": "spoofed"}
    reply = call(service, "/cookies", headers=cookies)
    seen = {name.lower(): value for name, value in reply.json().items()}
    assert "authorization" not in seen
    assert (seen["cookie"], seen["x-forwarded-for"]) == ("own=1", "127.0.0.1")
    assert (reply.headers["Set-Cookie"], "Clear-Site-Data" in reply.headers) == ("own=1", False)

    stream = call(service, "/stream?10000,0.01", stream=True)
    token = machine.run("jobs", "token", "llm", "--replace").stdout.strip()
    with pytest.raises(requests.RequestException):
        stream.text  # noqa: B018
    assert call(service).status_code == 401
    assert call(service | {"token": token}).json() == "one"
    shown = machine.run("jobs", "show", "llm").stdout
    assert "6 answered" in shown and "median" in shown and token not in shown

    assert call(serve(machine, "open", "--public")).json() == "open"
    assert serve(machine, "closed")["token"] == token
    assert call(service | {"token": None}).status_code == 401
    machine.until({"id": "llm-v2"}, "STOPPED")
    machine.run("jobs", "start", "llm-v2")
    eventually(lambda: call(service | {"token": token}).json() == "open")
    assert call(service | {"token": None}).status_code == 401
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}
    preflight = call(service | {"token": None}, method="OPTIONS", headers=asked)
    assert (preflight.status_code, preflight.headers["Access-Control-Allow-Headers"]) == (
        204,
        "x-a",
    )
    machine.run("jobs", "stop", "llm")
    stopped = call(service | {"token": token})
    assert (stopped.status_code, stopped.headers["Retry-After"]) == (503, "60")
    assert machine.json("jobs", "start", "llm")["url"] == service["url"]
    machine.run("jobs", "delete", "llm", "--yes")
    with pytest.raises(requests.ConnectionError):
        call(service)
    assert serve(machine, "anew")["token"] != token


def test_streams_websockets_and_large_bodies_pass_and_a_client_that_leaves_ends_its_request(
    machine,
):
    service = serve(machine, "one")
    body = bytes(range(256)) * (1 << 17)
    assert call(service, method="POST", data=body).json() == hashlib.sha256(body).hexdigest()
    with call(service, "/stream?100000,0.01", stream=True) as endless:
        assert next(endless.iter_lines(1)) == b"data: one 0"
    eventually(lambda: call(service, "/left").json())

    # A client that does not read holds the server back, long before its 1,000 MB are sent.
    with call(service, "/stream?1000,0,1000000", stream=True):
        readings = [None]
        while readings[-1] != (sent := call(service, "/progress").json()):
            readings.append(sent)
            time.sleep(0.2)
        assert sent < 100

    url, token = service["url"].replace("http", "ws") + "/socket", f"Bearer {service['token']}"
    with connect(url, additional_headers={"Authorization": token}, proxy=None) as websocket:
        websocket.send("hello")
        assert websocket.recv() == "hello"
        with pytest.raises(ConnectionClosed, match="4321"):
            websocket.recv()
    with pytest.raises(InvalidStatus, match="401"):
        connect(url, proxy=None)


@pytest.mark.slow
def test_a_request_wakes_it_by_evicting_a_training_that_goes_on_when_it_sleeps(machine):
    service = serve(machine, "one", "--gpu", "h100:2", "--idle-timeout", "1s", load_s=0.3)
    script = "touch $COSMIC_CHECKPOINT_DIR/saved; echo attempt $COSMIC_ATTEMPT; sleep 600"
    training = machine.batch(script, "--gpu", "h100", "--preemptible")
    machine.until_logged(training, "attempt 1")
    assert call(service | {"token": "wrong"}).status_code == 401
    assert machine.show(service)["status"] == "SLEEPING"
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda _: call(service).json(), range(20))) == {"one"}
    machine.until_logged(training, "attempt 2")
    assert machine.show(service)["traffic"]["wakes"] > 0

    machine.run("jobs", "stop", training["id"])
    holder = machine.until(machine.batch("sleep 600", "--gpu", "h100", "--name", "mine"), "RUNNING")
    refused = call(service)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "30")
    assert "other jobs hold" in refused.text and "mine" not in refused.text
    machine.until(service, "SLEEPING")
    machine.run("jobs", "stop", holder["id"])
    attempts = machine.show(service)["attempt"]
    machine.run("jobs", "start", "llm")
    eventually(lambda: machine.show(service)["attempt"] > attempts)
    assert call(service).json() == "one"


@pytest.mark.parametrize("gpus", ["h100", "h100:2"], ids=["with room", "with no room"])
@pytest.mark.slow
def test_an_update_drops_no_request_and_a_bad_one_leaves_the_old_version(machine, gpus):
    first = serve(machine, "one", "--gpu", gpus)
    with steady_calls(first) as answers:
        said = serve(machine, "bad", "--gpu", gpus, "--start-timeout", "1s", load_s=600, code=1)
        assert "answers / with the status 503" in said and "llm goes on" in said
        assert call(first).json() == "one"
        stream = call(first, "/stream?30,0.05", stream=True)
        second = serve(machine, "two", "--gpu", gpus, load_s=0.3)
        assert stream.text.endswith("one 29\n\n")
        eventually(lambda: answers[-1] == "two")
        assert (second["url"], second["token"]) == (first["url"], first["token"])
        machine.until(first, "STOPPED", reason="update")
        assert statuses(machine) == {"llm": "RUNNING", "llm-v2": "FAILED", "llm-v1": "STOPPED"}
        machine.run("jobs", "start", "llm-v1")
        eventually(lambda: answers[-1] == "one")
        assert set(statuses(machine)) == {"llm", "llm-v2", "llm-v3"}
    assert set(answers) == {"one", "two"}


def test_a_crash_restarts_it_and_tells_its_owner(machine, inbox):
    machine.run("notify", "add", f"json://{inbox.address}")
    service = serve(machine, "one")
    assert call(service, "/crash?0").status_code == 502
    (message,) = eventually(lambda: inbox.heard)
    assert call(service).json() == "one"
    assert "llm has crashed, and is started again. Its command exited with 0." in message["message"]


def test_mistakes_are_named(machine):
    flags = "serve", "--port", free_port(), "--retries", "0"
    assert "--name" in machine.run(*flags, "true", code=1).stderr
    said = machine.run(*flags, "--name", "llm", "echo no such model; exit 3", code=1).stderr
    assert "no such model" in said and "exited with 3" in said
    machine.batch("true", "--name", "fit")
    assert "another name" in machine.run(*flags, "--name", "fit", "true", code=1).stderr
    assert "no service" in machine.run("jobs", "token", "fit", code=1).stderr
    assert machine.batch("true", "--name", "llm")["name"] == "llm-2"


def test_its_port_and_token_outlast_the_daemon_and_a_program_that_takes_the_port(machine):
    service = serve(machine, "one", "--idle-timeout", "0.5s")
    machine.until(service, "SLEEPING")
    machine.kill_daemon()
    with socket.create_server(("127.0.0.1", int(service["url"].rpartition(":")[2]))):
        assert "Another program" in machine.json("jobs", "show", "llm")["stalled"]
    eventually(lambda: not machine.show(service)["stalled"])
    assert call(service).json() == "one"


def test_on_a_team_it_has_tls_and_counts_for_prometheus(team):
    alice = team.serve().join("alice")
    service = serve(alice, "one")
    trusted = re.search("SSL_CERT_FILE=(.*)", alice.run("jobs", "token", "llm").stderr)[1]
    assert service["url"].startswith("https://127.0.0.1:")
    assert call(service, verify=trusted).json() == "one"
    team.admin.run("jobs", "token", service["id"], code=1)
    boss = team.join("boss", "--admin")
    url = f"https://127.0.0.1:{team.port}"
    with pytest.warns(match="Unverified"):
        metrics = call({"url": url, "token": boss.key}, "/v1/metrics", verify=False).text
    assert 'cosmicac_service_requests_total{code="200",service="llm",user="alice"} 1' in metrics
    assert 'cosmicac_service_latency_seconds_count{service="llm",user="alice"} 1' in metrics


def test_the_sdk_serves(machine):
    first = serve(machine, "one")
    sdk = f"""import cosmic, json
print(json.dumps(cosmic.CosmicClient().serve("python3 server.py two", "llm", {free_port()})))"""
    second = json.loads(machine.program(sys.executable, "-c", sdk).stdout)
    assert (second["url"], call(second).json()) == (first["url"], "two")


def test_serve_waits_for_a_slow_server_and_gives_up_only_on_the_queue(machine, monkeypatch):
    monkeypatch.setattr("cosmic.client.client._READY_WAIT_S", 0.1)
    monkeypatch.setenv("COSMIC_HOME", str(machine.home))
    client, flags = CosmicClient(), ["--no-wait", "--gpu", "h100:2"]
    ready = client.wait_until_ready(serve(machine, "slow", *flags, load_s=1)["id"])
    assert (ready.status, ready.reason) == ("RUNNING", None)
    behind = serve(machine, "other", *flags, "--name", "other")
    assert client.wait_until_ready(behind["id"]).status == "QUEUED"
