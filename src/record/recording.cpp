#include "record/recording.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <mutex>
#include <thread>
#include <utility>

namespace tenure {

Recording::Recording(Destination destination, const Allocator& allocator)
    : destination_(std::move(destination)),
      place_(allocator.place()),
      allocator_name_(allocator.name()) {
  start();
}

Recording::~Recording() {
  finish();
}

void Recording::start() {
  output_ = std::make_unique<Output>(claim_file(destination_, place_),
                                     allocator_name_ + " in process " + std::to_string(::getpid()));
  path_ = output_->file.path();
}

void Recording::notice_fork() noexcept {
  if (fork_depth_ == fork_depth()) [[likely]] {
    return;
  }
  fork_depth_ = fork_depth();
  if (output_) {
    output_->file.disown();
  }
  output_.reset();
  path_.clear();
  failure_ = nullptr;
  if (!names_the_process(destination_.pattern)) {
    stopped_ = true;
  }
}

// Needs the lock.
template <typename Action>
void Recording::attempt(Action action) noexcept {
  notice_fork();
  try {
    if (!stopped()) {
      action();
    }
  } catch (const std::exception& error) {
    // A recording that the environment switched on has no caller to tell.
    std::fprintf(stderr, "tenure: the recording of %s stops here: %s\n", allocator_name_.c_str(),
                 error.what());
    failure_ = std::current_exception();
    stopped_ = true;
    if (output_) {
      output_->file.abandon();
    }
    output_.reset();
  }
}

void Recording::allocated(const Request& request, Block block) noexcept {
  const std::lock_guard guard(lock_);
  attempt([&] {
    if (!output_) {
      start();
    }
    // Its address is in use again, so it was freed without the recorder.
    if (const auto earlier = block ? output_->live.remove(block.address) : std::nullopt) {
      output_->file.words("free ").number(earlier->id);
      end_record({}, Stream{});
    }
    write_request(request, block);
    if (!block) {  // the program may be about to die of it
      output_->file.flush();
    }
  });
}

void Recording::write_request(const Request& request, Block block) {
  const std::uint64_t site = site_number(request.site);
  TraceFile& file = output_->file;
  if (block) {
    output_->live.insert(block.address, {block.token, ++output_->last_id, request.stream});
    file.words("alloc ").number(output_->last_id).words(" ");
  } else {
    file.words("refused ");
  }
  file.number(request.size);
  if (request.reserved_bytes) {
    file.words(" reserved=").number(*request.reserved_bytes);
  }
  if (request.capacity != unlimited) {
    file.words(" limit=").number(request.capacity);
  }
  if (!request.tag.empty()) {
    file.words(" tag=").text(request.tag);
  }
  if (site != 0) {
    file.words(" site=").number(site);
  }
  end_record(request.stream, Stream{});
}

std::uint64_t Recording::site_number(std::string_view site) {
  if (site.empty()) {
    return 0;
  }
  auto entry = output_->sites.find(site);
  if (entry == output_->sites.end()) {
    entry = output_->sites.emplace(site, output_->sites.size() + 1).first;
    output_->file.words("site ").number(entry->second).words(" ").text(site).end_line();
  }
  return entry->second;
}

void Recording::used(Block block, Stream stream) noexcept {
  const std::lock_guard guard(lock_);
  attempt([&] {
    const auto live = output_ ? output_->live.find(block.address) : std::nullopt;
    if (live && live->token == block.token) {
      output_->file.words("use ").number(live->id);
      end_record(stream, std::nullopt);
    }
  });
}

void Recording::freeing(Block block, Stream stream) noexcept {
  const std::lock_guard guard(lock_);
  attempt([&] {
    const auto live = output_ ? output_->live.find(block.address) : std::nullopt;
    if (live && live->token == block.token) {
      output_->live.remove(block.address);
      output_->file.words("free ").number(live->id);
      end_record(stream, live->stream);
    }
  });
}

void Recording::end_record(Stream stream, std::optional<Stream> implied) {
  TraceFile& file = output_->file;
  if (stream != implied) {
    file.words(" stream=0x").number(stream.handle, 16);
  }
  if (place_.index > 0) {
    file.words(" device=").number(static_cast<std::uint64_t>(place_.index));
  }
  file.end_line();
}

void Recording::finish_locked() noexcept {
  attempt([&] {
    if (output_) {
      output_->file.finish();
    }
  });
  stopped_ = true;
  output_.reset();
}

std::exception_ptr Recording::finish() noexcept {
  const std::lock_guard guard(lock_);
  finish_locked();
  return failure_;
}

void Recording::finish_at_exit() noexcept {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (!lock_.try_lock()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return;
    }
    std::this_thread::yield();
  }
  const std::lock_guard guard(lock_, std::adopt_lock);
  finish_locked();
}

std::string Recording::path() const {
  const std::lock_guard guard(lock_);
  return fork_depth_ == fork_depth() ? path_ : "";
}

}  // namespace tenure
