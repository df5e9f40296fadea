"""Protobuf classes for the few fields that we read of other programs' messages.

Those programs' own packages would bring grpc, numpy and more into the daemon.
"""

from collections.abc import Mapping
from typing import Any


def message_class(messages: Mapping[str, str]) -> Any:
    """Return the class of the first of `messages`.

    Each lists its fields like "int64 step 2, Value* values 3", where * marks a repeated one.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="messages.proto")
    for message, fields in messages.items():
        described = file.message_type.add(name=message)
        for kind, name, number in map(str.split, fields.split(",")):
            label, kind = "LABEL_REPEATED" if "*" in kind else "LABEL_OPTIONAL", kind.rstrip("*")
            typed = {"type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=name, number=int(number), label=label, **typed)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(messages))))
