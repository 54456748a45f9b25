#include "tiers/store/job_runner.hpp"

#include <algorithm>
#include <exception>

#include "base/undo.hpp"
#include "core/device.hpp"
#include "tenure/cuda.hpp"
#include "tenure/host.hpp"
#include "tiers/block_copy.hpp"
#include "tiers/huge_pages.hpp"

namespace tenure::store {
namespace {

std::span<std::byte> host_bytes(const View& view) {
  return {static_cast<std::byte*>(view.host_pointer()), view.size()};
}

// Keeps the message of the exception in flight.
void keep_cause(std::string& error) noexcept {
  succeeds([&] {
    try {
      throw;
    } catch (const std::exception& cause) {
      error = cause.what();
    }
  });
}

void call_safely(TierState& tier, void (TierBackend::*function)(std::span<BlockIo>),
                 std::span<BlockIo> requests) noexcept {
  try {
    (*tier.backend.*function)(requests);
  } catch (...) {
    for (BlockIo& request : requests) {
      request.result = IoResult::failed;
      keep_cause(request.error);
    }
  }
}

}  // namespace

// A backend that stalls keeps the slots that it was handed. So a server gets none, and a disk never
// gets enough to fill a tier. The kernel cannot pin managed pages for direct I/O.
bool suits_zero_copy(const Job& job) noexcept {
  constexpr std::size_t page = 4096;
  if (job.kind != Job::Kind::copy || job.from->in_memory() == job.to->in_memory()) {
    return false;
  }
  const TierState& external = job.from->in_memory() ? *job.to : *job.from;
  const Layout& layout = *(job.from->in_memory() ? job.from : job.to)->layout;
  const std::size_t most = external.batch_limit * external.traits.readers + external.write_limit;
  return !(external.may_lag && (external.shared || layout.blocks() <= most)) &&
         layout.is_contiguous() && layout.place().host_accessible() &&
         layout.place().kind != Kind::unified &&
         (layout.block_size() % page != 0 || layout.views().front().address() % page == 0);
}

JobRunner::JobRunner(std::size_t block_size, std::size_t batch_limit)
    : block_size_(block_size), batch_limit_(batch_limit) {
  requests_.reserve(batch_limit);
  outcomes_.reserve(batch_limit);
}

JobRunner::~JobRunner() {
  for (const auto& entry : streams_) {
    succeeds([&] { device_of({Kind::cuda, entry.first})->destroy_stream(entry.second); });
  }
}

View JobRunner::staging(std::size_t index, Place beside) {
  if (staging_.size() == 0) {
    std::optional<Storage> pinned;
    if (beside.device_accessible()) {
      pinned = pinned_source({.device = beside.index})->try_allocate(batch_limit_ * block_size_);
    }
    staging_ = pinned ? std::move(*pinned)
                      : with_huge_pages(host_source()->allocate(batch_limit_ * block_size_));
  }
  return staging_.region().subregion(index * block_size_, block_size_);
}

// It avoids the default stream, where copies would take turns with the engine's work.
Stream JobRunner::stream_for(Place to, Place from) {
  const Place place = to.kind == Kind::cuda || !from.device_accessible() ||
                              (to.kind == Kind::unified && from.kind != Kind::cuda)
                          ? to
                          : from;
  if (!place.device_accessible()) {
    return {};
  }
  Stream& stream = streams_[place.index];
  if (stream == Stream{}) {
    Undo undo([&] { streams_.erase(place.index); });
    stream = device_of(place)->create_stream();
    undo.dismiss();
  }
  return stream;
}

void JobRunner::synchronize_streams() {
  for (const auto& [device, stream] : streams_) {
    synchronize({Kind::cuda, device}, stream);
  }
}

void JobRunner::copy_in_memory(std::span<const Job> batch) {
  for (const Job& transfer : batch) {
    const Layout& to = *transfer.to->layout;
    const Layout& from = *transfer.from->layout;
    transfer.from->fences.before_read(transfer.from_slot, {});
    transfer.to->fences.before_write(transfer.to_slot, {});
    copy_block({to, transfer.to_slot}, {from, transfer.from_slot},
               stream_for(to.place(), from.place()));
  }
  synchronize_streams();
  for (std::size_t i = 0; i < batch.size(); ++i) {
    outcomes_[i] = {.result = IoResult::done, .layout = batch[i].layout};
  }
}

// Gives the request its bytes, or the room for them.
void JobRunner::attach_bytes(const Job& job, BlockIo& request, std::size_t index) {
  TierState& from = *job.from;
  TierState& to = *job.to;
  if (to.in_memory()) {
    request.slot = job.from_slot;
    if (job.zero_copy) {
      to.fences.before_write(job.to_slot, {});
    }
    request.bytes = host_bytes(job.zero_copy ? View(to.layout->piece(job.to_slot, 0))
                                             : staging(index, to.layout->place()));
    return;
  }
  if (job.kind == Job::Kind::relay) {
    request.slot = job.from_slot;
    *job.relayed = host_source()->allocate(block_size_);
  }
  if (job.relayed) {
    request.bytes = host_bytes(job.relayed->region());
    return;
  }
  const Layout& layout = *from.layout;
  from.fences.before_read(job.from_slot, {});
  if (job.zero_copy) {
    request.bytes = host_bytes(layout.piece(job.from_slot, 0));
  } else {
    const View staged = staging(index, layout.place());
    copy_block(staged, {layout, job.from_slot}, stream_for(staged.place(), layout.place()));
    request.bytes = host_bytes(staged);
  }
}

void JobRunner::fail_all(std::span<const Job> batch) noexcept {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    outcomes_[i] = {IoResult::failed, batch[i].to};
    keep_cause(outcomes_[i].error);
  }
  for (const auto& entry : streams_) {
    wait_out({Kind::cuda, entry.first});
  }
}

bool JobRunner::prepare(std::span<const Job> batch) noexcept {
  requests_.clear();
  outcomes_.assign(batch.size(), {});
  try {
    if (batch.front().to->in_memory() && batch.front().from->in_memory()) {
      copy_in_memory(batch);
      return false;
    }
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const Job& job = batch[i];
      BlockIo request{.id = job.id,
                      .parent = job.parent,
                      .slot = job.to_slot,
                      .layout = job.layout,
                      .replaces = job.replaces};
      if (job.from != nullptr) {
        attach_bytes(job, request, i);
      }
      requests_.push_back(std::move(request));
    }
    synchronize_streams();
  } catch (...) {
    fail_all(batch);
    return false;
  }
  return true;
}

void JobRunner::call_backend(std::span<const Job> batch) noexcept {
  const Job& first = batch.front();
  const bool loads = first.to->in_memory() || first.kind == Job::Kind::relay;
  TierState& tier = loads ? *first.from : *first.to;
  if (first.kind == Job::Kind::call) {
    try {
      first.call->run(*tier.backend);
      requests_.front().result = IoResult::done;
    } catch (...) {
      first.call->error = std::current_exception();
      keep_cause(requests_.front().error);
    }
  } else {
    call_safely(tier,
                first.kind == Job::Kind::erase   ? &TierBackend::erase
                : first.kind == Job::Kind::check ? &TierBackend::check
                : loads                          ? &TierBackend::load
                                                 : &TierBackend::store,
                requests_);
  }
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    BlockIo& request = requests_[i];
    outcomes_[i] = {request.result, &tier, std::move(request.error), request.layout};
  }
}

void JobRunner::unstage(std::span<const Job> batch) noexcept {
  try {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const Job& load = batch[i];
      if (outcomes_[i].result == IoResult::done && !load.cancelled && !load.zero_copy) {
        const Layout& to = *load.to->layout;
        const View staged = staging(i, to.place());
        load.to->fences.before_write(load.to_slot, {});
        copy_block({to, load.to_slot}, staged, stream_for(to.place(), staged.place()));
      }
    }
    synchronize_streams();
  } catch (...) {
    fail_all(batch);
  }
}

}  // namespace tenure::store
