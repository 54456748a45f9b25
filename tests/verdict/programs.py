"""Writes the traces of small made-up programs, in Tenure's format or as PyTorch would."""

import pickle
import re

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BASE = 0x7F00_0000_0000


def frames(*places):
    """From "file:line:function", the innermost first."""
    parts = [re.split(r":(\d+):", place) for place in places]
    return [{"filename": file, "line": int(line), "name": name} for file, line, name in parts]


class Program:
    def __init__(self):
        self.events = []
        self.annotations = []
        self.segments = []
        self.next_address = BASE
        self.live = {}

    def note(self, action, **fields):
        self.events.append({"action": action, "stream": 0, "time_us": len(self.events), **fields})

    def alloc(self, size, *places, stream=0, at=None):
        """Without `at`, at an address of its own."""
        if at is None:
            at = self.next_address
            self.next_address += -(-size // 512) * 512
        self.live[at] = {"addr": at, "size": size, "stream": stream}
        self.note("alloc", frames=frames(*places), **self.live[at])
        return at

    def free(self, *addresses):
        for address in addresses:
            self.note("free_requested", **self.live[address])
            self.note("free_completed", **self.live.pop(address))

    def reserve(self, size, stream=0):
        address = self.next_address
        self.next_address += size + 2 * MIB
        self.note("segment_alloc", addr=address, size=size, stream=stream)
        self.segments.append(
            {"device": 0, "address": address, "total_size": size, "stream": stream}
        )
        return address

    def out_of_memory(self, size, device_free, *places):
        self.note("oom", size=size, device_free=device_free, frames=frames(*places))

    def mark_step(self):
        for stage in ("START", "END"):
            name, time = "Optimizer.step#SGD.step", len(self.events) - 1
            self.annotations.append({"name": name, "stage": stage, "device": 0, "time_us": time})

    def blocks_of(self, segment):
        at, end = segment["address"], segment["address"] + segment["total_size"]
        for address in [*sorted(a for a in self.live if at <= a < end), end]:
            if address > at:
                yield {"address": at, "size": address - at, "state": "inactive"}
            if address < end:
                size = self.live[address]["size"]
                at = address + -(-size // 512) * 512
                block = {"address": address, "size": at - address, "requested_size": size}
                yield {**block, "state": "active_allocated"}

    def snapshot(self):
        value = {"device_traces": [self.events], "external_annotations": self.annotations}
        if self.segments:
            value["segments"] = [
                {**segment, "segment_type": "large", "blocks": list(self.blocks_of(segment))}
                for segment in self.segments
            ]
        return pickle.dumps(value)

    def trace(self, allocator=None, lines=False):
        """As `allocator` would record it. It has no steps, and at most one line of each stack."""
        records = ["tenure-trace 1", *[f"# {allocator} in process 1"] * bool(allocator)]
        sites = {}
        for event in self.events:
            if event["action"] == "alloc":
                record = f"alloc {event['addr']} {event['size']} stream={event['stream']}"
                if lines:
                    site = "{filename}:{line}".format(**event["frames"][0])
                    if site not in sites:
                        records.append(f"site {sites.setdefault(site, len(sites) + 1)} {site}")
                    record += f" site={sites[site]}"
                records.append(record)
            elif event["action"] == "free_completed":
                records.append(f"free {event['addr']}")
            elif event["action"] == "oom":
                records.append(f"refused {event['size']}")
        return "\n".join([*records, "end"])


def fragmented(device_free=10 * MIB):
    """Of 400 MiB, every other block of 40 is freed, and then 100 MiB are refused."""
    program = Program()
    start = program.reserve(400 * MIB)
    program.free(program.alloc(400 * MIB, "job.py:3:load", at=start))
    blocks = [program.alloc(40 * MIB, "job.py:5:fill", at=start + i * 40 * MIB) for i in range(10)]
    program.free(*blocks[::2])
    program.out_of_memory(100 * MIB, device_free, "job.py:9:grow")
    return program
