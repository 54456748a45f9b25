// A save or a load of a whole request, which runs on the store's threads. docs/engine-calls.md is
// the manual.
//
// Until a transfer is done, the caller must not write the blocks of a save, or touch those of a
// load. It keeps its layout alive, and may outlive its store. Thread-safe. A forked child gets
// `not_accessible` from one that it inherited, and may destroy it.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenure/stream.hpp"
#include "tenure/tiers/key.hpp"
#include "tenure/tiers/layout.hpp"
#include "tenure/tiers/status.hpp"

namespace tenure {

namespace transfer {
class Engine;
class Transfer;
}  // namespace transfer

struct SaveOptions {
  std::optional<Key> parent{};  // the key before the first

  // Whether each block is useless without those before it, which decides what is evicted. It is not
  // so for a sliding window, or for the state of a recurrent layer.
  bool chained = true;
  Stream stream{};  // the copies come after the work that is queued on it now
};

struct LoadOptions {
  Stream stream{};  // the copies come after the work that is queued on it now
};

class TENURE_API BlockTransfer {
 public:
  // These and the destructor wait for the transfer that they let go of. One that was moved from
  // throws `invalid_argument`.
  BlockTransfer(BlockTransfer&& other) noexcept = default;
  BlockTransfer& operator=(BlockTransfer&& other) noexcept;
  ~BlockTransfer();

  // Once it is done, every status is final, and its copies have finished on the device too.
  bool done() const;

  // Whether it is done by then. An interrupt ends the wait, and the transfer goes on.
  bool wait(std::optional<std::chrono::milliseconds> timeout = {}) const;

  // Runs once, on the thread that ends the transfer, or now if it is done. It must not block,
  // throw, or call or destroy the store, and may run after `wait` has returned on another thread.
  void when_done(std::function<void()> callback);

  // For a load: this layer of every block is ready for work on the stream, and `failed` is final
  // unless a copy fails. On a device the host waits only until the copies are queued.
  void wait_for_layer(std::size_t layer, Stream stream = {}) const;

  // Once it returns, the transfer is done, and touches the caller's memory no more. It waits only
  // for copies that have begun or are queued on a device, and never for a tier or a server.
  void cancel();

  std::vector<BlockStatus> statuses() const;  // in the order of the keys

  // The caller's block ids whose status is not `pending`, `done` or `already_stored`.
  std::vector<std::size_t> failed() const;

  std::size_t bytes() const;                 // of the blocks that are `done`
  std::chrono::nanoseconds elapsed() const;  // from the call until it was done, or until now
  std::string error() const;                 // the cause of the first status that is `failed`

 private:
  friend class transfer::Engine;

  BlockTransfer(std::shared_ptr<transfer::Transfer> transfer, Layout layout) noexcept
      : transfer_(std::move(transfer)), layout_(std::move(layout)) {}

  transfer::Transfer& get() const;
  void wait_out() noexcept;

  std::shared_ptr<transfer::Transfer> transfer_;
  Layout layout_;  // here, so that no thread of the store's is the last to let go of it
};

}  // namespace tenure
