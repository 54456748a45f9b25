// The folder of a disk tier, with all of its block sizes. The first size to open has the folder's
// own two files, and each other has a subfolder in the same format.
#pragma once

#include "tiers/disk_tier.hpp"

namespace tenure {

class DiskBackends final : public BackendSet {
 public:
  // Throws `invalid_configuration`, and changes no block, unless a store with this block size, or
  // with none if it is 0, may take the folder.
  DiskBackends(const DiskTierOptions& options, std::size_t block_size);

  std::string name() const override { return "disk"; }
  std::size_t size() const noexcept override { return common_->options.size; }
  std::set<std::size_t> block_sizes() const override;
  void require_fit(std::size_t block_size) const override;
  std::shared_ptr<TierBackend> open(std::size_t block_size) override;
  void start(std::vector<std::string>& notes) override;
  void remove(std::size_t block_size) noexcept override;

 private:
  std::string subfolder(std::size_t block_size) const;
  std::shared_ptr<DiskSlots> open_slots(std::size_t block_size) const;
  void refuse_a_large_cut() const;

  std::shared_ptr<DiskCommon> common_;
  std::size_t own_size_ = 0;     // of the folder's own files, or 0 while they are new
  std::set<std::size_t> sizes_;  // all that have files
};

}  // namespace tenure
