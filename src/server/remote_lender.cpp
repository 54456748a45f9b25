#include "server/remote_lender.hpp"

#include "base/undo.hpp"
#include "core/device.hpp"

namespace tenure::server {

RemoteLender::RemoteLender(std::shared_ptr<Connection> connection, const View& memory,
                           std::size_t block_size)
    : connection_(std::move(connection)),
      layout_(Layout::contiguous(memory.subview(0, memory.size() / block_size * block_size),
                                 {.parts = 1, .part_size = block_size})) {}

void RemoteLender::release(std::span<const Slot> slots,
                           const std::optional<Stream>& stream) noexcept {
  if (connection_->is_inherited()) {
    return;
  }
  if (stream && layout_.place().device_accessible()) {
    if (succeeds([&] { release_after(Fence::record(layout_.place(), *stream), slots); })) {
      return;
    }
    wait_out(layout_.place());
  }
  connection_->release(layout_.block_size(), slots);
}

// The copy of the layout keeps the mapping until then.
void RemoteLender::release_after(const Fence& fence, std::span<const Slot> slots) {
  if (fence.passed()) {
    connection_->release(layout_.block_size(), slots);
    return;
  }
  connection_->delayed_releases().add(fence, [connection = connection_.get(), layout = layout_,
                                              kept = std::vector(slots.begin(), slots.end())] {
    connection->release(layout.block_size(), kept);
  });
}

}  // namespace tenure::server
