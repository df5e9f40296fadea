"""The files that `submit` finds by itself."""

import subprocess
import sys
from pathlib import Path

import pytest

from cosmic.client.project.discovery import discover
from cosmic.protocol.errors import CosmicError
from harness import make_files

pytestmark = pytest.mark.filterwarnings("ignore:Not sent")

TRAIN = """
import importlib, json, os
import numpy, helpers
from pathlib import Path
from models.vision import cnn
raise SystemExit("never run")
HERE = Path(__file__).parent
config = json.load(open("configs/base.json"))
labels = HERE / "data" / "labels.csv"
shards = [os.path.join("shards", f"part-{n}.bin") for n in range(2)]
sizes = open("data/by_%d.bin" % 1), open("data/size_{}.bin".format(1)), os.makedirs("big")
images = ImageFolder("images")
def late():
    import lazy
    importlib.import_module("plugins.extra")
load_dotenv(".env"), open("deploy.pem"), open("notes.txt"), open("../outside.txt")
print(batch["big"], {"big": 1}, ".", "", "/etc/passwd")
"""
NEEDED = {
    "train.py": TRAIN,
    "helpers.py": "import train, deep",
    "deep.py": "print 'python 2'",
    "lazy.py": "",
    "models/__init__.py": "",
    "models/vision/__init__.py": "",
    "models/vision/cnn.py": "from ..layers import conv\nfrom . import blocks\nopen('sizes.yaml')",
    "models/vision/blocks.py": "",
    "models/vision/sizes.yaml": "",
    "models/layers.py": "",
    "plugins/extra.py": "",
    "configs/base.json": '{"vocabulary": "data/vocab.txt", "big": 1}',
    "data/labels.csv": "",
    "data/vocab.txt": "",
    "data/by_1.bin": "",
    "data/size_1.bin": "",
    "shards/part-0.bin": "",
    "images/cat/1.png": "",
}
UNNEEDED = {
    "unused.py": "",
    "models/unused.py": "",
    "data/unused.csv": "",
    "shards/index": "",
    "big/file": "",
    ".env": "",
    "deploy.pem": "",
    "images/id_rsa": "",
    "notes.txt": "-----BEGIN OPENSSH PRIVATE KEY-----",
    "../outside.txt": "",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    make_files(tmp_path / "project", NEEDED | UNNEEDED)
    monkeypatch.chdir(tmp_path / "project")


def found(script="train.py", include=(), exclude=(), arguments=()):
    return {name for _, name in discover(Path(script), include, exclude, arguments).entries}


def test_imports_and_named_files_are_found_and_secrets_are_not(project):
    with pytest.warns(match=r"secrets: \.env, deploy\.pem, images/id_rsa, notes\.txt\."):
        assert found() == NEEDED.keys()


def test_patterns_and_arguments_add_and_remove(project):
    chosen = found(include=["data/*.csv", ".env", "images/"], exclude=["shards/", "*.png"])
    assert chosen - NEEDED.keys() == {"data/unused.csv", ".env"}
    assert NEEDED.keys() - chosen == {"shards/part-0.bin", "images/cat/1.png"}
    assert found(arguments=["--input=big/file"]) - NEEDED.keys() == {"big/file"}


def test_a_script_with_relative_imports_runs_as_a_module(project):
    discovery = discover(Path("models/vision/cnn.py"), [], [])
    assert discovery.python_arguments == ["-m", "models.vision.cnn"]
    assert found("models/vision/cnn.py") == {name for name in NEEDED if name.startswith("models")}


def test_a_script_elsewhere_brings_its_own_folder(project, tmp_path, monkeypatch):
    monkeypatch.chdir("big")
    assert found(tmp_path / "project/train.py") == NEEDED.keys()


@pytest.mark.parametrize(("script", "cause"), [("absent.py", "no script"), ("deep.py", "line 1")])
def test_a_bad_script_is_refused_before_anything_is_sent(project, script, cause):
    with pytest.raises(CosmicError, match=cause):
        found(script)


@pytest.mark.parametrize(
    ("script", "line", "package"),
    [
        ("tools/fit.py", "import shapes.box", "src/shapes"),
        ("shapes/fit.py", "import shapes.box", "shapes"),
        ("a/b/fit.py", "from shapes import box", "shapes"),
        ("fit.py", "import shapes.box", "shapes"),
    ],
)
def test_what_was_found_also_imports(tmp_path, monkeypatch, script, line, package):
    files = {script: line, f"{package}/__init__.py": "", f"{package}/box.py": "print('box')"}
    make_files(tmp_path / "here", files)
    monkeypatch.chdir(tmp_path / "here")
    found = discover(Path(script), [], [])
    make_files(tmp_path / "job", {name: path.read_text() for path, name in found.entries})
    assert bool(found.import_folders) == (script != "fit.py")
    argv, env = [sys.executable, *found.python_arguments], ":".join(found.import_folders)
    assert subprocess.check_output(argv, cwd=tmp_path / "job", env={"PYTHONPATH": env}) == b"box\n"
