"""What `backup` and `restore` promise, for volumes, batch jobs and accounts."""

import fcntl
import json
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

pytestmark = pytest.mark.in_memory
PHRASE = b"correct horse\n"
MB = 1 << 20


def statuses(outcomes):
    return {item["name"]: item["status"] for item in outcomes if item["kind"] != "accounts"}


def sent(outcomes):
    return sum(outcome["bytes"] for outcome in outcomes)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def fill_volume(machine, files, name="data"):
    """Write the files long enough ago that no copy waits for them to keep still."""
    if not any(volume["name"] == name for volume in machine.json("volumes")):
        machine.run("volumes", "create", name)
    for path, content in files.items():
        os.utime(machine.write(f"../to-send/{path}", content), (0, len(content)))
    machine.run("volumes", "cp", "--checksum", "../to-send/.", f"{name}:")
    shutil.rmtree(machine.root / "to-send")


def files_in_volume(machine, name="data"):
    machine.run("volumes", "cp", f"{name}:.", folder := machine.root / "fetched")
    files = {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
    shutil.rmtree(folder)
    return files


def all_that_is_stored_in(folder):
    reader = zstandard.ZstdDecompressor().stream_reader
    files = (file for file in folder.glob("*/*"))
    return b"".join(reader(file.read_bytes(), read_across_frames=True).read() for file in files)


def test_jobs_come_back_with_their_sweep_dependencies_history_and_status(machines, tmp_path):
    here, there = machines(), machines()
    here.write("given", "uploaded")
    here.run("batch", "--name", "grid", "--sweep", "n=1..2", "--", "echo {n} | tee made")
    here.run("run", "--name", "merge", "--input", "grid", "cat given /cosmic/inputs/*/made")
    here.run("run", "--name", "bad", "exit 3", code=3)
    busy = here.batch("echo so far >$COSMIC_OUTPUT_DIR/o; echo up; sleep 600", "--name", "busy")
    here.until_logged(busy, "up")
    here.batch("cat /cosmic/inputs/busy/o", "--name", "waits", "--input", "busy")
    before = {job["name"]: here.show(job) for job in here.json("jobs", "list", "--all")}
    assert set(statuses(here.json("backup", tmp_path)).values()) == {"saved"}
    assert here.show(busy)["status"] == "RUNNING"

    assert statuses(there.json("restore", tmp_path)) == dict.fromkeys(before, "restored")
    for name, job in before.items():
        back = there.show(job)
        status = "STOPPED" if name in ("busy", "waits") else job["status"]
        assert (back["status"], back["history"][:-1]) == (status, job["history"])
        for field in ("name", "exit_code", "sweep", "parameters", "config", "created_at"):
            assert back[field] == job[field], (name, field)
        assert there.logs(job) == here.logs(job)
    assert there.json("jobs", "results", "busy")["files"] == ["o"]
    assert there.json("jobs", "results", "grid")["files"] == ["grid.1/made", "grid.2/made"]
    again = there.until(there.json("jobs", "rerun", "merge"), "SUCCEEDED")
    assert there.logs(again) == b"uploaded1\n2\n"


def test_users_quotas_usage_and_keys_come_back_and_secrets_only_under_a_passphrase(team, tmp_path):
    ada = team.serve().join("ada", "--gpus", "1")
    ada.run("secrets", "set", "TOKEN", input=b"hunter2-hunter2")
    ada.run("run", "--name", "hers", "--gpu", "h100", "-e", "HF_TOKEN=hf_made_up_value", "true")
    fill_volume(ada, {"rows": b"1,2"})
    admin, usage = team.admin, ("usage", "--since", "2020-01-01", "--by", "job")
    before = admin.json("users"), admin.json(*usage)
    assert "--passphrase saves them" in admin.run("backup", tmp_path).stderr
    admin.run("backup", tmp_path, "--passphrase", input=PHRASE)
    stored = all_that_is_stored_in(tmp_path)
    assert b"1,2" in stored
    assert not any(text in stored for text in (b"hunter2", b"hf_made_up", b"PRIVATE KEY"))

    team.kill_daemon()
    shutil.rmtree(admin.state)
    shutil.rmtree(admin.disk)
    team.serve()
    assert "Add --passphrase" in admin.run("restore", tmp_path, code=1).stderr
    wrong = admin.run("restore", tmp_path, "--passphrase", input=b"guess", code=1)
    assert "not the passphrase" in wrong.stderr and not admin.json("jobs", "list", "--everyone")
    as_windows_saves_it = b"\xef\xbb\xbf" + PHRASE.replace(b"\n", b"\r\n")
    restored = admin.run("restore", tmp_path, "--passphrase", input=as_windows_saves_it)
    assert "Restart the daemon" in restored.stderr
    team.kill_daemon()
    team.serve()
    assert (admin.json("users"), admin.json(*usage)) == before
    assert files_in_volume(ada) == {"rows": b"1,2"}
    assert ada.json("jobs", "show", "hers")["status"] == "SUCCEEDED"
    ada.run("run", "--secret", "TOKEN", "--", 'test "$TOKEN" = hunter2-hunter2')


def test_a_user_backs_up_and_restores_only_their_own(team, tmp_path):
    ada, bob = team.serve().join("ada", "--admin"), team.join("bob")
    ada.run("run", "--name", "hers", "true")
    bob.run("run", "--name", "his", "echo private")
    assert statuses(ada.json("backup", tmp_path / "ada")) == {"hers": "saved"}
    ada.run("backup", tmp_path / "ada", "his@bob", code=1)
    team.admin.run("backup", tmp_path / "all")
    ada.run("jobs", "delete", "hers", "--yes")
    refused = bob.json("restore", tmp_path / "all", "--no-secrets", code=1)
    assert statuses(refused) == {"hers": "failed", "his": "failed"}
    assert statuses(ada.json("restore", tmp_path / "ada")) == {"hers": "restored"}


def test_a_restore_overwrites_nothing(machine, tmp_path):
    fill_volume(machine, {"rows": b"old"})
    machine.run("secrets", "set", "TOKEN", input=b"old")
    old = machine.until(machine.batch("echo old", "--name", "fit"), "SUCCEEDED")
    machine.run("backup", tmp_path, "--passphrase", input=PHRASE)
    machine.run("jobs", "delete", "fit", "--yes")
    new = machine.until(machine.batch("echo new", "--name", "fit"), "SUCCEEDED")
    fill_volume(machine, {"rows": b"newer"})
    machine.run("secrets", "set", "TOKEN", input=b"new")
    machine.run("restore", tmp_path, "--passphrase", input=PHRASE)
    assert files_in_volume(machine) == {"rows": b"newer"}
    assert machine.logs({"id": "fit"}) == machine.logs(new) == b"new\n"
    assert machine.logs(old) == b"old\n"
    machine.run("run", "--secret", "TOKEN", "--", 'test "$TOKEN" = new')
    again = machine.json("restore", tmp_path, "--no-secrets")
    assert set(statuses(again).values()) == {"present"}


def test_what_is_shared_is_stored_once_and_a_small_edit_sends_under_a_hundredth(machine, tmp_path):
    files = {f"small/{n}": noise(20_000, n) for n in range(300)} | {"big": noise(6 * MB)}
    fill_volume(machine, files)
    fill_volume(machine, files, "twin")
    first = sent(machine.json("backup", tmp_path))
    assert 12e6 < first < 13e6
    assert statuses(machine.json("backup", tmp_path)) == {"data": "unchanged", "twin": "unchanged"}
    fill_volume(machine, {"notes": b"edited"})
    assert sent(machine.json("backup", tmp_path)) < first / 100


def test_named_jobs_are_added_to_a_backup_and_come_from_the_last_one_that_has_them(
    machine, tmp_path
):
    for name in ("one", "two"):
        machine.run("run", "--name", name, f"echo {name}")
    assert statuses(machine.json("backup", tmp_path, "one")) == {"one": "saved"}
    machine.run("backup", tmp_path, "two")
    assert statuses(machine.json("restore", tmp_path, "--verify")) == {
        "one": "whole",
        "two": "whole",
    }
    machine.run("jobs", "delete", "one", "two", "--yes")
    machine.run("backup", tmp_path)
    assert statuses(machine.json("restore", tmp_path, "one")) == {"one": "restored"}
    assert "no job 'three'" in machine.run("restore", tmp_path, "three", code=1).stderr


def test_only_what_the_kept_backups_need_stays(machine, tmp_path):
    for seed in range(4):
        fill_volume(machine, {"big": noise(MB, seed)})
        machine.run("backup", tmp_path, "--keep", "2")
    # The first pack stays too, since it has the accounts, which have not changed.
    assert 3 * MB < sum(file.stat().st_size for file in tmp_path.glob("*/*")) < 3.5 * MB
    machine.run("restore", tmp_path, "--verify")


def test_damage_is_found_is_never_restored_and_is_mended_by_the_next_backup(machines, tmp_path):
    here, there = machines(), machines()
    fill_volume(here, files := {"big": noise(MB)})
    here.run("backup", tmp_path)
    (pack,) = tmp_path.glob("packs/*")
    content = bytearray(pack.read_bytes())
    content[len(content) // 2] ^= 1
    pack.write_bytes(content)
    assert statuses(there.json("restore", tmp_path, "--verify", code=1)) == {"data": "failed"}
    assert "damaged" in there.run("restore", tmp_path, code=1).stderr
    assert there.json("volumes") == []
    assert "next backup saves it again" in here.run("backup", tmp_path, "--verify", code=1).stderr
    here.run("backup", tmp_path, "--verify")
    there.run("restore", tmp_path)
    assert files_in_volume(there) == files


def test_a_damaged_volume_can_be_restored_without_the_damaged_file(machines, tmp_path):
    here, there = machines(), machines()
    fill_volume(here, (intact := {"a": b"1", "z/last": b"2"}) | {"big": noise(3 * MB)})
    here.run("backup", tmp_path)
    (pack,) = tmp_path.glob("packs/*")
    content = bytearray(pack.read_bytes())
    content[len(content) // 2] ^= 1
    pack.write_bytes(content)
    said = there.run("restore", tmp_path, "--skip-damaged").stderr
    assert "data lost big\n" in said and "1 incomplete" in said
    assert files_in_volume(there) == intact


def test_an_empty_machine_cannot_push_the_lost_ones_backups_out(machines, tmp_path):
    lost, new = machines(), machines()
    fill_volume(lost, {"rows": b"1,2"})
    lost.run("backup", tmp_path)
    assert "another machine" in new.run("backup", tmp_path, "--keep", "1", code=1).stderr
    new.run("restore", tmp_path)
    assert list(statuses(new.json("backup", tmp_path))) == ["data"]


def test_a_volume_that_only_has_the_name_does_not_count_as_restored(machines, tmp_path):
    lost, new = machines(), machines()
    fill_volume(lost, {"rows": b"1,2"})
    lost.run("backup", tmp_path)
    new.run("volumes", "create", "data")
    assert "Another volume has that name" in new.run("restore", tmp_path, code=1).stderr
    assert "another machine" in new.run("backup", tmp_path, "--keep", "1", code=1).stderr
    new.run("volumes", "delete", "data", "--yes")
    for status in ("restored", "present"):
        assert statuses(new.json("restore", tmp_path)) == {"data": status}
    new.run("backup", tmp_path)
    assert statuses(new.json("restore", tmp_path)) == {"data": "present"}


def test_secrets_that_were_not_restored_are_not_replaced(machines, tmp_path):
    lost, new = machines(), machines()
    lost.run("secrets", "set", "TOKEN", input=b"the only copy")
    lost.run("backup", tmp_path, "--passphrase", input=PHRASE)
    new.run("restore", tmp_path, "--no-secrets")
    new.run("backup", tmp_path, "--keep", "1")
    refused = new.run("backup", tmp_path, "--passphrase", input=PHRASE, code=1)
    assert "restore --passphrase" in refused.stderr
    for verb in ("restore", "backup"):
        new.run(verb, tmp_path, "--passphrase", input=PHRASE)
    assert [secret["name"] for secret in new.json("secrets")] == ["TOKEN"]


@pytest.mark.slow
def test_a_file_that_was_left_out_is_named_by_every_later_look_at_the_backup(machines, tmp_path):
    here, there = machines(), machines()
    fill_volume(here, {"rows": b"1,2"})
    (rows,) = here.root.glob("**/volumes/*/rows")
    hot, done = rows.with_name("hot.bin"), threading.Event()
    hot.write_bytes(b"\0")

    def rewrite():
        while not done.wait(0.02):
            hot.write_bytes(b"\0" * random.randrange(1, 9999))

    with ThreadPoolExecutor() as pool:
        pool.submit(rewrite)
        backup = here.run("backup", tmp_path, code=None)
        done.set()
    assert backup.returncode == 1 and "hot.bin never kept still" in backup.stderr
    assert statuses(there.json("restore", tmp_path, "--verify")) == {"data": "incomplete"}
    assert "data was not wholly backed up: hot.bin" in there.run("restore", tmp_path).stderr
    assert files_in_volume(there) == {"rows": b"1,2"}


def test_a_folder_that_cannot_hold_or_is_not_a_backup_is_refused(machine, tmp_path):
    assert "mount its drive" in machine.run("backup", tmp_path / "drive/kept", code=1).stderr
    assert "is a file" in machine.run("backup", machine.write("file", ""), code=1).stderr
    assert "no backup there" in machine.run("restore", tmp_path, code=1).stderr
    assert "is empty" in machine.run("backup", tmp_path, "--passphrase", code=1).stderr
    other = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)
    assert "Another backup" in machine.run("backup", tmp_path, code=1).stderr
    os.close(other)
    machine.run("backup", tmp_path)
    newer = zstandard.compress(json.dumps({"format": 2}).encode())
    (tmp_path / "catalogs/0000000200000000").write_bytes(newer)
    assert "newer cosmicac" in machine.run("restore", tmp_path, code=1).stderr
