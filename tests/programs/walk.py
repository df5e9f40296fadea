"""A random walk as a training run. AT_EPOCH_3 and the like hold code to run on the way."""

import json
import os
import random
import signal
import time

from cosmic import CosmicJob


def evict():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(600)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def reach(moment):
    exec(os.environ.get(moment, ""), globals())


reach("AT_START")
random.seed(0)
with CosmicJob() as job:
    stride = random.random()
    path = job.checkpoint["path"] if job.is_resumed else []
    for epoch in range(job.start_epoch, 6):
        for step in range(2 * epoch, 2 * epoch + 2):
            path.append(stride * random.random())
            job.log(step=step, place=path[-1])
        reach(f"AT_EPOCH_{epoch}")
        job.state = {"path": path, "epoch": epoch}
        reach(f"AT_STATE_{epoch}")
        job.log(epoch=epoch, total=sum(path))
        reach(f"AT_LOGGED_{epoch}")
    job.complete()
    reach("AT_END")
print(json.dumps({"start": job.start_epoch, "path": path}))
