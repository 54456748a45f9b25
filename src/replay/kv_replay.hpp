// Plays a request trace on a block store as an inference engine would, with real bytes: it reads
// the stored prefix of each request and checks it, and puts the rest.
//
// A block's bytes depend only on its id, so those that an earlier run left are checked too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tenure/tiers.hpp"
#include "trace/requests.hpp"

namespace tenure::replay {

struct KvResult {
  double share(std::uint64_t count) const noexcept {
    return blocks == 0 ? 0 : static_cast<double>(count) / static_cast<double>(blocks);
  }

  double per_second(std::uint64_t count) const noexcept {
    return seconds == 0 ? 0 : static_cast<double>(count) / seconds;
  }

  // Between the engine and the store.
  std::uint64_t bytes_moved() const noexcept { return (hits + puts) * options.block_size; }

  StoreOptions options;
  std::uint64_t requests = 0;
  std::uint64_t blocks = 0;
  std::uint64_t hits = 0;
  std::uint64_t lost = 0;   // found by a lookup, but then it or a block before it did not load
  std::uint64_t wrong = 0;  // hits with other bytes than were put
  std::uint64_t puts = 0;   // that the store took
  bool contents_checked = true;
  double seconds = 0;  // up to the end of the flush
  std::optional<std::string> flush_error{};
  std::vector<TierStats> tiers{};
};

// Progress is in blocks.
KvResult replay_requests(const trace::Requests& requests, BlockStore& store,
                         const trace::OnProgress& on_progress = {});

}  // namespace tenure::replay
