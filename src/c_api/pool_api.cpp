#include <cstring>
#include <memory>
#include <optional>

#include "c_api/handle.hpp"
#include "tenure/graph_memory.hpp"
#include "tenure/growing_buffer.hpp"
#include "tenure/pool.h"

using namespace tenure;
using namespace tenure::c_api;

static_assert(TENURE_BACKING_PAGES == static_cast<int>(BlockBacking::Kind::pages));
static_assert(TENURE_BACKING_STITCHED_PAGES ==
              static_cast<int>(BlockBacking::Kind::stitched_pages));

struct tenure_graph_memory {
  GraphMemory memory;
  std::optional<GraphCapture> capture{};
};

struct tenure_growing_buffer {
  GrowingBuffer buffer;
};

namespace {

std::shared_ptr<Pool> pool_of(tenure_allocator* handle) {
  return as_pool(required(handle, "the allocator")->allocator);
}

GraphCapture& capture_of(tenure_graph_memory* memory) {
  if (!required(memory, "the graph memory")->capture) {
    throw Error(ErrorCode::invalid_argument, "this graph memory has no capture open");
  }
  return *memory->capture;
}

}  // namespace

int tenure_set_limit(tenure_allocator* pool, size_t limit) {
  return guarded([&] { pool_of(pool)->set_limit(limit); });
}

int tenure_reserve(tenure_allocator* pool, size_t size) {
  return guarded([&] { pool_of(pool)->reserve(size); });
}

int tenure_freeze(tenure_allocator* pool) {
  return guarded([&] { pool_of(pool)->freeze(); });
}

int tenure_thaw(tenure_allocator* pool) {
  return guarded([&] { pool_of(pool)->thaw(); });
}

int tenure_reset_peaks(tenure_allocator* pool) {
  return guarded([&] { pool_of(pool)->reset_peaks(); });
}

int tenure_confine_to_streams(tenure_allocator* pool) {
  return guarded([&] { pool_of(pool)->confine_to_streams(); });
}

int tenure_on_pressure(tenure_allocator* pool, tenure_pressure_callback callback, void* context) {
  return guarded([&] {
    const auto call = [=](std::size_t size) { return callback(context, size) != 0; };
    pool_of(pool)->on_pressure(callback != nullptr ? Pool::PressureCallback(call) : nullptr);
  });
}

int tenure_pause(tenure_allocator* pool, const char* tag, int save) {
  return guarded([&] {
    pool_of(pool)->pause(required(tag, "the tag"),
                         save != 0 ? PauseMode::save : PauseMode::discard);
  });
}

int tenure_resume(tenure_allocator* pool, const char* tag) {
  return guarded([&] { pool_of(pool)->resume(required(tag, "the tag")); });
}

int tenure_backing_of(tenure_allocator* pool, const void* pointer, tenure_backing* backing,
                      size_t backing_size) {
  return guarded([&] {
    require_size("tenure_backing", backing_size, sizeof *backing);
    const BlockBacking found = pool_of(pool)->backing_of(pointer);
    std::memset(required(backing, "the result"), 0, backing_size);
    *backing = {static_cast<int>(found.kind), found.allocations, found.region.pointer(),
                found.region.size};
  });
}

tenure_graph_memory* tenure_graph_memory_open(tenure_allocator* pool) {
  return pointer_from([&] { return new tenure_graph_memory{GraphMemory(pool_of(pool))}; });
}

int tenure_graph_memory_release(tenure_graph_memory* memory, void* stream) {
  return guarded(
      [&] { required(memory, "the graph memory")->memory.release(Stream::from_pointer(stream)); });
}

void tenure_graph_memory_close(tenure_graph_memory* memory) {
  delete memory;
}

int tenure_capture_begin(tenure_graph_memory* memory) {
  return guarded([&] {
    if (required(memory, "the graph memory")->capture) {
      throw Error(ErrorCode::invalid_argument, "this graph memory has a capture open already");
    }
    memory->capture.emplace(memory->memory);
  });
}

int tenure_capture_add_stream(tenure_graph_memory* memory, void* stream) {
  return guarded([&] { capture_of(memory).add_stream(Stream::from_pointer(stream)); });
}

int tenure_capture_end(tenure_graph_memory* memory) {
  return guarded([&] {
    capture_of(memory).end();
    memory->capture.reset();
  });
}

int tenure_capture_abort(tenure_graph_memory* memory) {
  return guarded([&] {
    capture_of(memory).abort();
    memory->capture.reset();
  });
}

tenure_growing_buffer* tenure_growing_buffer_open(tenure_allocator* pool, size_t max_size) {
  return pointer_from(
      [&] { return new tenure_growing_buffer{GrowingBuffer(pool_of(pool), max_size)}; });
}

void* tenure_growing_buffer_pointer(const tenure_growing_buffer* buffer) {
  return buffer != nullptr ? buffer->buffer.pointer() : nullptr;
}

int tenure_growing_buffer_resize(tenure_growing_buffer* buffer, size_t size, void* stream) {
  return guarded(
      [&] { required(buffer, "the buffer")->buffer.resize(size, Stream::from_pointer(stream)); });
}

void tenure_growing_buffer_close(tenure_growing_buffer* buffer) {
  delete buffer;
}
