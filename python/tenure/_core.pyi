# Written by tests/python/stubs.py.
import enum
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Literal, SupportsIndex, overload

from typing_extensions import Self

import tenure._events
from tenure import _types

def parse_size(text: str) -> int:
    """Reads '4096', '512MiB', '1.5 GB' or '8g'."""

def format_size(size: int) -> str:
    """For reading: it rounds."""

def current_tag() -> str:
    """This thread's tag; empty if there is none."""

def set_tag(name: str) -> str:
    """Sets this thread's tag, and returns the earlier one."""

class View:
    """Bytes of any kind, with a dtype and a shape. It keeps them alive."""

    def close(self) -> None:
        """Lets go. The memory is freed once no view and no export is left."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    @property
    def place(self) -> str: ...
    @property
    def address(self) -> int: ...
    @property
    def size(self) -> int:
        """In bytes."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def read_only(self) -> bool: ...
    @property
    def host_accessible(self) -> bool: ...
    @property
    def device_accessible(self) -> bool: ...
    @property
    def stream(self) -> int:
        """Orders all work on the memory, and its free. A new one first waits for the old."""

    @stream.setter
    def stream(self, arg: _types.Stream, /) -> None: ...
    def __len__(self) -> int: ...
    def view(self, offset: _types.Size = 0, size: _types.Size | None = None) -> View:
        """A range, as plain bytes."""

    def cast(self, dtype: object, shape: _types.Shape | None = None) -> View:
        """The same bytes with another dtype, and by default one dimension."""

    def fill(self, value: SupportsIndex, *, stream: _types.Stream | None = None) -> None:
        """Sets each byte."""

    def tobytes(self) -> bytes:
        """A copy, from any kind of memory."""

    def synchronize(self) -> None:
        """Waits for the work on its stream."""

    def descriptor(self, agent: str = "") -> Descriptor:
        """Of these bytes, for the named agent or else the first."""

    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

def copy(target: object, source: object, *, stream: _types.Stream | None = None) -> None:
    """Copies between views, or tensors that can be borrowed, of equal size in bytes."""

class MemoryType(enum.IntEnum):
    """The values are NIXL's."""

    DRAM = 0

    VRAM = 1

    BLOCK = 2

    OBJECT = 3

    FILE = 4

class Descriptor:
    """What a peer needs to reach registered memory."""

    def __init__(
        self,
        agent: str,
        address: SupportsIndex,
        size: _types.Size,
        *,
        memory_type: MemoryType = MemoryType.DRAM,
        device_id: SupportsIndex = 0,
        generation: SupportsIndex = 0,
    ) -> None:
        """For memory that a NIXL agent registered. Tenure's own comes from `View.descriptor`."""

    @property
    def agent(self) -> str: ...
    @property
    def memory_type(self) -> MemoryType: ...
    @property
    def device_id(self) -> int: ...
    @property
    def address(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def generation(self) -> int: ...
    @property
    def notification(self) -> bytes | None: ...
    @notification.setter
    def notification(self, notification: bytes | None) -> None: ...
    def serialize(self) -> bytes: ...
    @staticmethod
    def deserialize(data: bytes) -> Descriptor: ...
    def __eq__(self, other: object, /) -> bool: ...

    __hash__: None  # type: ignore[assignment]

class Storage(View):
    """A view of all of a source's allocation, file or tensor."""

    @property
    def notes(self) -> list[str]:
        """Each way in which it fell back from what was asked for."""

    def add_registration(self, key: str, make: Callable[[int, int], object]) -> Any:
        """Keeps and returns `make(address, size)`, which is closed before the memory goes."""

    def register_with(self, agent: TransferAgent | _types.Exporter) -> Any:
        """The same, under the agent's name. Its views then give descriptors."""

    def remove_registration(self, key: str) -> None:
        """Closes the handle now. An agent first takes the memory back from its peers."""

    def has_registration(self, key: str) -> bool: ...
    def registration(self, key: str) -> Any: ...

class Source:
    """Makes storages of one kind: slow and coarse."""

    def __init__(self, origin: str | View | Allocator) -> None:
        """From a spec such as 'cuda:0', a view to hand out in parts, or an allocator."""

    def allocate(self, size: _types.Size) -> Storage: ...
    def try_allocate(self, size: _types.Size) -> Storage | None:
        """None if there is no room."""

    @property
    def name(self) -> str: ...
    @property
    def place(self) -> str: ...
    @property
    def capacity(self) -> int: ...
    @property
    def used(self) -> int: ...
    @property
    def available(self) -> int: ...
    @property
    def driver_calls(self) -> int: ...

def map_file(
    path: _types.Path, *, offset: _types.Size = 0, size: _types.Size | None = None
) -> Storage:
    """A read-only mapping, by default of all that follows the offset."""

def open_disk(
    path: _types.Path, size: _types.Size | None = None, *, io_uring: bool = True
) -> Storage:
    """A disk storage that persists. With a size, it makes the file."""

def borrow(
    tensor: object, *, place: str | None = None, stream: _types.Stream | None = None
) -> Storage:
    """A storage on a contiguous tensor's memory. It keeps the tensor alive."""

def synchronize(place: str, stream: _types.Stream | None = None) -> None:
    """Waits for the work on one stream, or else on the whole device."""

def cuda_devices() -> list[dict[str, Any]]:
    """By index. Raises DriverError if there is none."""

class Bucket:
    """The objects under a URL in an S3 store."""

    def __init__(
        self,
        url: str,
        *,
        endpoint: str | None = None,
        region: str | None = None,
        profile: str | None = None,
        ca_file: _types.Path | None = None,
        anonymous: bool = False,
        virtual_host: bool = False,
        timeout: float = 10.0,
        retries: int = 5,
        part_size: _types.Size = 16777216,
        connections: int = 8,
    ) -> None:
        """Contacts nothing. Credentials are AWS's variables or files. The timeout is in seconds."""

    @property
    def url(self) -> str: ...
    def create(self) -> None:
        """Makes the bucket, unless it is there and is the caller's."""

    def put(self, key: str, source: object) -> None:
        """From a view, or anything that can be borrowed."""

    def get(self, key: str, offset: _types.Size = 0, size: _types.Size | None = None) -> bytes:
        """By default, all that follows the offset."""

    def get_into(self, key: str, target: object, offset: _types.Size = 0) -> None:
        """Fills a view, or anything writable that can be borrowed."""

    def size_of(self, key: str) -> int | None:
        """None if there is no such object."""

    def remove(self, key: str) -> None:
        """A missing object is no error."""

    def list(self, prefix: str = "") -> dict[str, int]:
        """The size of each object, in the keys' order."""

    def open(self, key: str, size: _types.Size | None = None) -> Storage:
        """A storage for an object. With a size, a copy to all of it makes the object."""

class Buffer(View):
    """A view of all of an allocator's block."""

    @property
    def mapped(self) -> bool:
        """False while it is paused, and from a dry run until its first use."""

    def mark_used(self, stream: _types.Stream) -> None:
        """Once freed, it is not reused before the work on that stream is done too."""

class Allocator:
    """The interface that every allocation policy offers."""

    def close(self) -> None:
        """Ends its recording and lets go. Live buffers stay valid."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    @property
    def record_path(self) -> str | None:
        """The trace that it writes or wrote, if any."""

    def record_finish(self) -> None:
        """Ends the trace, so that it can be replayed. The allocator goes on working."""

    def allocate(self, size: _types.Size, *, stream: _types.Stream = 0) -> Buffer:
        """A buffer of so many bytes, with any contents."""

    def try_allocate(self, size: _types.Size, *, stream: _types.Stream = 0) -> Buffer | None:
        """The same, but None if there is no room."""

    def empty(self, shape: _types.Shape, dtype: object, *, stream: _types.Stream = 0) -> Buffer:
        """A buffer with that shape and dtype, and any contents."""

    def trim(self, keep: _types.Size = 0) -> int:
        """Gives free memory back, down to `keep` reserved bytes. Returns how much."""

    def register_stream(self, stream: _types.Stream) -> None:
        """Promises to retire the stream before destroying it, which makes frees cheaper."""

    def retire_stream(self, stream: _types.Stream) -> None: ...
    def stats(self) -> dict[str, int]:
        """Every statistic, by name."""

    def tag_stats(self) -> dict[str, dict[str, int]]:
        """The largest tag first. Only a pool counts by tag."""

    def check(self) -> None:
        """Walks every invariant, and raises at the first that is broken. Slow."""

    @property
    def name(self) -> str: ...
    @property
    def place(self) -> str: ...
    @property
    def capacity(self) -> int:
        """The most that can ever be live at once."""

def record_sites(wanted: bool = True) -> None:
    """Makes every trace keep the file and line that allocated each buffer."""

def open_allocator(spec: str) -> Allocator:
    """The allocator that a spec such as 'pool(host, limit=8GiB)' names."""

class Pool(Allocator):
    """The general allocator: any sizes, in any order."""

    def __init__(
        self,
        source: str | Source = "host",
        *,
        limit: _types.Size | None = None,
        reserve: _types.Size | None = None,
        freeze: bool = False,
        slack: _types.Size | None = None,
        stitching: bool = True,
        wait: bool = True,
        lanes: bool | None = None,
        decay: bool = True,
        handle_size: _types.Size | None = None,
        record: _types.Path | None = None,
    ) -> None: ...
    def set_limit(self, limit: _types.Size | None) -> None:
        """On reserved bytes. Live buffers stay."""

    def reserve(self, size: _types.Size) -> None:
        """Grows to at least so many reserved bytes."""

    def freeze(self) -> None:
        """From now on it neither takes nor gives back."""

    def thaw(self) -> None: ...
    def reset_peaks(self) -> None: ...
    def on_pressure(self, callback: Callable[[int], object] | None) -> None:
        """It gets the size of a request that is about to fail, and returns true to retry."""

    def pause(self, tag: str, *, save: bool = False, force: bool = False) -> int:
        """Gives back the memory of a tag's buffers. Raises InUseError while one is exported."""

    def resume(self, tag: str) -> int:
        """Both return the bytes of the buffers that they changed."""

    def backing_of(self, view: View | int) -> dict[str, Any]:
        """What lies behind a buffer: RDMA wants a single allocation of the driver's."""

class GraphCapture:
    """While it lasts, its streams allocate from a graph memory."""

    def add_stream(self, stream: _types.Stream) -> None: ...
    def end(self) -> None:
        """As leaving its `with` block does."""

    def abort(self) -> None:
        """Gives its memory back, as an exception does."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class GraphMemory:
    """Keeps what CUDA graphs captured out of other hands."""

    def __init__(self, pool: Pool) -> None: ...
    def close(self) -> None:
        """Says that its graphs will not be launched again."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def capture(self, stream: _types.Stream | None = None) -> GraphCapture:
        """Call it before the driver's capture, and end it after that."""

    def release(self, stream: _types.Stream) -> None:
        """As `close`, where the stream comes after every launch. It can then be used again."""

    @property
    def size(self) -> int:
        """The bytes that it holds, live buffers included."""

class GrowingBuffer:
    """Grows and shrinks in place: its address never changes."""

    def __init__(self, pool: Pool, max_size: _types.Size, *, stream: _types.Stream = 0) -> None:
        """It is empty at first."""

    def close(self) -> None:
        """Lets go. Live views stay valid."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def resize(self, size: _types.Size) -> None:
        """Closes the views that reach beyond it. Raises InUseError while one is exported."""

    def try_resize(self, size: _types.Size) -> bool:
        """The same, but False if there is no room."""

    def view(self, offset: _types.Size = 0, size: _types.Size | None = None) -> View:
        """Of the present bytes."""

    @property
    def address(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def max_size(self) -> int: ...

class Arena(Allocator):
    """Runs of pages from one fixed storage."""

    def __init__(self, storage: View, *, page_size: _types.Size = 4096) -> None:
        """Its buffers have descriptors if the storage is registered."""

    def offset_of(self, view: View) -> int:
        """From the start of the storage."""

    @property
    def page_size(self) -> int: ...
    @property
    def pages(self) -> int: ...
    @property
    def free_pages(self) -> int: ...
    @property
    def largest_free_run(self) -> int:
        """In bytes."""

class Cache(Allocator):
    """Keeps freed buffers for requests of the same size."""

    def __init__(
        self,
        source: str | Source = "host",
        *,
        host_source: str | Source | None = None,
        limit: _types.Size | None = None,
        per_size: int = 32,
    ) -> None:
        """A `host_source` serves the host-accessible requests. `limit` is on cached bytes."""

    def acquire(
        self,
        size: _types.Size,
        *,
        zeroed: bool = False,
        host_accessible: bool = True,
        bypass: bool = False,
        stream: _types.Stream = 0,
    ) -> Buffer:
        """As `allocate`, with the cache's own options."""

    def cached_buffers(self, size: _types.Size, *, host_accessible: bool = True) -> int: ...

def cache_for(device: str) -> Cache:
    """The process's own cache for the spec of a source, which is never destroyed."""

class DryRun:
    """While it is open, slices get no memory."""

    def close(self) -> None:
        """Ends it."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class Capture:
    """Notes the slices that a graph uses."""

    @property
    def buffers(self) -> list[Buffer]:
        """Once it is finished: keep them with the graph."""

    def finish(self) -> None:
        """As leaving its `with` block does."""

    def abort(self) -> None:
        """Holds nothing, as leaving it by an exception does."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class PersistentPool(Allocator):
    """Slices that live long, or recur at one size. Only `trim` frees."""

    def __init__(
        self,
        source: str | Source = "host",
        *,
        alignment: _types.Size = 256,
        max_size: _types.Size | None = None,
    ) -> None: ...
    def try_reserve(self, size: _types.Size, *, stream: _types.Stream = 0) -> Buffer | None:
        """A free slice of the same padded size, or None."""

    def allocate_new(self, size: _types.Size, *, stream: _types.Stream = 0) -> Buffer:
        """A new slice, even if one is free."""

    def has_size(self, size: _types.Size) -> bool:
        """Whether it has a slice, live or free, of that size once padded."""

    def accepts(self, size: _types.Size) -> bool: ...
    def report(self) -> dict[str, int]:
        """Usage and peaks, with the slices of a dry run."""

    def sizes(self) -> dict[int, tuple[int, int]]:
        """By padded size: the slices in use, and all of them."""

    def dry_run(self) -> DryRun: ...
    def capture(self, stream: _types.Stream = 0) -> Capture:
        """Call it before the driver's capture begins."""

class Lifetime:
    """A buffer that is in use from `lower` until `upper`."""

    def __init__(
        self,
        lower: int,
        upper: int,
        size: _types.Size,
        alignment: _types.Size = 1,
        offset: _types.Size | None = None,
    ) -> None: ...
    @property
    def lower(self) -> int: ...
    @property
    def upper(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def alignment(self) -> int: ...
    @property
    def offset(self) -> int | None: ...
    def __eq__(self, other: object | None) -> bool: ...

    __hash__: None  # type: ignore[assignment]

class Plan:
    """The lowest plan that was found, and what is known of it."""

    @property
    def status(self) -> str:
        """'optimal', 'found', 'not_found' or 'impossible'."""

    @property
    def fits(self) -> bool: ...
    @property
    def buffers(self) -> list[Lifetime]: ...
    @property
    def height_bytes(self) -> int: ...
    @property
    def peak_live_bytes(self) -> int: ...
    @property
    def lower_bound_bytes(self) -> int: ...
    @property
    def reason(self) -> str: ...

class PlanFile:
    """A problem or a plan as MiniMalloc's CSV."""

    def __init__(self, buffers: Sequence[Lifetime]) -> None: ...
    @staticmethod
    def read(path: _types.Path) -> PlanFile: ...
    @property
    def buffers(self) -> list[Lifetime]: ...
    def clear_offsets(self) -> None:
        """Its offsets are no longer fixed."""

    def write(self, path: _types.Path, plan: Sequence[Lifetime]) -> None:
        """Writes its columns and the offsets of `plan`, which it verifies first."""

class PlanRecorder(Allocator):
    """An allocator for a dry run: it notes when buffers come and go."""

    def __init__(self, inner: Allocator | None = None, *, alignment: _types.Size = 256) -> None:
        """Without `inner`, its buffers have addresses and no bytes."""

    @property
    def buffers(self) -> list[Lifetime]: ...

def make_plan(
    buffers: Sequence[Lifetime],
    *,
    capacity: _types.Size | None = None,
    time: float = 10.0,
    threads: int = 0,
    progress: Callable[[int, int], bool] | None = None,
) -> Plan:
    """`progress` gets the best height and the lower bound, and returns False to stop."""

def verify_plan(buffers: Sequence[Lifetime]) -> int:
    """Returns the height, or raises an error that names the buffers at fault."""

def planned_allocator(source: str | Source, plan: Sequence[Lifetime]) -> Allocator:
    """Serves a repeating step from a plan's buffers, with a pool for what departs from it."""

class Failure:
    """An error, its work, and the work skipped for it."""

    def __init__(self, error: BaseException, work: str) -> None: ...
    @property
    def message(self) -> str: ...
    @property
    def work(self) -> str: ...
    @property
    def skipped(self) -> list[str]: ...

class FailureMarks:
    """The errors that ranges of slices carry."""

    def __init__(self, pool: PersistentPool) -> None: ...
    def run(
        self, name: str, inputs: Iterable[View], outputs: Iterable[View], work: Callable[[], object]
    ) -> Failure | None:
        """Calls `work` unless an input is marked. If it is skipped or raises, marks the outputs."""

    def mark(self, view: View, failure: Failure) -> None: ...
    def note_write(self, view: View) -> None:
        """Clears the range."""

    def find(self, view: View) -> Failure | None:
        """The failure of the first marked byte."""

    def read(self, view: View) -> View:
        """Raises that failure, or else gives a view of the same bytes."""

class LateHandle:
    """Stands for a slice that is reserved later."""

    def __init__(self, pool: PersistentPool) -> None: ...
    def bind(self, buffer: Buffer) -> None:
        """The work that fills it is on its stream by now."""

    def fail(self, failure: Failure) -> None: ...
    @property
    def pending(self) -> bool: ...
    def read(self, stream: _types.Stream = 0) -> Buffer:
        """The slice, ready for that stream; or its failure."""

class StreamArenas:
    """A bump arena for each stream, freed all at once."""

    def __init__(
        self,
        source: str | Source | None = None,
        *,
        per_stream: _types.Size | None = None,
        limit: _types.Size | None = None,
        alignment: _types.Size = 256,
        first_chunk: _types.Size = 1048576,
    ) -> None:
        """With no source it is on 'cuda:0', or on 'host' where there is no GPU."""

    def close(self) -> None:
        """Lets go. Live views stay valid."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def register_stream(self, stream: _types.Stream) -> None:
        """Every stream needs this, the default too."""

    def unregister_stream(self, stream: _types.Stream) -> None:
        """Resets it, and gives its memory back."""

    def allocate(
        self, size: _types.Size, *, zeroed: bool = True, stream: _types.Stream = 0
    ) -> View:
        """A view that lasts until its stream is reset."""

    def reset(self, stream: _types.Stream = 0) -> None:
        """Frees and closes the stream's views. Raises InUseError while one is exported."""

    def used(self, stream: _types.Stream | None = None) -> int:
        """Requested bytes of one stream, or all."""

    def trim(self, keep: _types.Size = 0) -> int:
        """Gives unused chunks back. Returns how much."""

    def stats(self) -> dict[str, int]: ...
    def check(self) -> None: ...
    @property
    def streams(self) -> list[int]: ...
    @property
    def place(self) -> str: ...

class Block:
    """An offloader's block, which may move while it is not pinned."""

    def close(self) -> None:
        """Lets go. The block is freed once no view and no export of it is left."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def pin(self, *, write: bool = True, stream: _types.Stream | None = None) -> Buffer:
        """Its bytes, which stay in place until the buffer and all views and exports of it go."""

    def evict(self) -> None:
        """A hint to move it to far memory. It does not wait."""

    def prefetch(self, *, stream: _types.Stream | None = None) -> None:
        """A hint to bring it back. It does not wait."""

    @property
    def is_near(self) -> bool:
        """Whether it is in near memory, or on its way there."""

    @property
    def size(self) -> int:
        """In bytes."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

class Offloader(Allocator):
    """Serves more than near memory holds. Its buffers may overflow."""

    def __init__(
        self,
        near: str | Allocator,
        far: str | Source,
        *,
        min_size: _types.Size = 262144,
        record: _types.Path | None = None,
    ) -> None:
        """`near` has the limit. A block under `min_size` never moves."""

    def allocate_block(self, size: _types.Size, *, stream: _types.Stream = 0) -> Block:
        """A block of so many bytes, with any contents. It is not pinned."""

    def empty_block(
        self, shape: _types.Shape, dtype: object, *, stream: _types.Stream = 0
    ) -> Block:
        """The same, with a shape and a dtype."""

def block_key(key: _types.Key) -> int:
    """The 128 bits under which the key is stored, as events show it. They are the same key."""

class Namespace:
    """Whatever besides the key decides a block's bytes."""

    def __init__(
        self,
        model: str = "",
        *,
        dtype: object = "",
        adapter: str = "",
        rank: SupportsIndex = 0,
        engine: str = "",
    ) -> None: ...
    def __eq__(self, other: object | None) -> bool: ...
    def __hash__(self) -> int: ...
    def __getstate__(self) -> tuple[int, int]: ...
    def __setstate__(self, arg: tuple[int, int], /) -> None: ...

class Layout:
    """Where the parts of each block lie in tensors, which it keeps alive."""

    @staticmethod
    def contiguous(
        memory: object, *, layers: SupportsIndex, part_size: _types.Size, parts: SupportsIndex = 2
    ) -> Layout:
        """One tensor of [block][layer][part]."""

    @staticmethod
    def per_layer(
        memory: object,
        *,
        layers: SupportsIndex,
        part_size: _types.Size,
        parts: SupportsIndex = 2,
        order: str = "parts_first",
    ) -> Layout:
        """A list with a tensor for each layer, or one tensor with all in a row."""

    @staticmethod
    def strided(tensors: Iterable[object], *, block_dim: SupportsIndex = 0) -> Layout:
        """A tensor with any strides for each layer. One dimension counts the blocks."""

    def part(self, block: SupportsIndex, layer: SupportsIndex, part: SupportsIndex) -> View:
        """K is part 0 and V is part 1."""

    def block(self, block: SupportsIndex) -> View:
        """If each block is in one piece."""

    @property
    def blocks(self) -> int: ...
    @property
    def layers(self) -> int: ...
    @property
    def block_size(self) -> int: ...
    @property
    def is_contiguous(self) -> bool: ...
    @property
    def place(self) -> str: ...

class Lease:
    """A published block, read-only, that stays where it is."""

    def close(self) -> None:
        """Lets go. The slot is released once no view and no export of it is left."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    @property
    def slot(self) -> int:
        """The block's number in its tier: what goes into an engine's block table."""

    def view(self) -> View:
        """All of the block, if it is in one piece."""

    def part(self, layer: SupportsIndex, part: SupportsIndex) -> View:
        """K is part 0 and V is part 1."""

    def copy_to(self, target: object) -> None:
        """Gathers the block into a view or a tensor."""

class Draft:
    """A slot to write a block into, before it is published."""

    def close(self) -> None:
        """Lets go. The slot is released once no view and no export of it is left."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    @property
    def slot(self) -> int:
        """The block's number in its tier: what goes into an engine's block table."""

    def view(self) -> View:
        """All of the block, if it is in one piece."""

    def part(self, layer: SupportsIndex, part: SupportsIndex) -> View:
        """K is part 0 and V is part 1."""

    def copy_from(self, source: object) -> None:
        """Scatters a view or a tensor into the slot."""

class BlockStore:
    """A cache of immutable blocks, over a list of tiers."""

    def __init__(
        self,
        tiers: object,
        block_size: _types.Size | None = None,
        *,
        eviction: str = "adaptive",
        queue: SupportsIndex = 256,
        timeout: float = 30.0,
        stall: float = 2.0,
    ) -> None:
        """From 'tiers(...)', or a list of specs, layouts and tensors. Times are in seconds."""

    def close(self) -> None:
        """Flushes and closes the tiers. Raises TransferError for what could not be written."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def with_block_size(self, block_size: _types.Size) -> BlockStore:
        """The same tiers, for blocks of this size. Closing either closes both."""

    def draft(
        self, *, tier: SupportsIndex | None = None, stream: _types.Stream | None = None
    ) -> Draft:
        """A free slot in a tier in memory, by default the first."""

    def publish(
        self, draft: Draft, space: Namespace, key: _types.Key, *, parent: _types.Key | None = None
    ) -> Lease:
        """Turns the draft into a block, and closes it and its views."""

    def lookup(self, space: Namespace, keys: _types.Keys) -> int:
        """How many of the leading keys are stored."""

    def peek(self, space: Namespace, keys: _types.Keys) -> int:
        """As `lookup`, but it does not count as a use."""

    def contains(self, space: Namespace, keys: _types.Keys) -> list[bool]:
        """Whether each key is stored. It is not a use, and asks no shared tier."""

    def lease(
        self,
        space: Namespace,
        key: _types.Key,
        *,
        tier: SupportsIndex | None = None,
        stream: _types.Stream | None = None,
    ) -> Lease:
        """Brings the block to a tier in memory. Raises NotFoundError for a miss."""

    def try_lease(
        self,
        space: Namespace,
        key: _types.Key,
        *,
        tier: SupportsIndex | None = None,
        stream: _types.Stream | None = None,
    ) -> Lease | None:
        """None for a miss."""

    def prefetch(
        self, space: Namespace, keys: _types.Keys, *, tier: SupportsIndex | None = None
    ) -> int:
        """Starts to load the leading keys. Returns how many are there or on their way."""

    def erase(self, space: Namespace, key: _types.Key) -> bool:
        """From every tier, for good; leases keep their bytes."""

    def clear(self, space: Namespace) -> int:
        """Erases the namespace's blocks of every size, and returns how many there were."""

    def holds(self, space: Namespace, key: _types.Key, tier: SupportsIndex) -> bool:
        """It does not count as a use."""

    def flush(self) -> None:
        """Makes the tiers outside memory durable, or raises TransferError."""

    def stats(self) -> list[dict[str, Any]]:
        """One dict for each tier."""

    @property
    def block_size(self) -> int:
        """0 for a store that has none."""

    def save(
        self,
        space: Namespace,
        keys: _types.Keys,
        layout: Layout,
        blocks: Iterable[SupportsIndex],
        *,
        parent: _types.Key | None = None,
        chained: bool = True,
        stream: _types.Stream | None = None,
    ) -> BlockTransfer:
        """Starts to store block `blocks[i]` of the layout under `keys[i]`."""

    def load(
        self,
        space: Namespace,
        keys: _types.Keys,
        layout: Layout,
        blocks: Iterable[SupportsIndex],
        *,
        stream: _types.Stream | None = None,
    ) -> BlockTransfer:
        """Starts to copy `keys[i]` to block `blocks[i]` of the layout."""

    def subscribe(self) -> BlockEvents:
        """The events of all block sizes, from now on."""

    @overload
    def put(
        self,
        space: Namespace,
        key: _types.Key,
        block: object,
        *,
        parent: _types.Key | None = None,
        stream: _types.Stream | None = None,
        with_status: Literal[False] = False,
    ) -> bool: ...
    @overload
    def put(
        self,
        space: Namespace,
        key: _types.Key,
        block: object,
        *,
        parent: _types.Key | None = None,
        stream: _types.Stream | None = None,
        with_status: Literal[True],
    ) -> BlockStatus:
        """Copies a view or a tensor. False if it stored nothing; the status says why."""

class BlockStatus(enum.Enum):
    """What became of a block of a put, save or load."""

    PENDING = 0

    DONE = 1

    ALREADY_STORED = 2

    NO_ROOM = 3

    MISSING = 4

    FAILED = 5

    CANCELLED = 6

class BlockTransfer:
    """A save or a load. Dropping it waits until it is done."""

    def done(self) -> bool:
        """Whether it has ended, well or badly."""

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it is done, after waiting up to so many seconds."""

    def __await__(self) -> Generator[object, None, BlockTransfer]:
        """For asyncio. Cancelling the task cancels the transfer."""

    def wait_for_layer(self, layer: SupportsIndex, stream: _types.Stream | None = None) -> None:
        """Makes this layer of a load ready for work on the stream."""

    def cancel(self) -> None:
        """Once it returns, the transfer is done and touches the tensors no more."""

    @property
    def statuses(self) -> list[BlockStatus]:
        """One for each key."""

    @property
    def failed(self) -> list[int]:
        """The block ids that are neither pending, done nor already stored."""

    @property
    def bytes(self) -> int:
        """Of the blocks that are done."""

    @property
    def seconds(self) -> float:
        """From the call until it was done, or until now."""

    @property
    def error(self) -> str:
        """The cause of the first block whose status is FAILED; otherwise empty."""

class Wakeup:
    """An eventfd by which transfers wake an event loop."""

    def __init__(self) -> None: ...
    def fileno(self) -> int: ...
    def watch(self, transfer: BlockTransfer) -> None: ...

class BlockEvents:
    """A bounded queue of the blocks that a store gains and loses."""

    def take(self) -> list[tenure._events.BlockEvent]:
        """The events since the last call, in order. It does not wait for any."""

    def close(self) -> None:
        """Ends the subscription, as dropping it does."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class Transfer:
    """Dropping one waits for its end."""

    def done(self, timeout: float = 0.0) -> bool:
        """Whether it has ended, well or badly, after waiting up to so many seconds."""

    def wait(self) -> None:
        """Returns by its deadline, and raises if it failed."""

class TransferAgent:
    """Reads and writes the memory of other processes."""

    def __init__(
        self,
        name: str,
        *,
        engine: str = "ucx",
        interfaces: Sequence[str] = (),
        shared_memory: bool = True,
        timeout: float = 30.0,
        nixl_path: _types.Path | None = None,
    ) -> None:
        """It listens only on the interfaces that are named, such as 'eth0'."""

    @property
    def name(self) -> str: ...
    @property
    def engine(self) -> str: ...
    def metadata(self) -> bytes:
        """For a peer's `add_peer`. NIXL's covers only what is registered now."""

    def add_peer(self, metadata: bytes) -> str:
        """Returns its name, and replaces an earlier peer of that name."""

    def remove_peer(self, peer: str) -> None: ...
    def open(self, remote: Descriptor) -> Storage:
        """A storage of the remote kind, for `copy` and `fill`."""

    def next_notification(self, timeout: float = 0.0) -> tuple[str, bytes] | None:
        """The sender and the message of the oldest, after waiting up to so many seconds."""

    @overload
    def read(
        self,
        to: object,
        source: Descriptor,
        /,
        *,
        timeout: float | None = None,
        notification: bytes | None = None,
    ) -> Transfer: ...
    @overload
    def read(
        self,
        batch: Iterable[tuple[object, Descriptor]],
        /,
        *,
        timeout: float | None = None,
        notification: bytes | None = None,
    ) -> Transfer:
        """Starts one transfer, or a batch with one peer. The memory is a view or a tensor."""

    @overload
    def write(
        self,
        to: Descriptor,
        source: object,
        /,
        *,
        timeout: float | None = None,
        notification: bytes | None = None,
    ) -> Transfer: ...
    @overload
    def write(
        self,
        batch: Iterable[tuple[Descriptor, object]],
        /,
        *,
        timeout: float | None = None,
        notification: bytes | None = None,
    ) -> Transfer:
        """Starts one transfer, or a batch with one peer. The memory is a view or a tensor."""

    def close(self) -> None:
        """Disconnects every peer, and fails the transfers that have not ended."""

    @property
    def closed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
