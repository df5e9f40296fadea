"""Write random event files as people do, and print what TensorBoard's own reader finds in them.

The output is JSON: for each tag, the steps and values of each of its curves.
"""

import json
import random
from collections import defaultdict

import numpy
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.summary import Writer
from tensorboard.summary.writer import event_file_writer
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard import SummaryWriter

STYLES = {}, {"new_style": True}, {"new_style": True, "double_precision": True}


def steps_of(draw, first=0):
    return range(first, first + draw.choice([1, 5, 40]), draw.choice([1, 3]))


def one_writer(draw, folder, tag):
    with SummaryWriter(folder) as writer:
        for step in steps_of(draw):
            style = draw.choice(STYLES)
            writer.add_scalar(tag, draw.choice([draw.gauss(0, 9), step]), step, **style)
            writer.add_text(f"{tag}/note", "text", step)
            writer.add_histogram(f"{tag}/weights", numpy.arange(9), step)


def train_and_validation(draw, folder, tag):
    for name in ("train", "validation"):
        writer = Writer(f"{folder}/{name}")
        for step in steps_of(draw):
            writer.add_scalar(tag, draw.random(), step)
        writer.close()


def add_scalars(draw, folder, tag):
    with SummaryWriter(folder) as writer:
        for step in steps_of(draw):
            writer.add_scalars(tag, {"fold1": draw.random(), "fold2": draw.random()}, step)


def add_hparams(draw, folder, tag):
    one_writer(draw, folder, tag)
    with SummaryWriter(folder) as writer:
        writer.add_hparams({"lr": 0.1}, {tag: draw.random()})


def started_again(draw, folder, tag):
    for first in (0, draw.randrange(1, 12)):
        with SummaryWriter(folder, filename_suffix=f".{first}", purge_step=first) as writer:
            for step in range(first, first + 10):
                writer.add_scalar(tag, draw.random(), step)


# The reader takes the files of one second in the order of their numbers as text, where 10 < 9.
event_file_writer._global_uid._value = 100
WAYS = one_writer, train_and_validation, add_scalars, add_hparams, started_again
for seed in range(40):
    generator = random.Random(seed)
    name = generator.choice(["loss", "Loss/val", "acc@1", "é 1"])
    WAYS[seed % len(WAYS)](generator, f"runs/{seed}", f"{name}.{seed}")

reader = EventMultiplexer(size_guidance={"tensors": 0}, tensor_size_guidance={"scalars": 0})
reader.AddRunsFromDirectory("runs").Reload()
curves = defaultdict(list)
for run, tags in reader.PluginRunToTagToContent("scalars").items():
    for tag in tags:
        events = reader.Tensors(run, tag)
        curves[tag].append([[at.step, make_ndarray(at.tensor_proto).item()] for at in events])
print(json.dumps({tag: sorted(found) for tag, found in curves.items()}))
