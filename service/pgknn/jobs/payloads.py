"""Arrays and JSON values as bytes: a JSON header, then raw array data. Nothing is ever unpickled."""

import json
import math
from typing import Any

import numpy as np

Payload = dict[str, Any]
"""JSON values and numpy arrays (not of objects), nested at will."""

ARRAY_KEY = "\0array"  # no name that came from Postgres holds a NUL
ALIGNMENT = 64


def pack(payload: Payload) -> bytearray:
    arrays: list[tuple[int, np.ndarray[Any, Any]]] = []
    size = 0

    def encode(value: Any) -> Any:
        nonlocal size
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.dtype.names:
            raise TypeError(f"A payload holds JSON values and plain arrays, not {value!r:.80}.")
        arrays.append((size, value))
        size += _aligned(value.nbytes)
        return {ARRAY_KEY: [value.dtype.str, value.shape, arrays[-1][0]]}

    header = json.dumps(payload, default=encode).encode() + b"\n"
    start = _aligned(len(header))
    packed = bytearray(start + size)
    packed[: len(header)] = header
    for offset, array in arrays:
        np.ndarray(array.shape, array.dtype, packed, start + offset)[...] = array
    return packed


def unpack(packed: bytearray) -> Payload:
    """The arrays are C-contiguous views of `packed`."""
    header = packed[: packed.index(b"\n") + 1]

    def decode(value: dict[str, Any]) -> Any:
        if ARRAY_KEY not in value:
            return value
        dtype, shape, offset = value[ARRAY_KEY]
        return np.frombuffer(packed, dtype, math.prod(shape), _aligned(len(header)) + offset).reshape(shape)

    payload: Payload = json.loads(header, object_hook=decode)
    return payload


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT
