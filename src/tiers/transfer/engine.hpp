// Runs the saves and loads of one store, on threads that start when they are first needed.
//
// Saves run one at a time, in the order of the calls, so that a block is published after its
// parent. Each load has a thread to itself, up to a limit, and so waits for no other load's disk,
// and for no save but an earlier one of a key that it lacks. Thread-safe. In a forked child `start`
// throws `not_accessible`, and the other calls wait for nothing.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "tiers/transfer/transfer.hpp"

namespace tenure::transfer {

class Engine {
 public:
  // It keeps itself alive until it is closed, which a forked child never does.
  static std::shared_ptr<Engine> open(std::shared_ptr<Store> store);

  BlockTransfer start(Direction direction, const Namespace& space, std::span<const Key> keys,
                      const Layout& layout, std::span<const std::size_t> blocks,
                      const SaveOptions& options);

  // For those so far, also for one that was cancelled and may yet publish what it had copied. It
  // may throw `Interrupted`.
  void await_saves();

  // Refuses new transfers, waits for the others, closes the store in this way, and ends the
  // threads. An interrupt cancels the transfers, and is left for the store to notice.
  void close(void (Store::*close_store)());

  // For the end of the process: those of every open store. An interrupt cancels them.
  static void finish_all_saves() noexcept;

 private:
  explicit Engine(std::shared_ptr<Store> store);

  std::vector<std::shared_ptr<Transfer>> unfinished_saves();
  void drain() noexcept;
  void stop() noexcept;

  ForkGuard fork_guard_{false};
  std::shared_ptr<Store> store_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Transfer>> transfers_;  // until their workers are through with them
  std::condition_variable transfer_left_;
  bool is_closing_ = false;
  ThreadPool copiers_;
  ThreadPool savers_;
  ThreadPool loaders_;
};

}  // namespace tenure::transfer
