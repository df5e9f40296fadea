"""What the tests of real torch training share."""

import re
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from harness import WORK

TORCHRUN = (
    "python3 -m torch.distributed.run --nnodes=$COSMIC_TOTAL_SHARDS --node_rank=$COSMIC_SHARD_ID "
    "--rdzv_backend=c10d --rdzv_endpoint=train-0:29400 train.py"
)


def unpacked_libraries():
    """torch and numpy for the image's Python, unpacked once, which is far quicker than pip."""
    wheels = sorted((WORK / "wheels").glob("*.whl"))
    folder = WORK / "cache" / next(each.stem for each in wheels if each.name.startswith("torch-"))
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(partial)
        # DataLoader workers may start this helper, and zipfile keeps no modes.
        for each in (partial, partial / "torch/bin/torch_shm_manager"):
            each.chmod(0o755)
        with suppress(OSError):  # Another worker was first.
            partial.rename(folder)
    return folder


def assert_ddp_resumed(log):
    """Of programs/ddp.py, evicted while it waits."""
    resumed = re.findall(r"rank (\d) of attempt 2 begins at epoch (\d)", log)
    assert sorted(resumed) == [("0", "3"), ("1", "3")], log
    ends = re.findall(r"weights (\w+), uninterrupted (\w+)", log)
    assert len(ends) == 2 and len({digest for end in ends for digest in end}) == 1, log
