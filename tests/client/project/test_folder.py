"""Which files of a folder are sent, held against git itself."""

import os
import random
import shutil
import subprocess

import pytest

from cosmic.client.files.uploads import Uploader
from cosmic.client.project import scan
from cosmic.client.project.folder import Project
from cosmic.protocol.errors import Invalid, TooLarge
from harness import make_files

NAMES = ["a", "b", "ab", "a.py", "b.log", ".c", "A", "é", "x y", "z ", "[a]", "#n", "!i", "a*", "7"]
PIECES = [
    *("a", "b", "ab", ".c", "é", "x y", "z\\ ", "z ", "\\#n", "#n", "\\!i", "a\\*", "\\[a]"),
    *("*", "*", "**", "**", "***", "?", "??", "*.py", "*.log", "a*", "*b", "**b", "a\\"),
    *("[ab]", "[!a]", "[^a-c]*", "[]a]", "[!]]", "[a", "[b-a]", "[[:digit:][:upper:]]", "[[:no:]]"),
]


@pytest.fixture(autouse=True)
def own_git_settings(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    make_files(home, {".gitconfig": "[user]\nname = A\nemail = a@example.com\n"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return home


def git(folder, *arguments):
    return subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True).stdout


def sent(folder):
    entries = Project(folder).entries()
    return {name for path, name in entries if os.path.islink(path) or not os.path.isdir(path)}


def listed_by_git(folder):
    listed = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return set(os.fsdecode(listed).split("\0")[:-1])


def grow(folder, choose, depth=0):
    folder.mkdir()
    for name in choose.sample(NAMES, 5):
        if depth < 2 and choose.random() < 0.4:
            grow(folder / name, choose, depth + 1)
        else:
            (folder / name).touch()
    if depth == 0 or choose.random() < 0.3:
        lines = (
            choose.choice(["", "", "!"])
            + choose.choice(["", "", "", "/"])
            + "/".join(choose.choices(PIECES, k=choose.choice([1, 1, 2, 2, 3])))
            + choose.choice(["", "", "", "/", "  "])
            for _ in range(choose.randint(1, 7))
        )
        text = choose.choice(["", "\ufeff"]) + choose.choice(["\n", "\r\n"]).join(lines)
        (folder / ".gitignore").write_bytes(text.encode())


def test_outside_a_repository_the_rules_agree_with_git_on_random_trees(tmp_path, request):
    git(tmp_path, "init", "-q", "--bare", "store")
    for seed in range(request.config.getoption("--histories") // 5):
        grow(tree := tmp_path / str(seed), random.Random(seed))
        options = ("--git-dir=../store", "--work-tree=.", "ls-files", "-zo", "--exclude-standard")
        assert sent(tree) == set(os.fsdecode(git(tree, *options)).split("\0")[:-1]), seed


def test_inside_one_they_agree_with_git_whether_or_not_it_is_installed(tmp_path, monkeypatch):
    for seed in range(15):
        grow(tree := tmp_path / str(seed), random.Random(seed))
        git(tree, "init", "-q")
        for folder in (tree, *(each for each in tree.glob("[ab]*") if each.is_dir())):
            if expected := listed_by_git(folder):
                assert sent(folder) == expected, seed
                with monkeypatch.context() as without_git:
                    without_git.setenv("PATH", "")
                    assert sent(folder) == expected, seed


@pytest.mark.parametrize("in_repository", [False, True])
@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ("*\n!*/\n!*.py\n", {"net/model.py"}),
        ("assets/**\n!assets/labels.csv\n.gitignore\n", {"net/model.py", "assets/labels.csv"}),
    ],
)
def test_a_list_of_what_is_allowed_works(tmp_path, rules, kept, in_repository):
    files = dict.fromkeys(["net/model.py", "assets/labels.csv", "assets/a.png"], "")
    make_files(tmp_path, {**files, ".gitignore": rules})
    if in_repository:
        git(tmp_path, "init", "-q")
    assert sent(tmp_path) == kept


def test_git_decides_about_tracked_files_submodules_and_its_own_settings(
    tmp_path, own_git_settings
):
    make_files(own_git_settings, {".config/git/ignore": ".idea/\n"})
    make_files(library := tmp_path / "library", {"log.py": "", ".gitignore": "*.o\n"})
    make_files(top := tmp_path / "top", dict.fromkeys(["pkg/logbook.py", "deleted", "build/x"], ""))
    for folder in (library, top):
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
            git(folder, *step)
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    untracked = ["logs.txt", "build/y", ".idea/a/b", "lib/a.o", "lib/log2.py", "out/log1", ":(x)"]
    make_files(top, {**dict.fromkeys(untracked, ""), ".gitignore": "log*\nbuild/\n"})
    (top / "deleted").unlink()
    names = {name for _, name in Project(top).entries()}
    assert names == {
        *(".gitignore", ".gitmodules", ":(x)", "pkg", "pkg/logbook.py", "build", "build/x", "out"),
        *("lib", "lib/.gitignore", "lib/log.py", "lib/log2.py"),
    }
    assert sent(top / ".idea") == {"a/b"}


def test_a_repository_that_git_cannot_read_is_named(tmp_path):
    make_files(tmp_path, {".git": "gitdir: /nowhere", ".gitignore": "b\n", "a": "", "b": ""})
    project = Project(tmp_path)
    assert {name for _, name in project.entries()} == {".gitignore", "a"}
    assert "not a git repository" in project.warnings[0]


def test_cosmicignore_has_the_last_word_and_environments_stay_home(tmp_path):
    ours = "!data/\n!big/labels.csv\n*.md\n.*ignore\n"
    names = "data/x.npy data/a.md big/labels.csv big/rest a.md env/pyvenv.cfg __pycache__/x y.npy"
    files = {".gitignore": "data/\nbig/\n*.npy\n", ".cosmicignore": ours}
    make_files(tmp_path, files | dict.fromkeys(names.split(), ""))
    assert sent(tmp_path) == {"data/x.npy", "big/labels.csv"}
    git(tmp_path, "init", "-q")
    assert sent(tmp_path) == {"data/x.npy", "big/labels.csv"}
    (tmp_path / ".cosmicignore").write_text("*\n!*/\n!*.cfg\n!HEAD\n")
    assert sent(tmp_path) == set()
    (tmp_path / ".cosmicignore").write_text("secret", "utf-16")
    with pytest.raises(Invalid, match="not UTF-8"):
        sent(tmp_path)


@pytest.mark.parametrize("name", [".gitignore", ".cosmicignore"])
def test_a_huge_ignore_file_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(TooLarge, match="over 1 MiB"):
        list(Project(tmp_path).entries())


def test_the_history_is_sent_when_it_is_asked_for(tmp_path):
    make_files(top := tmp_path / "top", {".cosmicignore": "!.git\nrefs\n"})
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(top, *step)
    (copy := tmp_path / "copy").mkdir()
    for path, name in Project(top).entries():
        (copy / name).mkdir() if os.path.isdir(path) else shutil.copy(path, copy / name)
    assert git(copy, "log", "--format=%s") == b"first\n"


def test_links_into_the_project_work_elsewhere_and_the_rest_are_named(tmp_path):
    make_files(top := tmp_path / "top", {"src/a": "", "big/b": "", ".gitignore": "big"})
    (tmp_path / "alias").symlink_to(top)
    targets = {
        "src/absolute": tmp_path / "alias/src/a",
        "roundabout": "../top/src",
        "through": "roundabout/absolute",
        "root": top,
        "outside": "../common",
        "host": "/data",
        "ignored": "big/b",
        "loop": "loop",
    }
    for name, target in targets.items():
        (top / name).symlink_to(target)
    project = Project(top)
    files = scan.scan(project.top, project.entries(), scan.Scan(), "").files
    assert [files[name].value for name in ("src/absolute", "roundabout", "root")] == [
        "a",
        "src",
        ".",
    ]
    assert scan.stray_links(files) == ["host", "ignored", "loop", "outside"]


def test_a_change_that_keeps_size_and_time_is_seen_and_keys_are_named(tmp_path):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----"
    make_files(tmp_path, {"a": "one", "deploy": key, "conf/.env": "", "check.py": key})
    project, before = Project(tmp_path), (tmp_path / "a").stat()
    first = scan.Scan()
    while len(first.stamps) < 4:
        first = scan.scan(project.top, project.entries(), first, "")
    (tmp_path / "a").write_text("two")
    os.utime(tmp_path / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    second = scan.scan(project.top, project.entries(), first, "")
    assert [name for name in second.files if second.files[name] != first.files[name]] == ["a"]
    assert sorted(second.secrets) == ["conf/.env", "deploy"]


def test_a_key_file_is_sent_only_if_git_tracks_it_or_cosmicignore_names_it(tmp_path):
    git(tmp_path, "init", "-q")
    keys = [".env", "tracked.pem", "data/id_rsa", "conf/.env.prod", ".ssh/config"]
    make_files(tmp_path, dict.fromkeys(keys, "x") | {"deploy": "-----BEGIN PRIVATE KEY-----"})
    make_files(tmp_path, {".cosmicignore": "!data/\n!.env.prod\n!.ssh\n"})
    git(tmp_path, "add", "tracked.pem")
    uploader = Uploader.of_folder(None, tmp_path, "")
    for _ in range(2):
        uploader.rescan()
        assert uploader.withheld == [".env", "data/id_rsa", "deploy"]
        assert uploader.latest.files.keys() & {*keys, "deploy"} == {keys[1], *keys[3:]}
