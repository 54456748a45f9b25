// The slots of one size in a server's memory, as a client holds them on one connection. It keeps
// both the connection and the mapping. Thread-safe.
#pragma once

#include "server/connection.hpp"

namespace tenure::server {

class RemoteLender final : public SlotLender {
 public:
  RemoteLender(std::shared_ptr<Connection> connection, const View& memory, std::size_t block_size);

  const Layout& layout() const noexcept override { return layout_; }
  const std::shared_ptr<Connection>& connection() const noexcept { return connection_; }

  // It waits neither for the server nor for the stream.
  void release(std::span<const Slot> slots, const std::optional<Stream>& stream) noexcept override;

 private:
  void release_after(const Fence& fence, std::span<const Slot> slots);

  const std::shared_ptr<Connection> connection_;
  const Layout layout_;
};

}  // namespace tenure::server
