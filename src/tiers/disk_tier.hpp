// The blocks of one size in a disk tier, as the store sees them.
//
// Neighbouring slots of a batch move in one vectored call, with one access to the index, and
// several such runs are written at once. A run that fails is done again block by block.
#pragma once

#include <atomic>
#include <functional>

#include "tenure/tiers/disk.hpp"
#include "tiers/vacated_slots.hpp"

namespace tenure {

// What the block sizes of one folder share.
struct DiskCommon {
  explicit DiskCommon(const DiskTierOptions& given)
      : options(given), folder(std::make_shared<TierFolder>(given.dir)) {}

  const DiskTierOptions options;
  const std::shared_ptr<TierFolder> folder;  // its lock covers the subfolders
  VacatedSlots vacated;
  std::atomic<std::uint64_t> next_sequence{0};
};

class DiskTier final : public TierBackend {
 public:
  DiskTier(std::shared_ptr<DiskCommon> common, std::shared_ptr<DiskSlots> slots);

  Traits traits() const override;
  void start(LayoutDigest layout) override;
  void store(std::span<BlockIo> batch) override;
  void load(std::span<BlockIo> batch) override;
  void erase(std::span<BlockIo> batch) override;
  void vacate(std::uint32_t slot) override { common_->vacated.add(slots_, slot); }
  void flush() override;
  void flush_erasures() override;
  std::uint64_t progress(Activity activity) const noexcept override;
  void cancel() noexcept override { cancelled_ = true; }
  void list(const std::function<void(const RecoveredBlock&)>& visit) override;
  std::vector<std::string> notes() const override { return notes_; }

 private:
  std::size_t blocks_in(std::size_t bytes, std::size_t most) const noexcept;
  void attempt(BlockIo& io, const std::function<IoResult()>& action) const;
  void require_not_cancelled() const;

  const std::shared_ptr<DiskCommon> common_;
  const std::shared_ptr<DiskSlots> slots_;
  const std::size_t capacity_;
  std::vector<std::string> notes_;
  std::atomic<std::uint64_t> flushed_writes_{~std::uint64_t{0}};
  std::atomic<bool> cancelled_{false};
};

}  // namespace tenure
