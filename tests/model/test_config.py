"""job.config.json as people save it."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from cosmic.client.project.config_file import read_config
from cosmic.protocol.errors import CosmicError, Invalid
from cosmic.rules.units import format_duration, parse_duration, parse_size
from cosmicd.model.config.fields import describe
from cosmicd.model.config.job_config import JobConfig, json_schema
from cosmicd.model.gpu_types import matches, short_type
from cosmicd.model.node import Gpu
from harness import ROOT

CLEAN = {
    "type": "GPU_CONTAINER",
    "gpu": {"type": "H100", "count": 2},
    "memory": "16GiB",
    "env": {"EPOCHS": "3", "FAST": "true", "WHO": "Zoë 学"},
}
TEXT = json.dumps(CLEAN, indent=2, ensure_ascii=False)


def load(folder, content):
    file = folder / "job.config.json"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    try:
        return JobConfig.model_validate(read_config(file)).model_dump(exclude={"schema_url"})
    except ValidationError as error:
        raise Invalid(describe(error.errors())) from error


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("GPU_CONTAINER", "gpu_container"),
        TEXT.replace(": 2", ': "2"'),
        TEXT.replace("16GiB", "16 GB"),
        TEXT.replace('"3"', "3").replace('"true"', "true"),
        json.dumps({"$schema": "./schema.json", **CLEAN}),
        json.dumps({**CLEAN, "gpu": "H100:2", "priority": None, "mounts": None}),
    ],
)
def test_the_same_job_results(tmp_path, saved):
    config = load(tmp_path, saved)
    assert config == load(tmp_path, TEXT)
    assert (config["memory"], config["env"]) == (16 << 30, CLEAN["env"])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ('{\n "name": "a",\n}', "line 2: JSON allows no comma"),
        ('{\n // mine\n "name": "a"}', "line 2: JSON allows no comments"),
        ("{\n \u201cname\u201d: \u201ca\u201d}", "line 2: JSON needs straight quotes"),
        (" \n", "is empty"),
        ("[]", "should hold one object"),
        ("[" * 100_000, "nested too deeply"),
        (" " * 2_000_000, "over 1 MiB"),
        ('{"env": {"A": "é"}}'.encode("cp1252"), "Save it as UTF-8"),
        ('{"imgae": "a"}', "Did you mean 'image'"),
        ('{"gpu": {"cont": 1}}', "gpu: unknown key 'cont'. Did you mean 'count'"),
        ('{"name": "a", "name": "b"}', "'name' is given twice"),
        ('{"memory": 16}', 'memory: 16 has no unit. Write "16GiB"'),
        ('{"time_limit": 15}', "time_limit: 15 has no unit"),
        ('{"time_limit": "15:00"}', "is not a duration"),
        ('{"name": "My job"}', "Try 'my-job'"),
        ('{"priority": 11}', "priority: should be less than or equal to 10"),
        ('{"cpus": true}', "cpus: should be a number"),
        ('{"env": {"A B": "1"}}', "env.A B: a variable's name"),
        ('{"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}', "Ask for them with `gpu`"),
        ('{"mounts": ["/a:b"]}', "SOURCE:/TARGET"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_names_the_place_and_the_fix(tmp_path, saved, message):
    with pytest.raises(CosmicError) as refusal:
        load(tmp_path, saved)
    assert message in str(refusal.value)


def test_a_relative_mount_starts_from_the_file(tmp_path):
    (mount,) = load(tmp_path, '{"mounts": ["./data:/data:ro"]}')["mounts"]
    assert mount == {"source": str(tmp_path / "data"), "target": "/data", "read_only": True}


def test_the_published_schema_is_current_and_takes_the_examples():
    schema = json.loads((ROOT / "docs/job.config.schema.json").read_text())
    assert schema == json_schema(), "run: cosmicac jobs schema >docs/job.config.schema.json"
    for example in (ROOT / "job.config.json", *ROOT.glob("examples/**/job.config.json")):
        jsonschema.validate(json.loads(example.read_text()), schema)
    jsonschema.validate({**CLEAN, "gpu": "h100:2", "command": "ls", "mounts": ["/a:/b"]}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"memory": 16}, schema)


def test_sizes_and_durations():
    assert [parse_size(each) for each in ("16G", "512m", "1.5 KiB")] == [16 << 30, 512 << 20, 1536]
    texts = ("90s", "1h30m", "00:15:00", "1-00:00:01", "2 hours")
    assert [parse_duration(each) for each in texts] == [90, 5400, 900, 86401, 7200]


@given(st.integers(0, 3599))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize(
    ("asked", "name", "expected"),
    [
        ("h100", "NVIDIA H100 80GB HBM3", True),
        ("RTX H100", "NVIDIA H100 80GB HBM3", True),
        ("a100 40gb", "NVIDIA A100-SXM4-40GB", True),
        ("rtx4090", "NVIDIA GeForce RTX 4090", True),
        ("A10", "NVIDIA A100-SXM4-40GB", False),
        ("L4", "NVIDIA L40S", False),
        ("1g.10gb", "NVIDIA H100 80GB HBM3", False),
    ],
)
def test_gpu_types_match_whole_words(asked, name, expected):
    gpu = Gpu("GPU-1", name, 0)
    assert matches(asked, gpu) is expected
    assert matches(short_type(gpu), gpu)
