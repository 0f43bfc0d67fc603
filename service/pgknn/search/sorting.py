"""Sorting and selection in place, of keys that each carry a value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.jit import inline


@inline
def sort_pairs(keys: NDArray[Any], values: NDArray[Any], size: int) -> None:
    """Shell sort of the first `size` pairs: in place, quick to compile, and one pass if already in order."""
    ordered = 1
    while ordered < size and keys[ordered - 1] <= keys[ordered]:
        ordered += 1
    gap = size if ordered < size else 1
    while gap > 1:
        gap = gap * 3 // 8 | 1
        for entry in range(gap, size):
            key, value, place = keys[entry], values[entry], entry
            while place >= gap and keys[place - gap] > key:
                keys[place], values[place] = keys[place - gap], values[place - gap]
                place -= gap
            keys[place], values[place] = key, value


@inline
def quickselect(keys: NDArray[Any], values: NDArray[Any], start: int, stop: int, middle: int) -> None:
    """Partition so that no key before `middle` exceeds one from it on, with no branch on the data."""
    random = start
    while start < middle < stop:
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        third = (stop - start) // 3
        first = start + (random * third >> 31)
        a, b, c = keys[first], keys[first + third], keys[first + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        boundary = start
        for or_equal in range(2):  # the second round only when the pivot is the least key
            for place in range(start, stop):
                i, j = np.uint64(place), np.uint64(boundary)
                key, value = keys[i], values[i]
                keys[i], values[i] = keys[j], values[j]
                keys[j], values[j] = key, value
                boundary += not key > pivot if or_equal else key < pivot
            if boundary > start:
                start, stop = (boundary, stop) if boundary <= middle or or_equal else (start, boundary)
                break


@inline
def presort(keys: NDArray[Any], values: NDArray[Any], size: int) -> None:
    """The wide passes of a comb sort, which vectorize, and leave `sort_pairs` little to move."""
    gap = size * 3 // 4
    while gap >= 8:
        for start in range(0, size - gap, gap):
            count = min(gap, size - gap - start)
            low_keys, high_keys = keys[start:], keys[start + gap :]
            low_values, high_values = values[start:], values[start + gap :]
            for i in range(count):
                a, b, x, y = low_keys[i], high_keys[i], low_values[i], high_values[i]
                low_keys[i], high_keys[i] = (b, a) if b < a else (a, b)
                low_values[i], high_values[i] = (y, x) if b < a else (x, y)
        gap = gap * 3 // 4
