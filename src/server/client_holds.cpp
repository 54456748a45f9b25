#include "server/client_holds.hpp"

#include "os/wait.hpp"

namespace tenure::server {

ClientHolds::~ClientHolds() {
  release_all(HoldKind::lease);
  release_all(HoldKind::draft);
}

bool ClientHolds::has_its_share() const noexcept {
  const std::size_t size = service_.memory->region().size;
  return service_.clients > 1 && bytes_ >= size - size / 4;
}

void ClientHolds::wait_for_share() {
  std::unique_lock lock(mutex_);
  if (!interruptibly::wait(
          released_, lock, [&] { return !has_its_share(); },
          interruptibly::Clock::now() + service_.timeout)) {
    throw OutOfMemory(ErrorCode::out_of_memory, "this client's leases and drafts hold " +
                                                    format_size(bytes_) + " of the server's " +
                                                    format_size(service_.memory->region().size) +
                                                    ", and the rest is for its other clients");
  }
}

// What stays in `held` is released by its destructor, after the mutex.
Reply ClientHolds::add(HeldSlots held, HoldKind kind) {
  Reply reply;
  reply.block_size = held.lender ? held.lender->layout().block_size() : 0;
  reply.slots.reserve(held.slots.size());
  reply.statuses.reserve(held.slots.size());
  reply.layouts = std::move(held.layouts);
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < held.slots.size() && (i == 0 || !has_its_share()); ++i) {
    const Slot slot = held.slots[i];
    if (slot != no_slot) {
      OfOneSize& size = sizes_[reply.block_size];
      size.lender = held.lender;
      if (size.holds.try_emplace(slot, Hold{kind}).first->second.count++ == 0) {
        held.slots[i] = no_slot;
        bytes_ += reply.block_size;
      }
    }
    reply.slots.push_back(slot);
    reply.statuses.push_back(static_cast<std::uint8_t>(held.statuses[i]));
  }
  reply.layouts.resize(std::min(reply.layouts.size(), reply.slots.size()));
  return reply;
}

// Gives the store's hold on each slot that the client then holds no more.
HeldSlots ClientHolds::remove(std::size_t block_size, std::span<const Slot> slots,
                              bool only_drafts) {
  HeldSlots removed;
  removed.slots.assign(slots.size(), no_slot);
  removed.statuses.assign(slots.size(), BlockStatus::cancelled);
  const std::lock_guard lock(mutex_);
  const auto size = sizes_.find(block_size);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == no_slot) {
      continue;
    }
    if (size == sizes_.end() || !size->second.holds.contains(slots[i])) {
      throw ProtocolError("it named a slot that it does not hold");
    }
    Hold& hold = size->second.holds[slots[i]];
    if (only_drafts && hold.kind != HoldKind::draft) {
      throw ProtocolError("it published a slot that is not a draft");
    }
    if (--hold.count == 0) {
      size->second.holds.erase(slots[i]);
      bytes_ -= block_size;
      removed.lender = size->second.lender;
      removed.slots[i] = slots[i];
      removed.statuses[i] = BlockStatus::done;
    }
  }
  if (size != sizes_.end() && size->second.holds.empty()) {
    sizes_.erase(size);
  }
  released_.notify_all();
  return removed;
}

void ClientHolds::release(std::size_t block_size, std::span<const Slot> slots) {
  remove(block_size, slots, false).release();
}

HeldSlots ClientHolds::take_drafts(std::size_t block_size, std::span<const Slot> slots) {
  return remove(block_size, slots, true);
}

std::size_t ClientHolds::count(HoldKind kind) const {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (const auto& [block_size, size] : sizes_) {
    count += std::ranges::count_if(size.holds,
                                   [&](const auto& entry) { return entry.second.kind == kind; });
  }
  return count;
}

void ClientHolds::release_all(HoldKind kind) noexcept {
  const std::lock_guard lock(mutex_);
  for (auto& entry : sizes_) {
    OfOneSize& size = entry.second;
    bytes_ -= entry.first * std::erase_if(size.holds, [&](const auto& held) {
                if (held.second.kind == kind) {
                  size.lender->release({&held.first, 1}, {});
                }
                return held.second.kind == kind;
              });
  }
}

}  // namespace tenure::server
