"""The SDK's types say what the OpenAPI spec says."""

import types
import typing

import pytest

import cosmic
from cosmic.protocol import records
from cosmicd.api.app import create_app

SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def shape_of_type(hint):
    if hint in SCALARS:
        return SCALARS[hint]
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return tuple(map(shape_of_type, typing.get_args(hint)))
    if typing.get_origin(hint) is list:
        return [shape_of_type(*typing.get_args(hint))]
    if typing.get_origin(hint) is dict:
        value = typing.get_args(hint)[1]
        return {"*": None if value is typing.Any else shape_of_type(value)}
    fields = typing.get_type_hints(hint, localns=vars(records))
    return {name: shape_of_type(each) for name, each in fields.items()}


def shape_of_schema(schema, named):
    if "$ref" in schema:
        return shape_of_schema(named[schema["$ref"].rpartition("/")[2]], named)
    if "anyOf" in schema:
        return tuple(shape_of_schema(each, named) for each in schema["anyOf"])
    if schema["type"] == "array":
        return [shape_of_schema(schema.get("items") or schema["prefixItems"][0], named)]
    if values := schema.get("additionalProperties"):
        return {"*": None if values is True else shape_of_schema(values, named)}
    if schema["type"] == "object":
        return {name: shape_of_schema(each, named) for name, each in schema["properties"].items()}
    return schema["type"]


@pytest.fixture(scope="module")
def spec():
    return create_app(daemon=None).openapi()


@pytest.mark.parametrize(
    ("route", "hint"),
    [
        ("jobs/{job}", cosmic.Job),
        ("jobs/{job}/curves", list[records.Curve]),
        ("jobs/{job}/stats", records.Stats),
        ("jobs/{job}/summary", records.Summary),
        ("sweeps", list[records.Sweep]),
        ("volumes", list[records.Volume]),
        ("gpus", list[cosmic.Gpu]),
        ("users", list[cosmic.User]),
        ("me", cosmic.User),
    ],
)
def test_a_type_has_exactly_the_fields_that_its_route_sends(spec, route, hint):
    sent = spec["paths"][f"/v1/{route}"]["get"]["responses"]["200"]["content"]["application/json"]
    assert shape_of_type(hint) == shape_of_schema(sent["schema"], spec["components"]["schemas"])


def test_a_job_is_still_a_dict():
    job = cosmic.Job(id="a", later_field=1)
    assert (job.id, job.later_field, job) == ("a", 1, {"id": "a", "later_field": 1})
    assert not hasattr(job, "name")
