"""Two other ways to drive a `CosmicJob`. Both take its options, and need no `with` block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cosmic.training.job import CosmicJob


class CheckpointManager:
    """A wrapper of `CosmicJob` for a script that decides by itself when to save."""

    def __init__(self, name: str | None = None, **options: Any) -> None:
        self.job = CosmicJob(name, **options)

    def should_resume(self) -> bool:
        return self.job.is_resumed

    def load_checkpoint(self) -> dict[str, Any] | None:
        """Restore the random generators, and return the state to resume from, or None."""
        self.job.restore_generators()
        return self.job.checkpoint if self.job.is_resumed else None

    def save_checkpoint(self, state: Mapping[str, Any] | None = None, **more: Any) -> None:
        """Write a dict, or keywords, and wait for the disk."""
        self.job.save_checkpoint(None if state is None and not more else {**(state or {}), **more})

    def mark_complete(self) -> None:
        self.job.complete()


class CosmicTrainer:
    """Saves and restores a model, its optimizer and its scheduler. The script steps them."""

    def __init__(self, model: Any, optimizer: Any, scheduler: Any = None, **options: Any) -> None:
        parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        self._parts = {name: part for name, part in parts.items() if part is not None}
        self._started = False
        self.job = CosmicJob(**options)
        self.epoch = self.global_step = 0

    def start(self) -> int:
        """Load the checkpoint, if there is one, and return the epoch to begin with."""
        if self.job.is_resumed:
            saved = self.job.checkpoint
            if missing := [name for name in [*self._parts, "step"] if name not in saved]:
                raise RuntimeError(
                    f"The checkpoint has no {missing[0]}, so the script has changed since. "
                    "Set RESUME_FROM_CHECKPOINT=false to start afresh."
                )
            for name, part in self._parts.items():
                part.load_state_dict(saved[name])
            self.global_step = saved["step"]
        self._started = True
        self.epoch = self.job.start_epoch
        return self.epoch

    def step(self, loss: Any = None, **metrics: Any) -> None:
        """Count a batch, and log whatever is given."""
        self.global_step += 1
        if loss is not None:
            metrics = {"loss": loss, **metrics}
        if metrics:
            self.job.log({"epoch": self.epoch, "step": self.global_step, **metrics})

    def end_epoch(self, epoch: int | None = None, **metrics: Any) -> None:
        """Log whatever is given, and make this the point to resume from."""
        if not self._started:
            raise RuntimeError("Call trainer.start() before the loop, or it can never resume.")
        epoch = self.epoch if epoch is None else epoch
        if metrics:
            self.job.log({"epoch": epoch, **metrics})
        states = {name: part.state_dict() for name, part in self._parts.items()}
        self.job.state = {**states, "epoch": epoch, "step": self.global_step}
        self.epoch = epoch + 1

    def mark_complete(self) -> None:
        self.job.complete()
