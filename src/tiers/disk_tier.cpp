#include "tiers/disk_tier.hpp"

#include <algorithm>

#include "base/undo.hpp"
#include "storage/file/disk_setup.hpp"
#include "storage/object/parallel.hpp"
#include "tiers/disk_recovery.hpp"

namespace tenure {
namespace {

using SlotRun = std::vector<BlockIo*>;

// The batch in runs of at most `longest` neighbouring slots.
std::vector<SlotRun> runs_of(std::span<BlockIo> batch, std::size_t longest) {
  SlotRun sorted;
  for (BlockIo& io : batch) {
    sorted.push_back(&io);
  }
  std::ranges::sort(sorted, {}, &BlockIo::slot);
  std::vector<SlotRun> runs;
  for (BlockIo* io : sorted) {
    if (runs.empty() || runs.back().size() == longest || runs.back().back()->slot + 1 != io->slot) {
      runs.emplace_back();
    }
    runs.back().push_back(io);
  }
  return runs;
}

// Whether the run has several blocks, and `move` has moved them all.
template <typename Move>
bool moves_whole(const SlotRun& run, const Move& move) {
  bool is_done = false;
  if (run.size() > 1 && succeeds([&] { is_done = move(); }) && is_done) {
    for (BlockIo* io : run) {
      io->result = IoResult::done;
    }
  }
  return is_done;
}

}  // namespace

DiskTier::DiskTier(std::shared_ptr<DiskCommon> common, std::shared_ptr<DiskSlots> slots)
    : common_(std::move(common)),
      slots_(std::move(slots)),
      capacity_(common_->options.size / slots_->geometry().block_size()) {
  slots_->prepare(common_->options.io_uring, notes_);
}

// All sizes that have blocks start before the first write.
void DiskTier::start(LayoutDigest /*layout*/) {
  const std::uint64_t next = recover(*slots_, capacity_, notes_);
  for (std::uint64_t seen = common_->next_sequence;
       seen < next && !common_->next_sequence.compare_exchange_weak(seen, next);) {
  }
  const std::size_t to_come = (capacity_ - slots_->blocks()) * slots_->geometry().stride();
  if (const std::size_t free = space_around(slots_->folder().file()).free; to_come > free) {
    notes_.push_back("it may grow by " + format_size(to_come) + ", and its file system has " +
                     format_size(free) + " free; it will evict once that is full");
  }
}

std::size_t DiskTier::blocks_in(std::size_t bytes, std::size_t most) const noexcept {
  return std::clamp<std::size_t>(bytes / slots_->geometry().block_size(), 1, most);
}

// Several readers keep the disk busy while one checks a checksum. The store learns of a block only
// when its batch ends, so loads come in short ones.
TierBackend::Traits DiskTier::traits() const {
  return {.name = "disk",
          .capacity = capacity_,
          .batch = blocks_in(MiB, 64),
          .readers = 8,
          .write_batch = blocks_in(32 * MiB, 256),
          .location = " in " + quote_path(slots_->folder().path())};
}

void DiskTier::store(std::span<BlockIo> batch) {
  common_->vacated.settle();
  const std::uint64_t first = common_->next_sequence.fetch_add(batch.size());
  const auto described = [&](const BlockIo& io) -> RecoveredBlock {
    return {io.id, io.parent, io.slot, first + static_cast<std::size_t>(&io - batch.data()),
            io.layout};
  };
  const std::size_t longest_write = blocks_in(2 * MiB, 64);
  for (const SlotRun& run : runs_of(batch, batch.size())) {
    if (run.size() > longest_write && slots_->geometry().is_direct()) {
      slots_->allocate(run.front()->slot, run.size());
    }
  }
  const std::vector<SlotRun> runs = runs_of(batch, longest_write);
  const auto write = [&](std::size_t index) {
    require_not_cancelled();
    const SlotRun& run = runs[index];
    if (!moves_whole(run, [&] { return slots_->try_write_run(run, described); })) {
      for (BlockIo* io : run) {
        attempt(*io, [&] {
          slots_->write_entry(io->slot, slots_->write_block(described(*io), io->bytes));
          return IoResult::done;
        });
      }
    }
  };
  // Writes into the page cache wait for nothing, so more threads would not speed them up.
  s3::in_parallel(runs.size(), slots_->geometry().is_direct() ? 8 : 1, write, "tenure-disk");
}

// Only what is wrong twice is given up, since the first fault may have been on the way. The
// page cache reads ahead by itself, so only direct I/O needs runs.
void DiskTier::load(std::span<BlockIo> batch) {
  for (const SlotRun& run : runs_of(batch, slots_->geometry().is_direct() ? 64 : 1)) {
    require_not_cancelled();
    if (moves_whole(run, [&] { return slots_->try_read_run(run); })) {
      continue;
    }
    for (BlockIo* io : run) {
      attempt(*io, [&] {
        io->error = slots_->read(io->slot, io->id, io->bytes, io->layout);
        if (!io->error.empty()) {
          io->error = slots_->read(io->slot, io->id, io->bytes, io->layout);
        }
        return io->error.empty() ? IoResult::done : IoResult::corrupt;
      });
    }
  }
}

void DiskTier::erase(std::span<BlockIo> batch) {
  for (BlockIo& io : batch) {
    attempt(io, [&] {
      slots_->erase(io.slot);
      return IoResult::done;
    });
  }
}

void DiskTier::flush() {
  common_->vacated.settle();
  slots_->sync();
}

void DiskTier::flush_erasures() {
  common_->vacated.settle();
  if (const std::uint64_t writes = slots_->writes(); writes != flushed_writes_) {
    slots_->sync_index();
    flushed_writes_ = writes;
  }
}

std::uint64_t DiskTier::progress(Activity activity) const noexcept {
  return activity == Activity::loading
             ? slots_->reads()
             : common_->vacated.progress() + (activity == Activity::writing ? slots_->writes() : 0);
}

void DiskTier::list(const std::function<void(const RecoveredBlock&)>& visit) {
  slots_->scan([&](std::uint32_t slot, const DiskEntry& entry) {
    visit(entry.block(slot, slots_->geometry().block_size()));
  });
}

void DiskTier::attempt(BlockIo& io, const std::function<IoResult()>& action) const {
  require_not_cancelled();
  try {
    io.result = action();
  } catch (const NoRoom& error) {
    io.result = error.is_size_limit ? IoResult::capped : IoResult::full;
    io.error = error.what();
  } catch (const Error& error) {
    io.result = IoResult::failed;
    io.error = error.what();
  }
}

void DiskTier::require_not_cancelled() const {
  if (cancelled_) {
    throw Error(ErrorCode::io, "the store was closed first");
  }
}

}  // namespace tenure
