"""Reads Protobuf by its descriptors, in its JSON form but with plain decimals, dates and bytes.

It needs the extra `protobuf`, whose library refuses nesting past 100 levels. That library's own
JSON form fails as a whole for one odd field, which perhaps nobody reads.
"""

import base64
from collections.abc import Mapping, MutableSequence, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from google.protobuf import descriptor_pool, json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from edgewake.schemas.errors import RegistryUnavailable
from edgewake.schemas.plain import from_float32, plain

WIDE = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)


def message_class(files: Mapping[str, str], indexes: Sequence[int]) -> Any:
    """Find a message of the last of `files`, which are descriptors in base64 by their names."""
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(name: str) -> Any:
        if name in files:
            file = FileDescriptorProto.FromString(_decoded(files[name]))
        else:  # Google's and Confluent's own, which confluent-kafka has loaded
            known = descriptor_pool.Default().FindFileByName(name)
            file = FileDescriptorProto.FromString(known.serialized_pb)
        file.name = name
        added.add(name)
        for other in file.dependency:
            if other not in added:
                add(other)
        pool.Add(file)
        return file

    file = add([*files][-1])
    path, messages = [file.package], file.message_type
    for index in indexes:
        path.append(messages[index].name)
        messages = messages[index].nested_type
    return GetMessageClass(pool.FindMessageTypeByName(".".join(filter(None, path))))


def _decoded(schema: str) -> bytes:
    if "{" in schema:
        raise RegistryUnavailable(
            "the Schema Registry gives Protobuf schemas only as text; descriptors need "
            "Confluent 7.8 or Redpanda 25.2"
        )
    return base64.b64decode(schema)


def json_form(message: Any) -> Any:
    kind = message.DESCRIPTOR
    if kind.full_name == "google.protobuf.Any":
        return _unpacked(message)
    if kind.full_name.startswith("google.protobuf.") and "wrappers" not in kind.file.name:
        with suppress(ValueError, json_format.Error):
            return plain(json_format.MessageToDict(message))
        return None
    fields = (one for one in kind.fields if not one.has_presence or message.HasField(one.name))
    record = {one.name: _value(getattr(message, one.name), one) for one in fields}
    match kind.full_name:
        case "confluent.type.Decimal":
            return plain({"scale": message.scale, "value": message.value})
        case "google.type.Decimal":
            with suppress(ArithmeticError):
                return plain(Decimal(message.value))
        case "google.type.Date":
            return f"{message.year:04}-{message.month:02}-{message.day:02}"
    return record["value"] if kind.full_name.startswith("google.protobuf.") else record


def _unpacked(packed: Any) -> dict[str, Any]:
    """A message of a type that the schema does not import shows only that type's URL."""
    record = {"@type": packed.type_url} if packed.type_url else {}
    for pool in (packed.DESCRIPTOR.file.pool, descriptor_pool.Default()):
        with suppress(KeyError, DecodeError):
            kind = pool.FindMessageTypeByName(packed.type_url.rpartition("/")[2])
            inner = json_form(GetMessageClass(kind).FromString(packed.value))
            return record | (inner if isinstance(inner, dict) else {"value": inner})
    return record


def _value(value: Any, field: Any) -> Any:
    if type(value) is str:
        return value
    if isinstance(value, MutableSequence):
        return [_value(item, field) for item in value]
    if field.message_type and field.message_type.GetOptions().map_entry:
        inner = field.message_type.fields_by_name["value"]
        return {_key(key): _value(item, inner) for key, item in value.items()}
    if field.message_type:
        return json_form(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    if field.cpp_type == FieldDescriptor.CPPTYPE_FLOAT:
        value = from_float32(value)
    return str(value) if field.cpp_type in WIDE else plain(value)


def _key(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)
