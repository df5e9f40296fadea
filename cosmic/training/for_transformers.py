"""`resumable` for a transformers `Trainer`."""

from __future__ import annotations

import functools
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import TrainOutput

from cosmic.training.trainer_run import TrainerRun

_EVALUATION_GRACE_S = 5


class _AlreadyFinished(Exception):
    """Raised to skip training that an earlier attempt has finished."""


class Resuming(TrainerCallback):  # type: ignore[misc]
    """The callback that saves checkpoints.

    It saves as a step begins, when all the work of the previous step is done.
    """

    def __init__(self, trainer: Any) -> None:
        self.run: TrainerRun | None = None
        self.is_training = False
        self._trainer = trainer
        self._epoch_began_at = self._resumed_at = 0

    def write(self, folder: Path) -> None:
        """Have the trainer write a checkpoint into `folder`.

        This avoids `control.should_save`, which would make other callbacks upload every checkpoint.
        """
        args = self._trainer.args
        overrides = {
            "output_dir": str(folder),
            "save_only_model": False,
            "push_to_hub": False,
            # Otherwise this checkpoint, which is soon removed, could be recorded as the best.
            "save_strategy": "no",
        }
        originals = {name: getattr(args, name) for name in overrides}
        vars(args).update(overrides)
        try:
            self._trainer._save_checkpoint(self._trainer.model_wrapped, None)
        finally:
            vars(args).update(originals)

    def _between_steps(self, step: int) -> None:
        if self.run and step > self._resumed_at:
            is_due, is_stopping = self.run.is_due_or_stopping()
            if is_due or is_stopping:
                self.run.save(self.write, step)
            if is_stopping:
                self.run.leave()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.run:
            self._resumed_at = state.global_step
            self.run.begin(args.device)
            if self.run.is_finished:
                raise _AlreadyFinished

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._epoch_began_at = state.global_step
        self._between_steps(state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A run that resumes at an epoch's start wants the generators from before its first batch.
        if state.global_step > self._epoch_began_at:
            self._between_steps(state.global_step)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Abandon a long evaluation after SIGTERM, since it could outlast the grace period."""
        if self.run and self.is_training:
            waited_s = time.monotonic() - (self.run.stop.made_at or float("inf"))
            if self.run.any_rank(waited_s > _EVALUATION_GRACE_S)[0]:
                self.run.save(self.write, state.global_step)
                self.run.leave()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if self.run and logs:
            self.run.log({"step": state.global_step, **logs})


def attach(trainer: Any, name: str | None) -> None:
    """Add the callback to a trainer, and make its `train` resume."""
    callback, train = Resuming(trainer), trainer.train
    trainer.add_callback(callback)

    @functools.wraps(train)
    def resuming_train(resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        # A hyperparameter search is not resumed, since its trials differ in every attempt.
        if options.get("trial", arguments[0] if arguments else None) is not None:
            callback.run = None
            return train(resume_from_checkpoint, *arguments, **options)
        callback.run = run = TrainerRun(name)
        if run.checkpoint:
            resume_from_checkpoint = str(run.checkpoint / f"checkpoint-{run.facts['step']}")
        with run.stop:
            callback.is_training = True
            try:
                output = train(resume_from_checkpoint, *arguments, **options)
            except _AlreadyFinished:
                trainer.is_in_train = False
                step, loss, metrics = run.facts["output"]
                output = TrainOutput(step, float(loss), metrics)
            finally:
                callback.is_training = False
            run.finish(callback.write, trainer.state.global_step, output=output)
        return output

    trainer.train = resuming_train
