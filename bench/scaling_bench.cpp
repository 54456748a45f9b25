// Allocates and frees among COUNT buffers or streams, for scaling.py to count the instructions.
//
//   tenure_scaling_bench arena|cache|persistent|streams COUNT OPERATIONS
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "tenure/tenure.hpp"

namespace {

using namespace tenure;
using Operation = std::function<void(std::size_t)>;

// Callgrind counts only what runs in here.
[[gnu::noinline]] void measured(const Operation& operation, const std::vector<std::size_t>& picks) {
  for (const std::size_t pick : picks) {
    operation(pick);
  }
}

// Each buffer has a size of its own, so the tables of sizes grow with the count too.
Operation replace_a_buffer(const std::string& policy, std::size_t count) {
  const std::shared_ptr<Allocator> allocator = open_allocator(policy + "(null)");
  std::vector<Block> blocks(count);
  for (std::size_t i = 0; i < count; ++i) {
    blocks[i] = allocator->allocate(256 * (i + 1));
  }
  return [allocator, blocks](std::size_t i) mutable {
    allocator->free(blocks[i]);
    blocks[i] = allocator->allocate(256 * (i + 1));
  };
}

Operation use_a_stream(std::size_t count) {
  const auto arenas = std::make_shared<StreamArenas>(null_source());
  auto use = [arenas](std::size_t i) {
    (void)arenas->allocate(256, {i}, {.zeroed = false});
    arenas->reset({i});
  };
  for (std::size_t i = 0; i < count; ++i) {
    arenas->register_stream({i});
    use(i);
  }
  return use;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    return 2;
  }
  const std::string policy = argv[1];
  const std::size_t count = std::stoul(argv[2]);
  std::vector<std::size_t> picks(std::stoul(argv[3]));
  std::mt19937_64 random(1);
  for (std::size_t& pick : picks) {
    pick = random() % count;
  }
  measured(policy == "streams" ? use_a_stream(count) : replace_a_buffer(policy, count), picks);
  return 0;
}
