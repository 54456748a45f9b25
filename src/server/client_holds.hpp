// The leases and drafts that a server keeps for one client, which can give back only its own.
//
// The store counts one hold on a slot however many the client has, so this grows no larger than the
// tier. While other clients are connected, one gets no more than three quarters of the memory, or
// one slot more for each call under way. Thread-safe.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <unordered_map>

#include "server/protocol.hpp"
#include "server/service.hpp"

namespace tenure::server {

enum class HoldKind : std::uint8_t { lease, draft };

class ClientHolds {
 public:
  explicit ClientHolds(const Service& service) noexcept : service_(service) {}
  ClientHolds(const ClientHolds&) = delete;
  ClientHolds& operator=(const ClientHolds&) = delete;
  ~ClientHolds();

  // Waits until the client holds less than its share. Throws `OutOfMemory` after the timeout.
  void wait_for_share();

  // Takes the leading entries that fit the share, and at least one. The reply tells of them.
  Reply add(HeldSlots held, HoldKind kind);

  // These pass over `no_slot`, and throw `ProtocolError` at a slot that the client does not hold.
  void release(std::size_t block_size, std::span<const Slot> slots);
  HeldSlots take_drafts(std::size_t block_size, std::span<const Slot> slots);

  std::size_t count(HoldKind kind) const;
  void release_all(HoldKind kind) noexcept;

 private:
  struct Hold {
    HoldKind kind = HoldKind::lease;
    std::uint64_t count = 0;
  };

  struct OfOneSize {
    std::shared_ptr<SlotLender> lender;
    std::unordered_map<Slot, Hold> holds;
  };

  bool has_its_share() const noexcept;
  HeldSlots remove(std::size_t block_size, std::span<const Slot> slots, bool only_drafts);

  const Service& service_;
  mutable std::mutex mutex_;
  std::condition_variable released_;
  std::map<std::size_t, OfOneSize> sizes_;
  std::size_t bytes_ = 0;
};

}  // namespace tenure::server
