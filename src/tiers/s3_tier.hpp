// The S3 tier: one object for each block, and no state of its own, so what another process stores
// is found at once. A block is in the bucket whole or not at all. Thread-safe.
#pragma once

#include <functional>

#include "storage/object/client.hpp"
#include "tiers/outer_tier.hpp"
#include "tiers/s3_outage.hpp"

namespace tenure {

class S3Tier final : public OuterTier {
 public:
  S3Tier(const S3Options& options, std::size_t block_size);

  Traits traits() const override;
  void store(std::span<BlockIo> batch) override;
  void load(std::span<BlockIo> batch) override;
  void erase(std::span<BlockIo> batch) override;
  void flush() override {}  // a block is durable once the server has answered
  std::size_t count_leading(std::span<const BlockId> ids) override;

 private:
  void for_each(std::span<BlockIo> batch, S3Outage& outage,
                const std::function<IoResult(BlockIo&)>& work);
  IoResult load_once(BlockIo& block);
  bool is_there(s3::Client& client, const BlockId& id) const;

  std::size_t block_size_;
  std::size_t connections_;
  s3::Client writer_;
  s3::Client reader_;  // less patient, since someone is waiting who could compute the block
  S3Outage outage_;
  S3Outage write_outage_;  // a server that is full still answers reads
};

}  // namespace tenure
