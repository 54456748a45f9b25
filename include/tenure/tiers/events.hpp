// Which blocks a store has gained and lost, for a router that sends requests where their prefix is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tenure/tiers/key.hpp"

namespace tenure {

struct BlockEvent {
  enum class Kind : std::uint8_t {
    stored,   // the first tier that is not shared has got the block
    evicted,  // the last has lost it: by eviction, erasure, clearing or damage
    lost,     // events are missing here, since the queue overflowed or the server went away
  };

  Kind kind = Kind::lost;
  Namespace space{};
  Key key{};
  std::optional<Key> parent{};  // of a block that is stored
  std::size_t block_size = 0;
};

// The events of all block sizes since it was made, in order, in a bounded queue. It may outlive its
// store. Thread-safe.
class TENURE_API BlockEvents {
 public:
  virtual ~BlockEvents() = default;

  // It does not wait for any.
  virtual std::vector<BlockEvent> take() = 0;
};

}  // namespace tenure
