"""`CosmicTrainer`, interrupted and not, in one process: importing torch takes seconds."""

import json

import numpy as np
import torch

from cosmic import CosmicTrainer


def train(name, stop_in=None):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    trainer = CosmicTrainer(model, optimizer, scheduler, name=name)
    start = trainer.start()
    for epoch in range(start, 6):
        for _ in range(3):
            loss = model(torch.randn(5, 4)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            trainer.step(loss)
        if epoch == stop_in:
            trainer.job.save_checkpoint()
            return trainer.job.close()
        scheduler.step()
        trainer.end_epoch(epoch, half=np.float32(0.5), pair=torch.tensor([1, float("nan")]))
    trainer.mark_complete()
    return {"start": start, "weights": [each.tolist() for each in model.parameters()]}


print(json.dumps([train("whole"), train("broken", stop_in=3), train("broken")]))
