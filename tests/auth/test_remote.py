"""Logins, keys and TLS."""

import json
import re
import subprocess
import sys

import pytest

from cosmic import CosmicClient
from cosmic.protocol.errors import Forbidden, NotFound
from cosmicd.api.app import ROUTERS
from harness import COSMICAC
from nginx import nginx_before
from team import ask, free_port

ROUTES = [
    (next(iter(getattr(route, "methods", ["WEBSOCKET"]))), prefix + route.path)
    for router, prefix in ROUTERS
    for route in router.routes
    if getattr(route, "include_in_schema", True)
]


def certificate(machine):
    files = machine.cwd / "cert.pem", machine.cwd / "key.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    argv = ["openssl", "req", *options.split(), "-out", files[0], "-keyout", files[1]]
    subprocess.run(argv, check=True, capture_output=True, **machine.identity())
    return files


def use_everything(laptop):
    job = laptop.create(name="box", gpu="h100", command="python3 -m http.server -b 127.0.0.1 8000")
    laptop.shell(job).ask("echo $((6*7))up", "42up")
    data = laptop.write("data", bytes(range(256)) * 20_000).read_bytes()
    laptop.run("jobs", "cp", "data", "box:")
    laptop.run("jobs", "cp", "box:data", "back")
    assert (laptop.cwd / "back").read_bytes() == data
    assert laptop.run("run", "--", "cat", "data", "-", input=data, text=False).stdout == data * 2
    laptop.write("t.py", "open('out', 'w').write('made')")
    sdk = """if True:
        import urllib.request
        from cosmic import CosmicClient
        client = CosmicClient()
        job = client.submit("t.py")
        list(client.logs(job, follow=True))
        print(client.get_results(job, "results").files["out"].read_text())
        with client.forward("box", 8000) as forward:
            print(len(urllib.request.urlopen(f"http://127.0.0.1:{forward.port}/data").read()))
    """
    assert laptop.program(sys.executable, "-c", sdk).stdout.split() == ["made", str(len(data))]
    assert not laptop.state.exists()


def test_a_colleague_joins_with_one_line_and_uses_everything(team):
    team.admin.run("jobs", "list")  # the private daemon that this starts must give way
    ada = team.serve().join("ada")
    use_everything(ada)
    assert (ada.home / "logins.json").stat().st_mode & 0o777 == 0o600
    secret = ada.key.partition(".")[0].encode()
    assert not any(secret in file.read_bytes() for file in team.admin.state.glob("store.db*"))

    shell = ada.shell({"id": "box", "name": "box"}, "--new")
    team.kill_daemon()
    team.serve()
    shell.ask("echo $((7*7))back", "49back")


def test_behind_nginx_with_the_documented_settings(team):
    folder, port = team.admin.cwd, free_port()
    cert, key = certificate(team.admin)
    team.serve(f'public_url = "https://127.0.0.1:{port}"\npin_certificate = false\n')
    with nginx_before(team, port, cert, key):
        invitation, laptop = team.admin.json("users", "add", "ada"), team.laptop()
        laptop.env |= {"COSMIC_URL": invitation["url"], "COSMIC_API_KEY": invitation["key"]}
        assert "is not trusted" in laptop.run("jobs", "list", code=1).stderr
        laptop.env["SSL_CERT_FILE"] = str(cert)
        use_everything(laptop)
        assert "cosmic_" not in (folder / "access.log").read_text()
        team.kill_daemon()
        assert "502" in laptop.run("jobs", "list", code=1).stderr


@pytest.mark.in_memory
def test_logins_are_switched_and_a_changed_certificate_is_refused(team):
    laptop = team.serve().join("ada")
    bob = team.admin.json("users", "add", "bob")
    laptop.run("login", bob["url"], "--key", bob["key"], "--name", "second")
    assert [user["name"] for user in laptop.json("users")] == ["bob"]
    laptop.run("login", f"ada@127.0.0.1:{team.port}")
    assert [user["name"] for user in laptop.json("users")] == ["ada"]
    laptop.run("logout", "second")
    assert [each["current"] for each in laptop.json("login")] == [False, True]
    bob = team.admin.json("users", "key", "bob")
    laptop.env |= {"COSMIC_URL": bob["url"], "COSMIC_API_KEY": bob["key"]}
    assert [user["name"] for user in laptop.json("users")] == ["bob"]

    team.admin.run("daemon", "stop")
    cert, key = certificate(team.admin)
    team.serve("", "--certificate", cert, "--key", key)
    assert "your key was not sent" in laptop.run("jobs", "list", code=1).stderr
    assert team.join("eve").json("jobs", "list") == []


def test_revoking_a_key_ends_its_open_streams_and_not_its_jobs(team):
    ada = team.serve().join("ada")
    job = ada.create(name="box", command="echo up")
    shell, following = ada.shell(job), ada.spawn("jobs", "logs", "-f", "box")
    waiting = ada.spawn("jobs", "wait", "box")
    command = ada.spawn("jobs", "exec", "box", "--", "sh", "-c", "echo up; sleep 600")
    assert following.stdout.readline() == command.stdout.readline() == b"up\n"
    team.admin.run("users", "revoke", "ada")
    shell.expect("revoked")
    assert (shell.wait(), command.wait(), following.wait()) == (125, 125, 1)
    assert all(b"revoked" in each.stderr.read() for each in (command, following, waiting))
    assert team.admin.show(job)["status"] == "RUNNING"
    assert "still has jobs" in team.admin.run("users", "remove", "ada", code=1).stderr
    team.admin.run("jobs", "delete", "--yes", "box@ada")
    team.admin.run("users", "remove", "ada")
    assert team.join("ada").json("usage") == []
    assert [row["user"] for row in team.admin.json("usage")] == ["ada (removed)"]


@pytest.mark.in_memory
@pytest.mark.slow
def test_every_route_needs_a_key_and_none_reaches_anothers_job(team):
    ada, bob = team.serve().join("ada"), team.admin.json("users", "add", "bob")["key"]
    root = team.admin.json("users", "add", "root", "--admin")["key"]
    job = ada.create(name="private-name")
    spec = json.loads(ask(team, "GET", "/v1/openapi.json", bob)[1])
    published = {(verb.upper(), path) for path, verbs in spec["paths"].items() for verb in verbs}
    assert published == {route for route in ROUTES if route[0] != "WEBSOCKET"}
    query = "?path=x&name=x&revision=x&priority=1&upload=x&other=x"
    for method, route in [*ROUTES, ("GET", "/v1/openapi.json"), ("GET", "/unknown")]:
        if (method, route) == ("POST", "/v1/web/session"):
            assert (
                ask(team, method, route, body="{}", Origin=f"https://127.0.0.1:{team.port}")[0]
                == 401
            )
            continue
        path = re.sub("{.+?}", "1", route.replace("{job}", job["id"])) + query
        for key in (None, "cosmic_wrong"):
            assert ask(team, method, path, key)[0] == 401, route
        if "{job}" in route and method != "WEBSOCKET":
            status, said = ask(team, method, path, bob, "{}")
            assert status in (403, 404), route
            assert b"private-name" not in said
            if re.search(
                "editors|diff|rerun|export|file|folder|logs|results|shells|start|sync|metrics|summary|tensor",
                route,
            ):
                assert ask(team, method, path, root, "{}")[0] == 403, route
        elif re.search("users|drained|v1/metrics", route):
            assert ask(team, method, path, bob, "{}")[0] == 403, route
    for key, refusal in ((bob, NotFound), (root, Forbidden)):
        client = CosmicClient(f"https://127.0.0.1:{team.port}", key)
        for method, route in ROUTES:
            if method == "WEBSOCKET" and "{job}" in route:
                with pytest.raises(refusal):
                    client.open_channel(job["id"], route.rpartition("/")[2], {})
    assert ask(team, "GET", "/v1/jobs?everyone=true", bob)[0] == 403
    assert ask(team, "POST", "/v1/jobs", bob, " " * (3 << 20))[0] == 413
    assert b"A request can" in ask(team, "PUT", "/v1/secrets/files", bob, " " * (3 << 20))[1]
    status, said = ask(team, "GET", "/v1/jobs", bob, **{"Cosmic-Protocol": "1"})
    assert (status, b"Upgrade the older" in said) == (400, True)


def test_the_unit_runs_this_daemon_as_this_user(machine):
    machine.env["COSMIC_HOME"] = f'{machine.home}/100% "odd"'
    words = [COSMICAC, "daemon", "install", "--listen", "0.0.0.0:7443", "--print"]
    unit = machine.spawn_program(*words, user=0).stdout.read().decode()
    assert f'ExecStart="{sys.executable}" "-m" "cosmicd" "--listen=0.0.0.0:7443"\n' in unit
    assert f'"COSMIC_HOME={machine.home}/100%% \\"odd\\""' in unit
    assert all(line in unit for line in ("User=root", "KillMode=process", "WantedBy=multi-user"))


@pytest.mark.in_memory
def test_many_wrong_keys_shut_an_address_out_except_for_a_key_that_has_worked_there(team):
    ada = team.serve().join("ada")
    unused = team.admin.json("users", "key", "ada")["key"]
    answers = [ask(team, "GET", "/v1/me", f"wrong{n}")[0] for n in range(32)]
    assert answers == [401] * 30 + [429] * 2
    assert [ask(team, "GET", "/v1/me", key)[0] for key in (ada.key, unused)] == [200, 429]
