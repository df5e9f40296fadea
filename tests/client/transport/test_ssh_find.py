"""Finding cosmicac on the far machine, with real shells and their start-up files."""

import subprocess

import pytest

from cosmic.client.transport.ssh import session

ADD = "export PATH=$HOME/tools:$PATH\n"
GUARD = "case $- in *i*) ;; *) return ;; esac\n"


@pytest.mark.parametrize(
    ("shell", "files"),
    [
        ("/bin/bash", {".bash_profile": ". ~/.bashrc\n", ".bashrc": GUARD + ADD}),
        ("/bin/bash", {".bash_profile": f"{ADD}exec sh\n"}),
        ("/bin/dash", {".bash_profile": "", ".profile": ADD}),
    ],
    ids=["below the guard", "before an exec", "in another shell's profile"],
)
def test_it_is_found_wherever_the_user_sets_path(tmp_path, shell, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (program := tmp_path / "tools/cosmicac").parent.mkdir()
    program.write_text('#!/bin/sh\necho "ran $1"\n')
    program.chmod(0o755)
    env = {"HOME": str(tmp_path), "SHELL": shell, "PATH": "/usr/bin:/bin"}
    script = session._script("find.sh")
    done = subprocess.run(
        ["sh"], input=script, env=env, capture_output=True, start_new_session=True
    )
    assert done.stdout.endswith(b"cosmicac-ssh found\nran ssh-bridge\n"), done
