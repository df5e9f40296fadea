"""Opening the store."""

import json
import sqlite3
from contextlib import closing

import pytest

from cosmic.protocol.errors import Unavailable
from cosmicd.model.job import Run
from cosmicd.model.spec import Dependency, Needs, Origin
from cosmicd.store.database import MIGRATIONS, RESERVE_BYTES
from cosmicd.store.store import Store

SPEC = {"type": "BATCH", "image": "x", "needs": {"gpu_count": 2}, "mounts": [], "command": ["ls"]}


def test_a_store_of_the_first_format_opens_whole_and_gains_its_usage(tmp_path):
    old = sqlite3.connect(tmp_path / "store.db")
    old.executescript(
        f"""{MIGRATIONS[0].read_text()}
        PRAGMA user_version = 1;
        INSERT INTO workspaces VALUES ('w', 'local', 1);
        INSERT INTO jobs VALUES ('j', 'local', 'fit', NULL, 'w', '{json.dumps(SPEC)}', '["c"]',
            'stop', 'FAILED', 'exit_code', 'It failed.', 3, 1, 1, 70, 0, 0, 0, 1, 0, 1);
        INSERT INTO attempts VALUES ('j', 1, '[["GPU-a", "GPU-b"]]', 'H100', 2, 10,
            NULL, NULL, 70, 3, 1);
        """
    )
    old.close()
    store = Store(tmp_path / "store.db")
    job = store.named("local", "fit")
    assert (job.status, job.spec.needs, job.attempt.gpus) == (
        "FAILED",
        Needs(2),
        ("GPU-a", "GPU-b"),
    )
    run = Run("j", 1, "local", "fit", "H100", 2, 10, 70, 3, charged_from=10)
    assert store.usage.runs(None, 0, 100) == [run]
    assert store.workspaces.unclaimed_uploads() == []


def test_the_state_that_the_fifth_format_kept_in_a_spec_is_on_the_job(tmp_path):
    state = {
        "notices": ["It has no é."],
        "after": [{"job_id": "t", "name": "tok", "data_id": "d", "is_input": True, "is_met": True}],
        "awaits_build": True,
        "snapshot": "1234",
        "image_id": "sha256:ab",
        "fresh": True,
        "commit": "0123",
        "dirty": True,
        "copy": {"job_id": "far", "is_environment": False, "was_started": True},
        "moving": True,
    }
    with closing(sqlite3.connect(tmp_path / "store.db")) as old:
        old.executescript(
            f"""{MIGRATIONS[0].read_text()}
            INSERT INTO workspaces VALUES ('w', 'local', 1);
            INSERT INTO jobs VALUES ('j', 'local', 'fit', NULL, 'w', '{json.dumps(SPEC | state)}',
                '["c"]', 'run', 'QUEUED', NULL, NULL, NULL, 1, 1, NULL, 0, 0, 0, 0, 1, 0);
            {"".join(script.read_text() for script in MIGRATIONS[1:5])}
            UPDATE jobs SET sweep = 'grid';
            PRAGMA user_version = 5;
            """
        )
    store = Store(tmp_path / "store.db")
    job = store.get("j")
    assert job.notices == ("It has no é.",)
    assert job.dependencies == (Dependency("t", "tok", "d", is_input=True, is_met=True),)
    assert (job.snapshot, job.pinned_image_id, job.git_commit) == ("1234", "sha256:ab", "0123")
    assert job.awaits_build and job.may_start_afresh and job.git_dirty and job.queue_after_move
    assert job.origin == Origin("far", is_environment=False, was_started=True)
    assert store.needs_image("sha256:ab", besides="")
    assert store.sweep_names_with_id("local", job.sweep_id) == ["grid"]
    store.save(job)
    assert store.copies_of("local", "far") == [job]


def test_a_reopened_store_maps_no_shared_memory_which_nfs_lacks(tmp_path):
    Store(tmp_path / "store.db").close()
    store = Store(tmp_path / "store.db")
    store.set_setting("colour", "blue")
    assert {file.name for file in tmp_path.glob("store.db*")} == {"store.db", "store.db-wal"}


def test_a_store_that_another_program_has_open_is_named_and_keeps_its_reserve(tmp_path):
    Store(tmp_path / "store.db").close()
    with closing(sqlite3.connect(tmp_path / "store.db")) as browser:
        browser.execute("SELECT * FROM jobs").fetchall()
        with pytest.raises(Unavailable, match=r"Another program has .*store\.db open"):
            Store(tmp_path / "store.db")
    assert (tmp_path / "reserve").stat().st_size == RESERVE_BYTES
