// The one lock over all of the stand-in's state.
//
// A mutex that every call takes would order all of a client's threads and hide their races from
// ThreadSanitizer. So the sanitizer is told to ignore the lock and what happens under it, and is
// shown only an order from submitting work to waiting for work.
#pragma once

#include <chrono>

namespace stand_in {

class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
};

// The rest need the lock held.

void call_unlocked(void (*function)(void*), void* argument);

// False if the time ran out before anyone called announce_progress.
bool await_progress(std::chrono::milliseconds timeout);
void announce_progress();

// For ThreadSanitizer: what a thread did before the first precedes what one does after the second.
void show_submission();
void show_completion();

// Keeps the lock usable in a forked child, and calls `in_child` there.
void on_fork(void (*in_child)());

}  // namespace stand_in
