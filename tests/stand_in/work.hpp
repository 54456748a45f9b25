// Copies, fills and host functions: checking what they touch, and doing them when their turn comes.
// Work names addresses, not memory, because a graph finds what is mapped there at each launch.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "cuda_types.hpp"
#include "queue.hpp"

namespace stand_in {

struct Operand {
  uint64_t address = 0;
  int device = 0;              // the device that needs access to it
  bool owner_will_do = false;  // or the device that it is on
};

// A host function if it has `function`, else a copy if it has `from`, else a fill.
struct Work {
  uint64_t size = 0;
  Operand to{};
  std::optional<Operand> from{};
  unsigned char fill = 0;
  CUhostFn function = nullptr;
  void* argument = nullptr;
};

// Refuses work whose operands are not there or not accessible.
void check(const Work& work);

// Checks the work, reports its races, and queues it as `enqueue` does. With `stage`, a pageable
// source is read now.
void submit(const Work& work, const std::shared_ptr<Queue>& queue, Clock& position, bool stage);

// Checks the copies of a batch, and reports those that depend on one another.
void check_batch(const std::vector<Work>& copies);

}  // namespace stand_in
