"""`make FOLDER` makes a tree that is hard to copy, and `describe FOLDER` prints its facts."""

import hashlib
import json
import os
import sys

NAMES = [
    "with space",
    "-dash",
    "new\nline",
    "back\\slash\\n",
    "glob*[a]?",
    "quote'\"$(x)`y`",
    "trailing. ",
    "caf\u00e9",
    "cafe\u0301",
    os.fsdecode(b"latin-\xe9"),
    "n" * 250,
    "/".join(["deep" * 10] * 12) + "/file",
    ".hidden/.too",
    "a:b",
]


def write(name, content, mode=0o644, mtime=1_700_000_000):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(content)
    os.chmod(name, mode)
    os.utime(name, (mtime, mtime))


def make():
    for name in NAMES:
        write(name, os.fsencode(name))
    write("empty", b"")
    write("run.sh", b"#!/bin/sh\n", 0o755)
    write("locked/read-only", b"r", 0o444)
    os.chmod("locked", 0o555)
    write("from-1970", b"old", mtime=0)
    write("from-2100", b"new", mtime=4_102_444_800)
    write("ends-in-zeros", b"x" * (1 << 20) + bytes(2 << 20))
    write("models/e9.pt", b"nine")
    os.link("models/e9.pt", "models/hard.pt")
    with open("sparse", "wb") as file:
        file.seek(5 << 20)
        file.write(b"middle")
        file.truncate(9 << 20)
    os.utime("sparse", (1_700_000_000, 1_700_000_000))
    os.mkdir("no-files")
    os.symlink("e9.pt", "models/relative.pt")
    os.symlink(os.path.abspath("models/e9.pt"), "absolute.pt")
    os.symlink("models", "to-folder")
    os.symlink("absent", "dangling")
    os.symlink("loop", "loop")
    os.mkfifo("pipe")


def facts_of(path):
    if os.path.islink(path):
        # A link must lead to the same place in the tree, however its target is written.
        return ["link", os.path.relpath(os.path.realpath(path))]
    if os.path.isdir(path):
        return ["folder"]
    with open(path, "rb") as file:
        digest = hashlib.sha256(file.read()).hexdigest()
    return ["file", digest, bool(os.stat(path).st_mode & 0o100)]


def describe():
    paths = (
        os.path.join(top, name) for top, folders, files in os.walk(".") for name in folders + files
    )
    print(json.dumps({path: facts_of(path) for path in paths if path != "./pipe"}))


if __name__ == "__main__":
    os.makedirs(sys.argv[2], exist_ok=True)
    os.chdir(sys.argv[2])
    {"make": make, "describe": describe}[sys.argv[1]]()
