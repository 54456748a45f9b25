// The end of a store, and of its process.
#include <algorithm>
#include <cstdio>
#include <exception>

#include "base/undo.hpp"
#include "os/wait.hpp"
#include "tiers/store_state.hpp"

namespace tenure {
namespace {

// Of the exception in flight, where no caller is left to catch it.
void warn_of_store_error() noexcept {
  try {
    throw;
  } catch (const Interrupted&) {
    std::fputs("tenure: a block store was interrupted before it had finished its writes\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tenure: a block store could not finish its writes: %s\n", error.what());
  }
}

}  // namespace

// Another thread may be closing the store, or may do so meanwhile. Its flush then counts.
void StoreState::flush_unless_closed(Call& call) {
  try {
    if (!closing_ && answered_ != tickets_) {
      flush(call);
    }
  } catch (const Error&) {
    if (!stopping_) {
      throw;
    }
  }
  if (closing_) {
    await_close(call);
  }
}

void StoreState::flush_and_warn() noexcept {
  try {
    if (fork_guard_.inherited()) {
      return;
    }
    Call call(*this, Call::Needs::nothing);
    exiting_ = true;
    if (abandoned_ || closed_) {
      return;
    }
    try {
      flush_unless_closed(call);
    } catch (const Interrupted&) {
      abandoned_ = true;
      throw;
    }
  } catch (...) {
    warn_of_store_error();
  }
}

// For one that is under way, and throws what it does. A signal's handler cannot wait for the call
// that it has interrupted.
void StoreState::await_close(Call& call) {
  if (closer_ == std::this_thread::get_id()) {
    return;
  }
  interruptibly::wait(changed_, call.lock, [&] { return closed_; });
  if (close_error_) {
    throw Error(close_error_->first, close_error_->second);
  }
}

// A thread that is stuck in a tier is left behind, and keeps the state and its memory alive. But
// nothing keeps a C program's memory alive, so only an interrupt leaves a thread that is using
// that.
void StoreState::stop(Call& call, bool interrupted) noexcept {
  const auto may_be_left = [&](const Worker& worker) {
    const auto uses_callers_memory = [](const BlockMove& move) {
      return moves_in_place(move) && (move.from->is_borrowed || move.to->is_borrowed);
    };
    return worker.phase == Worker::Phase::ended || interrupted ||
           (worker.phase == Worker::Phase::in_tier && worker.level.is_local() &&
            std::none_of(worker.batch.begin(), worker.batch.end(), uses_callers_memory));
  };
  closing_ = stopping_ = true;
  changed_.notify_all();
  for (Worker& worker : workers_) {
    if (worker.level.outer && worker.phase != Worker::Phase::idle) {
      worker.level.outer->cancel();
    }
    worker.phase = worker.thread.joinable() ? worker.phase : Worker::Phase::ended;
    worker.queue.wake.notify_all();
  }
  const auto has_ended = [](const Worker& worker) { return worker.phase == Worker::Phase::ended; };
  const auto all = [&](auto holds) { return std::all_of(workers_.begin(), workers_.end(), holds); };
  const Clock::time_point grace = Clock::now() + 2 * interrupt_interval;
  while (!all(has_ended) && !(Clock::now() >= grace && all(may_be_left))) {
    const Clock::time_point tick = Clock::now() + interrupt_interval;
    if (interrupted) {
      changed_.wait_until(call.lock, tick);
    } else {
      interrupted = !succeeds([&] { interruptibly::wait_once(changed_, call.lock, tick); });
    }
  }
  const bool all_ended = all(has_ended);
  for (Worker& worker : workers_) {
    if (!has_ended(worker)) {
      worker.thread.detach();
    }
  }
  self_.reset();
  call.lock.unlock();
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) {
      worker.thread.join();
    }
  }
  if (all_ended) {
    workers_.clear();  // calls that wake up now throw before they look
  }
  call.lock.lock();
  closed_ = true;
  changed_.notify_all();
}

void StoreState::close(Call& call, bool flushes) {
  if (std::exchange(closing_, true)) {
    if (!closed_) {
      await_close(call);
    }
    return;
  }
  closer_ = std::this_thread::get_id();
  bool interrupted = !flushes;
  std::exception_ptr trouble;
  try {
    if (flushes) {
      flush(call);
    }
  } catch (const Interrupted&) {
    interrupted = true;
    trouble = std::current_exception();
    succeeds([&] {
      close_error_.emplace(ErrorCode::operation_failed, "another thread's close was interrupted");
    });
  } catch (const Error& error) {
    trouble = std::current_exception();
    succeeds([&] { close_error_.emplace(error.code(), error.what()); });
  } catch (...) {
    trouble = std::current_exception();
  }
  stop(call, interrupted);
  if (trouble) {
    std::rethrow_exception(trouble);
  }
}

void StoreState::close() {
  if (!fork_guard_.inherited()) {
    Call call(*this, Call::Needs::nothing);
    close(call, true);
  }
}

void StoreState::close_and_warn() noexcept {
  bool is_news = true;
  try {
    if (!fork_guard_.inherited()) {
      Call call(*this, Call::Needs::nothing);
      is_news = answered_ != tickets_;
      close(call, !abandoned_);
    }
  } catch (...) {
    if (is_news) {
      warn_of_store_error();
    }
  }
}

}  // namespace tenure
