"""Freezing a temporary copy of a workspace, as Kubernetes does."""

import os
import shutil

import pytest

from cosmicd.backends.host.freezer import run_script

pytestmark = pytest.mark.anyio


async def freeze(folder, links, **files):
    """Return the folder of a tree with these files. `links` maps a hard link's name to its file."""
    shutil.rmtree(source := folder / "fetched", ignore_errors=True)
    source.mkdir()
    for name, text in files.items():
        (source / name).write_text(text)
        os.utime(source / name, (1, 1))
    for name, target in links.items():
        (source / name).hardlink_to(source / target)
    (trees := folder / "trees").mkdir(exist_ok=True)
    answer = await run_script(
        "freeze", source=source, trees=trees, prefix="w", room=1 << 20, by_content=True
    )
    return (trees / answer["partial"]).rename(trees / answer["name"]) / "files"


async def test_files_that_are_alike_stay_apart_and_hard_links_stay_together(tmp_path):
    first = await freeze(tmp_path, {"link": "best"}, best="step 1", last="step 1", log="")
    assert (first / "link").samefile(first / "best")
    assert not (first / "last").samefile(first / "best")

    second = await freeze(tmp_path, {}, best="step 1", last="step 1", link="step 1", log="more")
    assert len({(second / name).stat().st_ino for name in ("best", "last", "link")}) == 3
    assert (second / "last").samefile(first / "last"), "an unchanged file is stored once"
