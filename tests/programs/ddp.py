"""DistributedDataParallel over gloo. The first attempt stops at epoch 3 until it is evicted."""

import hashlib
import os
import sys
import time

import torch
from torch import distributed, nn

from cosmic import CosmicJob

EPOCHS = 6
distributed.init_process_group("gloo")
rank, attempt = distributed.get_rank(), os.environ["COSMIC_ATTEMPT"]


def set_up():
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1))
    return model, torch.optim.Adam(model.parameters(), 0.05)


def train(model, optimizer):
    for _ in range(5):
        x = torch.randn(16, 8)
        loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def digest(model):
    return hashlib.sha256(repr([each.tolist() for each in model.parameters()]).encode()).hexdigest()


with CosmicJob() as job:
    model, optimizer = set_up()
    if job.is_resumed:
        model.load_state_dict(job.checkpoint["model"])
        optimizer.load_state_dict(job.checkpoint["optimizer"])
    print(f"rank {rank} of attempt {attempt} begins at epoch {job.start_epoch}")
    for epoch in range(job.start_epoch, EPOCHS):
        if epoch == 3 and attempt == "1":
            distributed.barrier()
            print("attempt 1 waits")
            time.sleep(600)
        job.log(epoch=epoch, loss=train(model, optimizer))
        job.state = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "epoch": epoch,
        }
    job.complete()

whole, its_optimizer = set_up()
for _ in range(EPOCHS):
    train(whole, its_optimizer)
print(f"weights {digest(model)}, uninterrupted {digest(whole)}")
distributed.barrier()
# One of gloo's threads can abort the process if it takes the GIL while Python is shutting down.
sys.stdout.flush()
os._exit(0)
