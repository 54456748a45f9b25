#include "tenure/tiers/block_transfer.hpp"

#include <algorithm>

#include "tenure/error.hpp"
#include "tenure/interrupt.hpp"
#include "tiers/transfer/transfer.hpp"

namespace tenure {

using transfer::Progress;

BlockTransfer& BlockTransfer::operator=(BlockTransfer&& other) noexcept {
  if (this != &other) {
    wait_out();
    transfer_ = std::move(other.transfer_);
    layout_ = std::move(other.layout_);
  }
  return *this;
}

BlockTransfer::~BlockTransfer() {
  wait_out();
}

// A forked child leaks the state: destroying a condition variable would wait for those of the
// parent's threads that were waiting on it.
void BlockTransfer::wait_out() noexcept {
  if (transfer_ && transfer_->is_inherited()) {
    static_cast<void>(new (std::nothrow) auto(std::move(transfer_)));
  } else if (transfer_) {
    const InterruptScope none;
    transfer_->progress().wait();
  }
}

transfer::Transfer& BlockTransfer::get() const {
  if (!transfer_) {
    throw Error(ErrorCode::invalid_argument, "the transfer has been moved from");
  }
  if (transfer_->is_inherited()) {
    throw Error(ErrorCode::not_accessible, "this transfer belongs to the parent process");
  }
  return *transfer_;
}

bool BlockTransfer::done() const {
  return get().progress().done();
}

bool BlockTransfer::wait(std::optional<std::chrono::milliseconds> timeout) const {
  if (!timeout || *timeout > std::chrono::years(100)) {
    return get().progress().wait();
  }
  return get().progress().wait(Progress::Clock::now() +
                               std::max(*timeout, std::chrono::milliseconds(0)));
}

void BlockTransfer::when_done(std::function<void()> callback) {
  if (!callback) {
    throw Error(ErrorCode::invalid_argument, "the callback is empty");
  }
  get().progress().when_done(std::move(callback));
}

void BlockTransfer::wait_for_layer(std::size_t layer, Stream stream) const {
  Progress& progress = get().progress();
  if (layer >= progress.layers()) {
    throw Error(ErrorCode::out_of_bounds, "there is no layer " + std::to_string(layer) +
                                              ": the layout has " +
                                              std::to_string(progress.layers()));
  }
  const Fence fence = progress.wait_for_layer(layer);
  if (layout_.place().host_accessible()) {
    fence.synchronize();
  } else {
    fence.hold(layout_.place(), stream);
  }
}

void BlockTransfer::cancel() {
  get().progress().cancel();
}

std::vector<BlockStatus> BlockTransfer::statuses() const {
  return get().progress().statuses();
}

std::vector<std::size_t> BlockTransfer::failed() const {
  const std::vector<BlockStatus> all = statuses();
  std::vector<std::size_t> blocks;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i] != BlockStatus::pending && all[i] != BlockStatus::done &&
        all[i] != BlockStatus::already_stored) {
      blocks.push_back(transfer_->blocks()[i]);
    }
  }
  return blocks;
}

std::size_t BlockTransfer::bytes() const {
  return static_cast<std::size_t>(std::ranges::count(statuses(), BlockStatus::done)) *
         layout_.block_size();
}

std::chrono::nanoseconds BlockTransfer::elapsed() const {
  return get().progress().elapsed();
}

std::string BlockTransfer::error() const {
  return get().progress().error();
}

}  // namespace tenure
