// Queues of work, and the order between them.
//
// Work runs only when a thread waits for it, on that thread, and only what the wait covers runs.
// So work that has run is known to the host and precedes all that is submitted later, and order
// needs tracking only among work that has not.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>

namespace stand_in {

struct Queue;

// A set of work, as a vector clock: so many of the first tasks of each queue. It always includes
// what its members wait for.
class Clock {
 public:
  void add(const std::shared_ptr<Queue>& queue, uint64_t count);
  void merge(const Clock& other);
  bool includes(const std::shared_ptr<Queue>& queue, uint64_t count) const;
  bool done() const;

  // Runs it all. Drops the lock while it waits or calls a host function, hence the copy.
  friend void finish(Clock work);

 private:
  std::map<std::shared_ptr<Queue>, uint64_t> counts_;
};

struct Task {
  uint64_t serial = 0;
  Clock after;
  std::function<void()> action;  // empty for a mere marker
};

struct Queue {
  std::deque<Task> tasks;
  uint64_t completed = 0;
  bool held = false;
  bool running = false;  // its first task is a host function that some thread is inside

  uint64_t submitted() const { return completed + tasks.size(); }
};

// Appends a task that follows `position`, and moves `position` past it.
void enqueue(const std::shared_ptr<Queue>& queue, Clock& position, std::function<void()> action);

void finish(Clock work);
void run_all();

}  // namespace stand_in
