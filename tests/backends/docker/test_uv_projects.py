"""A uv project gives a job the packages that `uv sync` installs by hand."""

import random
import sys
from pathlib import Path

import pytest

from harness import WORK
from packages import make_wheel

UV = Path(sys.executable).with_name("uv")
BACKEND = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
INSTALLED = """
import importlib, importlib.metadata
for found in sorted(importlib.metadata.distributions(), key=lambda found: found.name):
    if found.name not in ("pip", "setuptools", "wheel"):
        print(found.name, found.version, importlib.import_module(found.name).VERSION)
"""


def write_project(machine, folder, name, needs, rest):
    about = f'name = "{name}"\nversion = "7"\nrequires-python = ">=3.11"\ndependencies = {needs}'
    machine.write(f"{folder}/pyproject.toml", f"[project]\n{about}\n{rest}")
    machine.write(f"{folder}/src/{name}/__init__.py", f"VERSION = {folder!r}")


def write_random_project(machine, draw):
    """The index has a package of every name, so that a source which is ignored shows."""
    for name in ("plain", "deep", "tool", "extra", "local", "member", "vendored"):
        for version in "12":
            make_wheel(machine, name, version)
    make_wheel(machine, "vendored", "3", folder="vendor")
    write_project(machine, "libs/local", "local", ["deep"], BACKEND)
    write_project(machine, "members/one", "member", ["deep<2"], BACKEND)
    editable = draw.choice(["true", "false"])
    settings = [
        f'sources.local = {{path = "libs/local", editable = {editable}}}',
        'sources.member = {workspace = true}\nworkspace.members = ["members/*"]',
        'sources.vendored = {path = "vendor/vendored-3-py3-none-any.whl"}',
        'override-dependencies = ["deep==2"]',
        'constraint-dependencies = ["plain<2"]',
    ]
    uv = ["[tool.uv]", 'no-index = true\nfind-links = ["wheels"]', *draw.sample(settings, 4)]
    tables = [
        BACKEND,
        '[dependency-groups]\ndev = ["tool"]',
        '[project.optional-dependencies]\nmore = ["extra"]',
    ]
    rest = "\n".join([*draw.sample(tables, 2), *uv])
    write_project(machine, ".", "app", ["plain", "local", "member", "vendored"], rest)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_project_gets_what_uv_sync_installs(machine, seed):
    write_random_project(machine, random.Random(seed))
    venv = machine.home / "venv"
    machine.program("env", f"UV_PROJECT_ENVIRONMENT={venv}", UV, "sync", "--offline")
    by_hand = machine.program(venv / "bin/python", "-B", "-c", INSTALLED).stdout
    if seed % 2:
        (machine.cwd / "uv.lock").unlink()
    pip = ("-e", "PIP_NO_INDEX=1", "-e", "PIP_FIND_LINKS=/uv", "--mount", f"{WORK}/uv-wheel:/uv:ro")
    in_job = machine.run("run", "-r", "pyproject.toml", *pip, "--", "python3", "-c", INSTALLED)
    assert in_job.stdout == by_hand and "plain" in by_hand
