#include "tiers/transfer/engine.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "base/process_wide.hpp"
#include "base/undo.hpp"
#include "os/wait.hpp"
#include "tenure/error.hpp"

namespace tenure::transfer {
namespace {

constexpr std::size_t most_loaders = 64;

// With a transfer's own thread, that is four. More would take cores from the engine for little,
// since the memory bus is the limit.
constexpr std::size_t most_copiers = 3;

std::size_t spare_cpus() noexcept {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0
             ? static_cast<std::size_t>(CPU_COUNT(&allowed)) - 1
             : most_copiers;
}

struct OpenEngines {
  Lock lock;
  std::vector<std::shared_ptr<Engine>> all;
  std::atomic<bool> has_saved_from_host{false};
  std::atomic<bool> has_saved_from_device{false};
};

// Exit handlers run newest first, and a save from a device must end before the driver does.
void finish_saves_at_exit(Place place) noexcept {
  OpenEngines& engines = ProcessWide<OpenEngines>::get();
  std::atomic<bool>& is_registered =
      place.device_accessible() ? engines.has_saved_from_device : engines.has_saved_from_host;
  if (!is_registered.exchange(true)) {
    std::atexit(flush_open_stores);
  }
}

void wait_or_cancel(Transfer& transfer) noexcept {
  if (!succeeds([&] { transfer.progress().wait(); })) {
    transfer.progress().cancel();
  }
}

}  // namespace

Engine::Engine(std::shared_ptr<Store> store)
    : store_(std::move(store)),
      copiers_("tenure-copy", std::min(spare_cpus(), most_copiers)),
      savers_("tenure-save", 1),
      loaders_("tenure-load", most_loaders) {}

std::shared_ptr<Engine> Engine::open(std::shared_ptr<Store> store) {
  std::shared_ptr<Engine> engine(new Engine(std::move(store)));
  OpenEngines& engines = ProcessWide<OpenEngines>::get();
  const std::lock_guard guard(engines.lock);
  engines.all.push_back(engine);
  return engine;
}

BlockTransfer Engine::start(Direction direction, const Namespace& space, std::span<const Key> keys,
                            const Layout& layout, std::span<const std::size_t> blocks,
                            const SaveOptions& options) {
  if (fork_guard_.inherited()) {
    throw Error(ErrorCode::not_accessible,
                "this block store belongs to the parent process: open a new one after fork");
  }
  auto transfer = std::make_shared<Transfer>(direction, space, keys, layout, blocks, options);
  const bool is_save = direction == Direction::save;
  std::vector<std::shared_ptr<Transfer>> earlier_saves;
  if (is_save) {
    finish_saves_at_exit(layout.place());
  } else {
    earlier_saves = unfinished_saves();
  }
  const std::lock_guard lock(mutex_);
  if (is_closing_) {
    throw Error(ErrorCode::invalid_argument, "the block store is closed");
  }
  if (keys.empty()) {
    transfer->progress().finish(BlockStatus::done);
    return {std::move(transfer), layout};
  }
  const auto entry = transfers_.insert(transfers_.end(), transfer);
  Undo forget([&] { transfers_.erase(entry); });
  (is_save ? savers_ : loaders_).submit([this, entry, transfer, saves = std::move(earlier_saves)] {
    transfer->run(*store_, copiers_, saves);
    const std::lock_guard relock(mutex_);
    transfers_.erase(entry);
    transfer_left_.notify_all();
  });
  forget.dismiss();
  return {std::move(transfer), layout};
}

std::vector<std::shared_ptr<Transfer>> Engine::unfinished_saves() {
  std::vector<std::shared_ptr<Transfer>> found;
  if (fork_guard_.inherited()) {
    return found;
  }
  const std::lock_guard lock(mutex_);
  for (const auto& transfer : transfers_) {
    if (transfer->direction() == Direction::save && !transfer->progress().done()) {
      found.push_back(transfer);
    }
  }
  return found;
}

// Saves leave in the order in which they came.
void Engine::await_saves() {
  if (fork_guard_.inherited()) {
    return;
  }
  std::unique_lock lock(mutex_);
  std::shared_ptr<Transfer> last;
  for (const auto& transfer : transfers_) {
    last = transfer->direction() == Direction::save ? transfer : last;
  }
  interruptibly::wait(transfer_left_, lock,
                      [&] { return std::ranges::find(transfers_, last) == transfers_.end(); });
}

// The threads end last, since only closing the store frees one whose transfer was cancelled while
// it waited for a tier.
void Engine::close(void (Store::*close_store)()) {
  if (fork_guard_.inherited()) {
    (*store_.*close_store)();
    return;
  }
  drain();
  const Undo stop_threads([&] { stop(); });
  (*store_.*close_store)();
}

void Engine::drain() noexcept {
  const auto next_unfinished = [&]() -> std::shared_ptr<Transfer> {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
    const auto found =
        std::ranges::find_if(transfers_, [](const auto& one) { return !one->progress().done(); });
    return found != transfers_.end() ? *found : nullptr;
  };
  while (const std::shared_ptr<Transfer> transfer = next_unfinished()) {
    wait_or_cancel(*transfer);
  }
}

void Engine::stop() noexcept {
  savers_.stop();
  loaders_.stop();
  copiers_.stop();
  OpenEngines& engines = ProcessWide<OpenEngines>::get();
  const std::lock_guard guard(engines.lock);
  std::erase_if(engines.all, [&](const auto& one) { return one.get() == this; });
}

void Engine::finish_all_saves() noexcept {
  succeeds([] {
    OpenEngines& engines = ProcessWide<OpenEngines>::get();
    std::unique_lock guard(engines.lock);
    const std::vector<std::shared_ptr<Engine>> all = engines.all;
    guard.unlock();
    for (const auto& engine : all) {
      for (const auto& save : engine->unfinished_saves()) {
        wait_or_cancel(*save);
      }
    }
  });
}

}  // namespace tenure::transfer
