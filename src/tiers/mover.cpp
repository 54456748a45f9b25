#include "tiers/mover.hpp"

#include <exception>

#include "base/undo.hpp"
#include "core/device.hpp"
#include "tenure/cuda.hpp"
#include "tenure/host.hpp"
#include "tiers/block_copy.hpp"

namespace tenure {
namespace {

std::span<std::byte> host_bytes(const View& view) {
  return {static_cast<std::byte*>(view.host_pointer()), view.size()};
}

// Of the exception in flight.
void keep_cause(std::string& error) noexcept {
  succeeds([&] {
    try {
      throw;
    } catch (const std::exception& cause) {
      error = cause.what();
    }
  });
}

}  // namespace

Mover::Mover(std::size_t block_size, std::size_t batch) : block_size_(block_size), batch_(batch) {
  requests_.reserve(batch);
  outcomes_.reserve(batch);
}

Mover::~Mover() {
  for (const auto& entry : streams_) {
    succeeds([&] { device_of({Kind::cuda, entry.first})->destroy_stream(entry.second); });
  }
}

// The kernel cannot pin managed pages for direct I/O.
bool Mover::is_direct(const Layout& layout) const {
  constexpr std::size_t page = 4096;
  return layout.is_contiguous() && layout.place().host_accessible() &&
         layout.place().kind != Kind::unified &&
         (block_size_ % page != 0 || layout.piece(0, 0).address % page == 0);
}

View Mover::staging(std::size_t index, Place beside) {
  if (staging_.size() == 0) {
    std::optional<Storage> pinned;
    if (beside.device_accessible()) {
      pinned = pinned_source({.device = beside.index})->try_allocate(batch_ * block_size_);
    }
    staging_ = pinned ? std::move(*pinned) : host_source()->allocate(batch_ * block_size_);
  }
  return staging_.region().subregion(index * block_size_, block_size_);
}

// Not a default stream, whose work would take turns with the engine's.
Stream Mover::stream_for(Place to, Place from) {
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

void Mover::synchronize_streams() {
  for (const auto& [device, stream] : streams_) {
    synchronize({Kind::cuda, device}, stream);
  }
}

void Mover::between_memories(std::span<const BlockMove> batch) {
  for (const BlockMove& transfer : batch) {
    const Layout& to = *transfer.to->layout;
    const Layout& from = *transfer.from->layout;
    transfer.from->fences.before_read(transfer.from_slot, {});
    transfer.to->fences.before_write(transfer.to_slot, {});
    copy_block({to, transfer.to_slot}, {from, transfer.from_slot},
               stream_for(to.place(), from.place()));
  }
  synchronize_streams();
  for (Outcome& outcome : outcomes_) {
    outcome.result = IoResult::done;
  }
}

void Mover::call(Level& level, void (OuterTier::*function)(std::span<BlockIo>)) {
  try {
    (*level.outer.*function)(requests_);
  } catch (...) {
    for (BlockIo& request : requests_) {
      request.result = IoResult::failed;
      keep_cause(request.error);
    }
  }
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    outcomes_[i] = {requests_[i].result, &level, std::move(requests_[i].error)};
  }
}

void Mover::store(std::span<const BlockMove> batch) {
  for (const BlockMove& transfer : batch) {
    BlockIo request{.id = transfer.id, .parent = transfer.parent, .slot = transfer.to_slot};
    if (transfer.from != nullptr) {
      const Layout& from = *transfer.from->layout;
      transfer.from->fences.before_read(transfer.from_slot, {});
      if (is_direct(from)) {
        request.bytes = host_bytes(from.piece(transfer.from_slot, 0));
      } else {
        const View staged = staging(requests_.size(), from.place());
        copy_block(staged, {from, transfer.from_slot}, stream_for(staged.place(), from.place()));
        request.bytes = host_bytes(staged);
      }
    }
    requests_.push_back(std::move(request));
  }
  synchronize_streams();
  call(*batch.front().to, batch.front().from != nullptr ? &OuterTier::store : &OuterTier::erase);
}

void Mover::load(std::span<const BlockMove> batch) {
  for (const BlockMove& transfer : batch) {
    const Layout& to = *transfer.to->layout;
    transfer.to->fences.before_write(transfer.to_slot, {});
    const View into =
        is_direct(to) ? View(to.piece(transfer.to_slot, 0)) : staging(requests_.size(), to.place());
    requests_.push_back({.id = transfer.id, .slot = transfer.from_slot, .bytes = host_bytes(into)});
  }
  call(*batch.front().from, &OuterTier::load);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Layout& to = *batch[i].to->layout;
    if (outcomes_[i].result == IoResult::done && !is_direct(to)) {
      const View staged = staging(i, to.place());
      copy_block({to, batch[i].to_slot}, staged, stream_for(to.place(), staged.place()));
    }
  }
  synchronize_streams();
}

std::span<const Mover::Outcome> Mover::run(std::span<const BlockMove> batch) noexcept {
  requests_.clear();
  outcomes_.assign(batch.size(), {});
  try {
    if (!batch.front().to->in_memory()) {
      store(batch);
    } else if (batch.front().from->in_memory()) {
      between_memories(batch);
    } else {
      load(batch);
    }
  } catch (...) {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      outcomes_[i] = {IoResult::failed, batch[i].to};
      keep_cause(outcomes_[i].error);
    }
    for (const auto& entry : streams_) {
      wait_out({Kind::cuda, entry.first});
    }
  }
  return outcomes_;
}

}  // namespace tenure
