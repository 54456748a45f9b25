// A lock that one thread, the *seated* one, can pass with no atomic operation of its own.
//
// An exact overall limit costs each allocation one atomic operation on the tally, and an ordinary
// lock would double that. So the operation on the tally does both jobs:
//
//   the seated thread                   any other, holding the ordinary lock
//   1. marks its seat as `inside`       1. takes the seat away
//   2. adds to the tally                2. adds 0 to the tally
//   3. goes on if it still has the seat 3. waits until the seat is not `inside`
//
// One of the two additions comes first and synchronises with the other, so at least one thread sees
// the other's step 1. Each thread has a seat of its own, which lasts as long as the gate, since a
// thread that has lost it may still be about to mark it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <forward_list>
#include <thread>

#include "allocators/streams/tally.hpp"
#include "base/undo.hpp"
#include "os/lock.hpp"

namespace tenure::scratch {

class Gate {
 public:
  class alignas(64) Seat {
   public:
    explicit Seat(const void* thread) noexcept : thread_(thread) {}

    bool is_mine() const noexcept { return thread_ == this_thread(); }
    void enter() noexcept { inside_.store(fork_depth() + 1, std::memory_order_relaxed); }
    void leave() noexcept { inside_.store(0, std::memory_order_release); }

    // A thread that was inside at a fork does not exist in the child.
    bool inside() const noexcept {
      return inside_.load(std::memory_order_acquire) == fork_depth() + 1;
    }

   private:
    const void* thread_;
    std::atomic<std::uint32_t> inside_{0};
  };

  explicit Gate(Tally& tally) : tally_(tally) {}

  // Null if there is none.
  Seat* seat() const noexcept { return seat_.load(std::memory_order_acquire); }

  void lock() noexcept {
    lock_.lock();
    next_seat_ = seat_.load(std::memory_order_relaxed);
    if (next_seat_ != nullptr && !next_seat_->is_mine()) {
      seat_.store(nullptr, std::memory_order_relaxed);
      tally_.synchronize();
      while (next_seat_->inside()) {
        std::this_thread::yield();
      }
    }
  }

  void unlock() noexcept {
    seat_.store(next_seat_, std::memory_order_release);
    lock_.unlock();
  }

  // The holder of the lock is seated when it unlocks, unless there is no memory for a seat.
  void take_seat() noexcept {
    const auto own = std::find_if(seats_.begin(), seats_.end(),
                                  [](const Seat& other) { return other.is_mine(); });
    succeeds(
        [&] { next_seat_ = own != seats_.end() ? &*own : &seats_.emplace_front(this_thread()); });
  }

 private:
  // One instruction, where `std::this_thread::get_id` is a call into libc.
  static const void* this_thread() noexcept { return __builtin_thread_pointer(); }

  std::atomic<Seat*> seat_{nullptr};
  Tally& tally_;
  Lock lock_;
  Seat* next_seat_ = nullptr;
  std::forward_list<Seat> seats_;
};

}  // namespace tenure::scratch
