"""What is sent for an environment's file, and what calls for a new build."""

import os
from pathlib import Path

import pytest

from cosmic.client.project import scan
from cosmic.client.project.local_fields import with_environment
from cosmic.protocol.errors import CosmicError
from harness import make_files


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def read(file, **files):
    make_files(Path(), files)
    config, recipe = with_environment({"requirements_file": file})
    if recipe is None:
        return config["requirements"]
    found = scan.scan(os.getcwd(), recipe.entries(), scan.Scan(), "").files
    return {name for name, item in found.items() if item.is_file}, recipe.described(found)["inputs"]


def test_a_file_that_names_nothing_of_mine_is_a_list_in_its_own_order():
    lines = [
        "--index-url https://a.example/simple",
        "--extra-index-url=https://${TOKEN}@b.example/simple",
        "-f /wheels",
        "-c https://a.example/pins.txt",
        "-e git+https://a.example/x.git#egg=x",
        "y[all] @ https://a.example/y.whl ; python_version > '3'",
        "/wheels/z-1-py3-none-any.whl",
        "./windows.whl; sys_platform == 'win32'",
        "ruamel.yaml (>=1)",
    ]
    files = {"a.txt": "\ufeff-r sub/b.txt\r\ntorch \\\r\n==2 --hash=sha256:0 # why"}
    files["sub/b.txt"] = "\n".join([*lines, "-r../a.txt"])
    assert read("a.txt", **files) == [*lines, "torch ==2 --hash=sha256:0"]
    pyproject = "[project]\nname = 'app'\ndependencies = ['numpy>=2']"
    assert read("pyproject.toml", **{"pyproject.toml": pyproject}) == ["numpy>=2"]


def test_several_files_are_installed_together_or_refused():
    files = {"a.txt": "torch", "b.txt": "numpy", "c.txt": "-e ."}
    assert read(["a.txt", "b.txt"], **files) == ["torch", "numpy"]
    with pytest.raises(CosmicError, match=r"c\.txt needs other files"):
        read(["a.txt", "c.txt"])


def test_only_what_an_install_depends_on_calls_for_another():
    names = "train.py pkg/__init__.py pkg/op.cu setup.py lib/setup.py lib/a.py w/a.whl pins data/x"
    files = dict.fromkeys(names.split(), "") | {".gitignore": "w/\ndata/\n"}
    sent, inputs = read("r.txt", **files, **{"r.txt": "-c pins\n-f w\n./lib[all]\n-e .[dev]"})
    assert sent == {*files, "r.txt"} - {"data/x"}
    for name in ("train.py", "pkg/__init__.py", "notes/new.md", "data/x"):
        assert read("r.txt", **{name: "edit"})[1] == inputs, name
    for name in ("pins", "pkg/op.cu", "setup.py", "lib/a.py", "w/b.whl", "more/__init__.py"):
        before, inputs = inputs, read("r.txt", **{name: "edit"})[1]
        assert inputs != before, name


@pytest.mark.parametrize("name", ["src/pkg/__init__.py", "pkg/_version.py", "pkg/__about__.py"])
def test_a_new_version_in_a_python_file_calls_for_a_new_build(name):
    inputs = read("r.txt", **{"r.txt": "-e .", "setup.py": "", name: "__version__ = '1'\n"})[1]
    assert read("r.txt", **{name: "__version__ = '1'\nimport os\n"})[1] == inputs
    assert read("r.txt", **{name: "__version__ = '2'\nimport os\n"})[1] != inputs


def test_a_project_with_uvs_own_sources_is_sent_with_them():
    files = {
        "pyproject.toml": "[project]\n[tool.uv.sources]\nlib = {path = 'lib'}\n"
        "[tool.uv.workspace]\nmembers = ['parts/*']",
        "lib/pyproject.toml": "[tool.uv.sources]\nx = [{path = '../x.whl'}, {index = 'cpu'}]",
        "x.whl": "",
        "parts/a/pyproject.toml": "",
    }
    assert read("pyproject.toml", **files, other="")[0] == set(files)


def test_condas_pip_section_starts_from_its_own_folder():
    described = "dependencies:\n- python\n- pip:\n  - -r more.txt\n  - numpy\n"
    files = {"env/environment.yml": described, "env/more.txt": "./a.whl", "env/a.whl": ""}
    assert read("env/environment.yml", **files, other="")[0] == set(files)


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("r.txt", "numpy\n\ntorch=2.9", "r.txt, line 3: 'torch=2.9' is no requirement"),
        ("r.txt", "a \\\n ==1\npip install b", "r.txt, line 3"),
        ("r.txt", "#\n-c pins.txt", "r.txt, line 2: there is no file pins.txt"),
        ("r.txt", "vendor/x.whl", "r.txt, line 1: there is no vendor/x.whl"),
        ("r.txt", "a\n-e ..", r"r.txt, line 2: \.\. is outside this folder"),
        ("pyproject.toml", "[project]\nname = app", "pyproject.toml is not valid TOML.*line 2"),
        ("pyproject.toml", "[tool.ruff]", "neither"),
        ("uv.lock", "version = 1", "no file pyproject.toml"),
        ("environment.yml", "name: a\ndependencies:\n\t- b", "environment.yml, line 3"),
        (
            "environment.yml",
            "dependencies:\n- pip:\n  - -r no.txt",
            "yml, line 3: there is no file",
        ),
        ("poetry.lock", "", "export a requirements.txt"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_its_line(file, content, said):
    with pytest.raises(CosmicError, match=said):
        read(file, **{file: content})
