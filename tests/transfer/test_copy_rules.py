"""The rules that `jobs cp`, `volumes cp`, results and inputs share."""

import os
import shutil
import time

import pytest

from harness import eventually, make_files

pytestmark = pytest.mark.in_memory


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.read_text()
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture(params=["jobs", "volumes"])
def cp(request, machine):
    """Runs one of the two commands, for which `far` is a job or a volume."""
    if request.param == "jobs":
        machine.create(name="far")
    else:
        machine.run("volumes", "create", "far")
    return lambda *words, **options: machine.run(request.param, "cp", *words, **options)


def test_both_commands_name_their_copies_as_cp_does_and_take_patterns(machine, cp):
    make_files(machine.cwd, {"a.pt": "a", "b.pt": "b", "x[1].pt": "x", "set/c": "c", "set/.d": "d"})
    (machine.cwd / "set/last").symlink_to(machine.cwd / "set/c")
    cp("a.pt", "b.pt", "x[1].pt", "far:models")
    cp("set", "far:models")
    cp("set", "far:renamed")
    cp("set/.", "far:")
    cp("far:models/[ab].pt", "far:m*/set/*", "matched")
    assert files_in(machine.cwd / "matched") == {"a.pt": "a", "b.pt": "b", "c": "c", "last": "c"}
    cp("far:models/x[1].pt", "literal")
    assert (machine.cwd / "literal").read_text() == "x"
    cp("far:renamed", "matched")
    assert os.readlink(machine.cwd / "matched/renamed/last") == "c"
    cp("far:.d", "new/")
    assert files_in(machine.cwd / "new") == {".d": "d"}
    assert "Nothing matches far:*.npy" in cp("far:*.npy", ".", code=1).stderr
    assert "There is no absent" in cp("absent", "far:", code=1).stderr


def test_a_copy_replaces_no_file_but_its_own(machine, cp):
    make_files(machine.cwd, {"out/e3.pt": "3", "out/~/x": "", "out/a/best": "a", "out/b/best": "b"})
    (machine.cwd / "out/last.pt").symlink_to("e3.pt")
    cp("out", "far:")
    (back := machine.cwd / "back").mkdir(0o700)
    for _ in range(2):
        cp("far:out/*", "back")
    cp("far:out/.", "back")
    assert files_in(back) == files_in(machine.cwd / "out")
    assert back.stat().st_mode & 0o777 == 0o700
    cp("far:out/~", ".")
    assert (machine.cwd / "~/x").exists()
    assert "have the same name" in cp("far:out/*/best", "models", code=1).stderr

    make_files(machine.cwd, {"new/last.pt": "new", "outside/best": "kept"})
    cp("new/last.pt", "far:")
    cp("far:last.pt", "back/")
    assert [(back / name).read_text() for name in ("last.pt", "e3.pt")] == ["new", "3"]
    (machine.cwd / "new/a").symlink_to(machine.cwd / "outside")
    assert "a file or a link" in cp("far:out/a", "new/", code=1).stderr


def test_a_folder_that_has_one_of_its_own_name_goes_to_the_same_place_twice(machine, cp):
    make_files(machine.cwd, {"pkg/setup.py": "", "pkg/pkg/model.py": ""})
    (machine.cwd / "empty").mkdir()
    cp("empty", "far:backup")
    for _ in range(2):
        cp("pkg", "far:backup")
    cp("far:backup", "back")
    assert set(files_in(machine.cwd / "back")) == {"pkg/setup.py", "pkg/pkg/model.py"}


def test_files_go_between_jobs_and_volumes_with_either_command(machine):
    first, second = machine.create(name="first"), machine.create(name="second")
    for name in ("data", "archive"):
        machine.run("volumes", "create", name)
    machine.sh(first, "mkdir out; echo 1 >out/a; ln out/a out/b; ln -s a out/c")
    machine.run("jobs", "cp", "first:out", "data:")
    machine.run("volumes", "cp", "data:out", "archive:kept")
    machine.run("volumes", "cp", "archive:kept", "second:")
    machine.run("jobs", "cp", "second:kept/*", "first:back")
    assert machine.sh(second, "readlink kept/c") == "a\n"
    assert machine.sh(first, "cat back/a back/b back/c") == "1\n1\n1\n"
    refusal = machine.run("jobs", "cp", "first:out", "nowhere:", code=1).stderr
    assert "No job or volume is named 'nowhere'" in refusal


def test_a_volume_copy_that_is_run_again_sends_only_what_differs(machine):
    make_files(machine.cwd, {"set/a": "one", "set/b": "two"})
    machine.run("volumes", "create", "data")

    def sent(*flags):
        return machine.json("volumes", "cp", *flags, "set", "data:train")["bytes"]

    assert [sent(), sent()] == [6, 0]
    before = (file := machine.cwd / "set/a").stat()
    file.write_text("ONE")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [sent(), sent("--checksum"), sent("--checksum")] == [0, 3, 0]
    machine.run("volumes", "cp", "data:train", "back")
    assert files_in(machine.cwd / "back") == {"a": "ONE", "b": "two"}


def test_a_folder_that_only_looks_like_an_earlier_copy_is_not_replaced(machine):
    make_files(machine.cwd, {"run1/model.pt": "first", "run2/model.pt": "second!"})
    machine.run("volumes", "create", "data")
    machine.run("volumes", "cp", "run1", "data:keep")
    for words in (("run2", "data:keep"), ("data:keep", "run2")):
        assert "model.pt would be replaced" in machine.run("volumes", "cp", *words, code=1).stderr
    machine.write("run1/model.pt", "trained on")
    machine.run("volumes", "cp", "./run1/", "data:keep")
    machine.run("volumes", "cp", "run2", "data:keep/")
    machine.run("volumes", "cp", "data:keep", "back")
    assert files_in(machine.cwd / "back") == {"model.pt": "trained on", "run2/model.pt": "second!"}


REWRITING = """
import itertools, os
for version in itertools.cycle(b"AB"):
    with open("ck.bin", "wb") as file:
        for _ in range(20):
            file.write(bytes([version]) * (1 << 16))
            os.sched_yield()
"""


def test_a_file_that_a_job_keeps_rewriting_is_fetched_whole_or_not_at_all(machine):
    machine.write("rewrite.py", REWRITING)
    job = machine.batch("exec nice python3 rewrite.py")
    machine.until(job, "RUNNING")
    eventually(lambda: machine.sh(job, "ls ck.bin 2>/dev/null || true"))
    whole = {version * (20 << 16) for version in (b"A", b"B")}
    (local := machine.cwd / "ck.bin").write_bytes(b"good")
    done = machine.run("jobs", "cp", f"{job['id']}:ck.bin", "ck.bin", code=None)
    if done.returncode:
        assert "ck.bin kept changing" in done.stderr and local.read_bytes() == b"good"
    else:
        assert local.read_bytes() in whole


def test_a_file_that_has_just_been_emptied_is_waited_for(machine):
    """It looks so, with no writer, while a program's `open` is held up by a busy disk."""
    job = machine.until(machine.batch("sleep 600"), "RUNNING")
    machine.sh(job, "echo old >ck.bin; sleep 0.1; : >ck.bin")
    copying = machine.spawn("jobs", "cp", f"{job['id']}:ck.bin", "ck.bin")
    machine.sh(job, "sleep 1; echo new >next; mv next ck.bin")
    assert copying.wait() == 0 and (machine.cwd / "ck.bin").read_text() == "new\n"


def test_results_have_a_hard_link_to_an_uploaded_file_under_either_order_of_names(machine):
    machine.write("m.bin", "uploaded")
    job = machine.batch("ln m.bin a.bin; ln m.bin y.bin; ln m.bin z.bin")
    machine.until(job, "SUCCEEDED")
    machine.run("jobs", "results", job["id"], "out")
    fetched = files_in(machine.cwd / "out")
    del fetched[".cosmic-results"]
    assert fetched == dict.fromkeys(["a.bin", "y.bin", "z.bin"], "uploaded")


def test_an_absolute_link_in_the_output_works_in_results_and_in_an_input(machine):
    # The path is pieced together, since this back end would rewrite it in a command.
    link = 'ln -s "$(printf /%s cosmic)/output/epoch9.pt" run/last.ckpt'
    job = machine.batch(
        f"cd $COSMIC_OUTPUT_DIR; echo 9 >epoch9.pt; mkdir run; {link}", "--name", "fit"
    )
    machine.until(job, "SUCCEEDED")
    machine.run("jobs", "results", "fit", "out")
    assert (machine.cwd / "out/run/last.ckpt").read_text() == "9\n"
    reader = machine.batch("cat /cosmic/inputs/fit/run/last.ckpt", "--input", "fit")
    machine.until(reader, "SUCCEEDED")
    assert machine.logs(reader) == b"9\n"


def test_an_upload_that_does_not_fit_is_refused_and_leaves_nothing(machine):
    machine.settings('min_free_disk = "900TiB"')
    machine.write("big", os.urandom(2 << 20))
    assert "more free space" in machine.run("batch", "true", code=1).stderr
    assert not [path for path in (machine.state / "contents").rglob("*") if path.is_file()]


def test_a_watch_outlasts_temporary_files(machine):
    job = machine.create(name="box")
    watch = machine.spawn("jobs", "sync", "box", "--watch")
    machine.write("first", "")
    eventually(lambda: machine.sh(job, "ls first 2>/dev/null || true"))
    for number in range(100):
        temporary = machine.write(f"build/{number}/file.tmp", str(number))
        time.sleep(0.02)
        shutil.rmtree(temporary.parent)
    machine.write("last", "")
    eventually(lambda: watch.poll() is not None or machine.sh(job, "ls last 2>/dev/null || true"))
    assert watch.poll() is None
    watch.terminate()
