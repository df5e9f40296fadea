"""One machine behind a real sshd."""

import json
import re
import sys

import pytest

from harness import USER, WORK, eventually
from lab import PASSWORD

NOISE = "echo 'Welcome!'; printf '\\377\\0no line break'; echo 'module: not found' >&2\n"
FETCH = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"
SIGN_IN = """
import json, sys, urllib.error, urllib.request as u
address, _, link = sys.argv[1].partition("/#link=")
browser = u.build_opener(u.HTTPCookieProcessor())
def ask(path, body=None, **headers):
    headers |= {"Origin": address, "Content-Type": "application/json"}
    try:
        return json.load(browser.open(u.Request(address + path, body, headers)))
    except urllib.error.HTTPError as error:
        return error.code
print(b"<html" in browser.open(address).read(), ask("/v1/jobs"))
proof = ask("/v1/web/session", json.dumps({"link": link}).encode())["proof"]
print(ask("/v1/jobs", **{"Cosmic-Proof": proof})[0]["name"])
"""


def test_everything_goes_through_one_connection_of_an_sshd_that_forwards_nothing(laptop, machine):
    for name in (".bashrc", ".bash_profile"):
        (machine.home / name).write_text(NOISE)
    banner = machine.write("banner", "Permission denied (to strangers).\n")
    box = laptop.join("box", machine, f"Banner={banner}", "DisableForwarding=yes", "MaxSessions=1")
    assert laptop.json("login")[1] == {"name": "box", "url": "ssh://box", "current": True}
    laptop.write("index.html", "first")
    job = laptop.create(
        "--upload", name="dev", gpu="h100", user="me", command="python3 -m http.server"
    )
    assert "login" not in job and machine.show(job)["config"]["user"] == f"{USER}:{USER}"
    laptop.write("index.html", "second")
    laptop.run("jobs", "sync", "dev")
    data = laptop.write("data", bytes(range(256)) * 40_000).read_bytes()
    laptop.run("jobs", "cp", "data", "box/dev:")
    laptop.run("jobs", "cp", "dev:data", "back")
    assert (laptop.cwd / "back").read_bytes() == data

    forward = laptop.spawn("jobs", "forward", "dev", "0:8000")
    address = "http://" + forward.stdout.readline().decode().strip()
    fetch = (sys.executable, "-c", FETCH, address)
    eventually(lambda: laptop.program(*fetch, code=None).stdout == "second\n")
    laptop.run("jobs", "ssh-config", "--install")
    assert laptop.program("ssh", "dev.cosmic", "cat index.html").stdout == "second"
    web = laptop.spawn("web", "--no-browser")
    link = web.stdout.readline().decode().strip()
    assert laptop.program(sys.executable, "-c", SIGN_IN, link).stdout == "True 401\ndev\n"

    before = machine.daemon_pid()
    laptop.run("--on", "box", "daemon", "stop")
    laptop.write("train.py", "print(6 * 7)")
    sdk = "from cosmic import CosmicClient as C; c = C(); job = c.submit('train.py'); c.wait(job)"
    said = laptop.program(sys.executable, "-c", f"{sdk}; print(c.get_results(job).output)").stdout
    assert said.split() == ["42"]
    assert laptop.json("daemon", "status", "--on", "box")["pid"] not in (before, None)
    assert box.logins() == 1
    assert re.findall(r":(\d+) ", box.namespaces.run("ss", "-Hltn")) == ["22"]
    laptop.run("logout")
    eventually(lambda: "ssh" not in laptop.namespaces.run("ss", "-Htp"))


def test_a_shell_goes_on_at_the_exact_byte_after_the_link_is_cut(laptop, machine):
    box = laptop.join("box", machine)
    job = laptop.create(name="dev")
    shell = laptop.shell(job)
    count = (
        "for n in $(seq 4000); do echo $n; test $n != 2000 || until test -e go; do sleep .1; done"
    )
    shell.ask(f"{count}; done; touch over", "\n2000\r\n")
    box.unplug()
    machine.sh(job, "touch go; until test -e over; do sleep .1; done")
    shell.type("echo $((6 * 7))typed\r")
    box.plug_in()
    shell.expect("42typed")
    numbers = re.findall(rb"(?<=[\r\n])(\d+)(?=\r\n)", bytes(shell.output))
    assert list(map(int, numbers)) == list(range(1, 4001))
    assert box.logins() == 2


def test_ssh_asks_on_the_terminal_through_a_jump_host_and_only_once(laptop, machine, machines):
    box = laptop.reach("gate", machine, "AuthenticationMethods=publickey,password")
    laptop.add("config", f"Host inner\n HostName {box.address}\n ProxyJump gate\n")
    laptop.add("config", " RemoteCommand tmux\n RequestTTY force\n")
    said = laptop.run("login", "ssh://inner", code=1).stderr
    assert "ssh does not know the host key of inner. Run `ssh inner`" in said

    terminal = laptop.terminal("--norc", program="/bin/bash")
    terminal.ask(
        "cosmicac login ssh://inner --name lab; cosmicac gpus --watch", "fingerprint..\\? "
    )
    terminal.ask("yes", "password: ")
    terminal.ask(PASSWORD, "password: ")
    terminal.ask(PASSWORD, "(?s)Now using lab.*H100")
    terminal.type("\x03")
    terminal.ask("echo $((6 * 7))", "42")
    terminal.child.close(force=True)
    assert len(laptop.json("gpus")) == 4 and box.logins() == 2

    laptop.run("logout")
    assert "give a password or a code" in laptop.run("login", "ssh://inner", code=1).stderr
    (laptop.ssh / "known_hosts").write_text(
        f"{box.address} {(laptop.ssh / 'id_ed25519.pub').read_text()}"
    )
    assert "not the one that ssh knows" in laptop.run("login", "ssh://gate", code=1).stderr
    assert "Could not resolve" in laptop.run("login", "ssh://nowhere.invalid", code=1).stderr
    assert "Write it like" in laptop.run("login", "ssh://-oProxyCommand=id", code=1).stderr
    assert [each["name"] for each in laptop.json("login")] == ["local"]


def test_what_a_machine_lacks_is_named_and_install_needs_no_root(laptop, machine):
    wheels, profile = WORK / "dependency-wheels", machine.home / ".bash_profile"
    machine.env |= {"PATH": "/usr/bin:/bin", "PIP_NO_INDEX": "1", "PIP_NO_COMPILE": "0"}
    laptop.reach("box", machine).known()

    def refusal(*flags):
        return laptop.run("login", "ssh://box", *flags, code=1).stderr

    profile.write_text("PATH=/nowhere COSMIC_SSH_PATH=\n")
    assert "box has no Python 3.10 or later" in refusal()
    profile.write_text("exec sh\n")
    assert "`cosmicac login ssh://box --install` puts it in your home" in refusal()

    # As on Debian before an admin has installed python3-venv.
    lacking = 'case "$*" in "-m venv /"*) exit 1 ;; esac; exec /usr/bin/python3 "$@"'
    bare = machine.write("bin/python3", f"#!/bin/sh\n{lacking}\n", 0o755).parent
    profile.write_text(f"PATH={bare}:$PATH\n")
    assert "No matching distribution" in refusal("--install")
    assert not list(machine.home.glob(".local/share/cosmicac/installs/*"))
    found = f"PATH={bare}:$PATH\nexport PIP_FIND_LINKS={wheels}\n"
    profile.write_text(f"{found}DOCKER_HOST=unix:///nowhere\n")
    assert re.search("box cannot run jobs yet.*Docker", refusal("--install"))
    profile.write_text(found)
    laptop.run("login", "ssh://box")
    assert laptop.run("run", "--", "cosmicac", "--version").stdout == laptop.run("--version").stdout
    assert "pytorch" in laptop.run("templates").stdout
    assert laptop.spawn("web", "--no-browser").stdout.readline().startswith(b"http://127.0.0.1:")
    command = (machine.home / ".local/bin/cosmicac").resolve()
    with open(f"/proc/{machine.daemon_pid()}/cmdline") as running:
        assert running.read().startswith(str(command.parent))


WITHOUT_UNIX = """
import functools, os, signal, socket, sys
socket.socketpair = functools.partial(socket.socketpair, socket.AF_UNIX)
for module, names in [
    (socket, "AF_UNIX"),
    (os, "getuid getgid getpgrp tcgetpgrp setsid fork"),
    (signal, "SIGHUP SIGQUIT SIGWINCH SIGCONT SIGTSTP SIGKILL pause pthread_sigmask"),
]:
    for name in names.split():
        delattr(module, name)
sys.modules.update(dict.fromkeys(["termios", "tty", "pty", "fcntl", "pwd", "grp", "resource"]))
from cosmic.cli import start
start()
"""


def test_the_client_needs_neither_termios_nor_unix_sockets(laptop, machine):
    box = laptop.reach("box", machine).known()
    laptop.write("job.config.json", json.dumps({"name": "dev"}))

    def run(*words, **options):
        return laptop.program(sys.executable, "-c", WITHOUT_UNIX, *words, **options)

    assert "login ssh://HOST" in run("jobs", "list", code=1).stderr
    assert "templates" in run("--help").stdout
    run("login", "ssh://box")
    run("jobs", "create")
    assert run("run", "--", "sh", "-c", "ls; exit 3", code=3).stdout == "job.config.json\n"
    run("jobs", "cp", "job.config.json", "dev:copy")
    assert run("jobs", "exec", "dev", "--", "cat", "copy", "-", input=b"!").stdout.endswith("}!")
    shell = laptop.terminal("-c", WITHOUT_UNIX, "jobs", "shell", "dev", program=sys.executable)
    shell.expect("dev:/workspace")
    shell.ask("echo $((6 * 7)); exit 5", "42")
    assert shell.wait() == 5 and box.logins() == 6


@pytest.mark.slurm
def test_a_slurm_login_node_is_reached_the_same_way(laptop, machine):
    machine.engine.reserve("h100")
    laptop.join("cluster", machine, own_network=False)
    laptop.write("data", "from the laptop")
    assert laptop.run("run", "--gpu", "any", "--", "cat", "data").stdout == "from the laptop"
    shell = laptop.terminal("jobs", "shell", laptop.create(name="dev")["id"])
    shell.ask("echo $((6 * 7))", "42")
    assert laptop.json("daemon", "status", "--on", "cluster")["backend"] == "slurm"
