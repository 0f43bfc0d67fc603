"""`cached_property`, as Python has it from 3.12 on.

That of 3.11 computes under one lock for all instances of a class. A connection that waited for a pooler would
then hold up the very connections that it waited for.
"""

import functools
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    def cached_property(function: Any) -> Any:
        descriptor = functools.cached_property(function)
        descriptor.lock = nullcontext()
        return descriptor
