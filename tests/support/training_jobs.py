"""What the tests of real torch training share."""

import fcntl
import hashlib
import json
import re
import subprocess
import tempfile
import zipfile
from pathlib import Path

from harness import ROOT, USER, WORK

TORCHRUN = (
    "python3 -m torch.distributed.run --nnodes=$COSMIC_TOTAL_SHARDS --node_rank=$COSMIC_SHARD_ID "
    "--rdzv_backend=c10d --rdzv_endpoint=train-0:29400 train.py"
)
QUICK_IMPORTS = "import atexit, gc; gc.set_threshold(200_000); atexit.register(gc.freeze)"
"""Nearly half of the time that Python takes to import torch, and to exit, is garbage collection."""


def unpacked(wheels_folder):
    """For the image's Python, unpacked once, which is far quicker than pip."""
    wheels = sorted((WORK / wheels_folder).glob("*.whl"))
    contents = repr([QUICK_IMPORTS, *(wheel.name for wheel in wheels)])
    folder = WORK / "cache" / f"{wheels_folder}-{hashlib.sha256(contents.encode()).hexdigest()[:8]}"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _unpack(wheels, partial := Path(tempfile.mkdtemp(dir=folder.parent)))
            partial.rename(folder)
    return folder


def _unpack(wheels, folder):
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    (folder / "usercustomize.py").write_text(QUICK_IMPORTS)
    # DataLoader workers may start this helper, and zipfile keeps no modes.
    for path in (folder, *folder.glob("torch/bin/torch_shm_manager")):
        path.chmod(0o755)
    # On Slurm a job runs as this user, and would otherwise compile torch at every import.
    subprocess.run(["chown", "-R", str(USER), folder], check=True)


def assert_ddp_resumed(log):
    """Of programs/ddp.py, evicted while it waits."""
    resumed = re.findall(r"rank (\d) of attempt 2 begins at epoch (\d)", log)
    assert sorted(resumed) == [("0", "3"), ("1", "3")], log
    ends = re.findall(r"weights (\w+), uninterrupted (\w+)", log)
    assert len(ends) == 2 and len({digest for end in ends for digest in end}) == 1, log


def assert_shapes_learns(machine):
    example = ROOT / "examples/shapes"
    for file in example.glob("*.py"):
        machine.write(file.name, file.read_text())
    config = json.loads((example / "job.config.json").read_text())
    config["command"] += ["--epochs", "4", "--pictures", "1500"]
    smaller = {"cpus": 1, "memory": "2GB", "requirements": [], "env": {"OMP_NUM_THREADS": "1"}}
    job = machine.create(**{**config, **smaller})
    machine.run("jobs", "wait", job["id"])
    assert "1g.10gb" in machine.run("jobs", "show", "shapes").stdout

    files = machine.json("jobs", "results", "shapes")["files"]
    assert sorted(Path(each).name for each in files) == ["best.pt", "metrics.jsonl"]
    records = machine.json("jobs", "metrics", "shapes")
    assert [each["epoch"] for each in records] == [0, 1, 2, 3]
    assert max(each["accuracy"] for each in records) > 0.6
    assert re.search(
        r"(?s)^loss  last .*\naccuracy  last", machine.run("jobs", "metrics", "shapes").stdout
    )
