"""Compact internal serialization of graphs and features. Deserialization runs no code."""

from typing import Any

import msgspec
import numpy as np

from ...structures import SpanJoining, VideoSceneGraph


def _pack_array(array: Any) -> msgspec.msgpack.Ext:
    if isinstance(array, np.generic):
        return array.item()
    stored = array
    if array.dtype == np.int64 and array.size and array.min() >= 0:  # mostly small indices
        stored = array.astype(np.min_scalar_type(array.max()))
    fields = array.dtype.str, stored.dtype.str, array.shape, stored.tobytes()
    return msgspec.msgpack.Ext(0, msgspec.msgpack.encode(fields))


def _unpack_array(_: int, data: memoryview) -> np.ndarray:
    dtype, stored, shape, content = msgspec.msgpack.decode(data)
    return np.frombuffer(content, stored).astype(dtype).reshape(shape)


def pack_value(value: Any) -> bytes:
    """Serialize builtin values and arrays. A dataclass becomes the dict of its fields."""
    return msgspec.msgpack.encode(value, enc_hook=_pack_array)


def unpack_value(data: bytes) -> Any:
    """Deserialize the result of ``pack_value``."""
    return msgspec.msgpack.decode(data, ext_hook=_unpack_array)


def build_graph_from_fields(fields: dict[str, Any]) -> VideoSceneGraph:
    """Rebuild a graph from the field dict that ``unpack_value`` returns."""
    fields = fields | {name: tuple(fields[name]) for name in ("labels", "predicates")}
    fields["joining"] = msgspec.convert(fields["joining"], SpanJoining)
    fields["tags"] = tuple(map(tuple, fields["tags"]))
    return VideoSceneGraph(**fields)
