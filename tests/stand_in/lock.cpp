#include "lock.hpp"

#include <pthread.h>

#include <condition_variable>
#include <mutex>

// Null unless the process has ThreadSanitizer's runtime.
#pragma GCC visibility push(default)
extern "C" {
__attribute__((weak)) void AnnotateIgnoreReadsBegin(const char*, int);
__attribute__((weak)) void AnnotateIgnoreReadsEnd(const char*, int);
__attribute__((weak)) void AnnotateIgnoreSyncBegin(const char*, int);
__attribute__((weak)) void AnnotateIgnoreSyncEnd(const char*, int);
__attribute__((weak)) void AnnotateHappensBefore(const char*, int, void*);
__attribute__((weak)) void AnnotateHappensAfter(const char*, int, void*);
}
#pragma GCC visibility pop

namespace stand_in {
namespace {

std::mutex mutex;
char device_work;

// Never destroyed, since clients call in from their static destructors.
std::condition_variable& progress() {
  static auto* const condition = new std::condition_variable;
  return *condition;
}

void enter() {
  if (AnnotateIgnoreSyncBegin != nullptr) {
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);  // and writes, despite the name
    AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
  }
  mutex.lock();
}

void leave() {
  mutex.unlock();
  if (AnnotateIgnoreSyncBegin != nullptr) {
    AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
  }
}

void show(void (*annotate)(const char*, int, void*)) {
  if (AnnotateIgnoreSyncBegin != nullptr) {
    AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
    annotate(__FILE__, __LINE__, &device_work);
    AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
  }
}

}  // namespace

Lock::Lock() {
  enter();
}

Lock::~Lock() {
  leave();
}

void call_unlocked(void (*function)(void*), void* argument) {
  show_completion();
  leave();
  function(argument);
  enter();
  show_submission();
}

bool await_progress(std::chrono::milliseconds timeout) {
  std::unique_lock held(mutex, std::adopt_lock);
  const std::cv_status status = progress().wait_for(held, timeout);
  held.release();
  return status == std::cv_status::no_timeout;
}

void announce_progress() {
  progress().notify_all();
}

void show_submission() {
  show(AnnotateHappensBefore);
}

void show_completion() {
  show(AnnotateHappensAfter);
}

void on_fork(void (*in_child)()) {
  ::pthread_atfork(enter, leave, in_child);
  ::pthread_atfork(nullptr, nullptr, leave);
}

}  // namespace stand_in
