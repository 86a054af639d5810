"""Builds parsers from partial schemas of other programs' protobuf messages. Undeclared fields are skipped."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


@cache
def get_message_class(schema: str, message_name: str) -> Any:
    """Return the class of `message_name` in `schema`, which is a `FileDescriptorProto` in text format."""
    # A private pool cannot conflict with the descriptors that the other program registers.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(schema, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(message_name))
