// What a PyTorch memory snapshot says about one device, with its shape checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tenure/size.hpp"
#include "tenure/stream.hpp"
#include "trace/input.hpp"
#include "trace/pickle.hpp"

namespace tenure::trace {

struct Snapshot {
  enum class Action : std::uint8_t { alloc, free_requested, free_completed, reserve, release };

  struct Entry {
    Action action = Action::alloc;
    Address address = 0;
    std::size_t size = 0;
    Stream stream;
  };

  int device = 0;
  std::vector<int> other_devices;
  std::vector<Entry> history;  // may have lost its start: PyTorch keeps only the newest entries

  // The state after the last entry. The blocks include those whose free is still pending.
  std::vector<Entry> final_blocks;
  std::optional<std::size_t> final_reserved_bytes;
};

// `input` is the file that the pickle was read from, for its name and size.
Snapshot extract_snapshot(const Pickle& pickle, const Input& input, std::optional<int> device);

}  // namespace tenure::trace
