"""A training script with nanoGPT's habits. It knows nothing of cosmicac.

It keeps its best model as out/ckpt.pt beside itself, and goes on from that only when it is told to.
"""

import argparse
import json
import os
import time
from pathlib import Path

VERSION = "first"

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1)
parser.add_argument("--init_from", default="scratch")
parser.add_argument("--pause_at", type=int)
arguments = parser.parse_args()
checkpoint, metrics = Path("out/ckpt.pt"), Path(os.environ["METRICS"])
checkpoint.parent.mkdir(exist_ok=True)
first = json.loads(checkpoint.read_text())["step"] + 1 if arguments.init_from == "resume" else 0
for step in range(first, 3):
    loss = abs(arguments.lr - 0.2) + 1 / (step + 1)
    checkpoint.write_text(json.dumps({"lr": arguments.lr, "step": step, "code": VERSION}))
    with metrics.open("a") as file:
        print(json.dumps({"step": step, "lr": arguments.lr, "val_loss": loss}), file=file)
    print(f"step {step}", flush=True)
    if step == arguments.pause_at:
        time.sleep(600)
