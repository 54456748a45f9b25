#include "tiers/store/lifecycle.hpp"

#include <cstdio>
#include <cstdlib>

#include "os/lock.hpp"
#include "tiers/transfer/engine.hpp"

namespace tenure::store {
namespace {

struct OpenStores {
  Lock lock;
  std::vector<std::weak_ptr<Lifecycle>> all;
  std::set<std::string> kinds_of_tier;
};

OpenStores& open_stores = *new OpenStores;

// Exit handlers run newest first, and the flush must come before those of any library that a tier
// uses. So it is registered again for each new kind of tier, once that has opened.
void flush_at_exit(const std::shared_ptr<Lifecycle>& store, const TierStack& tiers) {
  const std::lock_guard guard(open_stores.lock);
  std::erase_if(open_stores.all, [](const auto& one) { return one.expired(); });
  open_stores.all.push_back(store);
  for (const TierState* tier : tiers.all()) {
    if (open_stores.kinds_of_tier.insert(tier->traits.name).second) {
      std::atexit(flush_open_stores);
    }
  }
}

// Prints the exception in flight, where no caller is left to catch it.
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

// A disk tier may drop blocks as it starts, so the threads, which can fail, come before that.
void Lifecycle::open(const std::shared_ptr<void>& store) {
  flush_at_exit({store, this}, tiers_);
  Undo undo([&] { abandon(); });
  {
    const Monitor::Lock lock = monitor_.lock();
    store_ = store;
    workers_.start(store);
  }
  for (TierState* tier : tiers_.all()) {
    if (!tier->in_memory()) {
      tier->backend->start(tiers_.layout());
      tier->stats.notes = tier->backend->notes();
    }
    if (tier->is_local()) {
      std::vector<RecoveredBlock> blocks;
      tier->backend->list([&](const RecoveredBlock& block) { blocks.push_back(block); });
      const Monitor::Lock lock = monitor_.lock();
      tier->restore(std::move(blocks), tiers_.layout());
    }
  }
  undo.dismiss();
}

void Lifecycle::abandon() noexcept {
  Monitor::Lock lock = monitor_.lock();
  if (!monitor_.reached(Phase::stopping)) {
    stop(lock, false);
  }
}

void Lifecycle::close() {
  if (!monitor_.is_inherited()) {
    Call call(tiers_, monitor_, stalls_);
    close(call, true);
  }
}

void Lifecycle::close_and_warn() noexcept {
  bool is_unreported = true;
  try {
    if (!monitor_.is_inherited()) {
      Call call(tiers_, monitor_, stalls_);
      is_unreported = flusher_.has_unreported_jobs();
      close(call, !monitor_.common.interrupts.exit_flush);
    }
  } catch (...) {
    if (is_unreported) {
      warn_of_store_error();
    }
  }
}

// Another thread may be closing the store, or may start to meanwhile. Its flush then counts.
void Lifecycle::flush_and_warn() noexcept {
  if (monitor_.is_inherited()) {
    return;
  }
  try {
    Call call(tiers_, monitor_, stalls_);
    flusher_.note_exit();
    if (monitor_.common.interrupts.exit_flush || monitor_.reached(Phase::closed)) {
      return;
    }
    try {
      flush_unless_closing(call);
    } catch (const Interrupted&) {
      monitor_.common.interrupts.exit_flush = true;
      throw;
    }
  } catch (...) {
    warn_of_store_error();
  }
}

void Lifecycle::flush_unless_closing(Call& call) {
  try {
    if (!monitor_.reached(Phase::closing) && flusher_.has_unreported_jobs()) {
      flusher_.flush(call);
    }
  } catch (const Error&) {
    if (!monitor_.reached(Phase::stopping)) {
      throw;
    }
  }
  if (monitor_.reached(Phase::closing)) {
    await_close(call);
  }
}

void Lifecycle::close(Call& call, bool flushes) {
  if (monitor_.reached(Phase::closing)) {
    if (!monitor_.reached(Phase::closed)) {
      await_close(call);
    }
    return;
  }
  monitor_.advance(Phase::closing);
  closer_ = std::this_thread::get_id();
  bool interrupted = !flushes;
  std::exception_ptr failure;  // thrown later, since no wait can be interrupted while unwinding
  try {
    if (flushes) {
      flusher_.flush(call);
    }
  } catch (const Interrupted&) {
    interrupted = true;
    failure = std::current_exception();
    succeeds([&] {
      close_error_.emplace(ErrorCode::operation_failed, "another thread's close was interrupted");
    });
  } catch (const Error& error) {
    failure = std::current_exception();
    succeeds([&] { close_error_.emplace(error.code(), error.what()); });
  } catch (...) {
    failure = std::current_exception();
  }
  stop(call.lock, interrupted);
  if (failure) {
    std::rethrow_exception(failure);
  }
}

// Throws what the closing thread does. A signal handler cannot wait for the call that it has
// interrupted.
void Lifecycle::await_close(Call& call) {
  if (closer_ == std::this_thread::get_id()) {
    return;
  }
  while (!monitor_.reached(Phase::closed)) {
    monitor_.wait(call.lock);
  }
  if (close_error_) {
    throw Error(close_error_->first, close_error_->second);
  }
}

void Lifecycle::stop(Monitor::Lock& lock, bool interrupted) noexcept {
  monitor_.advance(Phase::stopping);
  workers_.stop(lock, interrupted);
  monitor_.advance(Phase::closed);
  store_.reset();  // the caller has another reference
}

}  // namespace tenure::store

void tenure::flush_open_stores() noexcept {
  transfer::Engine::finish_all_saves();
  std::vector<std::weak_ptr<store::Lifecycle>> all;
  succeeds([&] {
    const std::lock_guard guard(store::open_stores.lock);
    all = store::open_stores.all;
  });
  for (const auto& one : all) {
    if (const auto lifecycle = one.lock()) {
      lifecycle->flush_and_warn();
    }
  }
}
