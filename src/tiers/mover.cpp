#include "tiers/mover.hpp"

#include <algorithm>
#include <exception>

#include "base/undo.hpp"
#include "core/device.hpp"
#include "tenure/cuda.hpp"
#include "tenure/host.hpp"
#include "tiers/block_copy.hpp"
#include "tiers/dense_storage.hpp"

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

void call_safely(Level& level, void (OuterTier::*function)(std::span<BlockIo>),
                 std::span<BlockIo> requests) noexcept {
  try {
    (*level.outer.*function)(requests);
  } catch (...) {
    for (BlockIo& request : requests) {
      request.result = IoResult::failed;
      keep_cause(request.error);
    }
  }
}

}  // namespace

std::size_t batch_limit(const Level& level, std::size_t block_size) noexcept {
  return std::max<std::size_t>(std::min(level.traits.batch, staging_limit / block_size), 1);
}

// A tier that stalls keeps the slots that it was handed. So a server gets none, and a disk never
// enough to fill a tier. The kernel cannot pin managed pages for direct I/O.
bool moves_in_place(const BlockMove& move) noexcept {
  constexpr std::size_t page = 4096;
  if (move.task != Task::copy || move.from->in_memory() == move.to->in_memory()) {
    return false;
  }
  const Level& outer = move.from->in_memory() ? *move.to : *move.from;
  const Layout& layout = *(move.from->in_memory() ? move.from : move.to)->layout;
  const std::size_t most = batch_limit(outer, layout.block_size()) * (outer.traits.readers + 1);
  return !(outer.may_lag && (outer.shared || layout.blocks() <= most)) && layout.is_contiguous() &&
         layout.place().host_accessible() && layout.place().kind != Kind::unified &&
         (layout.block_size() % page != 0 || layout.views().front().address() % page == 0);
}

Mover::Mover(std::size_t block_size, std::size_t batch) : block_size_(block_size), batch_(batch) {
  requests_.reserve(batch);
  outcomes_.reserve(batch);
}

Mover::~Mover() {
  for (const auto& entry : streams_) {
    succeeds([&] { device_of({Kind::cuda, entry.first})->destroy_stream(entry.second); });
  }
}

View Mover::staging(std::size_t index, Place beside) {
  if (staging_.size() == 0) {
    std::optional<Storage> pinned;
    if (beside.device_accessible()) {
      pinned = pinned_source({.device = beside.index})->try_allocate(batch_ * block_size_);
    }
    staging_ =
        pinned ? std::move(*pinned) : densely_used(host_source()->allocate(batch_ * block_size_));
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
  for (std::size_t i = 0; i < batch.size(); ++i) {
    outcomes_[i] = {.result = IoResult::done, .layout = batch[i].layout};
  }
}

// Gives the request its bytes, or the room for them.
void Mover::gather(const BlockMove& move, BlockIo& request, std::size_t index) {
  Level& from = *move.from;
  Level& to = *move.to;
  if (to.in_memory()) {
    request.slot = move.from_slot;
    if (moves_in_place(move)) {
      to.fences.before_write(move.to_slot, {});
    }
    request.bytes = host_bytes(moves_in_place(move) ? View(to.layout->piece(move.to_slot, 0))
                                                    : staging(index, to.layout->place()));
    return;
  }
  if (move.task == Task::relay) {
    request.slot = move.from_slot;
    *move.relayed = host_source()->allocate(block_size_);
  }
  if (move.relayed) {
    request.bytes = host_bytes(move.relayed->region());
    return;
  }
  const Layout& layout = *from.layout;
  from.fences.before_read(move.from_slot, {});
  if (moves_in_place(move)) {
    request.bytes = host_bytes(layout.piece(move.from_slot, 0));
  } else {
    const View staged = staging(index, layout.place());
    copy_block(staged, {layout, move.from_slot}, stream_for(staged.place(), layout.place()));
    request.bytes = host_bytes(staged);
  }
}

void Mover::fail_all(std::span<const BlockMove> batch) noexcept {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    outcomes_[i] = {IoResult::failed, batch[i].to};
    keep_cause(outcomes_[i].error);
  }
  for (const auto& entry : streams_) {
    wait_out({Kind::cuda, entry.first});
  }
}

bool Mover::prepare(std::span<const BlockMove> batch) noexcept {
  requests_.clear();
  outcomes_.assign(batch.size(), {});
  try {
    if (batch.front().to->in_memory() && batch.front().from->in_memory()) {
      between_memories(batch);
      return false;
    }
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const BlockMove& move = batch[i];
      BlockIo request{.id = move.id,
                      .parent = move.parent,
                      .slot = move.to_slot,
                      .layout = move.layout,
                      .replaces = move.replaces};
      if (move.from != nullptr) {
        gather(move, request, i);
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

void Mover::call_tier(std::span<const BlockMove> batch) noexcept {
  const BlockMove& first = batch.front();
  const bool loads = first.to->in_memory() || first.task == Task::relay;
  Level& level = loads ? *first.from : *first.to;
  if (first.task == Task::call) {
    try {
      first.call->run(*level.outer);
      requests_.front().result = IoResult::done;
    } catch (...) {
      first.call->error = std::current_exception();
      keep_cause(requests_.front().error);
    }
  } else {
    call_safely(level,
                first.task == Task::erase   ? &OuterTier::erase
                : first.task == Task::check ? &OuterTier::check
                : loads                     ? &OuterTier::load
                                            : &OuterTier::store,
                requests_);
  }
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    BlockIo& request = requests_[i];
    outcomes_[i] = {request.result, &level, std::move(request.error), request.layout};
  }
}

void Mover::land(std::span<const BlockMove> batch) noexcept {
  try {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const BlockMove& load = batch[i];
      if (outcomes_[i].result == IoResult::done && !load.cancelled && !moves_in_place(load)) {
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

}  // namespace tenure
