"""A shell outlives its client, its connection and the daemon."""

import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest

from cosmicd.streams.holder.history import KEPT_BYTES, History
from harness import eventually, is_alive

DETACH = "\x1ed"
COUNTS = "python3 -c \"import time\nfor n in range({}): print(f'line{{n}}'); time.sleep({})\""
FLOODS = "seq 8000000; touch flooded; echo $((7*7))done"
WAITS = "echo $((2*2))go; until test -e go; do sleep 0.1; done"


def let_go(machine):
    """End WAITS without the daemon."""
    (workspace,) = machine.state.glob("workspaces/*")
    (workspace / "go").touch()


def shells(machine, job):
    return [(each["number"], each["attached"]) for each in machine.show(job)["shells"]]


def holder_memory(machine):
    status = Path(f"/proc/{machine.daemon_processes()['cosmicd.streams.holder']}/status")
    return int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) << 10


def test_output_resumes_at_the_exact_byte_through_daemon_deaths(machine, job):
    shell = machine.shell(job)
    shell.type(COUNTS.format(3000, 0.002) + "\r")
    for line, ending in ((100, signal.SIGKILL), (1200, signal.SIGTERM), (2400, signal.SIGKILL)):
        shell.expect(f"line{line}\r")
        os.kill(eventually(machine.daemon_pid), ending)
    shell.expect("line2999\r")
    assert re.findall(rb"line(\d+)\r\n", shell.output + b"\n") == [b"%d" % n for n in range(3000)]
    shell.type("exit 9\r")
    assert shell.wait() == 9


def test_no_keystroke_is_lost_or_doubled(machine, job):
    shell = machine.shell(job)
    shell.ask("stty -echo; echo $((2*4))go; cat >typed; echo $((3*4))end", "8go")
    typed = [f"key{n}\n" for n in range(1500)]

    def type_all():
        for keys in typed:
            shell.type(keys)
            time.sleep(0.004)

    typist = threading.Thread(target=type_all)
    typist.start()
    while typist.is_alive():
        machine.kill_daemon()
        typist.join(1.5)
    shell.type("\x04")
    shell.expect("12end")
    assert machine.sh(job, "cat typed") == "".join(typed)


def test_a_killed_client_returns_to_its_shell_with_recent_output(machine, job):
    first = machine.shell(job)
    first.ask(r"MINE=yes; printf '\033[6n\033[c'; echo $((6*7))said", "42said")
    first.kill()
    machine.wait_for(job, lambda: shells(machine, job) == [(1, False)])
    assert re.search(r"1 +detached", machine.run("jobs", "show", "box").stdout)

    other = machine.shell(job, "--new")
    other.ask("echo [$MINE]", r"\[\]")
    again = machine.terminal("jobs", "shell", "box")
    again.expect("Back in shell 1")
    again.expect("42said")
    again.ask("echo [$MINE]", r"\[yes\]")
    assert b"\x1b[6n" not in again.output
    assert shells(machine, job) == [(1, True), (2, True)]


def test_a_full_screen_program_redraws(machine, job):
    first = machine.shell(job)
    first.ask("nano notes.txt", "GNU nano")
    # Enough typing to push the first painting of the screen out of the replay.
    first.type("kept text\r" + "x\x7f" * 3)
    for _ in range(30):
        first.type("\x07")
        first.expect("help text")
        first.type("\x18")
        first.expect("kept text")
    first.type(DETACH)
    assert first.wait() == 0
    assert b"\x1b[?1049l" in first.output.rpartition(b"kept text")[2]
    again = machine.terminal("jobs", "shell", "box", rows=30, columns=100)
    machine.wait_for(job, lambda: "Exit" in again.screen().splitlines()[29])
    assert "notes.txt" in again.screen().splitlines()[0]
    assert "kept text" in again.screen()
    assert b"\x1b[?1049h" in again.output


def test_shells_are_picked_and_killed(machine, job):
    for name in ("one", "two"):
        shell = machine.shell(job, "--new")
        shell.ask(f"NAME={name}; (trap '' HUP; exec sleep 600) & echo $((1+2))set", "3set")
        shell.type(DETACH)
        shell.expect("goes on")
    picked = machine.shell(job, "--attach", "1")
    picked.ask("echo [$NAME]", r"\[one\]")
    machine.run("jobs", "shell", "box", "--kill", "2")
    assert shells(machine, job) == [(1, True)]
    assert machine.sh(job, "pgrep -cx sleep") == "1\n"
    assert "no shell 2" in machine.run("jobs", "shell", "box", "--kill", "2", code=125).stderr
    machine.run("jobs", "stop", "box")
    assert shells(machine, job) == []


@pytest.mark.parametrize("stalled", ["client", "daemon"])
def test_a_stalled_viewer_does_not_stall_training_or_cost_memory(machine, engine, job, stalled):
    shell = machine.shell(job)
    shell.ask(f"{WAITS}; {FLOODS}", "4go")
    pid = shell.child.pid if stalled == "client" else machine.daemon_pid()
    os.kill(pid, signal.SIGSTOP)
    let_go(machine)
    eventually(lambda: list(machine.state.glob("workspaces/*/flooded")))
    assert holder_memory(machine) < 30 << 20
    os.kill(pid, signal.SIGCONT)
    shell.expect("older output was skipped")
    shell.expect("8000000\r\n49done")
    shell.ask("echo $((8*8))live", "64live")


def test_a_client_that_was_away_gets_the_end_of_its_shell(machine, job):
    shell = machine.shell(job)
    shell.ask(f"{WAITS}; echo $((5*5))last; exit 6", "4go")
    os.kill(shell.child.pid, signal.SIGSTOP)
    machine.kill_daemon()
    let_go(machine)
    eventually(lambda: machine.show(job)["shells"][0]["ended"])
    os.kill(shell.child.pid, signal.SIGCONT)
    shell.expect("25last")
    assert shell.wait() == 6


def test_a_shell_that_ends_unseen_can_still_be_read(machine, job):
    shell = machine.shell(job)
    shell.ask(f"{WAITS}; echo $((5*5))last; exit 6", "4go")
    shell.type(DETACH)
    shell.wait()
    let_go(machine)
    machine.wait_for(job, lambda: machine.show(job)["shells"][0]["ended"])
    assert b"Shell 1 has ended" in machine.shell(job).output
    reading = machine.terminal("jobs", "shell", "box", "--attach", "1")
    reading.expect("25last")
    assert reading.wait() == 6
    assert shells(machine, job) == [(2, True)]


def test_a_suspended_client_takes_the_terminal_back(machine, job):
    bash = machine.terminal("--norc", program="/bin/bash")
    pid = int(bash.ask("sh -c 'echo pid=$$; exec cosmicac jobs shell box'", r"pid=(\d+)")[1])
    bash.expect("box:/workspace# ")
    os.kill(pid, signal.SIGTSTP)
    bash.expect("Stopped")
    bash.ask("fg", "cosmicac jobs shell")
    eventually(lambda: not bash.child.getecho())
    bash.type(DETACH)
    bash.expect("goes on")


def test_history_is_capped_in_bytes_and_remembers_modes():
    history = History()
    history.add(b"\x1b[?1049h\x1b[?25l\x1b[?1000h\x1b[?1000l")
    for _ in range(100):
        history.add("█\n".encode() * 30_000)
        assert history.end - history.start <= KEPT_BYTES
    assert history.replay().startswith("\x1b[?1049h\x1b[?25l█\n".encode())


def test_the_holder_ends_once_its_jobs_are_deleted(machine, job):
    machine.shell(job).kill()
    holder = machine.daemon_processes()["cosmicd.streams.holder"]
    machine.run("jobs", "delete", "--yes", job["id"])
    eventually(lambda: not is_alive(holder))
