// Opens one block size of a store, closes it, and flushes it when the process exits.
//
// An open store keeps itself alive until it is closed, which a forked child never does. Of several
// threads that close it, one flushes and the others wait for that and get the same error. These
// functions take the store's mutex themselves.
#pragma once

#include "tiers/store/flusher.hpp"
#include "tiers/store/worker_pool.hpp"

namespace tenure::store {

class Lifecycle {
 public:
  Lifecycle(TierStack& tiers, Monitor& monitor, StallDetector& stalls, Flusher& flusher,
            WorkerPool& workers)
      : tiers_(tiers), monitor_(monitor), stalls_(stalls), flusher_(flusher), workers_(workers) {}

  // `store` owns this object and the other parts.
  void open(const std::shared_ptr<void>& store);
  void close();

  // Closes it without a flush, after a failure to open.
  void abandon() noexcept;

  // These two write to standard error what no flush has reported.
  void close_and_warn() noexcept;
  void flush_and_warn() noexcept;

 private:
  using Phase = Monitor::Phase;

  void flush_unless_closing(Call& call);
  void close(Call& call, bool flushes);
  void await_close(Call& call);
  void stop(Monitor::Lock& lock, bool interrupted) noexcept;

  TierStack& tiers_;
  Monitor& monitor_;
  StallDetector& stalls_;
  Flusher& flusher_;
  WorkerPool& workers_;
  std::shared_ptr<void> store_;
  std::thread::id closer_;
  std::optional<std::pair<ErrorCode, std::string>> close_error_;
};

}  // namespace tenure::store
