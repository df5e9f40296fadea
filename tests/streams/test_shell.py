"""Shells and commands on real terminals."""

import hashlib
import random
import shlex
import signal
import threading
import time

import pytest

from cosmic.protocol.frames import PING_EVERY_S
from faults import Clock
from harness import COSMICAC, SLEEPER, eventually


def test_terminal_has_its_size_at_once_and_follows_a_resize(machine, job):
    for _ in range(5):
        sized = machine.terminal(
            "jobs", "exec", "-t", "box", "--", "stty", "size", rows=40, columns=120
        )
        sized.expect("40 120")
    shell = machine.shell(job, rows=40, columns=120)
    shell.ask("stty size", "40 120")
    shell.child.setwinsize(50, 100)
    shell.ask('until [ "$(stty size)" = "50 100" ]; do sleep 0.1; done; echo $((2*3))ok', "6ok")


def test_control_keys_utf8_and_the_exit_status(machine, job):
    shell = machine.shell(job)
    shell.ask("echo żółć █ $((6*7))", "żółć █ 42")
    shell.expect("# ")
    shell.type("\x10")
    shell.expect(r"\$\(\(6\*7\)\)")
    shell.type("\x15")
    shell.interrupt_sleep()
    shell.ask("echo status $?", "status 130")
    shell.type("exit 7\r")
    assert shell.wait() == 7
    assert machine.show(job)["shells"] == []


def test_a_big_paste_arrives_whole(machine, job):
    paste = random.Random(1).randbytes(1_500_000).hex().encode()
    shell = machine.shell(job)
    reader = f"stty raw -echo; echo $((2+2))go; sleep 2; head -c {len(paste)} | sha256sum"
    shell.ask(reader, "4go")
    threading.Thread(target=shell.type, args=[paste]).start()
    shell.expect(hashlib.sha256(paste).hexdigest())


@pytest.mark.parametrize("ending", ["exit", "SIGTERM", "job stopped"])
def test_the_terminal_is_restored_however_the_shell_ends(machine, job, ending):
    script = f"stty -g; sh -c 'echo pid=$$; exec {COSMICAC} jobs shell box'; echo; stty -g"
    outer = machine.terminal("-c", script, program="/bin/sh")
    pid = int(outer.expect(r"pid=(\d+)")[1])
    outer.expect("box:/workspace# ")
    outer.ask(r"printf '\033[?1049h\033[?25l\033[?1000h%s\n' $((3*3))set", "9set")
    if ending == "exit":
        outer.type("exit\r")
    elif ending == "SIGTERM":
        machine.program("sh", "-c", f"kill -{signal.SIGTERM.value} {pid}")
    else:
        machine.run("jobs", "stop", "box")
    outer.wait()
    lines = outer.output.split()
    assert lines[0] == lines[-1]
    after = outer.output.rpartition(b"9set")[2]
    assert all(reset in after for reset in (b"[?1049l", b"[?25h", b"[?1000l"))


def test_a_terminal_type_that_the_image_lacks_is_replaced(machine, job):
    machine.env["TERM"] = "xterm-ghostty"
    machine.shell(job).ask("nano", "GNU nano")


def test_exec_keeps_streams_apart_and_passes_stdin_with_its_end(machine, job):
    data = random.Random(2).randbytes(5_000_000)
    words = ["jobs", "exec", "box", "0", "--", "sh", "-c", "cat; echo warn >&2; exit 3"]
    done = machine.run(*words, input=data, code=3, text=False)
    assert (done.stdout, done.stderr) == (data, b"warn\n")
    arguments = ["a b", "$HOME", "--", "--json", ""]
    printed = machine.run("jobs", "exec", "box", "--", "printf", "<%s>", *arguments).stdout
    assert printed == "".join(f"<{each}>" for each in arguments)
    assert "not found" in machine.run("jobs", "exec", "box", "--", "nope", code=127).stderr
    assert (
        machine.run("jobs", "shell", "box", input=b"pwd; exit 4", code=4).stdout == "/workspace\n"
    )


@pytest.mark.parametrize("lines", [200_000, 2_000_000])
def test_a_slow_reader_gets_every_line(machine, job, lines):
    command = machine.spawn("jobs", "exec", "box", "--", "sh", "-c", f"seq {lines}; exit 7")
    time.sleep(4)  # longer than the engine keeps the output of a command that has ended
    assert command.stdout.read().split() == [b"%d" % n for n in range(1, lines + 1)]
    assert command.wait() == 7


def test_a_dropped_link_never_exits_0(machine, job):
    command = machine.spawn("jobs", "exec", "box", "--", "sh", "-c", "echo up; sleep 600")
    command.stdout.readline()
    machine.kill_daemon()
    assert command.wait() == 125
    assert b"connection to the daemon was lost" in command.stderr.read()
    eventually(lambda: "python3" not in machine.sh(job, "ps -eo comm"))


def test_a_command_on_a_terminal_does_not_outlive_the_daemon(machine, job):
    command = machine.terminal("jobs", "exec", "-t", "box", "--", "sleep", "600")
    eventually(lambda: 'dismissed "$1"' in machine.sh(job, "ps -ww -eo args"))
    assert "sleep" in machine.sh(job, "ps -eo comm")
    machine.kill_daemon()
    assert command.wait() == 125
    eventually(lambda: "sleep" not in machine.sh(job, "ps -eo comm"))


def test_what_a_command_leaves_in_the_background_lives_on(machine, job):
    machine.sh(job, "sleep 600 >/dev/null 2>&1 &")
    machine.kill_daemon()
    assert machine.sh(job, "pgrep -cx sleep") == "1\n"


def test_a_command_killed_under_a_memory_limit_is_told_so(machine):
    machine.create(name="box", memory="128m")
    greedy = ["jobs", "exec", "box", "--", "python3", "-c", "b'x' * 2**30"]
    assert "memory limit of 128 MiB" in machine.run(*greedy, code=137).stderr


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_command_does_not_outlive_its_client(machine, job, sent):
    command = machine.spawn("jobs", "exec", "box", "--", "sh", "-c", f"{shlex.join(SLEEPER)}; :")
    command.stdout.readline()
    command.send_signal(sent)
    assert command.wait() == {signal.SIGINT: 130, signal.SIGKILL: -9}[sent]
    eventually(lambda: not machine.sh(job, "pgrep -x sleep", code=None))


def test_quiet_streams_stay_open(machine):
    clock, wait = Clock(machine), "until [ -e go ]; do sleep 0.1; done"
    shell = machine.shell(job := machine.create(name="box"))
    shell.ask(f"echo $((2*2))up; {wait}; echo $((5*5))alive", "4up")
    command = machine.spawn("jobs", "exec", "box", "--", "sh", "-c", f"echo; {wait}; echo alive")
    command.stdout.readline()
    # Past the client's patience, and the 60 s after which docker-py gives a socket up.
    for _ in range(round(75 / PING_EVERY_S)):
        clock.skip(round(PING_EVERY_S))
        # Each wait notices the skip within a slice, and the daemon has pinged once it answers.
        time.sleep(0.1)
        machine.show(job)
    machine.sh(job, "touch go")
    shell.expect("25alive")
    assert (command.stdout.read(), command.wait()) == (b"alive\n", 0)
    assert b"cosmicac:" not in shell.output


def test_exec_takes_one_quoted_word_as_a_script_unless_it_names_a_file(machine, job):
    assert machine.run("jobs", "exec", "box", "--", "echo a && echo b").stdout == "a\nb\n"
    machine.sh(job, "echo 'echo file' >'my script'; chmod +x 'my script'")
    assert machine.run("jobs", "exec", "box", "--", "./my script").stdout == "file\n"
