// Plays a trace on an allocator, one pass at a time. Not thread-safe.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tenure/allocator.hpp"
#include "trace/trace.hpp"

namespace tenure::replay {

struct Refusal {
  std::size_t event = 0;  // its index in the trace
  std::string reason;
};

class Player {
 public:
  // Is given the index of each event that was played, and the address of its block if it is live.
  using Watcher = std::function<void(std::size_t event, Address address)>;

  Player(const trace::Trace& trace, Allocator& allocator);

  // Ends by freeing whatever is live, also after a refusal. With `tagged`, which needs memory that
  // has bytes, a block whose tags have changed throws `operation_failed`.
  std::optional<Refusal> play(bool tagged, const Watcher& watcher = {});

 private:
  void free(trace::BlockId id, Stream stream, bool tagged);

  struct Held {
    Block block;
    Stream stream;
  };

  const trace::Trace& trace_;
  Allocator& allocator_;
  Place place_;
  std::vector<Held> held_;  // by block
};

}  // namespace tenure::replay
