"""A cluster's stored environments."""

import json

import pytest

from cosmicd.backends.cluster.stacks import GIVEN, KEPT, Stacks

STORED = {
    "image": "ubuntu:24.04",
    "image_id": "sha256:abc",
    "layers": ["a" * 32, "b" * 32],
    "pip": "c" * 32,
    "variables": ["A=1"],
    "has_requirements": True,
}


@pytest.mark.anyio
async def test_a_stored_stack_keeps_its_id_its_form_and_its_layers(tmp_path):
    for folder in ("stacks/given", *(f"layers/{letter * 32}" for letter in "abcd")):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "stacks/given/job.json").write_text(json.dumps(STORED))
    stacks = Stacks(tmp_path, min_free_disk=0)
    stack = stacks.get(GIVEN, "job")
    # Jobs' records hold this id.
    assert stack.id == "sha256:abc+4b9c154705ad2d8e0967dcf44fd54555"
    await stacks.put(stack, KEPT, "copy")
    assert json.loads((tmp_path / "stacks/kept/copy.json").read_text()) == STORED
    assert tuple(sorted((tmp_path / "layers").iterdir())) == stack.all_layers
