#include "tiers/disk_backends.hpp"

#include <filesystem>
#include <limits>

#include "base/undo.hpp"
#include "tiers/checksum.hpp"
#include "tiers/disk_recovery.hpp"
#include "tiers/tier_factory.hpp"

namespace tenure {
namespace {

void require_disk_fit(std::size_t size, std::size_t block_size) {
  constexpr std::size_t most_blocks = std::numeric_limits<std::uint32_t>::max() - 1;
  constexpr std::size_t largest = std::size_t{1} << 61;  // with padding, offsets stay positive
  const std::string subject = "a disk tier of " + format_size(size);
  if (size == 0 || size < block_size) {
    throw Error(ErrorCode::invalid_configuration,
                subject + " has no room for a block" +
                    (block_size != 0 ? " of " + format_size(block_size) : ""));
  }
  if (size > largest || (block_size != 0 && size / block_size > most_blocks)) {
    throw Error(ErrorCode::invalid_configuration, subject + " is too large: the most is " +
                                                      std::to_string(most_blocks) +
                                                      " blocks, and " + format_size(largest));
  }
}

}  // namespace

DiskBackends::DiskBackends(const DiskTierOptions& options, std::size_t block_size) {
  require_checksums();
  require_disk_fit(options.size, block_size);
  common_ = std::make_shared<DiskCommon>(options);
  sizes_ = common_->folder->subfolder_sizes();
  own_size_ = DiskSlots::block_size_in(*common_->folder);
  if (block_size != 0 && !sizes_.contains(block_size)) {
    own_size_ = block_size;  // so its slots refuse to open if the files have another
  }
  if (own_size_ != 0) {
    sizes_.insert(own_size_);
  }
  refuse_a_large_cut();
}

// So large a cut is more often a slip in the unit than a wish.
void DiskBackends::refuse_a_large_cut() const {
  std::vector<std::shared_ptr<DiskSlots>> all;
  std::size_t bytes = 0;
  for (const std::size_t block_size : sizes_) {
    bytes += all.emplace_back(open_slots(block_size))->blocks() * block_size;
  }
  const std::size_t unit = sizes_.size() == 1 ? *sizes_.begin() : 1;
  const std::size_t room = size() / unit * unit;
  if (common_->options.shrink || bytes <= 2 * room) {
    return;
  }
  std::size_t blocks = bytes = 0;
  for (const auto& slots : all) {
    const std::size_t count = count_blocks(*slots);
    blocks += count;
    bytes += count * slots->geometry().block_size();
  }
  if (bytes > 2 * room) {
    throw common_->folder->refusal(
        "holds " + std::to_string(blocks) + " blocks (" + format_size(bytes) + "), and a size of " +
        format_size(size()) +
        " has room for less than half of that; give a larger size, or shrink=on to drop the rest");
  }
}

std::set<std::size_t> DiskBackends::block_sizes() const {
  return {sizes_.begin(), sizes_.upper_bound(size())};
}

void DiskBackends::require_fit(std::size_t block_size) const {
  require_disk_fit(size(), block_size);
}

std::string DiskBackends::subfolder(std::size_t block_size) const {
  return common_->folder->path() + "/" + disk_subfolder_prefix + std::to_string(block_size);
}

std::shared_ptr<DiskSlots> DiskBackends::open_slots(std::size_t block_size) const {
  return std::make_shared<DiskSlots>(block_size == own_size_
                                         ? common_->folder
                                         : std::make_shared<TierFolder>(subfolder(block_size)),
                                     block_size);
}

std::shared_ptr<TierBackend> DiskBackends::open(std::size_t block_size) {
  require_fit(block_size);
  const bool is_first = own_size_ == 0 && !sizes_.contains(block_size);
  Undo undo([&] { own_size_ = is_first ? 0 : own_size_; });
  own_size_ = is_first ? block_size : own_size_;
  auto tier = std::make_shared<DiskTier>(common_, open_slots(block_size));
  undo.dismiss();
  sizes_.insert(block_size);
  return tier;
}

// No store opens a size that is larger than the tier, so its blocks are dropped here.
void DiskBackends::start(std::vector<std::string>& notes) {
  for (auto large = sizes_.upper_bound(size()); large != sizes_.end(); ++large) {
    recover(*open_slots(*large), 0, notes);
  }
  common_->vacated.settle();
}

void DiskBackends::remove(std::size_t block_size) noexcept {
  if (block_size != own_size_ && sizes_.erase(block_size) != 0) {
    succeeds([&] {
      const std::filesystem::path path = subfolder(block_size);
      std::filesystem::remove(path / disk_index_name);
      std::filesystem::remove(path / disk_data_name);
      std::filesystem::remove(path);
    });
  }
}

Tier disk_tier(const DiskTierOptions& options) {
  return make_tier({.backends = [options](std::size_t block_size) {
    return std::make_unique<DiskBackends>(options, block_size);
  }});
}

}  // namespace tenure
