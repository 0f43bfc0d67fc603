"""The cores and memory that this process may use, which a container or a systemd unit may limit."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def cores(root: str = "/") -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, _cpu_quota(root)))


@cache
def memory_limit(root: str = "/") -> float:
    """In bytes. With no limit it is infinite, or under cgroup v1 merely vast."""
    files = ("memory.max", "memory.limit_in_bytes")
    return min(
        (_numbers(group / file)[0] for group in _groups(root, "memory") for file in files), default=math.inf
    )


@cache
def _cpu_quota(root: str) -> float:
    least = math.inf
    for group in _groups(root, "cpu"):
        v1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        for quota, *period in (v1, _numbers(group / "cpu.max")):
            if quota < math.inf and period and period[0] < math.inf:
                least = min(least, quota / period[0])
    return least


def _groups(root: str, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits apply too.

    A container may see only its own, at the top, whatever path it is told.
    """
    with suppress(OSError):
        for line in Path(root, "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # v2 names none
                top, own = (
                    Path(root, "sys/fs/cgroup", controllers and controller),
                    PurePosixPath(path.strip("/")),
                )
                yield from (top / each for each in (own, *own.parents))


def _numbers(file: Path) -> list[float]:
    """No limit is "max" in v2, -1 in v1, or no file."""
    try:
        words = file.read_text().split()
    except OSError:
        words = []
    return [int(word) or math.inf if word.isdecimal() else math.inf for word in words] or [math.inf]
