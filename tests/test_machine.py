"""A container's limits, read from cgroup files that these tests write."""

import math
import os

import pytest

from pgknn import machine

V1 = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n0::/\n"
GB = 1 << 30
CASES = {
    "v2 in a container": ("0::/\n", {"cpu.max": "150000 100000", "memory.max": GB}, 2, GB),
    "v2 with no limit": ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64, math.inf),
    "v2 under a tighter parent": (
        "0::/pod/app\n",
        {"pod/cpu.max": "20000 100000", "pod/app/cpu.max": "400000 100000"}
        | {"pod/memory.max": GB, "pod/app/memory.max": "max", "other/memory.max": 1},
        1,
        GB,
    ),
    "v1 in a container": (
        V1,
        {
            "cpu/cpu.cfs_quota_us": 150_000,
            "cpu/cpu.cfs_period_us": 50_000,
            "memory/memory.limit_in_bytes": GB,
        },
        3,
        GB,
    ),
    "v1 on the host": (
        V1,
        {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000}
        | {"memory/memory.limit_in_bytes": 1 << 62, "memory/docker/abc/memory.limit_in_bytes": 2 * GB},
        64,
        2 * GB,
    ),
    "a quota above the cores": ("0::/\n", {"cpu.max": "9900000 100000", "memory.max": ""}, 64, math.inf),
    "no cgroups": (None, {}, 64, math.inf),
}


@pytest.mark.parametrize(("groups", "files", "cores", "memory"), CASES.values(), ids=CASES)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, groups, files, cores, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    written = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, text in (written | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.cores(str(tmp_path)), machine.memory_limit(str(tmp_path))) == (cores, memory)
