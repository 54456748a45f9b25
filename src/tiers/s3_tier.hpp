// The S3 tier: one object for each block, and no index of its own, so what another process stores
// is found at once. A block is in the bucket whole or not at all. Thread-safe.
#pragma once

#include <array>
#include <atomic>
#include <functional>

#include "storage/object/client.hpp"
#include "tiers/s3_outage.hpp"
#include "tiers/s3_unconfirmed_uploads.hpp"
#include "tiers/tier_backend.hpp"

namespace tenure {

class S3Tier final : public TierBackend {
 public:
  S3Tier(const S3Options& options, std::size_t block_size);

  Traits traits() const override;
  void start(LayoutDigest layout) override { layout_ = layout; }
  void store(std::span<BlockIo> batch) override;
  void load(std::span<BlockIo> batch) override;
  void erase(std::span<BlockIo> batch) override;
  void check(std::span<BlockIo> batch) override;
  void clear(Key space) override;
  std::set<std::size_t> block_sizes() override;
  void flush() override;
  std::size_t count_leading(std::span<const BlockId> ids) override;
  std::uint64_t progress(Activity activity) const noexcept override;
  void cancel() noexcept override;

 private:
  void for_each(std::span<BlockIo> batch, Activity activity, S3Outage& outage,
                const std::function<IoResult(BlockIo&)>& work);
  IoResult load_named(BlockIo& block, const std::string& name);
  IoResult load_once(BlockIo& block, const std::string& name);
  void upload(const std::string& name, const S3Header& header, std::span<const std::byte> bytes);
  void remove(const BlockId& id);
  void remove_late_uploads(s3::Client& client, const BlockId& id);

  // The name that a block of that layout is to be written under; none if it is there.
  std::optional<std::string> name_to_write(s3::Client& client, const BlockId& id,
                                           LayoutDigest layout) const;
  bool has_block(const BlockId& id);

  std::array<std::atomic<std::uint64_t>, 3> progress_{};  // by activity
  LayoutDigest layout_ = any_layout;
  std::size_t block_size_;
  std::size_t connections_;
  s3::Client writer_;
  s3::Client reader_;  // less patient, since someone is waiting who could compute the block
  S3Outage outage_;
  S3Outage write_outage_;  // a server that is full still answers reads
  UnconfirmedUploads unconfirmed_;
};

}  // namespace tenure
