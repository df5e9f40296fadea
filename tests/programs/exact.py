"""Training that draws from every global generator, in the main process and in the workers."""

import hashlib
import os
import random
import signal
import time

import numpy as np
import torch
from torch import nn

from cosmic import CosmicJob

EPOCHS = 16
LAST_ATTEMPT = int(os.environ.get("LAST_ATTEMPT", "1"))


class Jittered(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        time.sleep(0.004)
        x, y = super().__getitem__(index)
        return x + 0.01 * (torch.randn(8) + random.random() + np.random.rand()), y


torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)
np.random.seed(0)

with CosmicJob(save_interval_s=0.6) as job:
    points = torch.randn(64, 8)
    data = Jittered(points, points.sum(1, keepdim=True))
    model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Dropout(0.3), nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    if job.is_resumed:
        model.load_state_dict(job.checkpoint["model"])
        optimizer.load_state_dict(job.checkpoint["optimizer"])
    loader = torch.utils.data.DataLoader(data, batch_size=8, shuffle=True, num_workers=2)
    attempt = int(os.environ["COSMIC_ATTEMPT"])
    for epoch in range(job.start_epoch, EPOCHS):
        print(f"attempt {attempt} begins epoch {epoch}")
        for x, y in loader:
            loss = nn.functional.mse_loss(model(x), y) * (1 + random.random() + np.random.rand())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        # However slow the test is, every interruption that it plans finds this still running.
        while epoch == EPOCHS - 1 and attempt < LAST_ATTEMPT:
            signal.pause()
        job.state = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "epoch": epoch,
        }
        job.log(epoch=epoch, loss=loss)
    job.complete()

weights = b"".join(each.numpy().tobytes() for each in model.state_dict().values())
print("weights", hashlib.sha256(weights).hexdigest())
