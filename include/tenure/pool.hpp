// The general allocator: any sizes in any order, with almost no waste and, once a repeating
// workload is warm, no driver calls. docs/pool.md explains how.
//
// Blocks are aligned to 256 bytes. Thread-safe. Allocating and freeing take constant time in the
// usual case. Destroying the pool releases all of its memory, live blocks included.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tenure/allocator.hpp"
#include "tenure/source.hpp"

namespace tenure {

struct PoolOptions {
  std::size_t limit = unlimited;  // on reserved bytes
};

struct PoolStats : Stats {
  std::uint64_t allocations = 0;           // served so far
  std::uint64_t stitched_allocations = 0;  // of those, the ones served through a view
  std::uint64_t failed_allocations = 0;
  std::uint64_t invalid_frees = 0;
  std::size_t views = 0;  // mapped now, in use or kept
  std::size_t view_bytes = 0;
};

class TENURE_API Pool final : public Allocator {
 public:
  static constexpr std::size_t alignment = 256;

  explicit Pool(std::shared_ptr<Source> source, PoolOptions options = {});
  ~Pool() override;

  [[nodiscard]] Block try_allocate(std::size_t size, Stream stream = {}) override;
  bool free(Block block, Stream stream = {}) noexcept override;
  std::size_t trim(std::size_t keep = 0) override;
  void register_stream(Stream stream) override;
  void retire_stream(Stream stream) override;

  Place place() const noexcept override;
  std::string name() const override;
  std::size_t capacity() const noexcept override;
  Stats stats() const override;
  PoolStats pool_stats() const;
  std::vector<NamedStat> named_stats() const override;
  void check() const override;
  OutOfMemory out_of_memory(std::size_t size) const override;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tenure
