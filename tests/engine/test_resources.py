import os

import pytest

from gradpipe import resources

VERSION_1 = "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc\n0::/\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        ("0::/\n", {"cpu.max": "150000 100000", "memory.max": "4096"}, 2, 4096),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000", "a/b/memory.max": "512"}, 3, 512),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "20000", "cpu/cpu.cfs_period_us": "100000"}, 1, None),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 48, None),
        (VERSION_1, {"memory/docker/abc/memory.limit_in_bytes": "1024"}, 48, 1024),
    ],
)
def test_the_affinity_and_every_cgroup_above_the_process_limit_it(
    tmp_path, monkeypatch, membership, files, cores, memory
):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(48)))
    assert resources.usable_cores() == cores
    assert resources.usable_memory() == (memory or resources.psutil.virtual_memory().total)
