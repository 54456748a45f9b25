#include "record/recorder.hpp"

#include <algorithm>
#include <atomic>
#include <forward_list>
#include <mutex>
#include <utility>
#include <vector>

#include "base/undo.hpp"
#include "core/tags.hpp"
#include "core/wrapper.hpp"
#include "os/lock.hpp"
#include "record/recording.hpp"
#include "tenure/record.hpp"

namespace tenure {
namespace {

constexpr std::uint64_t side_token = 1;

struct SiteHook {
  SiteCallback callback = nullptr;
  void* context = nullptr;

  friend bool operator==(const SiteHook&, const SiteHook&) = default;
};

// Never destroyed, since static objects may allocate.
struct RecordingProcess {
  Lock lock;
  std::vector<std::weak_ptr<Recording>> recordings;
  std::forward_list<SiteHook> hooks;  // all that were ever set: a thread may be reading any
  std::atomic<const SiteHook*> hook{nullptr};
};

RecordingProcess& recording_process() {
  static auto* const process = new RecordingProcess;
  return *process;
}

// Made as the library loads, and so destroyed after the static objects of the program.
const struct FinishAtExit {
  RecordingProcess& process = recording_process();

  ~FinishAtExit() {
    std::unique_lock guard(process.lock);
    const auto recordings = std::exchange(process.recordings, {});
    guard.unlock();
    for (const std::weak_ptr<Recording>& entry : recordings) {
      if (const std::shared_ptr<Recording> recording = entry.lock()) {
        recording->finish_at_exit();
      }
    }
  }
} finish_at_exit;

std::string_view current_site() noexcept {
  thread_local bool asking = false;  // the callback may allocate
  const SiteHook* hook = recording_process().hook.load(std::memory_order_acquire);
  const char* site = nullptr;
  if (hook != nullptr && hook->callback != nullptr && !std::exchange(asking, true)) {
    succeeds([&] { site = hook->callback(hook->context); });
    asking = false;
  }
  return site != nullptr ? site : "";
}

class Recorder final : public Wrapper<> {
 public:
  Recorder(std::shared_ptr<Allocator> allocator, Destination destination, Sites sites)
      : Wrapper(std::move(allocator)),
        recording_(std::make_shared<Recording>(std::move(destination), inner())),
        sites_(sites) {
    RecordingProcess& process = recording_process();
    const std::lock_guard guard(process.lock);
    std::erase_if(process.recordings, [](const auto& entry) { return entry.expired(); });
    process.recordings.push_back(recording_);
  }

  Block try_allocate(std::size_t size, Stream stream) override {
    const Block block = inner().try_allocate(size, stream);
    if (size != 0 && !recording_->stopped()) {
      const std::string_view site = sites_ == Sites::ask ? current_site() : "";
      Recording::Request request{size, stream, has_tag() ? current_tag() : "", site};
      if (!block) {
        request.capacity = inner().capacity();
        succeeds([&] { request.reserved_bytes = inner().stats().reserved_bytes; });
      }
      recording_->allocated(request, block);
    }
    if (block && recording_->stopped()) {
      recording_->allocated_unrecorded(size, inner());
    }
    return block;
  }

  bool free(Block block, Stream stream) noexcept override {
    if (block && !recording_->stopped()) {
      recording_->freeing(block, stream);
    }
    return inner().free(block, stream);
  }

  void mark_used(Block block, Stream stream) override {
    inner().mark_used(block, stream);
    recording_->used(block, stream);
  }

  Recording& recording() const noexcept { return *recording_; }

 private:
  std::shared_ptr<Recording> recording_;
  Sites sites_;
};

// Null unless the allocator is recorded.
Recording* recording_of(const Allocator& allocator) noexcept {
  const auto* recorder = dynamic_cast<const Recorder*>(&allocator);
  return recorder != nullptr ? &recorder->recording() : nullptr;
}

}  // namespace

std::shared_ptr<Allocator> make_recorder(std::shared_ptr<Allocator> allocator,
                                         Destination destination, Sites sites) {
  if (!allocator) {
    throw Error(ErrorCode::invalid_argument, "there is no allocator to record");
  }
  return std::make_shared<Recorder>(std::move(allocator), std::move(destination), sites);
}

SideRecorder::SideRecorder(const Allocator& allocator) noexcept
    : recording_(recording_of(allocator)) {}

void SideRecorder::allocated(Address address, std::size_t size, Stream stream) const noexcept {
  if (!recording_->stopped()) {
    recording_->allocated({size, stream, "", current_site()}, {address, side_token});
  }
}

void SideRecorder::used(Address address, Stream stream) const noexcept {
  recording_->used({address, side_token}, stream);
}

void SideRecorder::freeing(Address address, Stream stream) const noexcept {
  if (!recording_->stopped()) {
    recording_->freeing({address, side_token}, stream);
  }
}

std::shared_ptr<Allocator> record(std::shared_ptr<Allocator> allocator, std::string_view path) {
  return make_recorder(std::move(allocator), {std::string(path)}, Sites::ask);
}

std::string record_path(const Allocator& allocator) {
  const Recording* const recording = recording_of(allocator);
  return recording != nullptr ? recording->path() : "";
}

void record_finish(Allocator& allocator) {
  Recording* const recording = recording_of(allocator);
  if (const std::exception_ptr failure = recording != nullptr ? recording->finish() : nullptr) {
    std::rethrow_exception(failure);
  }
}

void record_mapped_files(Allocator& allocator) {
  if (Recording* const recording = recording_of(allocator)) {
    recording->include_mapped_files();
  }
}

void record_sites(SiteCallback site, void* context) {
  RecordingProcess& process = recording_process();
  const SiteHook hook{site, context};
  const std::lock_guard guard(process.lock);
  const auto known = std::find(process.hooks.begin(), process.hooks.end(), hook);
  process.hook.store(known != process.hooks.end() ? &*known : &process.hooks.emplace_front(hook),
                     std::memory_order_release);
}

}  // namespace tenure
