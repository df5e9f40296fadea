"""`jobs logs`."""

from harness import eventually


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
    files = list(machine.state.glob("jobs/*/attempts/*/log"))
    eventually(lambda: sum(file.stat().st_blocks * 512 for file in files) < 1.1 * (1 << 20))
