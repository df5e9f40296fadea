"""`jobs logs`."""

import subprocess

import pytest

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE, eventually


def test_logs_are_byte_exact_and_tail_counts_lines(machine):
    expected = "█".encode() * 100_000 + b"\n\xff\n\nEND"
    machine.write("data", expected)
    job = machine.batch("cat data")
    assert machine.logs(job, "-f") == machine.logs(job) == expected
    for count, tail in {0: b"", 1: b"END", 3: b"\xff\n\nEND", 99: expected}.items():
        assert machine.logs(job, "--tail", count) == tail


def test_progress_shows_at_once_and_following_survives_the_daemon(machine):
    job = machine.batch(r"printf '10%%\r'; until test -e go; do sleep 0.1; done; printf done")
    following = machine.spawn("jobs", "logs", "-f", job["id"])
    assert following.stdout.read(4) == b"10%\r"
    machine.kill_daemon()
    machine.sh(job, "touch go", code=None)
    assert (following.stdout.read(), following.wait()) == (b"done", 0)


def test_the_cap_keeps_the_newest_output_and_frees_the_rest(machine):
    machine.settings('log_limit = "1MiB"\n')
    job = machine.batch("seq 2000000; exit 1", "--retries", "1")
    machine.run("jobs", "wait", job["id"], code=1)
    read = machine.run("jobs", "logs", job["id"], text=False)
    assert read.stdout == b"".join(b"%d\n" % n for n in range(1, 2_000_001))[-(1 << 20) :]
    assert b"older output" in read.stderr
    files = list(machine.state.glob("jobs/*/attempts/*/written/log"))
    assert len(files) == 2
    eventually(lambda: sum(file.stat().st_blocks * 512 for file in files) < 1.1 * (1 << 20))


@pytest.mark.parametrize("image", [PYTHON_IMAGE, BUSYBOX_IMAGE])
def test_a_program_that_opens_its_stderr_by_name_erases_nothing(machine, image):
    script = "seq 1000; echo w >/dev/stderr; sleep 600 & echo end >/dev/stdout"
    job = machine.batch(script, "--image", image)
    expected = "".join(f"{each}\n" for each in (*range(1, 1001), "w", "end")).encode()
    assert machine.logs(job, "-f") == machine.logs(job) == expected


@pytest.mark.parametrize("image", [PYTHON_IMAGE, BUSYBOX_IMAGE])
def test_a_flood_is_bounded_while_the_daemon_is_down(machine, image):
    machine.settings('log_limit = "1MiB"\n')
    flood = "yes 0123456789012345678901234567890123456789 | head -c 400000000"
    script = f"until [ -e go ]; do sleep 0.1; done; {flood}; echo; echo end; touch done"
    job = machine.until(machine.batch(script, "--image", image), "RUNNING")
    machine.kill_daemon()
    (workspace,) = machine.state.glob("workspaces/*")
    (workspace / "go").touch()
    eventually((workspace / "done").exists)
    (log,) = machine.state.glob("jobs/*/attempts/*/written/log")
    assert log.stat().st_blocks * 512 < 100 << 20
    machine.until(job, "SUCCEEDED")
    last = b"end\n" if image == PYTHON_IMAGE else b"output is being dropped\n"
    assert machine.logs(job, "--tail", 1).endswith(last)


def test_one_jobs_flood_holds_up_no_others_log_and_goes_with_it(machine):
    machine.settings('log_limit = "4MiB"\n')
    flood = machine.batch("yes", "-N", "2")
    machine.spawn("jobs", "logs", "-f", flood["id"], stdout=subprocess.DEVNULL)
    merged = machine.state / f"merged/{flood['id']}.log"
    machine.wait_for(flood, lambda: merged.exists() and merged.stat().st_size > 100 << 20)
    quiet = machine.run("run", "-N", "2", "--", "echo", "hello").stdout
    assert sorted(quiet.splitlines()) == ["[shard-0] hello", "[shard-1] hello"]
    assert merged.stat().st_blocks * 512 < 32 << 20
    machine.run("jobs", "delete", "--yes", flood["id"])
    assert not list(machine.state.glob(f"merged/{flood['id']}*"))
