"""A stock script for either framework: `stock_trainer.py transformers|lightning FATES`.

It trains twice in one process, which saves importing the framework again: first with no
`resumable`, then with it. FATES is like 1:4:evict,2:9:kill, for attempt, step and what happens.
The daemon evicts the first attempt, and later_attempts.py plays the rest.
"""

import hashlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

from cosmic import resumable

FRAMEWORK, FATES = sys.argv[1:]
ATTEMPT, RANK = os.environ["COSMIC_ATTEMPT"], os.environ.get("RANK", "0")
RANKS = int(os.environ.get("WORLD_SIZE", "1"))
STEPS = 12
torch.set_num_threads(1)
tokens = torch.randint(32, (16 * RANKS, 8), generator=torch.Generator().manual_seed(0))


def say(text):
    os.write(1, f"\n{text}\n".encode())


def meet_fate(step):
    if RANK != "0":
        return
    say(f"attempt {ATTEMPT} does step {step}")
    for fate in FATES.split(","):
        attempt, at, what = fate.split(":")
        if (attempt, at) != (ATTEMPT, str(step)):
            continue
        if what == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if ATTEMPT == "1":
            say("waiting to be evicted")
            while b"signalled" not in Path("/.cosmic/record").read_bytes():
                time.sleep(0.05)
        else:
            subprocess.run(["pkill", "-TERM", "-f", os.environ["EVERY_PROCESS"]])
        # Long enough for DataLoader workers to die of it, if they were going to.
        time.sleep(0.5)


def with_transformers(prepare, on_step, folder):
    import transformers

    class Steps(transformers.TrainerCallback):
        def on_optimizer_step(self, args, state, control, **_):
            on_step(state.global_step + 1)

    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1, n_positions=8)
    rows = [{"input_ids": each, "labels": each} for each in tokens]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=2 * STEPS,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        dataloader_num_workers=1,
        learning_rate=0.01,
        logging_steps=1 if RANKS > 1 else 3,
        eval_strategy="epoch",
        eval_on_start=True,
        # The loss falls, so no evaluation is a new best, and each uses up patience.
        metric_for_best_model="loss",
        greater_is_better=True,
        report_to="tensorboard",
        disable_tqdm=True,
        use_cpu=True,
    )
    model = transformers.GPT2LMHeadModel(config)
    stopper = transformers.EarlyStoppingCallback(early_stopping_patience=2)
    trainer = transformers.Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows[:4], callbacks=[Steps(), stopper]
    )
    output = prepare(trainer).train()
    assert output.global_step == STEPS and stopper in trainer.callback_handler.callbacks
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return model, (losses, output.training_loss)


def with_lightning(prepare, on_step, folder):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            layers = torch.nn.Embedding(32, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1)
            self.net = torch.nn.Sequential(*layers)

        def training_step(self, batch, index):
            self.log("loss", loss := self.net(batch).square().mean())
            return loss

        def validation_step(self, batch, index):
            self.log("eval_loss", self.net(batch).square().mean(), sync_dist=True)

        def on_before_optimizer_step(self, optimizer):
            on_step(self.global_step + 1)

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.01)
            # No epoch but the first counts as better, so each later one halves the rate.
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
                optimizer, factor=0.5, patience=0, threshold=0.999
            )
            return [optimizer], [{"scheduler": scheduler, "monitor": "eval_loss"}]

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        default_root_dir=folder,
        logger=RANKS > 1,
        max_epochs=STEPS // 4,
        accumulate_grad_batches=2,
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
        accelerator="cpu",
        devices=RANKS,
        callbacks=[
            best := lightning.pytorch.callbacks.ModelCheckpoint(monitor="eval_loss", mode="max")
        ],
    )
    loader = torch.utils.data.DataLoader(tokens, 2, shuffle=True, num_workers=1)
    prepare(trainer).fit(model := Model(), loader, torch.utils.data.DataLoader(tokens[:4], 2))
    assert best.best_model_score > trainer.callback_metrics["eval_loss"]
    assert Path(best.best_model_path).name == "epoch=0-step=4.ckpt"
    return model, [type(logger).__name__ for logger in trainer.loggers]


def digest(model, what_else_the_script_saw):
    weights = (each.detach().numpy().tobytes() for each in model.parameters())
    return hashlib.sha256(b"".join(weights) + repr(what_else_the_script_saw).encode()).hexdigest()


train = with_transformers if FRAMEWORK == "transformers" else with_lightning
if ATTEMPT == "1":
    whole = train(lambda trainer: trainer, lambda step: None, "/tmp/unbroken")
    say(f"unbroken {digest(*whole)}")
resumed = train(resumable, meet_fate, "out")
meet_fate("last")
say(f"resumed {digest(*resumed)}")
