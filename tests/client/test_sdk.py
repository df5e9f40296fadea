"""`from cosmic import CosmicClient`, against a real daemon."""

from pathlib import Path

import pytest

from cosmic import CosmicClient, CosmicError
from harness import PATIENCE_S, make_files
from packages import make_wheel

TRAIN = """
import os, sys, tinylib, helper
from cosmic import CosmicJob
with CosmicJob() as job:
    job.log(loss=0.5)
    job.complete()
open("model.txt", "w").write(open("data.csv").read())
gpu = os.environ["NVIDIA_VISIBLE_DEVICES"][:4]
print(tinylib.ANSWER, helper.WORD, sys.argv[1:], os.environ["SEED"], gpu)
"""


@pytest.fixture
def client(machine, monkeypatch):
    make_wheel(machine, "tinylib", "1", "ANSWER = 42")
    machine.settings(
        f'mounts = ["{machine.cwd}/wheels:/wheels:ro"]\n'
        '[env]\nPIP_NO_INDEX = 1\nPIP_FIND_LINKS = "/wheels"\n'
    )
    machine.run("jobs", "list")
    monkeypatch.setenv("COSMIC_HOME", str(machine.home))
    monkeypatch.chdir(machine.cwd)
    return CosmicClient()


def test_submit_runs_a_script_with_its_files_and_requirements(machine, engine, client, tmp_path):
    make_files(machine.cwd, {"train.py": TRAIN, "helper.py": "WORD = 'hi'", "data.csv": "1,2"})
    options = {"script": "train.py", "env": {"SEED": 3}, "args": ["--lr", 0.1]}
    job = client.submit(requirements=["tinylib"], **options)
    assert client.wait_for_completion(job.job_id, timeout=PATIENCE_S) == "SUCCEEDED"
    assert client.get_status(job.job_id) == "SUCCEEDED"
    results = client.get_results(job.job_id, tmp_path)
    assert results.output == results["output"] == "42 hi ['--lr', '0.1'] 3 GPU-\n"
    assert [each["loss"] for each in results.metrics] == [0.5]
    assert results.files["model.txt"].read_text() == "1,2"
    assert Path(job.storage_path, "output/metrics.jsonl").exists()

    # With the wheel gone, only the image that was built the first time can serve.
    (machine.cwd / "wheels/tinylib-1-py3-none-any.whl").unlink()
    machine.write("requirements.txt", "# mine\r\ntinylib  # small\r\n")
    again = client.submit(requirements_file="requirements.txt", gpu=None, **options)
    assert client.wait_for_completion(again.job_id) == "SUCCEEDED"
    assert b"".join(client.logs(again)).endswith(b"void\n")

    failed = client.wait(client.submit("train.py", ["absent-package"]))
    assert (failed.status, failed.reason) == ("FAILED", "image_build")
    assert "absent-package" in failed.message


@pytest.mark.in_memory
def test_waiting_times_out_and_the_rest_of_the_commands_are_methods(machine, client):
    machine.write("idle.py", "import time; time.sleep(600)")
    job = client.submit("idle.py", pool="1g.10gb-1", name="idle", priority=2)
    with pytest.raises(TimeoutError, match="idle is still"):
        client.wait_for_completion(job.job_id, timeout=0.3)
    assert client.wait_until_placed(job).gpu["held"] == "1g.10gb"
    done = client.exec(job, "cat; exit 2", stdin=b"in")
    assert (done.returncode, done.stdout) == (2, b"in")
    assert client.stop(job).status == "STOPPED"
    client.delete("idle")
    with pytest.raises(CosmicError, match="No job has"):
        client.get_status(job.job_id)
