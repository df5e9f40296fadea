"""Whatever a container can write is read within bounds, to a result or a clear error."""

import asyncio
import errno
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosmic.protocol.errors import CosmicError
from cosmicd import aio
from cosmicd.backends.cluster.access import activity_from
from cosmicd.backends.control_files import environment_script
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.interface.launch import Allocation
from cosmicd.backends.kubernetes import states
from cosmicd.backends.kubernetes.storage.job_files import found_files
from cosmicd.backends.record import Record
from cosmicd.backends.slurm.attempts import Attempts
from cosmicd.backends.slurm.observer import Observer
from cosmicd.backends.slurm.queue import Queue
from cosmicd.backends.usage_line import usage_from
from cosmicd.controller.supervisor import Supervisor
from cosmicd.logs.merging import _prefixed
from cosmicd.model.observation import CommandExit, Target
from cosmicd.model.variables import layered
from metric_files import curves_in

WORDS = b"started exit command signalled logged probed began ended why node checkpoint unwritable"
PIECES = [*WORDS.split(), b" ", b"\n", b"\r", b"\0", b"-1", b"0", b"256", b"nan", b"inf", b"/usr/x"]
PIECES += [b"9" * 20, b"9" * 5000, "٣²".encode(), b'{"step": ', b'"loss": ', b"}", b"1e999", b"["]
HOSTILE = st.lists(st.sampled_from(PIECES) | st.binary(max_size=8), max_size=30).map(b"".join)
HOSTILE |= st.lists(st.sampled_from(PIECES), max_size=30).map(b" ".join)
TARGET = Target("job", 1)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (b"started\nexit 3\n", 3),
        (b"started\nexit 255\nsignalled\n", 255),
        (b"started\nexit 256\n", None),
        (b"started\nexit 99999999999999999999\nexit 0\n", None),
        (b"started\nsignalled\nexit 0\n", None),
    ],
)
def test_an_exit_code_is_taken_only_as_the_launcher_writes_it(text, code):
    assert Record.read(text).exit_code == code


def test_the_latest_end_of_a_command_counts():
    assert Record.read(b"started\ncommand 3 0\ncommand 0 1\n").command_exit == CommandExit(0, 1)


@given(HOSTILE)
def test_a_record_holds_only_what_the_store_can(text):
    for record in (Record.read(text), Record.read(b"started\nexit " + text)):
        assert record.exit_code is None or 0 <= record.exit_code <= 255
    ended = Record.read(b"command " + text).command_exit
    assert ended is None or max(ended.code, ended.retries_used) < 10_000


@given(HOSTILE, st.sampled_from(["Error", "OOMKilled", "StartError"]))
def test_a_pods_last_words(text, reason):
    ended = {"message": text.decode(errors="replace"), "reason": reason}
    pod = {"metadata": {}, "status": {"containerStatuses": [{"state": {"terminated": ended}}]}}
    assert (states.outcome(pod, 0).exit_code or 0) <= 255
    assert (states.logged_bytes(pod) or 0) < 1 << 63


@given(text=HOSTILE)
def test_a_shards_events(tmp_path_factory, text):
    layout = Layout(tmp_path_factory.getbasetemp())
    layout.control(TARGET).mkdir(parents=True, exist_ok=True)
    (layout.control(TARGET) / "events").write_bytes(b"began %b\nended %b\n" % (text, text))
    events = Attempts(layout).events(TARGET)
    assert all(0 <= (each or 0) < 1e10 for each in (events.began, events.ended))


@given(HOSTILE)
def test_what_commands_in_a_job_print(text):
    activity = activity_from(b"probed " + text, Allocation())
    assert activity is None or 0 <= activity.cpu_seconds < 1e18
    found = found_files(b"3 /workspace/a\n4 /workspace/b" + text)
    assert "/workspace/a" in found
    assert all(path.startswith("/workspace/") and "\0" not in path for path in found)
    usage = usage_from(b"used 1.0 " + text) or usage_from(b"used 1.0 1 1 1 1;" + text)
    assert 0 <= usage.memory < 1 << 63 and all(each.name.isprintable() for each in usage.gpus)
    for curve in curves_in(b'{"loss": ' + text + b"}\n" + text, events={"tfevents": text}):
        assert "null" not in curve.model_dump_json(exclude={"run", "min", "max", "last"})


@given(HOSTILE, st.booleans())
def test_merging_changes_nothing_but_the_starts_of_lines(text, ended):
    count, merged = _prefixed(text, b"\1<shard>", ended)
    assert merged.replace(b"\1<shard>", b"") in (text[:count], text + b"\n")


@given(
    st.lists(st.sampled_from(["/a", ":", "$", "{", "'", '"', "`id`", "$HOME", "$MY_PATHS", " "]))
)
def test_in_a_search_path_only_its_own_name_expands(pieces):
    text = "".join(pieces)
    env = layered({"MY_PATH": "/site:$MY_PATH"}, {"MY_PATH": f"{text}x:$MY_PATH"})
    script = f'{environment_script(env)}printf %s "$MY_PATH"'
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{text}x:/site"


def test_one_stale_file_handle_does_not_end_the_watch_on_slurm(tmp_path):
    class Flaky(Attempts):
        looks = 0

        def events(self, target):
            self.looks += 1
            if self.looks == 3:
                raise OSError(errno.ESTALE, "Stale file handle")
            return super().events(target)

    async def watch_past_it():
        layout, queue, changed = Layout(tmp_path), Queue(), asyncio.Event()
        queue.is_due = lambda: False
        layout.control(TARGET).mkdir(parents=True)
        (attempts := Flaky(layout)).note(TARGET, "slurm-id", "1")
        observer = Observer(layout, attempts, queue)
        await observer.observe([TARGET])
        async with aio.running(observer.watch(changed.set)):
            while attempts.looks < 5:
                await asyncio.sleep(0.05)
            changed.clear()
            attempts.note(TARGET, "events", "node n1\n")
            await changed.wait()
        return observer.holders()

    assert asyncio.run(asyncio.wait_for(watch_past_it(), 60)) == {}


def test_a_loop_that_fails_goes_on_and_is_named_only_while_it_keeps_failing():
    supervisor, named = Supervisor(), []

    async def turn():
        named.append(dict(supervisor.failing()))
        if len(named) <= 3:
            raise CosmicError("no luck")
        if len(named) == 5:
            raise asyncio.CancelledError

    with suppress(asyncio.CancelledError):
        asyncio.run(supervisor.repeat("trying", turn, every_s=0, longest_pause_s=0))
    assert named == [{}, {}, {}, {"trying": "no luck"}, {}]
