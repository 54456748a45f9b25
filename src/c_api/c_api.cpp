#include <algorithm>
#include <array>
#include <memory>
#include <mutex>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "c_api/block_table.hpp"
#include "os/lock.hpp"
#include "tenure/spec.hpp"
#include "tenure/tenure.h"

using namespace tenure;

static_assert(TENURE_ALLOCATION_FAILED == static_cast<int>(ErrorCode::allocation_failed));
static_assert(TENURE_IO == static_cast<int>(ErrorCode::io));

struct tenure_allocator {
  std::shared_ptr<Allocator> allocator;
  Lock lock;  // of `blocks`; never held during a call to the allocator
  BlockTable blocks;
};

namespace {

// Of fixed size: it must work when the heap is exhausted, and while a thread is being torn down.
struct LastError {
  int status = TENURE_OK;
  std::array<char, 1024> message{};
};

thread_local LastError last_error;

void remember(ErrorCode code, std::string_view message) noexcept {
  last_error.status = static_cast<int>(code);
  last_error.message[message.copy(last_error.message.data(), last_error.message.size() - 1)] = '\0';
}

// Runs `action`, and turns whatever it throws into a status and this thread's last error.
template <typename Action>
int guarded(Action action) noexcept {
  try {
    action();
    return TENURE_OK;
  } catch (const Error& error) {
    remember(error.code(), error.what());
  } catch (const OutOfMemory& error) {
    remember(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    remember(ErrorCode::allocation_failed, "the heap has no room for Tenure's own bookkeeping");
  } catch (const std::exception& error) {
    remember(ErrorCode::operation_failed, error.what());
  } catch (...) {
    remember(ErrorCode::operation_failed, "unknown failure");
  }
  return last_error.status;
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) {
    throw Error(ErrorCode::invalid_argument, std::string(name) + " is NULL");
  }
  return pointer;
}

Allocator& inner(tenure_allocator* handle) {
  return *required(handle, "the allocator")->allocator;
}

}  // namespace

tenure_allocator* tenure_open(const char* spec) {
  tenure_allocator* result = nullptr;
  guarded([&] {
    auto handle = std::make_unique<tenure_allocator>();
    handle->allocator = open_allocator(required(spec, "the spec"));
    result = handle.release();
  });
  return result;
}

void* tenure_allocate(tenure_allocator* allocator, size_t size, void* stream) {
  void* result = nullptr;
  guarded([&] {
    const Block block = inner(allocator).allocate(size, Stream::from_pointer(stream));
    if (block) {
      Undo undo([&] { allocator->allocator->free(block, Stream::from_pointer(stream)); });
      const std::lock_guard guard(allocator->lock);
      allocator->blocks.insert(block);
      undo.dismiss();
      result = block.pointer();
    }
  });
  return result;
}

int tenure_free(tenure_allocator* allocator, void* pointer, void* stream) {
  if (pointer == nullptr) {
    return TENURE_OK;
  }
  return guarded([&] {
    Allocator& target = inner(allocator);
    const auto address = reinterpret_cast<Address>(pointer);
    std::unique_lock guard(allocator->lock);
    const Block block = allocator->blocks.remove(address);
    guard.unlock();
    // An unknown pointer goes on with no token, so that the allocator can count it.
    if (!target.free({address, block.token}, Stream::from_pointer(stream)) || !block) {
      throw Error(ErrorCode::not_found, to_hex(address) + " is not a live block of " +
                                            target.name() +
                                            ": it was freed already, or came from elsewhere");
    }
  });
}

int tenure_stream_register(tenure_allocator* allocator, void* stream) {
  return guarded([&] { inner(allocator).register_stream(Stream::from_pointer(stream)); });
}

int tenure_stream_retire(tenure_allocator* allocator, void* stream) {
  return guarded([&] { inner(allocator).retire_stream(Stream::from_pointer(stream)); });
}

size_t tenure_trim(tenure_allocator* allocator, size_t keep) {
  std::size_t released = 0;
  guarded([&] { released = inner(allocator).trim(keep); });
  return released;
}

int64_t tenure_stat(tenure_allocator* allocator, const char* name) {
  std::int64_t result = -1;
  guarded([&] {
    const std::string_view wanted = required(name, "the name");
    std::vector<std::string_view> known;
    for (const NamedStat& stat : inner(allocator).named_stats()) {
      if (stat.name == wanted) {
        result = static_cast<std::int64_t>(stat.value);
        return;
      }
      known.push_back(stat.name);
    }
    throw Error(ErrorCode::not_found,
                "unknown statistic " + quote(wanted) + "; " + suggest(wanted, known));
  });
  return result;
}

const char* tenure_last_error(void) {
  return last_error.message.data();
}

int tenure_last_status(void) {
  return last_error.status;
}

void tenure_close(tenure_allocator* allocator) {
  delete allocator;
}
