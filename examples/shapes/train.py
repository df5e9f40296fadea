"""Teach a small CNN to tell shapes apart. It writes metrics.jsonl and best.pt, and resumes.

Run `cosmicac jobs create` in this folder, or `python3 train.py` with no job at all.
"""

import argparse
from pathlib import Path

import torch
from shapes import SHAPES, generate
from torch import nn
from torch.utils.data import DataLoader

from cosmic import CosmicJob

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build_model() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, len(SHAPES))]
    return nn.Sequential(*block(1, 16), *block(16, 32), *block(32, 64), *head)


def train_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, batches: DataLoader) -> float:
    """Returns the mean loss."""
    model.train()
    total = 0.0
    for pictures, labels in batches:
        loss = nn.functional.cross_entropy(model(pictures.to(DEVICE)), labels.to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(batches)


@torch.no_grad()
def measure_accuracy(model: nn.Module, batches: DataLoader) -> float:
    model.eval()
    right = [model(pictures.to(DEVICE)).argmax(1).cpu() == labels for pictures, labels in batches]
    return torch.cat(right).float().mean().item()


def save_weights(model: nn.Module, path: Path) -> None:
    """Under another name first, so that a kill cannot leave half a file."""
    partial = path.with_suffix(".partial")
    torch.save({name: value.cpu() for name, value in model.state_dict().items()}, partial)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--pictures", type=int, default=10_000)
    options = parser.parse_args()

    torch.manual_seed(0)
    training = DataLoader(generate(options.pictures, seed=1), 32, shuffle=True, num_workers=2)
    validation = DataLoader(generate(options.pictures // 5 + 1, seed=2), 256)
    model = build_model().to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    print(f"training on {DEVICE}")

    with CosmicJob() as job:
        best = -1.0
        if job.is_resumed:
            model.load_state_dict(job.checkpoint["model"])
            optimizer.load_state_dict(job.checkpoint["optimizer"])
            best = job.checkpoint["best"]
        for epoch in range(job.start_epoch, options.epochs):
            loss = train_epoch(model, optimizer, training)
            accuracy = measure_accuracy(model, validation)
            print(f"epoch {epoch:2}  loss {loss:.4f}  accuracy {accuracy:.1%}")
            if accuracy > best:
                best = accuracy
                save_weights(model, job.output_dir / "best.pt")
            job.state = {
                "model": model.state_dict(),
                "optimizer": optimizer.state_dict(),
                "epoch": epoch,
                "best": best,
            }
            job.log(epoch=epoch, loss=loss, accuracy=accuracy)
        job.complete()
    print(f"best accuracy {best:.1%}, saved as {job.output_dir / 'best.pt'}")


if __name__ == "__main__":
    main()
