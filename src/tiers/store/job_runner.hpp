// Runs one worker's batches without the store's mutex. It copies on streams of its own, and stages
// in host memory the blocks that a backend does not read or write directly.
#pragma once

#include <map>

#include "tiers/store/tier_state.hpp"

namespace tenure::store {

// Whether the copy could hand its slot in memory to a backend, with no staging.
bool suits_zero_copy(const Job& job) noexcept;

// A batch has one kind of job, from one queue, and takes up to three steps. None of them leaves
// anything queued on a device.
class JobRunner {
 public:
  JobRunner(std::size_t block_size, std::size_t batch_limit);
  JobRunner(const JobRunner&) = delete;
  JobRunner& operator=(const JobRunner&) = delete;
  ~JobRunner();

  // Does all that comes before the call of a backend. Returns false if there is to be no such call.
  bool prepare(std::span<const Job> batch) noexcept;
  void call_backend(std::span<const Job> batch) noexcept;

  // Copies staged loads into their slots, unless they have been cancelled.
  void unstage(std::span<const Job> batch) noexcept;

  std::span<const JobOutcome> outcomes() const noexcept { return outcomes_; }

 private:
  void copy_in_memory(std::span<const Job> batch);
  void attach_bytes(const Job& job, BlockIo& request, std::size_t index);
  void fail_all(std::span<const Job> batch) noexcept;

  View staging(std::size_t index, Place beside);
  Stream stream_for(Place to, Place from);
  void synchronize_streams();

  std::size_t block_size_;
  std::size_t batch_limit_;
  std::vector<BlockIo> requests_;
  std::vector<JobOutcome> outcomes_;
  Storage staging_;
  std::map<int, Stream> streams_;  // by device
};

}  // namespace tenure::store
