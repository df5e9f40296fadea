"""`--help` lists the commands by task."""

import re
import subprocess
import sys

from cosmic.cli.help_groups import TASKS
from cosmic.cli.main import COMMANDS

HIDDEN = {"jobs ssh-proxy", "ssh-bridge"}
CLI = """
import atexit, sys
from cosmic.cli import start
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
start()
"""


def help_of(*words):
    """The text, and the modules that were loaded to print it."""
    argv = [sys.executable, "-c", CLI, *words, "--help"]
    ran = subprocess.run(argv, capture_output=True, text=True, check=True)
    return ran.stdout, ran.stderr.split()


def sections(text):
    found = dict(re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", text))
    del found["Options"]
    return {task: dict(re.findall(r"(?m)^  (\S+) +(.*)", rows)) for task, rows in found.items()}


def test_every_command_belongs_to_one_task():
    entries = [entry for each in TASKS.values() for entry in each]
    listed = [
        words for words in COMMANDS for entry in entries if entry in (words, words.split()[0])
    ]
    assert listed == [words for words in COMMANDS if words not in HIDDEN], "see cli/help_groups.py"


def test_the_top_help_has_every_task_and_needs_no_rich():
    text, loaded = help_of()
    shown = sections(text)
    assert list(shown) == list(TASKS)
    assert list(shown["Run unattended"]) == ["run", "batch", "jobs", "notify"]
    assert shown["Run unattended"]["jobs"] == "logs | wait | results | rerun"
    assert shown["Choose a machine"]["gpus"] == "Show the GPUs, or drain one."
    assert "rich" not in loaded


def test_the_jobs_help_has_each_of_its_commands_under_its_task():
    shown = sections(help_of("jobs")[0])
    assert [(task, f"jobs {name}") for task, rows in shown.items() for name in rows] == [
        (task, entry) for task in TASKS for entry in TASKS[task] if entry.startswith("jobs ")
    ]
    assert shown["Work in a job"]["shell"].startswith("Open a shell")


def test_a_typed_command_loads_neither_the_tasks_nor_other_commands():
    loaded = help_of("jobs", "list")[1]
    assert "cosmic.cli.jobs.listing" in loaded
    assert {"cosmic.cli.help_groups", "cosmic.cli.jobs.wizard", "rich"}.isdisjoint(loaded)
