"""A folder includes only itself and folders in earlier rows. docs/design.md says why."""

import re

ROWS = [
    ["base"],
    ["ranges", "os"],
    ["core"],
    ["storage/vmm"],
    ["storage/*", "allocators/*", "record", "trace"],
    ["tiers", "plan", "offload"],
    ["server"],
    ["spec"],
    ["replay", "doctor"],
    ["verdict"],
    ["report"],
    ["c_api"],
    ["adapters"],
    ["cli"],
]

# The folder that each public header belongs to, if that is not `core`.
PUBLIC = {
    "export.h": "base",
    "error.hpp": "base",
    "interrupt.hpp": "base",
    "size.hpp": "base",
    "host.hpp": "storage/host",
    "cuda.hpp": "storage/cuda",
    "file.hpp": "storage/file",
    "s3.hpp": "storage/object",
    "transfer_agent.hpp": "storage/remote",
    "transfer.hpp": "storage/remote",
    "null.hpp": "storage/sim",
    "sim.hpp": "storage/sim",
    "offloader.hpp": "offload",
    "arena.hpp": "allocators/arena",
    "cache.hpp": "allocators/cache",
    "persistent.hpp": "allocators/persistent",
    "stream_arenas.hpp": "allocators/streams",
    "persistent": "allocators/persistent",
    "registry.hpp": "spec",
    "pool.hpp": "allocators/pool",
    "graph_memory.hpp": "allocators/pool",
    "growing_buffer.hpp": "allocators/pool",
    "record.hpp": "record",
    "plan.hpp": "plan",
    "tiers": "tiers",
    "tiers.hpp": "tiers",
    "store_server.hpp": "server",
    "tiers.h": "c_api",
    "spec.hpp": "spec",
    "tenure.hpp": "spec",
    "tenure.h": "c_api",
    "offload.h": "c_api",
    "pool.h": "c_api",
    "record.h": "c_api",
}


def folder_of(name):
    first, second, *_ = name.split("/")
    if first == "tenure":
        return PUBLIC.get(second, "core")
    return f"{first}/{second}" if first in ("storage", "allocators") else first


def row_of(folder):
    pattern = re.sub("/.*", "/*", folder)
    return next(number for number, row in enumerate(ROWS) if pattern in row or folder in row)


def may_include(name, included):
    if name.startswith("tenure/") and not included.startswith("tenure/"):
        return False
    own, other = folder_of(name), folder_of(included)
    return own == other or row_of(other) < row_of(own)


def test_the_rule_catches_what_it_should():
    assert may_include("allocators/pool/pool.cpp", "tenure/source.hpp")
    assert not may_include("allocators/pool/pool.cpp", "tenure/sim.hpp")
    assert not may_include("ranges/a.hpp", "os/lock.hpp")
    assert not may_include("core/a.cpp", "spec/fields.hpp")
    assert not may_include("tenure/pool.hpp", "base/text.hpp")


def test_includes_follow_the_layers(root):
    includes = [
        (path.relative_to(top).as_posix(), included)
        for top in (root / "src", root / "include")
        for path in top.rglob("*.[ch]*")
        for included in re.findall(r'#\s*include\s*(?:"|<(?=tenure/))([^">]+)', path.read_text())
    ]
    assert len(includes) > 100
    assert [pair for pair in includes if not may_include(*pair)] == []
